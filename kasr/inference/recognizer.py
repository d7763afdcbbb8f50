"""A model that is ready to use. Training's validation, `evaluate` and exports all decode through it."""

import os
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np

from kasr.bundle import Bundle
from kasr.contracts import Text
from kasr.data.audio import from_array, read_audio, too_long
from kasr.data.records import Audio
from kasr.decoding.ctc import GreedySearch, Transcript
from kasr.errors import DataError, KasrError, UsageError
from kasr.inference.runner import Channel, Runner
from kasr.inference.stream import Stream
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

    def stream(self, sample_rate: int | None = None) -> Stream:
        """A new stream for audio at `sample_rate`, by default the model's."""
        if self.runner.inputs("stream") is None:
            raise UsageError(
                f"This {self.bundle.plugin['name']} model cannot stream: {self._why_not_stream()}. "
                "Transcribe whole clips, or train one that can, as in `kasr recipes an4_conformer_streaming`."
            )
        rate = self.sample_rate if sample_rate is None else sample_rate
        return Stream(Channel(self.runner), self.search(), self.sample_rate, rate)

    def _why_not_stream(self) -> str:
        if self.bundle.features["normalize"].startswith("utterance"):
            return "features.normalize needs the whole clip"
        return "its network or its features look at the whole clip"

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
        search = self.search()
        search.feed(log_probs)
        return search.result(samples / self.sample_rate)

    def search(self) -> GreedySearch:
        return GreedySearch(self.tokenizer.tokens, self.bundle.blank_id, self.bundle.frame_seconds)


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
