"""Normalises transcripts, and converts them to tokens and back."""

from kasr.text.joint import CONTINUATION, SPECIALS
from kasr.text.normalization import normalize
from kasr.text.symbols import rules_that_keep
from kasr.text.tokenizer import BLANK, TOKENS_FILE, WORD_START, Tokenizer, read_tokens, token_bytes

__all__ = [
    "BLANK",
    "CONTINUATION",
    "SPECIALS",
    "TOKENS_FILE",
    "WORD_START",
    "Tokenizer",
    "normalize",
    "read_tokens",
    "rules_that_keep",
    "token_bytes",
]
