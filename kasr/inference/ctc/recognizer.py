"""The recogniser and the decoding session of a CTC model."""

import contextlib
import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kasr.decoding import Transcript, negative_log_likelihood
from kasr.decoding.ctc.alignment import TextAligner
from kasr.errors import KasrError, UsageError
from kasr.inference.ctc.decoder import TUNED_FOR, CtcDecoder, Search
from kasr.inference.ctc.frames import Emit, FrameSource, RecordingFrames, StreamedFrames, clip_log_probs
from kasr.inference.model import probe_values
from kasr.inference.recognizer import Clip, DecodingSession, Recognizer
from kasr.inference.runners import Runner
from kasr.runs import Bundle, is_complete
from kasr.text import Tokenizer
from kasr.text.tokenizer import lacks_head


class CtcRecognizer(Recognizer):
    """Decodes with a greedy or a beam search, and aligns known text."""

    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None = None) -> None:
        super().__init__(bundle, tokenizer, runner, folder)
        self.decoder = CtcDecoder.stored(bundle.decode, folder, tokenizer, self.text.normalize, bundle.frame_seconds)

    def with_decoding(self, **options: Any) -> Self:
        """The same model with other keys of a recipe's `decode` section, such as `lm`, `beam` and `hotwords`."""
        if not options:
            return self
        model = self.with_decoder(self.decoder.changed(options))
        model.search()  # A bad file or hotword shows now, not at the first clip.
        return model

    def with_decoder(self, decoder: CtcDecoder) -> Self:
        model = copy.copy(self)
        model.decoder = decoder
        return model

    def greedy(self) -> Self:
        return self.with_decoder(self.decoder.greedy())

    def check(self) -> None:
        self._require_head()
        self.decoder.check()

    def session(self, streaming: bool = False) -> "CtcSession":
        return CtcSession(self, streaming)

    def sessions_for(self, clips: Sequence[np.ndarray]) -> list["CtcSession"]:
        sessions = [CtcSession(self, keep_frames=True) for _ in clips]
        for session, log_probs, clip in zip(sessions, self.log_probs(clips), clips, strict=True):
            session.feed_frames(log_probs, len(clip))
        return sessions

    def align(self, audio: Clip, text: str, sample_rate: int | None = None) -> Transcript:
        """The words of `text`, as they are written, with their times in the recording."""
        self._require_head()
        aligner = TextAligner(text, self.tokenizer, self.text.normalize, self.bundle.frame_seconds)
        return aligner.result(self.emit_frames(audio, aligner.feed, sample_rate))

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[T, V] for each short clip [N]."""
        return clip_log_probs(self.runner, clips)

    def emit_frames(self, clip: Clip, emit: Emit, sample_rate: int | None = None) -> float:
        """Gives `emit` the log-probabilities of a clip of any length, a segment at a time. Returns its duration."""
        source = self.frame_source(emit)
        seconds = self.feed_clip(clip, source.push, sample_rate)
        source.flush()
        return seconds

    def frame_source(self, emit: Emit, streaming: bool = False) -> FrameSource:
        if streaming:
            return StreamedFrames(self.runner, emit)
        return RecordingFrames(self.runner, emit, self.bundle, self.decoder.token_bytes)

    def search(self) -> Search:
        self._require_head()
        return self.decoder.search()

    def probe(self) -> np.ndarray:
        time = np.arange(self.sample_rate) / self.sample_rate
        sweep = np.sin(2 * np.pi * (200 + 900 * time) * time) * np.sin(3 * np.pi * time) ** 2
        return self.log_probs([(0.2 * sweep + 0.02 * (probe_values(len(time)) - 0.5)).astype(np.float32)])[0]

    def tuned_as(self, folder: Path) -> Self:
        with contextlib.suppress(KasrError):  # A damaged folder has nothing to keep.
            decode = Bundle.read(folder).decode if is_complete(folder) and not self.decoder.tuned_for else {}
            if decode.get(TUNED_FOR) and decode["lm"] and (folder / decode["lm"]).is_file():
                model = self.tokenizer, self.text.normalize, self.bundle.frame_seconds
                return self.with_decoder(CtcDecoder.stored(decode, folder, *model))
        return self

    def _require_head(self) -> None:
        if lacks_head(self.tokenizer.tokens):
            raise UsageError(
                "This model has no trained CTC head, so it gives no text. "
                "Fine-tune it on your data: `kasr init DATA --from MODEL` writes the recipe."
            )

    def _store(self, folder: Path) -> dict[str, Any]:
        return {"decode": self.decoder.save(folder)}


class CtcSession(DecodingSession):
    """A CTC decoding session. `keep_frames` adds `log_probs` and a loss, which only a short clip has the memory for."""

    def __init__(self, model: CtcRecognizer, streaming: bool = False, keep_frames: bool = False) -> None:
        self._model, self._streaming, self._keep_frames = model, streaming, keep_frames
        self.reset()

    def reset(self) -> None:
        self._search, self._source = self._model.search(), self._model.frame_source(self.feed_frames, self._streaming)
        self._samples, self._frames = 0, list[np.ndarray]()
        self._partial: Transcript | None = Transcript("")

    def feed(self, samples: np.ndarray) -> None:
        self._samples += len(samples)
        self._source.push(samples)

    def feed_frames(self, log_probs: np.ndarray, samples: int = 0) -> None:
        """Takes the network's output. `samples` counts the audio behind it that did not come through `feed`."""
        self._search.feed(log_probs)
        self._samples, self._partial = self._samples + samples, None
        if self._keep_frames:
            self._frames.append(log_probs)

    def partial(self) -> Transcript:
        if self._partial is None:
            self._partial = self._search.result(self._samples / self._model.sample_rate, final=False)
        return self._partial

    def finish(self) -> Transcript:
        self._source.flush()
        return self._search.result(self._samples / self._model.sample_rate)

    @property
    def log_probs(self) -> np.ndarray:
        return np.concatenate(self._frames)

    def loss(self, labels: Sequence[int]) -> float | None:
        if not self._frames:
            return None
        loss = negative_log_likelihood(self.log_probs, labels, self._model.bundle.blank_id)
        return loss if math.isfinite(loss) else None
