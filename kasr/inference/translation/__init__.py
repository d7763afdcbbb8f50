"""Sign language translators."""

from kasr.inference.translation.translator import ReferenceScore, Translator

__all__ = ["ReferenceScore", "Translator"]
