"""A speech model that is ready to use."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias, overload

import numpy as np

from kasr import console
from kasr.bundle import Bundle, is_complete
from kasr.data.audio import read_audio, read_blocks
from kasr.data.records import Audio, Dataset
from kasr.data.samples import from_array, mono_blocks
from kasr.decoding.alignment import TextAligner
from kasr.decoding.words import Transcript
from kasr.errors import KasrError, UsageError
from kasr.inference.decoder import TUNED_FOR, Decoder, Search
from kasr.inference.evaluation import score_clips
from kasr.inference.loaded import Loaded, probe_values
from kasr.inference.pieces import WHOLE_SECONDS, log_prob_pieces
from kasr.inference.runner import Channel, Runner
from kasr.inference.stream import Stream
from kasr.remote import locate
from kasr.scoring import Scores
from kasr.text import WORD_START, Tokenizer, scripts

Clip: TypeAlias = str | os.PathLike[str] | Audio | np.ndarray | tuple[np.ndarray, int]

BLOCK_SECONDS = 2


class Recognizer(Loaded):
    """What `kasr.load` returns for a speech model."""

    kind, command = "speech recogniser", "transcribe"

    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None = None) -> None:
        super().__init__(bundle, tokenizer, runner, folder)
        self.decoder = Decoder.stored(bundle.decode, folder, tokenizer, self.text.normalize, bundle.frame_seconds)

    @property
    def sample_rate(self) -> int:
        return self.bundle.sample_rate

    def with_decoding(self, **options: Any) -> Self:
        """The same model with other keys of a recipe's `decode` section, such as `lm`, `beam` and `hotwords`."""
        if not options:
            return self
        model = self.with_decoder(self.decoder.changed(options))
        model.decoder.options.require_for("audio")
        model.search()  # A bad file or hotword shows now, not at the first clip.
        return model

    def with_decoder(self, decoder: Decoder) -> Self:
        model = copy.copy(self)
        model.decoder = decoder
        return model

    def greedy(self) -> Self:
        return self.with_decoder(self.decoder.greedy())

    def check(self) -> None:
        self.decoder.check()

    def score(self, dataset: Dataset) -> Scores:
        return score_clips(self, dataset)

    def monitor(self, dev: Sequence[Dataset]) -> str:
        """A model that spells gets most words wrong for a long time, so only its CER shows progress."""
        whole_words = all(token.startswith(WORD_START) for token in self.tokenizer.tokens[:-1])
        return "wer" if whole_words and not scripts.is_unspaced(self.tokenizer.tokens) else "cer"

    def probe(self) -> np.ndarray:
        time = np.arange(self.sample_rate) / self.sample_rate
        sweep = np.sin(2 * np.pi * (200 + 900 * time) * time) * np.sin(3 * np.pi * time) ** 2
        return self.runner.log_probs([(0.2 * sweep + 0.02 * (probe_values(len(time)) - 0.5)).astype(np.float32)])[0]

    def tuned_as(self, folder: Path) -> Self:
        with contextlib.suppress(KasrError):  # A damaged folder has nothing to keep.
            decode = Bundle.read(folder).decode if is_complete(folder) and not self.decoder.tuned_for else {}
            if decode.get(TUNED_FOR) and decode["lm"] and (folder / decode["lm"]).is_file():
                return self.with_decoder(
                    Decoder.stored(decode, folder, self.tokenizer, self.text.normalize, self.bundle.frame_seconds)
                )
        return self

    def _store(self, folder: Path) -> dict[str, Any]:
        return {"decode": self.decoder.save(folder)}

    @overload
    def transcribe(self, audio: list[Any], sample_rate: int | None = None) -> list[Transcript]: ...

    @overload
    def transcribe(self, audio: Clip, sample_rate: int | None = None) -> Transcript: ...

    def transcribe(self, audio: Clip | list[Any], sample_rate: int | None = None) -> Transcript | list[Transcript]:
        """The text of a file, of an array at `sample_rate`, of an (array, rate) pair, or of each in a list."""
        if isinstance(audio, list):
            return [self.transcribe(clip, sample_rate) for clip in audio]
        search = self.search()
        return search.result(self.listen(audio, search.feed, sample_rate))

    def align(self, audio: Clip, text: str, sample_rate: int | None = None) -> Transcript:
        """The words of `text`, as they are written, with their times in the recording."""
        aligner = TextAligner(text, self.tokenizer, self.text.normalize, self.bundle.frame_seconds)
        return aligner.result(self.listen(audio, aligner.feed, sample_rate))

    def listen(self, clip: Clip, feed: Callable[[np.ndarray], object], sample_rate: int | None = None) -> float:
        """Gives `feed` the log-probabilities [T, V] of a clip of any length, in pieces. Returns its seconds."""
        rate, heard = self.sample_rate, 0
        if isinstance(clip, str | os.PathLike | Audio):
            audio = clip if isinstance(clip, Audio) else Audio(locate(clip))
            native_rate, seconds, native = read_blocks(audio, BLOCK_SECONDS)
            name, blocks = audio.name, mono_blocks(native, native_rate, rate)
        else:
            samples, size = self.samples(clip, sample_rate), BLOCK_SECONDS * rate
            name, seconds = "the array", len(samples) / rate
            blocks = (samples[start : start + size] for start in range(0, len(samples), size))

        def counted() -> Iterator[np.ndarray]:
            nonlocal heard
            for block in blocks:
                heard += len(block)
                yield block

        pieces = log_prob_pieces(self.runner, counted(), rate, self.bundle.frame_seconds, self.decoder.pieces)
        if seconds is not None and seconds <= WHOLE_SECONDS:
            for piece in pieces:
                feed(piece)
            return heard / rate
        with console.progress(f"Listening to {name}", seconds) as update:
            for piece in pieces:
                feed(piece)
                update(heard / rate, f"at {heard // rate // 60}:{heard // rate % 60:02}")
        return heard / rate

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

    def samples(self, clip: Clip, sample_rate: int | None = None) -> np.ndarray:
        """The clip as the network takes it."""
        if isinstance(clip, tuple) and len(clip) == 2 and isinstance(clip[0], np.ndarray):
            clip, sample_rate = clip
        if isinstance(clip, np.ndarray):
            if sample_rate is None:
                raise UsageError("An array needs its rate: transcribe(samples, sample_rate=16000).")
            return from_array(clip, sample_rate, self.sample_rate)
        if isinstance(clip, str | os.PathLike | Audio):
            return read_audio(clip if isinstance(clip, Audio) else Audio(locate(clip)), self.sample_rate)
        raise UsageError(f"Expected a path or a NumPy array, found {type(clip).__name__}.")

    def decode(self, log_probs: np.ndarray, samples: int) -> Transcript:
        search = self.search()
        search.feed(log_probs)
        return search.result(samples / self.sample_rate)

    def search(self) -> Search:
        if self.tokenizer.tokens[:-1] == [WORD_START]:
            raise UsageError("This model has no trained CTC head, so it can say nothing. Fine-tune it, with init.from.")
        return self.decoder.search()
