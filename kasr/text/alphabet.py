"""Coqui STT's `alphabet.txt`."""

from pathlib import Path

from kasr.errors import KasrError
from kasr.io import storage


def read_alphabet(path: Path) -> list[str]:
    """One label a line. `#` starts a comment, `\\#` is a hash, and a line of one space is the space."""
    labels: dict[str, int] = {}
    for number, line in enumerate(storage.read_text(path).split("\n"), 1):
        if not line or line.startswith("#"):
            continue
        label = line.strip().replace("\\#", "#") or " "
        if len(label.split()) > 1:
            raise KasrError(f"{path}:{number}: expected one label, found {line!r}. Give each a line of its own.")
        if label in labels and label != " ":
            raise KasrError(f"{path}:{number}: {label!r} is on line {labels[label]} already. Remove one of them.")
        labels.setdefault(label, number)
    if not labels:
        raise KasrError(f"{path}: there are no labels in it. Write one a line.")
    return list(labels)
