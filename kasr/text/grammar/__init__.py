"""Grammars of voice commands, in hassil's format or as a list of phrases, compiled to a graph of words."""

from kasr.text.grammar.graph import Arc, Meaning, WordGraph
from kasr.text.grammar.reading import read_grammar

__all__ = ["Arc", "Meaning", "WordGraph", "read_grammar"]
