"""Kaldi and Lhotse count relative paths from wherever they were run, which the files do not record."""

from pathlib import Path

from kasr.io.remote import Location, locate

LEVELS_UP = 3
#: After so many files that are nowhere, the search is given up.
TRIES = 20


class Base:
    """The folder that a listing's paths count from: its own, one above it, or the working folder.

    The first file that is found decides for all, so no two rows are read from different copies.
    """

    def __init__(self, folder: Location) -> None:
        self._folder, self._tries = folder, TRIES
        above = folder.absolute()
        self._choices = [folder, *[above := above.parent for _ in range(LEVELS_UP)]]
        if isinstance(folder, Path):
            self._choices.append(Path())

    def locate(self, name: str) -> Location:
        name = name.strip().replace("\\", "/")
        if self._tries and not name.startswith("/") and "://" not in name:
            self._tries -= 1
            if found := next((each for each in self._choices if (each / name).is_file()), None):
                self._folder, self._tries = found, 0
        return locate(name, self._folder)
