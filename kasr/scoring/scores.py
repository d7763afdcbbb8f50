"""Word and character error rates over a corpus: summed edits over summed reference lengths, through jiwer."""

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr.errors import DataError
from kasr.text import scripts
from kasr.text.grammar import Meaning

BOOTSTRAP_SAMPLES = 1000
MAX_WORDS = 200_000
CONFUSIONS_KEPT = 20
_SEGMENT_WORDS = 2000
#: The metrics for which higher is better.
HIGHER_IS_BETTER = ("bleu", "chrf")


def show(metric: str, value: float) -> str:
    if metric == "loss":
        return f"loss {value:.3f}"
    name = {"chrf": "chrF", "top_1": "top-1", "top_5": "top-5"}.get(metric, metric.upper())
    return f"{name} {value:{'.2f' if metric in HIGHER_IS_BETTER else '.2%'}}"


@dataclass(frozen=True)
class Utterance:
    """One scored utterance. `loss` is -log P(reference) over `tokens` tokens, where it is available."""

    name: str
    reference: str
    hypothesis: str
    substitutions: int
    deletions: int
    insertions: int
    character_errors: int
    words: int
    characters: int
    speaker: str | None = None
    loss: float | None = None
    tokens: int = 0
    #: Whether the model was trained on this same clip.
    trained_on: bool = False
    #: The `kasr.data.Audio` that was scored, if any. The segments of one recording share their `name`.
    audio: Any = field(default=None, compare=False, repr=False)
    #: Under a grammar, the meaning that the row gives and the one that was understood.
    meanings: tuple[Meaning, Meaning] | None = None
    #: If false, it has no reference, and counts in no error rate.
    transcribed: bool = True
    synthetic: bool = False
    #: Whether a model wrote the reference.
    model_labelled: bool = False

    @property
    def understood(self) -> bool:
        """Whether the intent and every slot that the row gives are right."""
        assert self.meanings
        said, heard = self.meanings
        slots = said.slots.items()
        return said.intent == heard.intent and all(_same(value, heard.slots.get(name)) for name, value in slots)

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float:
        return self.errors / max(1, self.words)

    @property
    def cer(self) -> float:
        return self.character_errors / max(1, self.characters)

    @functools.cached_property
    def without_diacritics(self) -> "Utterance":
        texts = self.reference, self.hypothesis
        bare = tuple(map(scripts.without_diacritics, texts))
        return self if bare == texts or not self.transcribed else compare(self.name, bare[0], bare[1])

    def character_pairs(self) -> list[tuple[str, str]]:
        """The aligned letters of the reference and the hypothesis, each with its marks. A missing one is empty."""
        ref_words, hyp_words = scripts.words(self.reference), scripts.words(self.hypothesis)
        chunks = aligned(ref_words, hyp_words).alignments[0] if len(ref_words) > _SEGMENT_WORDS else ()
        pairs = []
        for segment in _segments(ref_words, hyp_words, chunks):
            pairs += _paired(*(scripts.graphemes(scripts.without_optional_spaces(" ".join(side))) for side in segment))
        return pairs

    def word_pairs(self) -> list[tuple[str, str]]:
        return _paired(scripts.words(self.reference), scripts.words(self.hypothesis))

    def to_json(self) -> dict[str, Any]:
        """The fields of Coqui STT's `test_output_file`, then a segment's times and a command's meaning."""
        fields = {
            "wav_filename": self.name,
            "src": self.reference,
            "res": self.hypothesis,
            "loss": self.loss,
            "char_distance": self.character_errors,
            "char_length": self.characters,
            "word_distance": self.errors,
            "word_length": self.words,
            "cer": self.cer,
            "wer": self.wer,
        }
        if self.audio and self.audio.duration is not None:
            fields |= {"start": self.audio.offset, "end": round(self.audio.offset + self.audio.duration, 6)}
        return fields | (
            {"expected": self.meanings[0]._asdict(), **self.meanings[1]._asdict()} if self.meanings else {}
        )


def _same(value: Any, other: Any) -> bool:
    """A manifest's numbers are read as text."""
    with contextlib.suppress(ValueError, TypeError):
        return float(value) == float(other) or value == other
    return str(value).strip() == str(other).strip()


def compare(name: str, reference: str | None, hypothesis: str, spaced: bool = False, **details: Any) -> Utterance:
    """Scores one hypothesis. With `spaced`, as for glosses, only spaces separate words, whatever the script."""
    if reference is None:
        return Utterance(name, "", hypothesis, 0, 0, 0, 0, 0, 0, transcribed=False, **details)
    from rapidfuzz.distance import Levenshtein  # This is slow to import, and a transcription does not need it.

    reference, hypothesis = " ".join(reference.split()), " ".join(hypothesis.split())
    ref_words, hyp_words = ((str.split if spaced else scripts.words)(text) for text in (reference, hypothesis))
    if max(len(ref_words), len(hyp_words)) > MAX_WORDS:
        raise DataError(f"{name}: this has over {MAX_WORDS:,} words, which is the limit for one utterance. Split it.")
    found = aligned(ref_words, hyp_words)
    segments = [
        [" ".join(side) if spaced else scripts.without_optional_spaces(" ".join(side)) for side in pair]
        for pair in _segments(ref_words, hyp_words, found.alignments[0])
    ]
    edits = sum(Levenshtein.distance(*pair) for pair in segments)
    characters = len(reference if spaced else scripts.without_optional_spaces(reference))
    counts = found.substitutions, found.deletions, found.insertions
    return Utterance(name, reference, hypothesis, *counts, edits, len(ref_words), characters, **details)


def aligned(reference: Sequence[str], hypothesis: Sequence[str]) -> Any:
    """jiwer's counts and alignment of two lists of words."""
    import jiwer

    return jiwer.process_words(" ".join(reference), " ".join(hypothesis))


def _paired(reference: list[str], hypothesis: list[str]) -> list[tuple[str, str]]:
    """Aligns letters or words by their forms without diacritics, so that one with a wrong mark meets its match."""
    from rapidfuzz.distance import Levenshtein

    bare = ([scripts.without_diacritics(each) for each in side] for side in (reference, hypothesis))
    pairs: list[tuple[str, str]] = []
    for span in Levenshtein.opcodes(next(bare), next(bare)):
        said, heard = reference[span.src_start : span.src_end], hypothesis[span.dest_start : span.dest_end]
        pairs += itertools.zip_longest(said, heard, fillvalue="")
    return pairs


def commonest_confusions(pairs: Iterable[tuple[str, str]]) -> list[dict[str, Any]]:
    """`occurrences` counts what was said, heard rightly or not. An insertion has none."""
    counts, said = Counter(pairs), Counter[str]()
    for (reference, _), count in counts.items():
        said[reference] += count
    wrong = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda pair: (-counts[pair], pair))
    return [
        {"said": pair[0], "heard": pair[1], "count": counts[pair], "occurrences": said[pair[0]] if pair[0] else None}
        for pair in wrong[:CONFUSIONS_KEPT]
    ]


def _segments(reference: list[str], hypothesis: list[str], chunks: Any) -> Iterator[tuple[list[str], list[str]]]:
    """Splits a long text inside runs of equal words, since comparing all its characters would take quadratic time."""
    ref_start = hyp_start = 0
    for chunk in chunks:
        half = (chunk.ref_end_idx - chunk.ref_start_idx) // 2
        if chunk.type == "equal" and half >= 2 and chunk.ref_start_idx - ref_start >= _SEGMENT_WORDS:
            ref_end, hyp_end = chunk.ref_start_idx + half, chunk.hyp_start_idx + half
            yield reference[ref_start:ref_end], hypothesis[hyp_start:hyp_end]
            ref_start, hyp_start = ref_end, hyp_end
    yield reference[ref_start:], hypothesis[hyp_start:]


@dataclass(frozen=True)
class Scores:
    """Scores over `details`, and for each data set in `sets`. Error rates are fractions, and can exceed 1."""

    #: The labels under which the reference and the hypothesis are printed.
    sides: ClassVar[tuple[str, str]] = ("said", "heard")
    #: Whether the texts are transcripts, whose errors in spelling and diacritics are worth listing.
    is_speech: ClassVar[bool] = True

    details: Sequence[Utterance] = field(repr=False)
    sets: Mapping[str, "Scores"] = field(default_factory=dict)

    @classmethod
    def of_sets(cls, sets: Mapping[str, "Scores"]) -> "Scores":
        details = [utterance for scores in sets.values() for utterance in scores.details]
        return dataclasses.replace(next(iter(sets.values()), cls([])), details=details, sets=sets)

    def __repr__(self) -> str:
        return f"Scores(wer={self.wer:.4f}, cer={self.cer:.4f}, utterances={self.utterances})"

    def _total(self, name: str) -> int:
        return sum(getattr(utterance, name) for utterance in self.details)

    @property
    def utterances(self) -> int:
        return len(self.details)

    @property
    def transcribed(self) -> list[Utterance]:
        return [each for each in self.details if each.transcribed]

    def _commands(self, with_intent: bool) -> list[Utterance]:
        return [each for each in self.details if each.meanings and bool(each.meanings[0].intent) == with_intent]

    @property
    def command_accuracy(self) -> float | None:
        """The fraction of the commands whose intent and slots are right."""
        return sum(each.understood for each in rows) / len(rows) if (rows := self._commands(True)) else None

    @property
    def false_accepts(self) -> float | None:
        """The fraction of the rows with a null intent that were taken for a command."""
        return sum(bool(each.hypothesis) for each in rows) / len(rows) if (rows := self._commands(False)) else None

    def command_rates(self) -> dict[str, Any]:
        kinds = {"commands": (True, "command_accuracy"), "non_commands": (False, "false_accepts")}
        return {
            key: value
            for name, (with_intent, rate) in kinds.items()
            if (rows := self._commands(with_intent))
            for key, value in ((name, len(rows)), (rate, getattr(self, rate)))
        }

    @property
    def words(self) -> int:
        return self._total("words")

    @property
    def errors(self) -> int:
        return self._total("errors")

    @property
    def wer(self) -> float:
        return self.errors / max(1, self.words)

    @property
    def cer(self) -> float:
        return self._total("character_errors") / max(1, self._total("characters"))

    @property
    def cer_without_diacritics(self) -> float:
        """The CER once accents, tone marks and other combining diacritics are taken from both sides."""
        return Scores([each.without_diacritics for each in self.details]).cer

    @functools.cached_property
    def confusions(self) -> dict[str, list[dict[str, Any]]]:
        """The commonest substitutions, deletions and insertions, of `characters` and of `words`."""
        return {
            "characters": commonest_confusions(pair for each in self.transcribed for pair in each.character_pairs()),
            "words": commonest_confusions(pair for each in self.transcribed for pair in each.word_pairs()),
        }

    @property
    def loss(self) -> float | None:
        """The loss per token, over the utterances whose reference the model could produce."""
        known = [(each.loss, max(1, each.tokens)) for each in self.details if each.loss is not None]
        return sum(loss for loss, _ in known) / sum(tokens for _, tokens in known) if known else None

    @functools.cached_property
    def wer_interval(self) -> tuple[float, float] | None:
        """The 95% bootstrap percentile interval of the WER over utterances, or None for a single utterance."""
        return self._interval([(each.errors, each.words) for each in self.details])

    def _interval(self, pairs: list[tuple[int, int]]) -> tuple[float, float] | None:
        if len(pairs) < 2:
            return None
        counts = np.array(pairs)
        rng = np.random.default_rng(0)
        totals = np.array([rng.choice(counts, len(counts)).sum(0) for _ in range(BOOTSTRAP_SAMPLES)])
        low, high = np.percentile(totals[:, 0] / np.maximum(1, totals[:, 1]), [2.5, 97.5])
        return float(low), float(high)

    @property
    def speakers(self) -> dict[str, "Scores"]:
        groups: dict[str, list[Utterance]] = {}
        for utterance in self.details:
            if utterance.speaker is not None:
                groups.setdefault(utterance.speaker, []).append(utterance)
        return {speaker: Scores(groups[speaker]) for speaker in sorted(groups)}

    def ranked(self) -> list[Utterance]:
        """Returns the utterances by ascending WER, then by descending loss."""
        return sorted(self.details, key=lambda each: (each.wer, -(each.loss or 0.0)))

    def examples(self) -> dict[str, Utterance]:
        if not (ranked := [each for each in self.ranked() if each.transcribed]):
            return {}
        return {"best": ranked[0], "median": ranked[len(ranked) // 2], "worst": ranked[-1]}

    def samples(self, count: int) -> list[Utterance]:
        """Evenly spaced utterances, the same ones each time a set is scored."""
        count = min(count, self.utterances)
        return [self.details[(2 * index + 1) * self.utterances // (2 * count)] for index in range(count)]

    def metrics(self) -> dict[str, float | None]:
        """Returns the metrics that training logs and can monitor."""
        return {"loss": self.loss, "wer": self.wer, "cer": self.cer}

    def save_texts(self, folder: Path, label: str, replace: bool = True) -> list[Path]:
        """Writes the texts that an external scoring tool would need, if any, and returns the files."""
        return []

    def rates(self) -> dict[str, Any]:
        rates = (
            {"wer": self.wer, "cer": self.cer} if self.transcribed or not self.details else {"wer": None, "cer": None}
        )
        return {"utterances": self.utterances, "words": self.words, **rates, **self.command_rates()}

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        result = self.rates()
        if self.is_speech:
            result |= {"cer_without_diacritics": self.cer_without_diacritics, "confusions": self.confusions}
        result |= {name: self._total(name) for name in ("errors", "substitutions", "deletions", "insertions")}
        result["wer_interval"] = self.wer_interval and list(self.wer_interval)
        if scripts.is_unspaced(each.reference for each in self.details):
            interval = self._interval([(each.character_errors, each.characters) for each in self.details])
            result |= {name: self._total(name) for name in ("characters", "character_errors")}
            result["cer_interval"] = interval and list(interval)
        result["trained_on"] = self._total("trained_on")
        result |= {name: count for name in ("synthetic", "model_labelled") if (count := self._total(name))}
        result["loss"] = self.loss
        result["speakers"] = {speaker: scores.rates() for speaker, scores in self.speakers.items()}
        for speaker, scores in self.speakers.items() if self.is_speech else ():
            result["speakers"][speaker]["cer_without_diacritics"] = scores.cer_without_diacritics
        result["examples"] = {
            kind: {"reference": each.reference, "hypothesis": each.hypothesis, "wer": each.wer}
            for kind, each in self.examples().items()
        }
        if wrong := [each for each in self.details if each.meanings and not each.understood]:
            keys = "wav_filename", "res", "intent", "slots", "expected"
            result["misunderstood"] = [{key: each.to_json()[key] for key in keys} for each in wrong[:CONFUSIONS_KEPT]]
        if len(self.sets) > 1:
            result["sets"] = {name: scores.to_json() for name, scores in self.sets.items()}
        return result
