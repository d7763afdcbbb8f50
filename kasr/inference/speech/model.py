"""The recogniser and the decoding session of a model whose network gives frames, which a search turns into text."""

import contextlib
import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kasr.decoding import Transcript
from kasr.errors import KasrError, UsageError
from kasr.inference.model import probe_values
from kasr.inference.recognizer import Clip, DecodingSession, Recognizer
from kasr.inference.runners import Runner
from kasr.inference.speech.decoder import TUNED_FOR, Decoder, Search
from kasr.inference.speech.frames import Emit, FrameSource, Joiner, RecordingFrames, StreamedFrames, clip_frames
from kasr.runs import Bundle, is_complete
from kasr.text import Tokenizer
from kasr.text.tokenizer import lacks_head


class SearchRecognizer(Recognizer):
    """Decodes with a greedy or a beam search, and aligns known text."""

    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None = None) -> None:
        super().__init__(bundle, tokenizer, runner, folder)
        self.decoder = self._stored_decoder(bundle.decode, folder)

    @abstractmethod
    def search(self) -> Search:
        """A new search, for one recording."""

    @abstractmethod
    def align(self, audio: Clip, text: str, sample_rate: int | None = None) -> Transcript:
        """The words of `text`, as they are written, with their times in the recording."""

    @abstractmethod
    def loss(self, frames: np.ndarray, labels: Sequence[int]) -> float | None:
        """-log P(labels) for a short clip's frames, if it is finite and can be computed."""

    @abstractmethod
    def decisions(self, frames: np.ndarray, path: Any = None) -> list[np.ndarray]:
        """The log-probabilities [N, V] that greedy search chooses from along a `path`, and any others that steer it."""

    @abstractmethod
    def joiner(self) -> Joiner:
        """How the segments of a long recording are joined."""

    def path(self, frames: np.ndarray) -> Any:
        """Greedy search's way through the frames, where earlier choices affect later ones."""
        return None

    def with_decoding(self, **options: Any) -> Self:
        """The same model with other keys of a recipe's `decode` section, such as `lm`, `beam` and `hotwords`."""
        if not options:
            return self
        model = self.with_decoder(self.decoder.changed(options))
        model.search()  # A bad file or hotword shows now, not at the first clip.
        return model

    def with_decoder(self, decoder: Decoder) -> Self:
        model = copy.copy(self)
        model.decoder = decoder
        return model

    def greedy(self) -> Self:
        return self.with_decoder(self.decoder.greedy())

    def check(self) -> None:
        self.require_head()
        self.decoder.check()

    def session(self, streaming: bool = False) -> "SearchSession":
        return SearchSession(self, streaming)

    def sessions_for(self, clips: Sequence[np.ndarray]) -> list["SearchSession"]:
        sessions = [SearchSession(self, keep_frames=True) for _ in clips]
        for session, frames, clip in zip(sessions, self.frames(clips), clips, strict=True):
            session.feed_frames(frames, len(clip))
        return sessions

    def frames(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[T, V] for each short clip [N]."""
        return clip_frames(self.runner, clips)

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each short clip, the tokens' log-probabilities at each of greedy search's decisions."""
        return [self.decisions(frames, self.path(frames))[0] for frames in self.frames(clips)]

    def emit_frames(self, clip: Clip, emit: Emit, sample_rate: int | None = None) -> float:
        """Gives `emit` the frames of a clip of any length, a segment at a time. Returns its duration."""
        source = self.frame_source(emit)
        seconds = self.feed_clip(clip, source.push, sample_rate)
        source.flush()
        return seconds

    def frame_source(self, emit: Emit, streaming: bool = False) -> FrameSource:
        if streaming:
            return StreamedFrames(self.runner, emit)
        return RecordingFrames(self.runner, emit, self.bundle, self.joiner())

    def probe(self) -> np.ndarray:
        return self.frames([self.probe_samples()])[0]

    def probe_samples(self) -> np.ndarray:
        time = np.arange(self.sample_rate) / self.sample_rate
        sweep = np.sin(2 * np.pi * (200 + 900 * time) * time) * np.sin(3 * np.pi * time) ** 2
        return (0.2 * sweep + 0.02 * (probe_values(len(time)) - 0.5)).astype(np.float32)

    def tuned_as(self, folder: Path) -> Self:
        with contextlib.suppress(KasrError):  # A damaged folder has nothing to keep.
            decode = Bundle.read(folder).decode if is_complete(folder) and not self.decoder.tuned_for else {}
            if decode.get(TUNED_FOR) and decode["lm"] and (folder / decode["lm"]).is_file():
                return self.with_decoder(self._stored_decoder(decode, folder))
        return self

    def require_head(self) -> None:
        if lacks_head(self.tokenizer.tokens):
            raise UsageError(
                "This model has no trained CTC head, so it gives no text. "
                "Fine-tune it on your data: `kasr init DATA --from MODEL` writes the recipe."
            )

    def _stored_decoder(self, values: Mapping[str, Any], folder: Path | None) -> Decoder:
        rules, seconds = self.text.scoring, self.bundle.frame_seconds
        return Decoder.stored(values, folder, self.tokenizer, rules, seconds, rules != self.text.normalize)

    def _store(self, folder: Path) -> dict[str, Any]:
        return {"decode": self.decoder.save(folder)}


class SearchSession(DecodingSession):
    """`keep_frames` adds `frames` and a loss, which only a short clip has the memory for."""

    def __init__(self, model: SearchRecognizer, streaming: bool = False, keep_frames: bool = False) -> None:
        self._model, self._streaming, self._keep_frames = model, streaming, keep_frames
        self.reset()

    def reset(self) -> None:
        self._search, self._source = self._model.search(), self._model.frame_source(self.feed_frames, self._streaming)
        self._samples, self._frames = 0, list[np.ndarray]()
        self._partial: Transcript | None = None

    def feed(self, samples: np.ndarray) -> None:
        self._samples += len(samples)
        self._source.push(samples)

    def feed_frames(self, frames: np.ndarray, samples: int = 0) -> None:
        """Takes the network's output. `samples` counts the audio behind it that did not come through `feed`."""
        self._search.feed(frames)
        self._samples, self._partial = self._samples + samples, None
        if self._keep_frames:
            self._frames.append(frames)

    def partial(self) -> Transcript:
        if self._partial is None:
            self._partial = self._search.result(self._samples / self._model.sample_rate, final=False)
        return self._partial

    def finish(self) -> Transcript:
        self._source.flush()
        return self._search.result(self._samples / self._model.sample_rate)

    @property
    def frames(self) -> np.ndarray:
        return np.concatenate(self._frames)

    def loss(self, labels: Sequence[int]) -> float | None:
        return self._model.loss(self.frames, labels) if self._frames else None
