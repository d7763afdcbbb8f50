"""The contracts of model, feature and tokenizer plugins."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import (
    Field,
    model_validator,
)

from kasr.contracts.options import Options, Plugin
from kasr.errors import UsageError

Stage = Literal["samples", "spectrogram", "features", "normalized", "frozen"]
#: The front end's stages. `frozen` comes after them, and after a model's frozen layers, in training's cache.
STAGES: tuple[Stage, ...] = get_args(Stage)[:-1]

LANGUAGE_CODE = r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*$"


@dataclass(frozen=True)
class Offer:
    """A pretrained starting point for `kasr init`: a phrase `about` it, and the sections of a recipe."""

    about: str
    recommended: bool
    sections: Mapping[str, Any]


class Model(Plugin):
    """A network from features to logits."""

    task: ClassVar[str] = "ctc"
    #: What its rows hold: `audio`, sign `features` or `video`. The recipe's other plugins must suit that.
    takes: ClassVar[str] = "audio"
    #: The sections of a recipe that names no plugin for them, and its batch if it gives none.
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "text": {"name": "char"},
        "features": {"name": "log_mel"},
        "train": {"batch_seconds": 200.0},
    }
    #: Options for a version so small that `kasr.testing` trains and exports it in seconds.
    tiny: ClassVar[Mapping[str, Any]] = {}
    #: The `features` section that goes with `tiny`.
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "log_mel", "bands": 16}
    #: The layer whose weights end in an axis of classes. `init.from` matches that axis by symbol.
    head: ClassVar[str] = "head"
    #: The layers whose weights begin with an axis of tokens, which is matched likewise.
    embeddings: ClassVar[tuple[str, ...]] = ()
    #: A recurrent model's exports have only `stream`, since a loop over a whole clip is slow in TFLite.
    recurrent: ClassVar[bool] = False

    @property
    def activations(self) -> Sequence[str]:
        """The names that its network gives to `kasr.nn.expose`."""
        return ()

    def check(self, recipe: Any) -> None:
        """Raises `UsageError` if the rest of the recipe does not suit it."""
        if recipe.train.batch_tokens:
            raise UsageError("train.batch_tokens: speech is batched by batch_seconds or batch_size.")
        if recipe.train.monitor in ("bleu", "chrf"):
            raise UsageError("train.monitor: speech is scored by wer, cer and loss.")

    def chunk_inputs(self, wanted: int | None) -> int | None:
        """How many frames its network's `stream` takes to give `wanted`, or its default. None if it has none."""
        return None

    @abstractmethod
    def output_length(self, frames: int) -> int:
        """How many frames come out for so many going in."""

    @abstractmethod
    def build(self, inputs: int, classes: int) -> Any:
        """A `keras.Model`: (features [B, T, inputs], lengths [B]) to (logits [B, T', classes], lengths)."""

    @classmethod
    def offer(cls, texts: Sequence[str], hours: float) -> Offer | None:
        """How to fine-tune published weights of this model on data with these normalised transcripts."""
        return None


class Inputs(Plugin):
    """A recipe's `features`: how rows become what a model takes."""

    takes: ClassVar[str]

    @abstractmethod
    def timing(self, model: Model) -> tuple[int, float]:
        """The sample rate, which is 0 unless it takes audio, and the seconds in a frame of the model's output."""


class Features(Inputs):
    """A front end from samples to feature frames."""

    takes: ClassVar[str] = "audio"
    #: Added to the variance when normalising, in place of a floor that suits log energies.
    variance_epsilon: ClassVar[float | None] = None

    sample_rate: int = Field(16000, ge=1000, le=192000)
    normalize: Literal["global", "utterance", "utterance_pooled", "none"] = "global"

    @property
    @abstractmethod
    def size(self) -> int:
        """Values per frame."""

    @property
    @abstractmethod
    def hop(self) -> int:
        """Samples from one frame to the next."""

    @abstractmethod
    def output_length(self, samples: int) -> int:
        """How many frames come out for so many samples."""

    @abstractmethod
    def build(self) -> tuple[Any, Any]:
        """Two Keras layers, samples to spectrogram and spectrogram to features; each maps (x, lengths)."""

    def timing(self, model: Model) -> tuple[int, float]:
        # Edge effects vanish in the difference between two long inputs.
        span = self.sample_rate * 7200
        frames = [model.output_length(self.output_length(samples)) for samples in (span, 2 * span)]
        return self.sample_rate, round(span / (frames[1] - frames[0])) / self.sample_rate


class FramedFeatures(Features):
    """A front end that has a frame for each hop, from a window of samples."""

    window_ms: float = Field(25.0, ge=1, le=1000)
    hop_ms: float = Field(10.0, ge=1, le=1000)

    @model_validator(mode="after")
    def _check_hop(self) -> Self:
        if self.hop_ms > self.window_ms:
            raise ValueError("hop_ms is longer than window_ms, which would skip audio")
        return self

    @property
    def window(self) -> int:
        return round(self.sample_rate * self.window_ms / 1000)

    @property
    def hop(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)

    def output_length(self, samples: int) -> int:
        return -(-samples // self.hop)


class BandedFeatures(FramedFeatures):
    """A front end with a bank of filters."""

    bands: int = Field(80, ge=1, le=512)
    min_hz: float = Field(20.0, ge=0)
    max_hz: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if not self.min_hz < self.top_hz <= self.sample_rate / 2:
            raise ValueError("expected min_hz < max_hz <= sample_rate / 2")
        return self

    @property
    def size(self) -> int:
        return self.bands

    @property
    def top_hz(self) -> float:
        return self.max_hz or self.sample_rate / 2


class Normalization(Options):
    """How transcripts are tidied, for training and for scoring alike."""

    formerly: ClassVar[Mapping[str, Any]] = {"version": 1}

    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFC"
    case: Literal["lower", "upper", "keep"] = "lower"
    punctuation: Literal["remove", "keep"] = "remove"
    keep: str = ""
    tags: Literal["remove", "keep"] = "remove"
    language: str | None = Field(None, pattern=LANGUAGE_CODE)
    version: Literal[1, 2] = 2


class Text(Plugin):
    """A way of cutting text into tokens. Both methods return a `kasr.text.Tokenizer`."""

    takes: ClassVar[tuple[str, ...]] = ("audio",)

    normalize: Normalization = Field(default_factory=Normalization)

    @abstractmethod
    def fit(self, texts: Sequence[str]) -> Any:
        """Learns the tokens from normalised transcripts."""

    @abstractmethod
    def load(self, folder: Path) -> Any:
        """Reopens what `Tokenizer.save` wrote."""
