"""What the synthesisers say: commands that cover a grammar, and other speech for the model to reject."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kasr.contracts import Normalization
from kasr.text import normalize, scripts
from kasr.text.grammar import Arc, Meaning, WordGraph
from kasr.text.grammar.reading import spelled_number

#: A model with whole words as tokens writes this for every word outside its grammar.
OTHER_WORD = "[other]"
#: The chance that a sentence ends where it could also go on.
STOP = 0.35
_ONSETS = "b br ch d dr f fl g gr h j k l m n p pl r s sh st t tr v w y z"
_VOWELS, _CODAS = "a e i o u a e i o ai ou ee", "n r l s t k m d x"


class Sentence(NamedTuple):
    words: list[str]
    meaning: Meaning


class Sentences:
    def __init__(self, graph: WordGraph, rules: Normalization, rng: random.Random) -> None:
        self._graph, self._rules, self._rng = graph, rules, rng
        self._arriving, self._alike = defaultdict(list), defaultdict(list)
        for arc in graph.arcs:
            self._arriving[arc.target].append(arc)
            self._alike[arc.text, repr(arc.tags)].append(arc)
        #: How often each word has been said, with each of its meanings.
        self._said = Counter(dict.fromkeys(self._alike, 0))

    @property
    def coverage(self) -> int:
        """How often the rarest word or value has been said."""
        return min(self._said.values())

    def commands(self) -> Iterator[Sentence]:
        """Random commands without end. Each takes in a word or value that has been said least."""
        while True:
            least = self.coverage
            rarest = [key for key, count in self._said.items() if count == least]
            self._rng.shuffle(rarest)
            for key in (key for key in rarest if self._said[key] == least):
                arcs = self._through(self._rng.choice(self._alike[key]))
                self._said.update((arc.text, repr(arc.tags)) for arc in arcs)
                text = " ".join(arc.text for arc in arcs)
                yield Sentence(text.split(), self._graph.meaning(text))

    def others(self) -> Iterator[Sentence]:
        """Made-up words, numbers, and the grammar's words out of order. They keep the model from guessing."""
        rng, known = self._rng, self._graph.words
        while True:
            familiar = rng.choice([0.0, 0.0, 0.4, 0.6, 1.0])
            count = rng.choice([1, 2, 2, 3, 4, 6, 8])
            words = [rng.choice(known) if rng.random() < familiar else self._other_word() for _ in range(count)]
            if not self._graph.meaning(" ".join(word for word in words if word in known)).intent:
                yield Sentence(words, Meaning(None, {}))

    def _through(self, arc: Arc) -> list[Arc]:
        graph, rng, arcs = self._graph, self._rng, [arc]
        while arcs[0].source:
            arcs.insert(0, rng.choice(self._arriving[arcs[0].source]))
        while (choices := graph.leaving[arcs[-1].target]) and not (
            arcs[-1].target in graph.finals and rng.random() < STOP
        ):
            arcs.append(rng.choice(choices))
        return arcs

    def _other_word(self) -> str:
        """A word that looks unlike each of the grammar's: a number, random syllables, or parts of its words joined."""
        from rapidfuzz.distance import Levenshtein

        rng, known = self._rng, self._graph.words
        for attempt in itertools.count():
            if (choice := rng.random()) < 0.15:
                word = "".join(spelled_number(rng.randrange(100), self._graph.language)[:1])
            elif choice < 0.6 and any(each[0].isascii() for each in known):
                syllables = (
                    rng.choice(_ONSETS.split()) + rng.choice(_VOWELS.split()) for _ in range(rng.randint(1, 3))
                )
                word = "".join(syllables) + rng.choice(["", rng.choice(_CODAS.split())])
            else:
                parts = (scripts.graphemes(rng.choice(known)) for _ in range(rng.randint(2, 3 + attempt // 10)))
                word = "".join(itertools.chain.from_iterable(each[rng.randrange(len(each)) :][:3] for each in parts))
            word = "".join(normalize(word, self._rules).split()[-1:])
            if word and all(Levenshtein.distance(word, each) > max(1, len(each) // 3) for each in known):
                break
        return word
