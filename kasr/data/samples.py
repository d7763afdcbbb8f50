"""Checks and converts arrays of samples: their scale, channels and sample rate."""

from collections.abc import Iterator

import numpy as np
import soxr

from kasr.errors import UsageError

MIN_RATE, MAX_RATE = 1000, 768_000
#: Float recordings may exceed full scale a little. This is 24 dB over it.
MAX_PEAK = 16


def from_array(samples: np.ndarray, native_rate: int, rate: int) -> np.ndarray:
    """Converts samples [N] or [N, channels], which are floats in +-1 or 8, 16 or 32-bit PCM, to mono at `rate`."""
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > max(8, samples.shape[0])):
        raise UsageError(f"Expected samples shaped [N] or [N, channels], found {list(samples.shape)}.")
    require_rate(native_rate)
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32, np.uint8):
        raise UsageError(f"Expected float, int16, int32 or uint8 samples, found {samples.dtype}.")
    floats = as_float(samples)
    if fault := scale_fault(floats):
        raise UsageError(f"The samples {fault}")
    # A stream's short blocks may really be this quiet. An entire clip never is.
    if samples.dtype == np.int32 and len(samples) >= native_rate // 2 and 0 < np.abs(floats).max() <= 2**-16:
        raise UsageError("The samples are int32, but have the range of 16 bits. Give them as int16.")
    return convert(floats, native_rate, rate)


def require_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise UsageError(f"Expected a sample rate from {MIN_RATE:,} to {MAX_RATE:,} Hz, found {rate}.")


def as_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    if samples.dtype == np.uint8:
        return samples.astype(np.float32) / 128 - 1
    return samples.astype(np.float32) / -float(np.iinfo(samples.dtype).min)


def scale_fault(samples: np.ndarray) -> str | None:
    """What is wrong with float samples, if anything, as the rest of a sentence that begins "The samples"."""
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        return "hold NaN or infinite values. Export them again."
    if peak > MAX_PEAK:
        return f"reach {peak:,.0f}, far outside ±1. If they have the scale of 16-bit integers, divide them by 32768."
    return None


def mono(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels of [N, channels]. If they cancel each other, the inverted ones are negated first."""
    if samples.ndim == 1 or samples.shape[1] == 1:
        return samples.reshape(-1)
    mean = samples.mean(axis=1)
    # The mean of uncorrelated channels would keep four times the power that this threshold asks for.
    if 4 * samples.shape[1] ** 2 * np.square(mean).sum() >= np.square(samples).sum():
        return mean
    return (samples * np.where(samples[:, 0] @ samples < 0, np.float32(-1), np.float32(1))).mean(axis=1)


def convert(samples: np.ndarray, native_rate: int, rate: int) -> np.ndarray:
    """Mixes down to mono and resamples to `rate`."""
    samples = mono(samples)
    if native_rate == rate or not len(samples):
        return samples
    resampled = soxr.resample(samples, native_rate, rate)
    return resampled if len(resampled) else samples[:1]


def mono_blocks(blocks: Iterator[np.ndarray], native_rate: int, rate: int) -> Iterator[np.ndarray]:
    """Mixes blocks [N, channels] down to mono and resamples them to `rate`, as a stream."""
    resampler = soxr.ResampleStream(native_rate, rate, 1) if native_rate != rate else None
    for block in blocks:
        yield resampler.resample_chunk(mono(block)) if resampler else mono(block)
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
