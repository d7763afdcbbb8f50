"""Scores of translations: BLEU and chrF through sacreBLEU, over- and under-translation, and alignment.

The alignment measures, of how well words' frame spans overlap reference spans, are kasr's own; see docs/signs.md.
"""

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import regex

from kasr.io import storage
from kasr.scoring.scores import Scores, Utterance, compare
from kasr.text import scripts

#: A hypothesis and its references.
Pair = tuple[str, Sequence[str]]
#: A first frame, and the frame after the last.
FrameSpan = tuple[float, float]

_PHOENIX_RULES = (
    (r"(?<!\S)__[^_\s]*__(?!\S)", ""),  # __ON__, __EMOTION__ and the like are not signs.
    (r"\b(?:loc|cl)-", ""),
    (r"-PLUSPLUS\b", ""),
    (r"\b([A-Z]+)RAUM\b", r"\1"),
    (r"\s+", " "),
    (r"\b(WIE) (AUSSEHEN)\b", r"\1-\2"),
    # Finger-spelled letters make one word.
    (r"(?<![^\s+])([A-Z]|SCH|NN) (?=[A-Z](?![^\s+]))", r"\1+"),
    (r"(?<![^\s+])([A-Z]) (?=NN(?![^\s+]))", r"\1+"),
)


@dataclass(frozen=True)
class Overlap:
    """How well one sentence's frame spans match the reference's. `iou` and `equal_spans_iou` are sums over words."""

    words: int
    iou: float
    equal_spans_iou: float
    covered: bool


@dataclass(frozen=True)
class Sentence(Utterance):
    """A scored translation. `reference` is the normalised one with the fewest edits; BLEU uses the raw texts."""

    references: tuple[str, ...] = ()
    output: str = ""
    overlap: Overlap | None = None


@dataclass(frozen=True, repr=False)
class TranslationScores(Scores):
    """Scores of translations. BLEU and chrF range from 0 to 100, and the others are fractions."""

    sides: ClassVar[tuple[str, str]] = ("reference", "output")
    is_speech: ClassVar[bool] = False

    details: Sequence[Sentence]
    task: str | None = None
    tokenize: str = "auto"
    lowercase: bool = False

    def __repr__(self) -> str:
        return f"Scores(bleu={self.bleu:.2f}, chrf={self.chrf:.2f}, wer={self.wer:.4f}, utterances={self.utterances})"

    @property
    def bleu(self) -> float:
        return self._bleu["bleu"]

    @property
    def chrf(self) -> float:
        return self._chrf["chrf"]

    def metrics(self) -> dict[str, float | None]:
        return super().metrics() | {"bleu": self.bleu, "chrf": self.chrf}

    def to_json(self) -> dict[str, Any]:
        pairs = [(self._spaced(each.output), [*map(self._spaced, each.references)]) for each in self.details]
        result = {"task": self.task, **self._bleu, **self._chrf, "otem_2": otem(pairs), "utem_4": utem(pairs)}
        if overlaps := [each.overlap for each in self.details if each.overlap]:
            words = sum(each.words for each in overlaps)
            result["iou"] = sum(each.iou for each in overlaps) / words
            result["equal_spans_iou"] = sum(each.equal_spans_iou for each in overlaps) / words
            result["complete_coverage"] = sum(each.covered for each in overlaps) / len(overlaps)
        return super().to_json() | result

    def save_texts(self, folder: Path, label: str, replace: bool = True) -> list[Path]:
        """For each set, a file of translations and one for each reference, a sentence a line.

        Unless `replace`, a name that is taken by other content gets a number.
        """
        files = {}
        for name, scores in self.sets.items():
            assert isinstance(scores, TranslationScores)
            stem = re.sub(r"[^\w.-]+", "_", Path(name).name) + f".{scores.task}"
            hypotheses, references = scores._streams
            files[folder / f"{stem}.{label}.txt"] = hypotheses
            files |= {folder / f"{stem}.ref{index or ''}.txt": lines for index, lines in enumerate(references)}
        written = []
        for path, lines in files.items():
            content = "".join(f"{line}\n" for line in lines).encode()
            choices = itertools.chain([path], (path.with_suffix(f".{number}.txt") for number in itertools.count(2)))
            written.append(
                next(each for each in choices if replace or not each.exists() or storage.read_bytes(each) == content)
            )
            storage.write_bytes(written[-1], content)
        return written

    def _spaced(self, text: str) -> str:
        return " ".join(scripts.words(text.lower() if self.lowercase else text))

    @functools.cached_property
    def _tokenizer(self) -> str:
        """Chooses sacreBLEU's tokeniser. 13a takes unspaced text for one word, and `zh` splits only Chinese."""
        references = [each.references[0] for each in self.details]
        if self.tokenize != "auto" or not scripts.is_unspaced(references):
            return self.tokenize.replace("auto", "13a")
        text = "".join(references)
        others = len(regex.findall(scripts.UNSPACED, text)) - (chinese := len(regex.findall(r"\p{Han}", text)))
        return "zh" if others < 0.05 * chinese else "char"

    @property
    def _streams(self) -> tuple[list[str], list[list[str]]]:
        """A sentence with fewer references than others repeats its own, which changes no score."""
        rows = [each.references for each in self.details]
        references = [[row[index % len(row)] for row in rows] for index in range(max(map(len, rows)))]
        return [each.output for each in self.details], references

    @functools.cached_property
    def _bleu(self) -> dict[str, Any]:
        from sacrebleu.metrics import BLEU

        metric = BLEU(tokenize=self._tokenizer, lowercase=self.lowercase, force=True)
        found = metric.corpus_score(*self._streams)
        counts = found.counts, found.totals, found.sys_len, found.ref_len
        orders = {f"bleu_{n}": BLEU.compute_bleu(*counts, "exp", max_ngram_order=n).score for n in (1, 2, 3, 4)}
        return {"bleu": found.score, **orders, "signature": str(metric.get_signature())}

    @functools.cached_property
    def _chrf(self) -> dict[str, Any]:
        from sacrebleu.metrics import CHRF

        metric = CHRF(lowercase=self.lowercase)
        return {"chrf": metric.corpus_score(*self._streams).score, "chrf_signature": str(metric.get_signature())}


def compare_all(
    name: str,
    references: Sequence[str],
    hypothesis: str,
    overlap: Overlap | None = None,
    normalize: Callable[[str], str] = str,
    **details: Any,
) -> Sentence:
    """Scores a hypothesis against its nearest reference. `normalize` normalises both sides for the error rates."""
    compared = (compare(name, normalize(each), normalize(hypothesis), **details) for each in references)
    written = tuple(" ".join(each.splitlines()) for each in references)
    nearest = dataclasses.asdict(min(compared, key=lambda each: each.errors))
    return Sentence(**nearest, references=written, output=hypothesis, overlap=overlap)


def otem(pairs: Sequence[Pair], orders: int = 2) -> float:
    """Over-translation (Yang et al. 2018): the fraction of n-grams that are repeated too often. Lower is better."""

    def counts(hypothesis: Counter[Any], references: list[Counter[Any]]) -> tuple[int, int]:
        excesses = ([count - max(each[gram], 1) for each in references] for gram, count in hypothesis.items())
        return sum(min((n for n in each if n > 0), default=0) for each in excesses), hypothesis.total()

    found, expected = _lengths(pairs)
    return math.exp(max(0, 1 - expected / max(1, found))) * _mean_fraction(pairs, orders, counts)


def utem(pairs: Sequence[Pair], orders: int = 4) -> float:
    """Under-translation: the fraction of the references' n-grams that are missed. Lower is better."""

    def counts(hypothesis: Counter[Any], references: list[Counter[Any]]) -> tuple[int, int]:
        return min((each - hypothesis).total() for each in references), max(each.total() for each in references)

    found, expected = _lengths(pairs)
    return math.exp(max(0, 1 - found / max(1, expected))) * _mean_fraction(pairs, orders, counts)


def _lengths(pairs: Sequence[Pair]) -> tuple[int, int]:
    """Counts the words in the hypotheses, and in the references nearest in length (the shorter on a tie)."""
    found = expected = 0
    for hypothesis, references in pairs:
        words = len(hypothesis.split())
        found += words
        expected += min((abs(len(each.split()) - words), len(each.split())) for each in references)[1]
    return found, expected


def _mean_fraction(pairs: Sequence[Pair], orders: int, counts: Any) -> float:
    product = 1.0
    for order in range(1, orders + 1):
        parts = [counts(_grams(text, order), [_grams(each, order) for each in others]) for text, others in pairs]
        product *= sum(part for part, _ in parts) / max(1, sum(total for _, total in parts))
    return product ** (1 / orders)


def _grams(text: str, order: int) -> Counter[Any]:
    words = text.split()
    return Counter(tuple(words[start : start + order]) for start in range(len(words) - order + 1))


def overlap(found: Sequence[FrameSpan], expected: Sequence[FrameSpan], frames: int) -> Overlap:
    """Compares found with expected spans. As a control, it also splits the `frames` equally among the words."""
    words = len(expected)
    equal = [(index * frames / words, (index + 1) * frames / words) for index in range(words)]
    pairs = list(zip(found, expected, strict=True))
    covered = all(ours[0] <= theirs[0] and theirs[1] <= ours[1] for ours, theirs in pairs)
    return Overlap(words, sum(_iou(*pair) for pair in pairs), sum(map(_iou, equal, expected)), covered)


def _iou(first: FrameSpan, second: FrameSpan) -> float:
    shared = max(0.0, min(first[1], second[1]) - max(first[0], second[0]))
    return shared / (first[1] - first[0] + second[1] - second[0] - shared)


def clean_phoenix(glosses: str) -> str:
    """Cleans up glosses, in upper or lower case, as PHOENIX-2014T's evaluation does. A repeated gloss counts once."""
    for pattern, replacement in _PHOENIX_RULES:
        glosses = re.sub(pattern, replacement, glosses, flags=re.IGNORECASE)
    return " ".join(gloss for gloss, _ in itertools.groupby(glosses.split()))
