"""Scores any system's output, from files of `ID text` lines or with an utterance on each line."""

import re
from collections.abc import Collection
from pathlib import Path

from kasr.contracts import Normalization
from kasr.errors import DataError, UsageError, some_of
from kasr.io import console
from kasr.io.lines import numbered_lines
from kasr.scoring.scores import Scores, compare
from kasr.scoring.translation import TranslationScores, clean_phoenix, compare_all
from kasr.text import normalize
from kasr.text.joint import desegment
from kasr.text.normalization import describe_tags, dropped_tags

_BY_LINE = "If the lines have no IDs, --by-line pairs them in order."
#: In a line this long, one word more or less does not matter.
_LONG_LINE_WORDS = 50
#: Matches what looks like an utterance ID, and not like a word of a sentence.
_ID = re.compile(r".*[\d_/\\].*|\w+[.:-]\w.*|[A-Za-z]")


def read_transcripts(path: Path, known: Collection[str] = (), ids: bool | None = None) -> dict[str, str]:
    """Reads transcripts by ID, or by line number if `ids` is false. If most lines have a tab, it ends the ID."""
    if ids is False:
        return {f"line {number}": line for number, line in numbered_lines(path)}
    # A BOM inside a line is where a file with no last line end was joined to the next.
    parts = ((number, re.split(r"\ufeff(?=\S*\d\S*\s)", line)) for number, line in numbered_lines(path))
    lines = [(number, part.strip()) for number, each in parts for part in each if part.strip()]
    tabbed = 2 * sum("\t" in line for _, line in lines) >= max(1, len(lines))
    transcripts: dict[str, str] = {}
    for number, line in lines:
        only_id = line in known or (tabbed and "\t" not in line and not _ID.fullmatch(line.split()[0]))
        by_tab = "\t" in line and (tabbed or line.partition("\t")[0].strip() in known)
        name, *text = [line] if only_id else line.split("\t" if by_tab else None, 1)
        if (name := name.strip()) in transcripts:
            raise DataError(f"{path}:{number}: the ID '{name}' is there twice. Give each line its own ID. {_BY_LINE}")
        transcripts[name] = "".join(text)
    if ids is None and not known and transcripts:
        long = all(len(text.split()) >= _LONG_LINE_WORDS for text in transcripts.values())
        words = [name for name in transcripts if not _ID.fullmatch(name)]
        if not any(transcripts.values()) or (2 * len(words) > len(transcripts) and not tabbed and not long):
            raise UsageError(
                f"{path}: the lines begin with {some_of(transcripts, 3)}, which may be words rather than IDs. "
                f"{_BY_LINE} If they are IDs, add --ids."
            )
    return transcripts


def score_files(
    reference: Path,
    hypothesis: Path,
    rules: Normalization,
    as_translations: bool = False,
    *,
    ids: bool | None = None,
    tokenize: str = "auto",
    phoenix: bool = False,
) -> Scores:
    references = read_transcripts(reference, (), ids)
    hypotheses = read_transcripts(hypothesis, references, ids)
    if ids is False:
        _pair_lines({reference: references, hypothesis: hypotheses})
    if references and (unknown := [name for name in hypotheses if name not in references]):
        raise DataError(f"{hypothesis}: {reference} has no line for {some_of(unknown)}. Add or remove them. {_BY_LINE}")
    if missing := [name for name in references if name not in hypotheses]:
        console.warn(f"{hypothesis} lacks {len(missing):,} IDs, whose words count as deleted: {some_of(missing)}.")
    for path, texts in {reference: references, hypothesis: hypotheses}.items():
        if split := [name for name, text in texts.items() if desegment(text) != text]:
            texts |= {name: desegment(texts[name]) for name in split}
            console.say(f"{path}: joined the subwords that end in @@, in {len(split):,} lines.")
        if tags := dropped_tags(texts.values(), rules):
            console.say(f"{path}: {describe_tags(tags, '--keep-tags')}")

    def normalized(text: str) -> str:
        return normalize(clean_phoenix(text) if phoenix else text, rules)

    rows, spaced = [(name, text, hypotheses.get(name, "")) for name, text in references.items()], tokenize == "none"
    if not any(normalized(text) for text in references.values()):
        raise DataError(f"{reference}: there are no words to score against.")
    if as_translations:
        sentences = [
            compare_all(name, [text], found, normalize=normalized, spaced=spaced) for name, text, found in rows
        ]
        return TranslationScores(sentences, tokenize=tokenize, lowercase=rules.case != "keep")
    return Scores([compare(name, normalized(text), normalized(found), spaced) for name, text, found in rows])


def _pair_lines(files: dict[Path, dict[str, str]]) -> None:
    """Drops blank lines at the end, and requires that both files have all the others."""
    count = max(
        (number for lines in files.values() for number, text in enumerate(lines.values(), 1) if text.strip()), default=0
    )
    for path, lines in files.items():
        if len(lines) < count:
            raise DataError(
                f"{path} has {len(lines):,} lines and the other file {count:,}. They must match line by line."
            )
        for name in list(lines)[count:]:
            del lines[name]
