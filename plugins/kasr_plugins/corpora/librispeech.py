"""LibriSpeech (Panayotov, Chen, Povey and Khudanpur, 2015)."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from kasr.data import Archive, Audio, Corpus, Record
from kasr.io import storage

_SPLITS = {
    "dev-clean": (337e6, "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
    "dev-other": (314e6, "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
    "test-clean": (346e6, "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
    "test-other": (328e6, "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29"),
    "train-clean-100": (6.3e9, "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2"),
    "train-clean-360": (23e9, "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf"),
    "train-other-500": (30e9, "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2"),
}
_LISTINGS = "*/*/*.trans.txt"


class LibriSpeech(Corpus):
    """Reads the corpus's folder, or the folder of one split."""

    folder_name = "LibriSpeech"
    splits: ClassVar[Mapping[str, Archive | None]] = {
        split: Archive(
            f"https://www.openslr.org/resources/12/{split}.tar.gz",
            int(size),
            f"LibriSpeech/{split}",
            split,
            digest,
        )
        for split, (size, digest) in _SPLITS.items()
    }

    def splits_in(self, folder: Path) -> list[str]:
        if any(folder.glob(_LISTINGS)):
            return [folder.name]
        return [split for split in self.splits if any((folder / split).glob(_LISTINGS))]

    def read(self, folder: Path, split: str) -> Iterator[Record]:
        for listing in sorted(folder.glob(_LISTINGS)) or sorted((folder / split).glob(_LISTINGS)):
            for number, line in storage.read_lines(listing):
                name, _, text = line.partition(" ")
                audio = Audio(listing.parent / f"{name}.flac")
                yield Record.speech(audio, text, file=listing, line=number, speaker=name.partition("-")[0])
