"""Sets how confident a model must be before it accepts a command."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kasr.callbacks.base import Callback, Order
from kasr.data import among
from kasr.data.clips import records_in
from kasr.decoding.ctc.grammar import MIN_CONFIDENCE
from kasr.inference.loading import load_model
from kasr.inference.speech.model import SearchRecognizer
from kasr.inference.speech.tuning import cache_frames, store
from kasr.io import console
from kasr.scoring import Scores
from kasr.scoring.summary import caveats, show_commands

THRESHOLDS = np.arange(10, 91) / 100
#: With fewer clips of either kind, a threshold would depend on chance.
MIN_CLIPS = 20
#: How far the errors may be above their least. A model is far surer of synthetic commands than of people's.
SLACK, SYNTHETIC_SLACK = 0.01, 0.05


class CalibrateGrammar(Callback):
    """At the end, stores with `folder/best` the `decode.min_confidence` that tells dev commands from other clips."""

    order = Order.COMPLETE

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__()
        self.folder = Path(folder)

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.interrupted or not (best := self.folder / "best").exists():
            return
        model = SearchRecognizer.of(load_model(best)).with_decoding(min_confidence=0.0)
        records = [record for record in records_in(self.evaluator.dev_sets()) if record.meaning]
        trained = among(records, self.model.inference_model.trained_clips)
        records = [record for record, seen in zip(records, trained, strict=True) if not seen]
        is_command = np.array([bool(record.meaning and record.meaning.intent) for record in records], bool)
        if min(is_command.sum(), (~is_command).sum()) < MIN_CLIPS:
            console.say(
                f"decode.min_confidence stays at {MIN_CONFIDENCE}. Calibrating it needs {MIN_CLIPS} dev rows with an "
                "intent, and as many whose intent is null."
            )
            return
        cached = cache_frames(model, records)
        confidences = np.array([found.confidence for found in cached.transcripts(model.decoder)])
        slack = SYNTHETIC_SLACK if all(record.synthetic for record in records) else SLACK
        threshold = choose_threshold(confidences[is_command], confidences[~is_command], slack)
        store(decoder := model.decoder.changed({"min_confidence": threshold}), best)
        pairs = zip(records, cached.transcripts(decoder), strict=True)
        scores = Scores([model.compared(*pair) for pair in pairs]).to_json()
        console.say(f"With decode.min_confidence at {threshold}, dev has {show_commands(scores)}. {caveats(scores)}")


def choose_threshold(commands: np.ndarray, others: np.ndarray, slack: float = SLACK) -> float:
    """The lowest threshold whose two error rates add up to nearly the least.

    People are understood less surely than the dev data tends to be, so all the room goes to the commands.
    """
    errors = (commands[:, None] < THRESHOLDS).mean(0) + (others[:, None] >= THRESHOLDS).mean(0)
    return float(THRESHOLDS[np.argmax(errors <= errors.min() + slack)])
