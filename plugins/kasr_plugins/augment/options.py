"""Option types and base classes that several augmentations share."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from kasr.contracts import Range, Span, Stage, TensorAugmentation

Domain = Literal["signal", "spectrogram", "features"]


def centred_in(low: float, high: float) -> AfterValidator:
    """A validator that bounds only the centre of a range.

    Coqui's own examples have ranges such as `0~0.5` for values that cannot be negative.
    """

    def check(span: Span) -> Span:
        if min(span.start, span.end) < low or max(span.start, span.end) > high:
            raise ValueError(f"expected values from {low:g} to {high:g}")
        if span.radius > high - low:
            raise ValueError(f"expected at most {high - low:g} after the ~")
        return span

    return AfterValidator(check)


def _check_factor(factor: Span) -> Span:
    if factor.lowest < 0.1 or factor.highest > 10:
        raise ValueError("expected factors between 0.1 and 10")
    return factor


Factor = Annotated[Range, AfterValidator(_check_factor)]
Count = Annotated[Range, centred_in(0, 100)]
Decibels = Annotated[Range, centred_in(-200, 200)]


def fixed(value: float) -> Span:
    return Span(float(value), float(value))


class SpectrogramAugmentation(TensorAugmentation):
    """Works on the power spectrum [B, T, bins]."""

    @property
    def stage(self) -> Stage:
        return "spectrogram"


class DomainAugmentation(TensorAugmentation):
    """Works on samples [B, N], on the power spectrum, or on the features before they are normalised."""

    domain: Domain = "spectrogram"

    @property
    def stage(self) -> Stage:
        return "samples" if self.domain == "signal" else self.domain
