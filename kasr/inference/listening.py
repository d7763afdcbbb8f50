"""Endpointing: divides live audio into utterances, and transcribes each as soon as it has ended."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from kasr.decoding import Transcript
from kasr.inference.voice_activity import CHUNK_SECONDS, OFFSET, ONSET, speech_probabilities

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
    """An empty transcript is dropped, except under a grammar, where it stands for speech that is no command."""
    lead: deque[np.ndarray] = deque(maxlen=round(LEAD_SECONDS / CHUNK_SECONDS))
    utterance, samples = None, 0
    for chunk, probability in speech_probabilities(blocks, sample_rate, model.sample_rate):
        if utterance is None and probability >= ONSET:
            utterance = _Utterance(model, lead, samples)
            lead.clear()
        samples += len(chunk)
        if utterance is None:
            lead.append(chunk)
        elif utterance.ends_with(chunk, probability):
            yield from utterance.result()
            lead.extend(utterance.silent_end)
            utterance = None
    if utterance:
        yield from utterance.result()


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
