"""One vocabulary for glosses and text, in subword-nmt's form: every piece but a word's last ends in `@@`."""

import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from kasr.contracts import Fraction, Normalization, Text
from kasr.errors import DataError, UsageError
from kasr.io import console, storage
from kasr.io.lines import numbered_lines
from kasr.recipe.paths import RecipePath
from kasr.text.tokenizer import Tokenizer, read_tokens

PAD, UNKNOWN, END = 0, 1, 2
SPECIALS = ("<pad>", "<unk>", "<eos>")
#: The tag that begins the source side of extra translation text, which is ordinary text rather than glosses.
EXTRA = "<aug>"
CONTINUATION, WORD_END = "@@", "</w>"
CODES_FILE = "codes.txt"
_HEADER = "#version: 0.2"


def desegment(text: str) -> str:
    return re.sub(rf"{CONTINUATION}(\s+|$)", "", text)


class JointTokenizer(Tokenizer):
    """`codes` holds the lines of a codes file. Without any, a word is cut into the longest tokens that match."""

    def __init__(self, tokens: Iterable[str], codes: Sequence[str] = ()) -> None:
        super().__init__(list(dict.fromkeys([*SPECIALS, *tokens, EXTRA])))
        self._codes = codes
        self._ids = {token: index for index, token in enumerate(self.tokens[:-1]) if token not in SPECIALS}
        self._joined_end = _HEADER in codes[:1]  # Before 0.2, the end of a word was a symbol of its own.
        pairs = [tuple(line.split(" ")) for line in codes if not line.startswith("#version")]
        self._ranks = {pair: rank for rank, pair in reversed(list(enumerate(pairs)))}
        self._cached = functools.lru_cache(100_000)(self._word)

    def encode(self, text: str, rng: np.random.Generator | None = None, dropout: float = 0.0) -> list[int]:
        """What the tokens cannot spell becomes `<unk>`. With `rng`, a merge is skipped with probability `dropout`."""
        words = (self._word(word, rng, dropout) if rng and dropout else self._cached(word) for word in text.split())
        return list(itertools.chain.from_iterable(words))

    def decode(self, ids: Iterable[int]) -> str:
        return desegment(" ".join(self.tokens[index] for index in ids if index not in (PAD, END)))

    def save(self, folder: Path) -> None:
        super().save(folder)
        storage.write_text(folder / CODES_FILE, "".join(f"{line}\n" for line in self._codes))

    def _word(self, word: str, rng: np.random.Generator | None = None, dropout: float = 0.0) -> tuple[int, ...]:
        pieces = self._merged(word, rng, dropout) if self._ranks and word != EXTRA else [word]
        ends = [*[CONTINUATION] * (len(pieces) - 1), ""]
        return tuple(index for piece, end in zip(pieces, ends, strict=True) for index in self._matched(piece, end))

    def _merged(self, word: str, rng: np.random.Generator | None, dropout: float) -> list[str]:
        pieces = [*word[:-1], word[-1] + WORD_END] if self._joined_end else [*word, WORD_END]
        while True:
            pairs = enumerate(itertools.pairwise(pieces))
            ranked = [(self._ranks[pair], position) for position, pair in pairs if pair in self._ranks]
            if rng:
                ranked = list(itertools.compress(ranked, rng.random(len(ranked)) >= dropout))
            if not ranked:
                return [*pieces[:-1], *filter(None, [pieces[-1].removesuffix(WORD_END)])]
            best, free = min(ranked)[0], 0
            for rank, position in ranked:
                if rank == best and position >= free:
                    pieces[position : position + 2], free = [pieces[position] + pieces[position + 1], ""], position + 2
            pieces = list(filter(None, pieces))

    def _matched(self, piece: str, end: str) -> list[int]:
        ids = []
        while piece:
            heads = (
                (size, piece[:size] + (end if size == len(piece) else CONTINUATION))
                for size in range(len(piece), 0, -1)
            )
            size, token = next(((size, token) for size, token in heads if token in self._ids), (0, ""))
            if not size:
                return [UNKNOWN]
            ids.append(self._ids[token])
            piece = piece[size:]
        return ids


class JointBpe(Text):
    """Learns up to `merges` merges, or whole words for null; or takes a `vocabulary` and `codes` as they are."""

    takes: ClassVar[tuple[str, ...]] = ("features", "video")

    normalize: Normalization = Field(default_factory=lambda: Normalization(punctuation="keep", tags="keep"))
    merges: NonNegativeInt | None = 1000
    vocabulary: RecipePath | None = None
    codes: RecipePath | None = None
    dropout: float = Field(0.0, ge=0, lt=1)
    dropout_share: Fraction = 0.6

    @model_validator(mode="before")
    @classmethod
    def _keep_punctuation(cls, values: object) -> object:
        """Glosses have hyphens, so setting another key of `normalize` must not restore the defaults for speech."""
        if isinstance(values, dict) and isinstance(values.get("normalize"), dict):
            return values | {"normalize": {"punctuation": "keep", "tags": "keep"} | values["normalize"]}
        return values

    def fit(self, texts: Sequence[str]) -> JointTokenizer:
        words = Counter(word for text in texts for word in text.split() if word != EXTRA)
        codes = _read_codes(self.codes) if self.codes else []
        if self.dropout and not codes and (self.vocabulary or not self.merges):
            raise UsageError("text.dropout skips merges, so it needs text.codes, or merges to be learnt.")
        if self.vocabulary:
            return JointTokenizer((fields[0] for _, fields in _fields(self.vocabulary)), codes)
        if self.merges is None and not codes:
            return JointTokenizer(sorted(words))
        codes = codes or _learn_codes(words, self.merges or 0)
        letters = [letter + end for letter in sorted(set("".join(words))) for end in (WORD_END, "")]
        pieces = [*letters, *(line.replace(" ", "") for line in codes if not line.startswith("#version"))]
        tokens = [
            piece.removesuffix(WORD_END) if piece.endswith(WORD_END) else piece + CONTINUATION for piece in pieces
        ]
        if _HEADER not in codes[:1]:
            tokens += [token.removesuffix(CONTINUATION) for token in tokens]
        return JointTokenizer(tokens, codes)

    def load(self, folder: Path) -> JointTokenizer:
        return JointTokenizer(read_tokens(folder)[:-1], _read_codes(folder / CODES_FILE))


def _read_codes(path: Path) -> list[str]:
    codes = []
    for number, fields in _fields(path):
        if len(fields) != 2 and not (len(fields) == 3 and fields[2].isdecimal()):  # fastBPE adds a count.
            found = " ".join(fields)
            raise DataError(f"{path}:{number}: expected two pieces to merge, as subword-nmt writes, found {found!r}.")
        codes.append(" ".join(fields[:2]))
    return codes


def _fields(path: Path) -> list[tuple[int, list[str]]]:
    """Each line's number and fields. Only spaces and tabs separate, since subword-nmt keeps no-break spaces."""
    lines = numbered_lines(path, any_bytes=path.name == CODES_FILE)
    return [(number, fields) for number, line in lines if (fields := re.findall(r"[^ \t]+", line))]


def _learn_codes(words: Counter[str], merges: int) -> list[str]:
    if not merges or all(len(word) == 1 for word in words):
        return [_HEADER]
    from subword_nmt.learn_bpe import learn_bpe

    codes = io.StringIO()
    with console.silenced():
        learn_bpe([f"{word} {count}" for word, count in words.items()], codes, merges, is_dict=True)
    return codes.getvalue().split("\n")[:-1]
