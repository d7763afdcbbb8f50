"""Silence trimming and fades, by tensorflow-io's own operations."""

import functools
import importlib.util
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import field_validator

from kasr.contracts import Range, Span, WaveformAugmentation
from kasr.data import Problem
from kasr.errors import KasrError
from kasr.io import console

_REMEDY = "Run `pip install tensorflow-io` in Python 3.11 or 3.12; it has no release for later versions."


@functools.cache
def _audio_ops() -> Any:
    import kasr.nn  # noqa: F401  # loads TensorFlow without its start-up noise

    # tensorflow-io warns that its native library fits no current TensorFlow, but these operations do not use it. The
    # filter is never removed, since restoring filters is not safe in the loader's threads.
    if not console.verbose():
        warnings.filterwarnings("ignore", module=r"tensorflow_io\b")
    try:
        import tensorflow_io
    except ImportError as error:
        raise KasrError(f"tensorflow-io does not import ({error}). {_REMEDY}") from error
    return tensorflow_io.audio


def _on_cpu() -> Any:
    import tensorflow as tf

    return tf.device("CPU:0")


class _TfioAugmentation(WaveformAugmentation):
    backends: ClassVar[tuple[str, ...]] = ("tensorflow",)

    @field_validator("*")
    @classmethod
    def _refuse_negative(cls, value: Any) -> Any:
        if isinstance(value, Span) and min(value.start, value.end) < 0:
            raise ValueError("expected values of 0 or more")
        return value

    def check(self) -> Sequence[Problem]:
        if importlib.util.find_spec("tensorflow_io") is None:
            raise KasrError(f"this needs tensorflow-io, which is not installed. {_REMEDY}")
        return ()


class Trim(_TfioAugmentation):
    """Cuts off both ends up to `margin_ms` from the first and last samples above `epsilon`, if there are any."""

    epsilon: Range = Span(0.01, 0.01)
    margin_ms: Range = Span(0.0, 0.0)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        ops, epsilon = _audio_ops(), max(0.0, self.epsilon.draw(rng, progress))
        margin = _count(self.margin_ms.draw(rng, progress), rate, len(samples))
        with _on_cpu():  # The operation compares signed values, so it would take a negative peak for silence.
            start, stop = ops.trim(np.abs(samples), axis=0, epsilon=epsilon).numpy()
        return samples[max(0, start - margin) : stop + margin] if start < stop else samples


class Fade(_TfioAugmentation):
    """Fades the clip in and out."""

    in_ms: Range = Span(50.0, 50.0)
    out_ms: Range = Span(50.0, 50.0)
    mode: Literal["linear", "logarithmic", "exponential"] = "linear"

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        ops = _audio_ops()
        fade_in, fade_out = (_count(each.draw(rng, progress), rate, len(samples)) for each in (self.in_ms, self.out_ms))
        with _on_cpu():
            return ops.fade(samples, fade_in, fade_out, self.mode).numpy()


def _count(milliseconds: float, sample_rate: int, most: int) -> int:
    return round(min(most, max(0.0, milliseconds * sample_rate / 1000)))
