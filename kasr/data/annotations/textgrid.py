"""Praat's TextGrids, long or short. Both are just their numbers, strings and flags, and the rest is comment."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Self

from kasr.data.annotations.tiers import DRAFT_PREFIX, WORDS_PREFIX, Segment, Tier
from kasr.errors import DataError

_TOKEN = re.compile(r'"(?:[^"]|"")*+"|![^\n]*|(?<![^\s=])(?:<\w+>|[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?)(?!\S)')
#: What each kind of tier calls its entries, and their fields.
_KINDS = {'"IntervalTier"': ("intervals", ("xmin", "xmax", "text")), '"TextTier"': ("points", ("number", "mark"))}
#: Praat's own detector of silences writes this in them.
_SILENT = ("silent", "sil", "sp", "<sil>", "<eps>", "<p:>")


class TextGrid:
    """It keeps each token as it was written, so that a copy's tiers equal the user's."""

    def __init__(
        self, start: str, end: str, tiers: list[tuple[list[str], list[list[str]]]], short: bool = False
    ) -> None:
        """Each tier is its class, name, start and end, with its entries."""
        self._start, self._end, self._tiers, self._short = start, end, tiers, short

    @classmethod
    def parse(cls, text: str, origin: object) -> Self:
        tokens = (each for each in _TOKEN.findall(text) if not each.startswith("!"))

        def take(count: int) -> list[str]:
            if len(taken := list(itertools.islice(tokens, count))) < count:
                raise ValueError("it ends too soon")
            return taken

        try:
            _, kind, start, end, flag = take(5)
            if kind != '"TextGrid"':
                raise ValueError(f"its class is {kind[:40]}")
            tiers = []
            for _ in range(int(take(1)[0]) if flag == "<exists>" else 0):
                *head, count = take(5)
                tiers.append((head, [take(len(_KINDS[head[0]][1])) for _ in range(int(count))]))
            if next(tokens, None):
                raise ValueError("it has more than its sizes say")
            (grid := cls(start, end, tiers, short="xmin" not in text[:200])).tiers()
        except (ValueError, KeyError) as error:
            raise DataError(
                f"{origin}: this is not a whole TextGrid ({error}). In Praat, save it as a text file."
            ) from error
        return grid

    @classmethod
    def new(cls, seconds: float) -> Self:
        return cls("0", repr(seconds), [])

    def links(self) -> list[tuple[str, float]]:
        return []

    def tiers(self) -> list[Tier]:
        """An empty interval is a pause, unless the tier has nothing else."""
        found = []
        for (kind, name, *_), entries in self._tiers:
            if kind == '"IntervalTier"':
                segments = [
                    Segment(float(start), float(end), " ".join(_text(text).split())) for start, end, text in entries
                ]
                segments = [each for each in segments if each.text not in _SILENT]
                written = [each for each in segments if each.text]
                found.append(Tier(_text(name), written or (segments if len(entries) > 1 else [])))
        return found

    def add(self, tier: Tier) -> None:
        """Adds the tier, and one of its words."""
        words = tier.name.replace(DRAFT_PREFIX, WORDS_PREFIX, 1)
        for name, segments in ((tier.name, tier.segments), (words, list(itertools.chain(*tier.words)))):
            self._tiers.append(
                (['"IntervalTier"', _quoted(name), self._start, self._end], list(self._filled(segments)))
            )

    def text(self) -> str:
        lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
        if self._short:
            lines += [self._start, self._end, "<exists>", str(len(self._tiers))]
            for head, entries in self._tiers:
                lines += [*head, str(len(entries)), *itertools.chain(*entries)]
            return "".join(f"{line}\n" for line in lines)
        lines += [
            f"xmin = {self._start}",
            f"xmax = {self._end}",
            "tiers? <exists>",
            f"size = {len(self._tiers)}",
            "item []:",
        ]
        for number, (head, entries) in enumerate(self._tiers, 1):
            called, fields = _KINDS[head[0]]
            lines += [f"    item [{number}]:", *_assigned(8, ("class", "name", "xmin", "xmax"), head)]
            lines.append(f"        {called}: size = {len(entries)}")
            for index, entry in enumerate(entries, 1):
                lines += [f"        {called} [{index}]:", *_assigned(12, fields, entry)]
        return "".join(f"{line} \n" if "=" in line and line[0] not in "FO" else f"{line}\n" for line in lines)

    def _filled(self, segments: Sequence[Segment]) -> Iterator[list[str]]:
        """Praat's intervals leave no gaps."""
        time, last = float(self._start), float(self._end)
        for start, end, text in [*segments, Segment(last, last, "")]:
            for until, label in ((min(start, last), ""), (min(end, last), text)):
                if until > time:
                    yield [_number(time), _number(until), _quoted(label)]
                    time = until


def _assigned(indent: int, names: Sequence[str], values: Sequence[str]) -> list[str]:
    return [f"{' ' * indent}{name} = {value}" for name, value in zip(names, values, strict=True)]


def _number(seconds: float) -> str:
    return repr(float(seconds))


def _text(token: str) -> str:
    if not token.startswith('"'):
        raise ValueError(f"expected text in quotes, found {token}")
    return token[1:-1].replace('""', '"')


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""'))
