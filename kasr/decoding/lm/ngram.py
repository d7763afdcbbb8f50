"""Back-off n-gram models, and the ARPA format. Words are UTF-8 bytes, as a token may be part of a character."""

import bisect
import math
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kasr.errors import KasrError
from kasr.io import console
from kasr.io.lines import numbered_lines

BEGIN, END, UNKNOWN = b"<s>", b"</s>", b"<unk>"
LN_10 = math.log(10)
#: What KenLM gives an unknown word, in log10, when a model has no `<unk>`.
MISSING = -100.0

Context: TypeAlias = tuple[bytes, ...]


class LanguageModel(ABC):
    """A back-off n-gram model. Its log-probabilities are natural logarithms."""

    path: Path
    order: int
    #: Each word's unigram log-probability, the three markers included.
    unigrams: dict[bytes, float]
    #: The weight and the word bonus, if the file has them.
    weights: tuple[float, float] | None = None
    #: Whether each character is a word, as in a Coqui scorer for byte output.
    by_character = False
    scores_the_end = True

    @abstractmethod
    def log_prob(self, context: Context, word: bytes) -> float:
        """Returns the log-probability of a word in `unigrams` after a context of fewer than `order` words."""


class Arpa(LanguageModel):
    """An ARPA model, held in 16 bytes per n-gram: a sorted 64-bit hash and two floats."""

    def __init__(self, path: Path) -> None:
        self.path, self.unigrams = path, {}
        hashes, values = array("q"), array("f")
        reader = ArpaReader(path)
        self.order = len(reader.counts)
        with console.progress(f"Reading {path.name}", sum(reader.counts)) as update:
            for words, log_prob, back_off in reader:
                hashes.append(hash(words))
                values.append(log_prob)
                values.append(back_off)
                if len(words) == 1:
                    self.unigrams[words[0]] = log_prob * LN_10
                if not len(hashes) & 0xFFFF:
                    update(len(hashes))
        self.unigrams.setdefault(UNKNOWN, MISSING * LN_10)
        ranks = np.argsort(hashes)
        # Views give plain Python numbers, several times faster than indexing an array.
        self._hashes = np.asarray(hashes)[ranks].data
        self._log_probs, self._back_offs = (np.asarray(values)[side::2][ranks].data for side in (0, 1))

    def log_prob(self, context: Context, word: bytes) -> float:
        total = 0.0
        for skipped in range(len(context)):
            if (index := self._find((*context[skipped:], word))) is not None:
                return (total + self._log_probs[index]) * LN_10
            if (index := self._find(context[skipped:])) is not None:
                total += self._back_offs[index]
        return total * LN_10 + self.unigrams[word]

    def _find(self, words: Context) -> int | None:
        key = hash(words)
        index = bisect.bisect_left(self._hashes, key)
        return index if index < len(self._hashes) and self._hashes[index] == key else None


class ArpaReader:
    """Reads the header at once. Iterating gives each n-gram, its probability and its back-off, in log10."""

    def __init__(self, path: Path) -> None:
        # A model's words need not be UTF-8: those of byte tokens are not.
        lines = numbered_lines(path, any_bytes=True)
        self._path, self._lines = path, ((number, line.encode(errors="surrogateescape")) for number, line in lines)
        self.counts: list[int] = []
        # Some toolkits write prose first.
        if not any(line.strip() == b"\\data\\" for _, line in self._lines):
            raise KasrError(
                f"{path}: this is not an ARPA model, a KenLM binary or a Coqui scorer. "
                "To make a model from text, run `kasr lm build`."
            )
        for number, line in self._lines:
            if count := re.fullmatch(rb"ngram\s+\d+\s*=\s*(\d+)", line.strip()):
                self.counts.append(int(count[1]))
            elif line.strip() == b"\\1-grams:" and self.counts:
                return
            elif line.strip():
                raise self._damaged(number, "`ngram N=COUNT` or `\\1-grams:`", line)
        raise KasrError(f"{path}: the file ends before its n-grams. Copy or build it again.")

    def __iter__(self) -> Iterator[tuple[Context, float, float]]:
        order, found = 1, 0
        for number, line in self._lines:
            fields = line.split()
            if not fields:
                continue
            if len(fields) == 1 and fields[0].startswith(b"\\"):
                expected = f"\\{order + 1}-grams:" if order < len(self.counts) else "\\end\\"
                if fields[0] != expected.encode():
                    raise self._damaged(number, f"`{expected}`", line)
                if found != self.counts[order - 1]:
                    raise KasrError(
                        f"{self._path}:{number}: the header counts {self.counts[order - 1]:,} {order}-grams, "
                        f"and there are {found:,}. Correct the header, or build the model again."
                    )
                if order == len(self.counts):
                    return
                order, found = order + 1, 0
                continue
            try:
                log_prob = float(fields[0])
                back_off = float(fields[-1]) if len(fields) == order + 2 else 0.0
                valid = order < len(fields) <= order + 2 and log_prob < 1e-3 and back_off < math.inf
            except ValueError:
                valid = False
            if not valid:
                raise self._damaged(number, f"a log-probability, a {order}-gram and perhaps a back-off", line)
            words = tuple(fields[1 : order + 1])
            if b"<UNK>" in words or b"<S>" in words or b"</S>" in words:
                words = tuple(word.lower() if word.lower() in (BEGIN, END, UNKNOWN) else word for word in words)
            found += 1
            yield words, log_prob if log_prob > MISSING else MISSING, back_off if back_off > MISSING else MISSING
        raise KasrError(f"{self._path}: the file ends before `\\end\\`. Copy or build it again.")

    def _damaged(self, number: int, expected: str, line: bytes) -> KasrError:
        found = line.strip()[:60].decode(errors="replace")
        return KasrError(f"{self._path}:{number}: expected {expected}, found {found!r}. Correct the line.")
