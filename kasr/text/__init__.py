"""Transcripts to tokens and back."""

from kasr.text.normalization import normalize
from kasr.text.tokenizer import WORD_START, Tokenizer, read_tokens, token_bytes

__all__ = ["WORD_START", "Tokenizer", "normalize", "read_tokens", "token_bytes"]
