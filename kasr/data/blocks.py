"""Audio of any length, a block at a time: from a file, or from raw PCM in a pipe."""

import io
from collections.abc import Iterator

import numpy as np
import soxr

from kasr import console
from kasr.errors import DataError


def mono_blocks(blocks: Iterator[np.ndarray], native_rate: int, rate: int) -> Iterator[np.ndarray]:
    """Blocks [N, channels] as blocks [N] at `rate`."""
    resampler = soxr.ResampleStream(native_rate, rate, 1) if native_rate != rate else None
    for block in blocks:
        yield resampler.resample_chunk(block.mean(axis=1)) if resampler else block.mean(axis=1)
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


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
