"""Endpointing: divides live audio into utterances, and transcribes each as soon as it has ended."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from kasr.decoding import Transcript
from kasr.inference.voice_activity import CHUNK_SECONDS, OFFSET, ONSET, VoiceActivity

if TYPE_CHECKING:
    from kasr.inference.recognizer import Recognizer

#: An utterance ends after this much silence. It takes in this much audio from before its start.
PAUSE_SECONDS, LEAD_SECONDS = 0.6, 0.4
#: After the start of a command, a speaker may hesitate for this long.
HESITATION_SECONDS = 2.0
#: Less speech than this is a click or a breath.
SHORTEST_SECONDS = 0.09
#: After the first of these lengths, any gap ends an utterance. At the second, it is cut.
LONG_SECONDS, LONGEST_SECONDS = 15.0, 19.5


def listen(model: "Recognizer", blocks: Iterable[np.ndarray], sample_rate: int) -> Iterator[Transcript]:
    listener = Listener(model, sample_rate)
    for block in blocks:
        yield from listener.feed(block)
    yield from listener.finish()


class Listener:
    """An empty transcript is dropped, except under a grammar, where it stands for speech that is no command."""

    def __init__(self, model: "Recognizer", sample_rate: int) -> None:
        self._model, self._activity = model, VoiceActivity(sample_rate, model.sample_rate)
        self._lead: deque[np.ndarray] = deque(maxlen=round(LEAD_SECONDS / CHUNK_SECONDS))
        self._utterance: _Utterance | None = None
        self._samples = 0

    def feed(self, block: np.ndarray, last: bool = False) -> Iterator[Transcript]:
        """The utterances that end in this block."""
        for chunk, probability in self._activity.feed(block, last):
            if self._utterance is None and probability >= ONSET:
                self._utterance = _Utterance(self._model, self._lead, self._samples)
                self._lead.clear()
            self._samples += len(chunk)
            if self._utterance is None:
                self._lead.append(chunk)
            elif self._utterance.ends_with(chunk, probability):
                yield from self._utterance.result()
                self._lead.extend(self._utterance.silent_end)
                self._utterance = None

    def finish(self) -> Iterator[Transcript]:
        yield from self.feed(np.zeros(0, np.float32), last=True)
        if self._utterance:
            yield from self._utterance.result()

    def partial(self) -> str:
        """The text so far of the utterance that is going on. A model that cannot stream hears all of it again."""
        return self._utterance.partial().text if self._utterance else ""


class _Utterance:
    """A model that can stream hears it as it goes on, which leaves little to compute at its end."""

    def __init__(self, model: "Recognizer", lead: Iterable[np.ndarray], onset: int) -> None:
        self._model, self._chunks, self._start = model, list(lead), onset
        self._first = onset - sum(map(len, self._chunks))
        #: Where the speech so far ends, in samples. The others count chunks.
        self._end, self._speech, self._silence, self._fed = onset, 0, 0, 0
        self._streams = model.runner.inputs("stream") is not None
        self._session, self._found = model.session(self._streams), Transcript("")
        self._is_current = False

    def ends_with(self, chunk: np.ndarray, probability: float) -> bool:
        self._chunks.append(chunk)
        if probability >= (ONSET if self._is_current else OFFSET):
            self._speech, self._silence, self._is_current = self._speech + (probability >= ONSET), 0, False
            self._end = self._first + sum(map(len, self._chunks))
        else:
            self._silence += 1
        seconds, silence = len(self._chunks) * CHUNK_SECONDS, self._silence * CHUNK_SECONDS
        if self._streams and not self._is_current:
            self._feed()
        if seconds >= LONGEST_SECONDS or (seconds >= LONG_SECONDS and self._silence > 2):
            return True
        return silence >= PAUSE_SECONDS and not (self._transcript().unfinished and silence < HESITATION_SECONDS)

    @property
    def silent_end(self) -> list[np.ndarray]:
        return self._chunks[len(self._chunks) - self._silence :]

    def partial(self) -> Transcript:
        if self._is_current:
            return self._found
        if self._streams:
            return self._session.partial()
        return self._model.transcribe(np.concatenate(self._chunks), self._model.sample_rate)

    def result(self) -> Iterator[Transcript]:
        found, rate = self._transcript(), self._model.sample_rate
        if found.text or found.confidence is not None:
            start = min([(self._start - self._first) / rate, *(each.start for each in found.words[:1])])
            end = max([(self._end - self._first) / rate, *(each.end for each in found.words[-1:])])
            yield found.placed(self._first / rate, start, end)

    def _feed(self) -> None:
        if self._fed < len(self._chunks):
            self._session.feed(np.concatenate(self._chunks[self._fed :]))
        self._fed = len(self._chunks)

    def _transcript(self) -> Transcript:
        """If the speech goes on after this, the session hears it all again."""
        if not self._is_current and self._speech * CHUNK_SECONDS >= SHORTEST_SECONDS:
            self._feed()
            self._found, self._is_current, self._fed = self._session.finish(), True, 0
            self._session.reset()
        return self._found
