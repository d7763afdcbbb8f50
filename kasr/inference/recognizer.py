"""A model that is ready to use. Training's validation, `evaluate` and exports all decode through it."""

import os
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np

from kasr.bundle import Bundle
from kasr.contracts import Text
from kasr.data.audio import from_array, read_audio, too_long
from kasr.data.records import Audio
from kasr.decoding.ctc import Transcript, greedy
from kasr.errors import DataError, KasrError, UsageError
from kasr.inference.runner import Runner
from kasr.recipe import choose
from kasr.text import Tokenizer

Clip: TypeAlias = str | os.PathLike[str] | np.ndarray | tuple[np.ndarray, int]


class Recognizer:
    """What `kasr.load` returns."""

    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None = None) -> None:
        self.bundle, self.tokenizer, self.runner, self.folder = bundle, tokenizer, runner, folder
        self.text: Text = bundle.options("tokenizers", "text")

    @property
    def sample_rate(self) -> int:
        return self.bundle.sample_rate

    @overload
    def transcribe(self, audio: list[Any], sample_rate: int | None = None) -> list[Transcript]: ...

    @overload
    def transcribe(self, audio: Clip, sample_rate: int | None = None) -> Transcript: ...

    def transcribe(self, audio: Clip | list[Any], sample_rate: int | None = None) -> Transcript | list[Transcript]:
        """The text of a file, of an array at `sample_rate`, of an (array, rate) pair, or of each in a list."""
        if isinstance(audio, list):
            return [self.transcribe(clip, sample_rate) for clip in audio]
        samples = self.samples(audio, sample_rate)
        if not len(samples):
            return Transcript("")
        return self.decode(self.runner.log_probs([samples])[0], len(samples))

    def samples(self, clip: Clip | Audio, sample_rate: int | None = None) -> np.ndarray:
        """The clip as the network takes it."""
        if isinstance(clip, tuple) and len(clip) == 2 and isinstance(clip[0], np.ndarray):
            clip, sample_rate = clip
        if isinstance(clip, np.ndarray):
            if sample_rate is None:
                raise UsageError("An array needs its rate: transcribe(samples, sample_rate=16000).")
            name, samples = "The array", from_array(clip, sample_rate, self.sample_rate)
        elif isinstance(clip, str | os.PathLike | Audio):
            audio = clip if isinstance(clip, Audio) else Audio(Path(clip))
            name, samples = str(audio.path), read_audio(audio, self.sample_rate)
        else:
            raise UsageError(f"Expected a path or a NumPy array, found {type(clip).__name__}.")
        if message := too_long(name, len(samples) / self.sample_rate):
            raise DataError(message)
        return samples

    def decode(self, log_probs: np.ndarray, samples: int) -> Transcript:
        bundle = self.bundle
        seconds = samples / self.sample_rate
        return greedy(log_probs, self.tokenizer.tokens, bundle.blank_id, bundle.frame_seconds, seconds)


def load_tokenizer(folder: Path, bundle: Bundle) -> Tokenizer:
    tokenizer: Tokenizer = bundle.options("tokenizers", "text").load(folder)
    if tokenizer.blank_id != bundle.blank_id:
        raise KasrError(
            f"{folder}: expected {bundle.blank_id + 1} tokens, found {len(tokenizer.tokens)}. "
            "Restore the tokenizer's files from a copy."
        )
    return tokenizer


def load_export(folder: Path, bundle: Bundle) -> Recognizer:
    """Needs neither TensorFlow nor the model's plugin."""
    exporter = choose("exporters", (bundle.export or {}).get("format"), "export")
    return Recognizer(bundle, load_tokenizer(folder, bundle), exporter.open(folder), folder)
