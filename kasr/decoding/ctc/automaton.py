"""A grammar compiled for one model's tokens. docs/formats.md describes its JSON, which any runtime can walk."""

import functools
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, model_validator

from kasr.contracts import Normalization
from kasr.errors import UsageError, some_of
from kasr.io import storage
from kasr.text import WORD_START, Tokenizer
from kasr.text.grammar import WordGraph, read_grammar
from kasr.text.tokenizer import has_whole_words

GRAMMAR_FILE = "grammar.json"
Node = NonNegativeInt


class Automaton(BaseModel):
    """Each path from node 0 to a final node spells a command."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    #: The CRC-32 of the model's tokens, joined by line feeds.
    tokens: str
    #: The class of the space, if the model has one. It is on no arc, but optional at each of the `boundaries`.
    space: NonNegativeInt | None
    boundaries: list[Node]
    #: The source, the target, the token, and the index of its tags.
    arcs: list[tuple[Node, Node, NonNegativeInt, NonNegativeInt]]
    finals: list[tuple[Node, NonNegativeInt]]
    #: Lists of a slot's name and its value. The name null sets the intent.
    tags: list[list[tuple[str | None, Any]]]

    @model_validator(mode="after")
    def _check_tags(self) -> Self:
        if any(each[-1] >= len(self.tags) for each in (*self.arcs, *self.finals)):
            raise ValueError("a tag is missing")
        return self

    @functools.cached_property
    def leaving(self) -> dict[int, list[tuple[int, int, int]]]:
        """The target, the token and the tags of each node's arcs."""
        arcs = defaultdict(list)
        for source, *rest in self.arcs:
            arcs[source].append(tuple(rest))
        return dict(arcs)  # type: ignore[arg-type]

    def write(self, path: Path) -> None:
        storage.write_text(path, self.model_dump_json() + "\n")


def open_grammar(path: Path, tokenizer: Tokenizer, rules: Normalization) -> Automaton:
    """Compiles a grammar, or reads one that was compiled for these tokens."""
    if path.suffix.lower() != ".json":
        return compile_grammar(read_grammar(path, rules), tokenizer)
    try:
        automaton = Automaton.model_validate(storage.read_json(path))
    except ValidationError as error:
        raise UsageError(f"{path}: this is not a grammar that kasr compiled. Give the YAML or text file.") from error
    classes = [automaton.space or 0, *(arc[2] for arc in automaton.arcs)]
    if automaton.tokens != _digest(tokenizer) or max(classes) >= tokenizer.blank_id:
        raise UsageError(f"{path}: this was compiled for another model's tokens. Give the YAML or text file.")
    return automaton


def compile_grammar(graph: WordGraph, tokenizer: Tokenizer) -> Automaton:
    spellings = {word: tokenizer.encode(word) for word in graph.words}
    if unknown := {word: arc.line for arc in graph.arcs for word in arc.text.split() if not spellings[word]}:
        remedy = "Write them as they are spoken, with the letters in its tokens.txt."
        if has_whole_words(tokenizer):
            remedy = "It knows only the words that it was trained on. `kasr init GRAMMAR` makes a model for these."
        words = some_of(f"{word!r} (line {line})" for word, line in unknown.items())
        raise UsageError(f"{graph.origin}: this model cannot spell {words}. {remedy}")

    space = tokenizer.tokens.index(WORD_START) if WORD_START in tokenizer.tokens else None
    count = 1 + max(arc.target for arc in graph.arcs)
    boundaries, tags, inner = set(range(count)), {repr(()): (0, ())}, dict[tuple[int, int, bool], int]()
    arcs: list[tuple[int, int, int, int]] = []

    def index_of(own: Any) -> int:
        return tags.setdefault(repr(own), (len(tags), own))[0]  # Without repr, 1 would equal true.

    for arc in graph.arcs:
        steps = []
        for word in arc.text.split():
            own = [token for token in spellings[word] or () if token != space]
            steps += [(token, place == len(own)) for place, token in enumerate(own, 1)]
        node = arc.source
        for token, ends_word in steps[:-1]:  # Words from one node share their first tokens.
            if (key := (node, token, ends_word)) not in inner:
                inner[key] = count + len(inner)
                arcs.append((node, inner[key], token, 0))
                boundaries |= {inner[key]} if ends_word else set()
            node = inner[key]
        arcs.append((node, arc.target, steps[-1][0], index_of(arc.tags)))
    finals = [(node, index_of(own)) for node, own in graph.finals.items()]
    return Automaton(
        tokens=_digest(tokenizer),
        space=space,
        boundaries=[] if space is None else sorted(boundaries),
        arcs=arcs,
        finals=finals,
        tags=[list(own) for _, own in tags.values()],
    )


def _digest(tokenizer: Tokenizer) -> str:
    return f"{zlib.crc32(chr(10).join(tokenizer.tokens).encode()):08x}"
