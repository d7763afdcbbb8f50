"""Estimates an n-gram model by interpolated modified Kneser-Ney (Chen and Goodman, 1998), and writes ARPA."""

import gzip
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kasr.errors import DataError
from kasr.io import storage
from kasr.text import WORD_START

MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN, BEGIN, END = range(3)
#: The default orders of models of words and of characters.
WORD_ORDER, CHARACTER_ORDER = 3, 6
#: For counts of 0, 1, 2 and more, when the text is too small or too regular to estimate them.
FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)


@dataclass
class _Level:
    """The n-grams of one length. `prefix` and `suffix` are rows of the level below."""

    word: np.ndarray
    prefix: np.ndarray
    suffix: np.ndarray
    count: np.ndarray
    opens_sentence: np.ndarray
    kept: np.ndarray
    prob: np.ndarray = field(init=False)
    back_off: np.ndarray | None = None


class KneserNey:
    """`prune[n]` drops the (n + 1)-grams seen that often or less; its last value holds for longer ones.

    `max_words` keeps the most frequent words, and drops n-grams with any other. What is dropped
    gives its probability to the back-off, so each context still sums to one.
    """

    def __init__(
        self, sentences: Iterable[Sequence[str]], order: int, prune: Sequence[int] = (), max_words: int | None = None
    ) -> None:
        self._words, ids = _encode(sentences)
        self.sentences = int((ids == BEGIN).sum())
        self.running_words = len(ids) - 2 * self.sentences
        if not self.sentences:
            raise DataError("There are no words to learn from. Give text with a sentence on each line.")
        limits = [*prune, *[prune[-1] if prune else 0] * order][:order]
        self._levels = _count(ids, len(self._words), limits, max_words)
        if self._levels[0].kept.sum() == len(MARKERS):
            raise DataError(f"No word occurs more than {limits[0]} times, so pruning leaves none. Lower --prune.")
        #: The lengths of n-gram that got `FALLBACK_DISCOUNTS`.
        self.fallbacks: list[int] = []
        self._interpolate()
        while len(self._levels) > 2 and not self._levels[-1].kept.any():
            self._levels.pop()
            self._levels[-1].back_off = None

    @property
    def counts(self) -> list[int]:
        return [int(level.kept.sum()) for level in self._levels]

    @property
    def words(self) -> list[str]:
        return [self._words[index] for index in np.flatnonzero(self._levels[0].kept)[len(MARKERS) :]]

    def write(self, path: Path) -> None:
        """Writes the model as ARPA, gzipped if the name ends in `.gz`."""
        data = b"".join(part.encode() for part in self._arpa())
        storage.write_bytes(path, gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)

    def _interpolate(self) -> None:
        levels = self._levels
        lower = np.array([1 / (levels[0].kept.sum() - 1)])  # uniform over all but <s>
        for index, level in enumerate(levels):
            counts = level.count
            if index + 1 < len(levels):
                # A shorter n-gram counts the different words that came before it, if any could.
                before = np.bincount(levels[index + 1].suffix, minlength=len(counts))
                counts = np.where(level.opens_sentence, counts, before)
            counts = counts * (level.word != BEGIN)
            discounts = _discounts(counts)
            if discounts is None:
                self.fallbacks.append(index + 1)
            discounted = counts - np.array(discounts or FALLBACK_DISCOUNTS)[np.minimum(counts, 3)]
            own = level.kept * discounted / np.bincount(level.prefix, counts)[level.prefix]
            left_over = 1 - np.bincount(level.prefix, own, len(lower))
            if index:
                levels[index - 1].back_off = left_over
            lower = level.prob = own + left_over[level.prefix] * lower[level.suffix]

    def _arpa(self) -> Iterator[str]:
        yield "\\data\\\n" + "".join(f"ngram {n}={count}\n" for n, count in enumerate(self.counts, 1))
        words = np.array(self._words, object)
        for n, level in enumerate(self._levels, 1):
            yield f"\n\\{n}-grams:\n"
            log_probs = np.where(level.word == BEGIN, -99, np.log10(level.prob))
            kept = np.flatnonzero(level.kept)
            for rows in np.array_split(kept, len(kept) // 100_000 + 1):
                columns, earlier = [], rows
                for each in self._levels[n - 1 :: -1]:
                    columns.append(words[each.word[earlier]])
                    earlier = each.prefix[earlier]
                back_offs = np.zeros(len(rows)) if level.back_off is None else np.log10(level.back_off[rows])
                grams = map(" ".join, zip(*columns[::-1], strict=True))
                entries = zip(log_probs[rows].tolist(), grams, back_offs.tolist(), strict=True)
                yield "".join(
                    f"{log_prob:.6f}\t{gram}\t{back_off:.6f}\n" if back_off else f"{log_prob:.6f}\t{gram}\n"
                    for log_prob, gram, back_off in entries
                )
        yield "\n\\end\\\n"


def spelled(words: Sequence[str]) -> list[str]:
    """A sentence as a character model learns it, with `WORD_START` before each word."""
    return [character for word in words for character in WORD_START + word]


def _encode(sentences: Iterable[Sequence[str]]) -> tuple[list[str], np.ndarray]:
    """Returns the vocabulary, and the text as word ids with each sentence between its markers."""
    numbers: dict[str, int] = defaultdict(lambda: len(numbers), {word: index for index, word in enumerate(MARKERS)})
    ids = array("i")
    for sentence in sentences:
        if words := [numbers[word] for word in sentence if word not in MARKERS]:
            ids.extend([BEGIN, *words, END])
    return list(numbers), np.asarray(ids)


def _count(ids: np.ndarray, size: int, limits: Sequence[int], max_words: int | None) -> list[_Level]:
    counts, words, root = np.bincount(ids, minlength=size), np.arange(size), np.zeros(size, int)
    kept = counts > limits[0]
    if max_words:
        kept[len(MARKERS) + np.argsort(-counts[len(MARKERS) :], kind="stable")[max_words:]] = False
    kept[: len(MARKERS)] = True
    levels = [_Level(words, root, root, counts, words == BEGIN, kept)]
    # The row of the n-gram that ends at each position in the text, or -1 too near the start of a sentence.
    rows = ids.astype(np.int64)
    for limit in limits[1:]:
        positions = np.flatnonzero((rows[:-1] >= 0) & (ids[1:] != BEGIN)) + 1
        if not len(positions):
            break
        keys, first, inverse, counts = np.unique(
            rows[positions - 1] * size + ids[positions], return_index=True, return_inverse=True, return_counts=True
        )
        prefix, suffix, below = keys // size, rows[positions[first]], levels[-1]
        kept = (counts > limit) & below.kept[prefix] & below.kept[suffix]
        levels.append(_Level(keys % size, prefix, suffix, counts, below.opens_sentence[prefix], kept))
        rows = np.full(len(ids), -1)
        rows[positions] = inverse
    return levels


def _discounts(counts: np.ndarray) -> tuple[float, ...] | None:
    seen = np.bincount(np.minimum(counts, 5), minlength=5).tolist()
    if not all(seen[1:4]):
        return None
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    discounts = [count - (count + 1) * ratio * seen[count + 1] / seen[count] for count in (1, 2, 3)]
    return (0.0, *discounts) if min(discounts) > 0 else None
