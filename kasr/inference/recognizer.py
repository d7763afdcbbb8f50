"""Speech recognisers: the decoding session that each task supplies, and the transcription and streams built on it."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
import soxr

from kasr.data import Audio, Dataset, Record, read_audio, require_audio
from kasr.data.audio import read_blocks
from kasr.data.samples import from_array, mono_blocks, require_rate
from kasr.decoding import Transcript
from kasr.errors import UsageError
from kasr.inference.model import InferenceModel
from kasr.io import console
from kasr.io.remote import locate
from kasr.scoring import Scores, Utterance, compare
from kasr.text import WORD_START, normalize, scripts
from kasr.text.grammar import Meaning

BLOCK_SECONDS, BATCH_SECONDS = 2, 60.0


class DecodingSession(ABC):
    """Decodes one recording of any length in constant memory. Files, streams and scoring all go through one."""

    @abstractmethod
    def feed(self, samples: np.ndarray) -> None:
        """Takes any number of float32 mono samples, at the model's sample rate."""

    @abstractmethod
    def partial(self) -> Transcript:
        """The transcript so far, which later audio may change."""

    @abstractmethod
    def finish(self) -> Transcript:
        """Ends the recording, and returns its final transcript. Only `loss` and `reset` may follow."""

    @abstractmethod
    def reset(self) -> None:
        """Forgets the recording, so that the session can take another."""

    def loss(self, labels: Sequence[int]) -> float | None:
        """-log P(labels) for the finished recording, or None if the session cannot tell."""
        return None


class Stream:
    """What `model.stream()` returns: one utterance of any length, fed in blocks of any size."""

    def __init__(self, session: DecodingSession, model_rate: int, sample_rate: int) -> None:
        require_rate(sample_rate)
        self._session, self._model_rate = session, model_rate
        self._resampler = soxr.ResampleStream(sample_rate, model_rate, 1) if sample_rate != model_rate else None
        self._final: Transcript | None = None

    def feed(self, samples: np.ndarray) -> Transcript:
        """Takes the next samples, [N] or [N, channels], and returns the transcript so far."""
        if self._final is not None:
            raise UsageError("This stream is finished. Start another with model.stream().")
        if not isinstance(samples, np.ndarray):
            raise UsageError(
                f"Expected a NumPy array, found {type(samples).__name__}. For raw PCM, use np.frombuffer(data, '<i2')."
            )
        samples = from_array(samples, self._model_rate, self._model_rate)
        self._session.feed(self._resampler.resample_chunk(samples) if self._resampler else samples)
        return self._session.partial()

    def finish(self) -> Transcript:
        """Ends the audio, and returns the whole transcript."""
        if self._final is None:
            if self._resampler:
                self._session.feed(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
            self._final = self._session.finish()
        return self._final


Clip: TypeAlias = str | os.PathLike[str] | Audio | np.ndarray | tuple[np.ndarray, int]


class Recognizer(InferenceModel):
    """What `kasr.load` returns for a speech model."""

    kind, command = "speech recogniser", "transcribe"

    @abstractmethod
    def session(self, streaming: bool = False) -> DecodingSession:
        """A new session. Only a `streaming` one has to give partial results, and it needs the `stream` signature."""

    def sessions_for(self, clips: Sequence[np.ndarray]) -> Sequence[DecodingSession]:
        """A session for each short clip, which has been fed that clip. A task may run them all as one batch."""
        sessions = [self.session() for _ in clips]
        for session, clip in zip(sessions, clips, strict=True):
            session.feed(clip)
        return sessions

    @property
    def sample_rate(self) -> int:
        return self.bundle.sample_rate

    @overload
    def transcribe(self, audio: list[Any], sample_rate: int | None = None) -> list[Transcript]: ...

    @overload
    def transcribe(self, audio: Clip, sample_rate: int | None = None) -> Transcript: ...

    def transcribe(self, audio: Clip | list[Any], sample_rate: int | None = None) -> Transcript | list[Transcript]:
        """The text of a file, of an array at `sample_rate`, of an (array, sample rate) pair, or of each in a list."""
        if isinstance(audio, list):
            return [self.transcribe(clip, sample_rate) for clip in audio]
        session = self.session()
        self.feed_clip(audio, session.feed, sample_rate)
        return session.finish()

    def stream(self, sample_rate: int | None = None) -> Stream:
        """A new stream for audio at `sample_rate`, by default the model's."""
        if self.runner.inputs("stream") is None:
            cause = "its network or its features look at the whole clip"
            if self.bundle.features["normalize"].startswith("utterance"):
                cause = "features.normalize needs the whole clip"
            raise UsageError(
                f"This {self.bundle.plugin['name']} model cannot stream: {cause}. "
                "Transcribe whole clips, or train one that can, as in `kasr recipes an4_conformer_streaming`."
            )
        given_rate = self.sample_rate if sample_rate is None else sample_rate
        return Stream(self.session(streaming=True), self.sample_rate, given_rate)

    def utterances(self, blocks: Iterable[np.ndarray], sample_rate: int | None = None) -> Iterator[Transcript]:
        """Each utterance in audio of any length, as soon as it has ended. Times count from the start of the audio."""
        from kasr.inference.listening import listen

        require_rate(rate := self.sample_rate if sample_rate is None else sample_rate)
        return listen(self, blocks, rate)

    def feed_clip(self, clip: Clip, feed: Callable[[np.ndarray], object], sample_rate: int | None = None) -> float:
        """Gives `feed` a clip of any length, in blocks, at the model's sample rate. Returns its duration."""
        rate, count = self.sample_rate, 0
        if isinstance(clip, str | os.PathLike | Audio):
            audio = clip if isinstance(clip, Audio) else Audio(locate(clip))
            native_rate, seconds, native = read_blocks(audio, BLOCK_SECONDS)
            name, blocks = audio.name, mono_blocks(native, native_rate, rate)
        else:
            samples, size = self.samples(clip, sample_rate), BLOCK_SECONDS * rate
            name, seconds = "the array", len(samples) / rate
            blocks = (samples[start : start + size] for start in range(0, len(samples), size))
        short = seconds is not None and seconds <= self.bundle.whole_seconds
        with contextlib.nullcontext() if short else console.progress(f"Listening to {name}", seconds) as update:
            for block in blocks:
                feed(block)
                count += len(block)
                if update:
                    update(count / rate, f"at {count // rate // 60}:{count // rate % 60:02}")
        return count / rate

    def samples(self, clip: Clip, sample_rate: int | None = None) -> np.ndarray:
        """The clip as the network takes it."""
        if isinstance(clip, tuple) and len(clip) == 2 and isinstance(clip[0], np.ndarray):
            clip, sample_rate = clip
        if isinstance(clip, np.ndarray):
            if sample_rate is None:
                raise UsageError("An array needs its sample rate: transcribe(samples, sample_rate=16000).")
            return from_array(clip, sample_rate, self.sample_rate)
        if isinstance(clip, str | os.PathLike | Audio):
            return read_audio(clip if isinstance(clip, Audio) else Audio(locate(clip)), self.sample_rate)
        raise UsageError(f"Expected a path or a NumPy array, found {type(clip).__name__}.")

    def monitor(self, dev: Sequence[Dataset]) -> str:
        """A model with subword tokens gets most words wrong for a long time, so only its CER shows progress."""
        whole_words = all(token.startswith(WORD_START) for token in self.tokenizer.tokens[:-1])
        return "wer" if whole_words and not scripts.is_unspaced(self.tokenizer.tokens) else "cer"

    def score(self, dataset: Dataset) -> Scores:
        records, results = dataset.records, dict[int, Utterance]()
        require_audio(records)
        with console.progress(f"Scoring {dataset.name}", len(records)) as update:
            for batch in short_batches(records, self.bundle.whole_seconds):
                sessions = self.sessions_for([self.samples(records[index].audio) for index in batch])
                for index, session in zip(batch, sessions, strict=True):
                    results[index] = self._compared(records[index], session)
                update(len(results))
            for index, record in enumerate(records):
                if index not in results:
                    session = self.session()
                    self.feed_clip(record.audio, session.feed)
                    results[index] = self._compared(record, session)
                    update(len(results))
        return Scores([results[index] for index in range(len(records))])

    def as_scored(self, transcript: str) -> str:
        """The model's output without whatever it writes that its scores set aside."""
        return transcript if self.text.scoring == self.text.normalize else normalize(transcript, self.text.scoring)

    def evaluate(self, sets: Sequence[Dataset]) -> Scores:
        scores = super().evaluate(sets)
        if scores.details and not any(each.transcribed or each.meanings for each in scores.details):
            raise UsageError(f"{sets[0].name}: its rows have intents and no text, so only a grammar can be scored.")
        return scores

    def compared(self, record: Record, found: Transcript, **details: Any) -> Utterance:
        """Under a grammar, the right output for what is no command is nothing, so its text is not compared."""
        meanings = None
        if record.meaning and found.confidence is not None:
            meanings = record.meaning, Meaning(found.intent, found.slots)
        scored = record.is_transcribed and not (meanings and meanings[0].intent is None)
        reference, audio = normalize(record.text, self.text.scoring) if scored else None, record.audio
        details |= {"speaker": record.speaker, "audio": audio, "meanings": meanings, "synthetic": record.synthetic}
        return compare(str(audio), reference, self.as_scored(found.text), model_labelled=bool(record.draft), **details)

    def _compared(self, record: Record, session: DecodingSession) -> Utterance:
        found, text = session.finish(), normalize(record.text, self.text.normalize)
        labels = self.tokenizer.encode(text) if record.is_transcribed else None
        return self.compared(
            record, found, loss=None if labels is None else session.loss(labels), tokens=len(labels or ())
        )


def short_batches(records: Sequence[Record], whole_seconds: float) -> list[list[int]]:
    """The indices of the clips that a network takes whole, grouped by length, longest first."""
    batches: list[list[int]] = []
    short = [index for index, record in enumerate(records) if record.seconds <= whole_seconds]
    for index in sorted(short, key=lambda index: -records[index].seconds):
        if not batches or (len(batches[-1]) + 1) * records[batches[-1][0]].seconds > BATCH_SECONDS:
            batches.append([])
        batches[-1].append(index)
    return batches
