"""RWTH-BOSTON-104, by Dreuw and others: tracked hands, with the gloss spans that Udacity published."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from kasr.data import Archive, Corpus, Record
from kasr.errors import DataError
from kasr.io import storage

TRACKS = "hands_condensed.csv"
DEV_EVERY = 8
FRAME_RATE = 30


class Boston104(Corpus):
    """Each frame is x and y of the left and the right hand, in pixels from the nose.

    Every eighth sentence of its training part is `dev`, and the rest `train`.
    """

    folder_name = "boston104"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys(("train", "dev", "test"))

    def splits_in(self, folder: Path) -> list[str]:
        return [split for split in self.splits if (folder / TRACKS).is_file() and _words(folder, split).is_file()]

    def read(self, folder: Path, split: str) -> Iterator[Record]:
        path = _words(folder, split)
        try:
            tracks = _by_video(folder / TRACKS)
            for place, (video, rows) in enumerate(_by_video(path).items()):
                if split == "test" or (place % DEV_EVERY == DEV_EVERY - 1) == (split == "dev"):
                    frames = sorted(tracks[video], key=lambda row: int(row["frame"]))
                    hands = np.array([_hands(row) for row in frames], np.float32)
                    spans = tuple((int(row["startframe"]), min(int(row["endframe"]) + 1, len(hands))) for row in rows)
                    targets = {"gloss": " ".join(row["word"] for row in rows)}
                    speaker = rows[0]["speaker"]
                    yield Record(
                        f"video-{video}",
                        {"features": hands},
                        targets,
                        speaker,
                        str(path),
                        spans={"gloss": spans},
                        frame_rate=FRAME_RATE,
                    )
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"{folder}: a column, a number or a video is missing ({error}). Restore the files."
            ) from error


def _words(folder: Path, split: str) -> Path:
    return folder / ("test_words.csv" if split == "test" else "train_words.csv")


def _by_video(path: Path) -> dict[str, list[dict[str, str]]]:
    videos: dict[str, list[dict[str, str]]] = {}
    for row in csv.DictReader(line for _, line in storage.read_lines(path)):
        videos.setdefault(row["video"], []).append(row)
    return videos


def _hands(row: dict[str, str]) -> list[float]:
    return [float(row[f"{hand}-{axis}"]) - float(row[f"nose-{axis}"]) for hand in ("left", "right") for axis in "xy"]
