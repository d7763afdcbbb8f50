"""A grammar as a graph. Its size grows with the grammar's text, and not with the number of its sentences."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from kasr.contracts import Normalization
from kasr.errors import UsageError
from kasr.text import scripts
from kasr.text.normalization import normalize

#: The limit of a graph's edges, and of the steps that it takes to find its words.
MAX_EDGES, MAX_STEPS = 150_000, 500_000
#: What taking an arc adds to the meaning: pairs of a slot's name and its value. The name None sets the intent.
Tags: TypeAlias = tuple[tuple[str | None, Any], ...]


class Meaning(NamedTuple):
    """What a command asks for. Speech that is no command has the intent None."""

    intent: str | None
    slots: dict[str, Any]

    @classmethod
    def of(cls, tags: Iterable[tuple[str | None, Any]]) -> "Meaning":
        slots: dict[Any, Any] = dict(tags)
        return cls(slots.pop(None, None), slots)


class Arc(NamedTuple):
    source: int
    target: int
    #: Normalised. A written word such as twenty-one may have become two.
    text: str
    tags: Tags
    line: int


@dataclass(frozen=True)
class WordGraph:
    """Each path from node 0 to one of `finals`, which has further tags, is a sentence. There are no cycles."""

    origin: str
    language: str
    arcs: list[Arc]
    finals: dict[int, Tags]

    @functools.cached_property
    def leaving(self) -> dict[int, list[Arc]]:
        arcs = defaultdict(list)
        for arc in self.arcs:
            arcs[arc.source].append(arc)
        return arcs

    @functools.cached_property
    def words(self) -> list[str]:
        return sorted({word for arc in self.arcs for word in arc.text.split()})

    def meaning(self, text: str) -> Meaning:
        """That of a normalised sentence. Of several, it is the first in the grammar."""
        words = scripts.words(text)
        reached: list[dict[int, Tags]] = [{0: ()}, *({} for _ in words)]
        for place, nodes in enumerate(reached):
            for node, tags in nodes.items():
                for arc in self.leaving[node]:
                    if words[place : (after := place + len(own := arc.text.split()))] == own:
                        reached[after].setdefault(arc.target, tags + arc.tags)
        return Meaning.of(
            next((tags + self.finals[node] for node, tags in reached[-1].items() if node in self.finals), ())
        )


class Fragments:
    """The graph while it is built. An edge is a part of a word, a space or nothing, since templates can split words."""

    def __init__(self, origin: str) -> None:
        self._origin, self._count = origin, 0
        self._edges: list[list[tuple[int, str, Tags, int]]] = [[]]
        self._shared: dict[tuple[int, str], int] = {}

    def node(self) -> int:
        self._edges.append([])
        return len(self._edges) - 1

    def link(self, source: int, target: int, line: int, tags: Tags = (), text: str = "") -> None:
        self._count += 1
        if self._count > MAX_EDGES:
            raise self._too_large(line)
        self._edges[source].append((target, text, tags, line))

    def text(self, node: int, text: str, line: int) -> int:
        """Adds text after a node, and returns its end. Texts from one node share their first words."""
        for index, part in enumerate(f"\0{text}\0".split()):
            for fragment in [" "][:index] + _fragments(part.strip("\0")):
                if (node, fragment) not in self._shared:
                    self._shared[node, fragment] = target = self.node()
                    self.link(node, target, line, text=fragment)
                node = self._shared[node, fragment]
        return node

    def words(self, end: int, language: str, rules: Normalization) -> WordGraph:
        """Joins the fragments between spaces into words. Each path from node 0 to `end` is a sentence."""
        last, plain = self.text(end, " ", 0), functools.cache(lambda word: normalize(word, rules))
        numbers, starts, steps = {0: 0}, [0], 0
        arcs: dict[tuple[Any, ...], Arc] = {}
        finals: dict[int, Tags] = {}
        for start in starts:
            pending: list[tuple[int, str, Tags, int]] = [(start, "", (), 0)]
            seen = set()
            while pending:
                node, word, tags, line = state = pending.pop()
                if (steps := steps + 1) > MAX_STEPS:
                    raise self._too_large(line)
                if state in seen:
                    continue
                seen.add(state)
                if node == last and start:  # The empty sentence is no command.
                    finals.setdefault(numbers[start], tags)
                for target, text, _, _ in self._edges[node]:
                    if text == " " and plain(word):
                        if target not in numbers:
                            numbers[target] = len(starts)
                            starts.append(target)
                        arc = Arc(numbers[start], numbers[target], plain(word), tags, line)
                        arcs.setdefault(arc[:4], arc)
                # The last is taken first, so that arcs keep the order of the grammar.
                for target, text, more, place in reversed(self._edges[node]):
                    if text != " ":
                        pending.append((target, word + text, tags + more, place if text else line))
                    elif not plain(word):
                        pending.append((target, "", tags, line))
        if not arcs:
            raise UsageError(f"{self._origin}: the grammar has no words. Write at least one command.")
        return WordGraph(self._origin, language, list(arcs.values()), finals)

    def _too_large(self, line: int) -> UsageError:
        return UsageError(
            f"{self._origin}{f':{line}' if line else ''}: with its rules, lists and permutations written out, the "
            f"grammar has over about {MAX_EDGES // 3:,} words. Shorten its lists and ranges, or use them less."
        )


def _fragments(part: str) -> list[str]:
    """In a script without spaces, each character is a word."""
    if not scripts.has_unspaced(part):
        return [part] if part else []
    return [
        each for word in scripts.words(part) for each in ((" ", word, " ") if scripts.has_unspaced(word) else (word,))
    ]
