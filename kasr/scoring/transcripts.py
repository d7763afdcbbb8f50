"""Scores any system's output, from files of `ID text` lines."""

from pathlib import Path

from kasr import console, storage
from kasr.contracts import Normalization
from kasr.errors import DataError, some_of
from kasr.scoring.scores import Scores, compare
from kasr.scoring.translation import TranslationScores, compare_all
from kasr.text import normalize


def read_transcripts(path: Path) -> dict[str, str]:
    transcripts: dict[str, str] = {}
    for number, line in storage.read_lines(path):
        name, *text = line.split(maxsplit=1)
        if name in transcripts:
            raise DataError(f"{path}:{number}: the ID '{name}' is there twice. Start each line with its own ID.")
        transcripts[name] = "".join(text)
    return transcripts


def score_files(reference: Path, hypothesis: Path, rules: Normalization, as_translations: bool = False) -> Scores:
    references, hypotheses = read_transcripts(reference), read_transcripts(hypothesis)
    if not references:
        raise DataError(f"{reference}: there are no lines to score against.")
    if unknown := [name for name in hypotheses if name not in references]:
        raise DataError(f"{hypothesis}: {reference} has no line for {some_of(unknown)}. Add or remove them.")
    if missing := [name for name in references if name not in hypotheses]:
        console.warn(f"{hypothesis} lacks {len(missing):,} IDs, whose words count as deleted: {some_of(missing)}.")
    rows = [
        (name, normalize(text, rules), normalize(hypotheses.get(name, ""), rules)) for name, text in references.items()
    ]
    if as_translations:
        return TranslationScores([compare_all(name, [text], found) for name, text, found in rows])
    return Scores([compare(*row) for row in rows])
