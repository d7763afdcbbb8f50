"""The recogniser of a transducer, which runs the signatures `encoder` or `stream`, `predictor` and `joint`."""

import math
from collections.abc import Sequence

import numpy as np

from kasr.decoding import Transcript
from kasr.decoding.transducer.alignment import matched_words
from kasr.decoding.transducer.greedy import BREAK, GreedyTransducerSearch, Path
from kasr.inference.recognizer import Clip
from kasr.inference.runners import Runner
from kasr.inference.speech.decoder import Search
from kasr.inference.speech.frames import Joiner
from kasr.inference.speech.model import SearchRecognizer


class TransducerRecognizer(SearchRecognizer):
    """Its frames are the encoder's output, projected to the width of the joint network."""

    def search(self) -> Search:
        return self.decoder.search(self._networks())

    def align(self, audio: Clip, text: str, sample_rate: int | None = None) -> Transcript:
        """Matches the text with the model's own transcript, since a forced alignment would take quadratic time."""
        search = self.greedy().search()
        seconds = self.emit_frames(audio, search.feed, sample_rate)
        return matched_words(text, search.result(seconds).words, self.text.scoring, seconds)

    def loss(self, frames: np.ndarray, labels: Sequence[int]) -> float | None:
        """Only Keras's runner has this signature."""
        if not self.runner.inputs("loss"):
            return None
        counts = {"length": np.array([len(frames)], np.int32), "label_length": np.array([len(labels)], np.int32)}
        outputs = self.runner.call("loss", encoded=frames[None], labels=np.array([[*labels, 0]], np.int32), **counts)
        return loss if math.isfinite(loss := float(outputs["loss"][0])) else None

    def path(self, frames: np.ndarray) -> Path:
        path: Path = []
        GreedyTransducerSearch(self._networks(), self.decoder.token_bytes, self.bundle.frame_seconds, path).feed(frames)
        return path

    def decisions(self, frames: np.ndarray, path: Path | None = None) -> list[np.ndarray]:
        networks, path, predictions = self._networks(), path or [], []
        predicted, state = networks.start()
        for _, token in path:
            predictions.append(predicted)
            if token != self.bundle.blank_id:
                predicted, state = networks.predict([token], state)
        outputs = networks.join(frames[[frame for frame, _ in path]], np.concatenate(predictions))
        return [each for each in outputs if each.size]

    def probe(self) -> np.ndarray:
        frames, blank = super().probe(), self.bundle.blank_id
        return self.decisions(frames, [(frame, frame * 7 % blank) for frame in range(len(frames))])[0]

    def joiner(self) -> Joiner:
        return _TransducerJoiner()

    def _networks(self) -> "_RunnerNetworks":
        return _RunnerNetworks(self.runner, self.bundle.blank_id, getattr(self.bundle.objective, "durations", ()))


class _RunnerNetworks:
    """A `kasr.decoding.transducer.greedy.Transducer` on a runner."""

    def __init__(self, runner: Runner, blank_id: int, durations: Sequence[int]) -> None:
        self._runner, self._blank_id, self.durations = runner, blank_id, durations

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        size = (self._runner.inputs("predictor") or {})["state"]["shape"][1]
        return self.predict([self._blank_id], np.zeros((1, size), np.float32))

    def predict(self, tokens: Sequence[int], states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._runner.call("predictor", token=np.array(tokens, np.int32), state=states)
        return outputs["predicted"], outputs["state"]

    def join(self, frames: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._runner.call("joint", encoded=frames, predicted=predicted)
        return outputs["log_probs"], outputs.get("duration_log_probs", frames[:, :0])


class _TransducerJoiner(Joiner):
    """After a pause, the predictor starts afresh, as it did for each training clip.

    Elsewhere it carries on, and so knows which tokens the earlier segment has given.
    """

    def ended(self, frames: np.ndarray, count: int) -> np.ndarray:
        fitted = frames[np.minimum(np.arange(count + 1), len(frames) - 1)]
        fitted[-1] = BREAK
        return fitted

    def switch(self, before: np.ndarray, after: np.ndarray) -> int:
        return len(before) // 2
