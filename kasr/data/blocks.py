"""Audio of any length, a block at a time: from a file, or from raw PCM in a pipe."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kasr import console
from kasr.data.audio import decode, open_sound_file
from kasr.data.records import Audio
from kasr.errors import DataError

BLOCK_SECONDS = 0.25


def file_blocks(path: Path) -> tuple[int, Iterator[np.ndarray]]:
    """The file's own rate, and its samples in blocks [N, channels]."""
    import soundfile

    file = open_sound_file(Audio(path))
    if file is None or not file.frames:
        samples, rate = decode(Audio(path))
        size = round(rate * BLOCK_SECONDS)
        return rate, (samples[start : start + size] for start in range(0, len(samples), size))

    def blocks() -> Iterator[np.ndarray]:
        try:
            with file:
                while len(block := file.read(round(file.samplerate * BLOCK_SECONDS), "float32", always_2d=True)):
                    if not np.isfinite(block).all():
                        raise DataError(f"{path}: the audio holds NaN or infinite samples. Export it again.")
                    yield block.mean(axis=1)
        except soundfile.LibsndfileError as error:
            raise DataError(f"{path}: the audio is damaged ({error}). Copy it again.") from error

    return file.samplerate, blocks()


def pcm_blocks(pipe: io.BufferedIOBase) -> Iterator[np.ndarray]:
    """Mono 16-bit little-endian samples, each block as soon as it arrives."""
    data, first = b"", True
    while arrived := pipe.read1(8192):
        data += arrived
        if first and data[:4] in (b"RIFF", b"fLaC", b"OggS"):
            raise DataError(
                "Standard input has a file's header, but must be raw 16-bit mono PCM. "
                "Name the file instead, or record with `arecord -t raw -f S16_LE`."
            )
        whole = len(data) // 2 * 2
        yield np.frombuffer(data[:whole], "<i2")
        data, first = data[whole:], False
    if data:
        console.warn("Standard input ended in the middle of a sample. Is it 16-bit PCM?")
