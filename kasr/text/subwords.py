"""Subword tokenizers: those that SentencePiece learns, and those of a pretrained model."""

import io
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from kasr.contracts import Normalization, Text
from kasr.errors import DataError, KasrError, UsageError
from kasr.io import storage
from kasr.text.tokenizer import WORD_START, Tokenizer, read_tokens

MODEL_FILE = "sentencepiece.model"
#: More sentences than this, which is more than LibriSpeech has, cost gigabytes and hardly change the pieces.
MAX_SENTENCES = 300_000


class _Learnt(Tokenizer):
    """The ids are SentencePiece's minus one. Its piece 0, the unknown piece, is never a target and gets no class."""

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        super().__init__([self._processor.id_to_piece(index) for index in range(1, len(self._processor))])

    def encode(self, text: str) -> list[int] | None:
        ids = self._processor.encode(text)
        return None if 0 in ids else [index - 1 for index in ids]

    def save(self, folder: Path) -> None:
        super().save(folder)
        storage.write_bytes(folder / MODEL_FILE, self._model)


class _SentencePiece(Text):
    algorithm: ClassVar[str]

    size: int = Field(256, ge=3)

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        import sentencepiece

        if not any(texts):
            raise DataError("Every training transcript is empty, so no subwords can be learnt.")
        characters = {" "}.union(itertools.chain.from_iterable(texts))
        needed = len(characters) + 1
        if self.size < needed:
            raise UsageError(f"text.size: the characters alone need {needed} tokens, found {self.size}.")
        if len(texts) > MAX_SENTENCES:  # An even sample, and every character, so that any row can be spelled.
            texts = [*texts[:: -(-len(texts) // MAX_SENTENCES)], *sorted(characters - {" "})]
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text for text in texts if text),
            model_writer=model,
            model_type=self.algorithm,
            vocab_size=self.size,
            hard_vocab_limit=False,  # little text gives fewer pieces, not an error
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 20,
            unk_piece="\N{DOUBLE QUESTION MARK}unknown",
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
        return _Learnt(model.getvalue())

    def load(self, folder: Path) -> Tokenizer:
        try:
            return _Learnt(storage.read_bytes(folder / MODEL_FILE))
        except RuntimeError as error:
            raise KasrError(f"{folder / MODEL_FILE}: the file is damaged. Restore it from a copy.") from error


class Bpe(_SentencePiece):
    """Byte-pair encoding with at most `size` classes."""

    algorithm: ClassVar[str] = "bpe"


class Unigram(_SentencePiece):
    """A unigram model with at most `size` classes."""

    algorithm: ClassVar[str] = "unigram"


class _Merges(Tokenizer):
    """Byte-pair encoding from the tokens alone: of all neighbours that join into a token, the earliest token wins."""

    def __init__(self, tokens: Sequence[str]) -> None:
        super().__init__(tokens)
        self._ids = {token: index for index, token in enumerate(tokens)}

    def encode(self, text: str) -> list[int] | None:
        pieces = [piece for word in text.split() for piece in self._merged([WORD_START, *word])]
        return [self._ids[piece] for piece in pieces] if self._ids.keys() >= {*pieces} else None

    def _merged(self, pieces: list[str]) -> list[str]:
        while ranks := [self._ids.get(left + right, math.inf) for left, right in itertools.pairwise(pieces)]:
            if (best := min(ranks)) == math.inf:
                break
            place = ranks.index(best)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        return pieces


class Pieces(Text):
    """The subwords of a pretrained model. If it writes case and punctuation, its scores ignore them."""

    inherits: ClassVar[bool] = True

    @property
    def scoring(self) -> Normalization:
        return self.normalize.model_copy(update={"case": "lower", "punctuation": "remove", "keep": ""})

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        raise UsageError("text: pieces come from a pretrained model. Choose bpe to learn subwords.")

    def load(self, folder: Path) -> Tokenizer:
        return _Merges(read_tokens(folder)[:-1])
