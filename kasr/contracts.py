"""What a plugin that a recipe can name must provide.

A plugin is a frozen pydantic class: its fields are its recipe keys. The module that holds it imports
no Keras, so that recipes are checked at once; methods that need Keras import it themselves.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from kasr.errors import UsageError, suggest

Tensor: TypeAlias = Any
Stage = Literal["samples", "spectrogram", "features", "normalized", "frozen"]
#: The front end's stages. `frozen` comes after them, and after a model's frozen layers, in training's cache.
STAGES: tuple[Stage, ...] = get_args(Stage)[:-1]

LANGUAGE_CODE = r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*$"
Share = Annotated[float, Field(ge=0, le=1)]
#: One name or a list.
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())]


class Options(BaseModel):
    """A section of a recipe."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    #: For keys that were added later: what a stored model or run that lacks them was made with.
    formerly: ClassVar[Mapping[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any, info: ValidationInfo) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, Mapping) else ():
            if key not in known:
                context = {"key": str(key), "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return (
            {**cls.formerly, **values} if (info.context or {}).get("stored") and isinstance(values, Mapping) else values
        )


class Plugin(Options):
    """A section that is chosen by its `name`."""

    #: The back ends of Keras that it runs on.
    backends: ClassVar[tuple[str, ...]] = ("tensorflow", "jax")

    name: str = ""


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


class Augmentation(Plugin):
    """A random change to training clips. Derive from one of the two kinds below."""

    takes: ClassVar[tuple[str, ...]] = ("audio",)

    p: Share = 1.0

    def check(self) -> Sequence[Any]:
        """Runs before step 1. Raises `KasrError` if it cannot work; returns a `kasr.data.Problem` per file it skips."""
        return ()


class WaveformAugmentation(Augmentation):
    """Runs on one clip at a time, in NumPy."""

    #: False if nothing is said in what `apply` returns, which is then trained on with an empty transcript.
    keeps_text: ClassVar[bool] = True

    @abstractmethod
    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        """The changed samples. `progress` goes from 0 to 1 over the run."""

    def stretch(self, rng: np.random.Generator) -> float:
        """How many times as long `apply` would make a clip with this generator. It only saves padding."""
        return 1.0


@dataclass(frozen=True)
class Timeline:
    """A clip's time axis at one stage: steps a second, and the fewest steps that can carry its transcript."""

    rate: float
    shortest: int


class TensorAugmentation(Augmentation):
    """Runs on a batch inside the front end. Its random numbers are drawn per clip beforehand."""

    @property
    @abstractmethod
    def stage(self) -> Stage:
        """The stage of the front end that it follows."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """One clip's random numbers, always equally many. All zeros must mean no change."""

    @abstractmethod
    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Applies float32 draws [B, K] to x [B, T, ...]. No clip may end up under its `timeline.shortest`."""


class Card(Options):
    """What a model card says about a model, besides what was measured."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str | None = None
    version: str | None = None
    author: str | None = None
    contact: str | None = None
    license: str | None = None
    language: str | None = None
    description: str | None = None


class Exporter(Plugin):
    """A format for devices."""

    #: The models that it can export, by what they take.
    takes: ClassVar[tuple[str, ...]] = ("audio",)
    #: Whether it can honour `int8`.
    quantises: ClassVar[bool] = False
    #: The lowest log-probability that it can represent.
    floor: ClassVar[float] = -math.inf
    #: How to run it, for the model card.
    usage: ClassVar[str] = ""

    int8: bool = False
    max_wer_increase: float = Field(1.0, ge=0)
    zip: bool = False
    batch_size: int = Field(1, ge=1, le=1024)
    chunk_frames: int | None = Field(None, ge=1, le=1024)
    activations: Names = ()
    card: Card = Field(default_factory=Card)

    @property
    def folder_name(self) -> str:
        return self.name.replace("_", "-") + ("-int8" if self.int8 else "")

    def check(self, model: Model, features: Features, text: Text) -> None:
        """Raises `UsageError` if it cannot export such a model. A recipe asks this before training."""
        if model.takes not in self.takes:
            raise UsageError(f"{self.name} is for {' or '.join(self.takes)}, and {model.name} takes {model.takes}.")
        if model.takes != "audio" and self.batch_size > 1:
            raise UsageError(f"batch_size: an export of {model.name} takes batches of any size.")
        if self.int8 and not self.quantises:
            raise UsageError(f"int8: {self.name} has only float weights. Export as tflite or onnx for int8.")
        for name in self.activations:
            if name not in model.activations:
                hint = suggest(name, model.activations) if model.activations else "It has none."
                raise UsageError(f"activations: {model.name} has no '{name}'. {hint}")
        if self.chunk_frames and not model.chunk_inputs(self.chunk_frames):
            raise UsageError(f"chunk_frames: this {model.name} model cannot stream, and so has no chunks.")

    def usage_of(self, command: str) -> str:
        """`usage`, for a model that kasr runs with this command."""
        return self.usage

    def signatures(self, model: Any) -> dict[str, Any]:
        """The functions to convert, each with its inputs."""
        return model.network.signatures(self.batch_size, self.chunk_frames, self.activations)

    @abstractmethod
    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        """Converts a loaded model into `folder`. Returns what `kasr.json` records: `file`, `signatures`."""

    @abstractmethod
    def open(self, folder: Path) -> Any:
        """A `kasr.inference.Runner` on what `write` wrote, in the format's own runtime."""


@dataclass(frozen=True)
class Imported:
    """Another toolkit's model in kasr's terms: recipe sections, a `kasr.text.Tokenizer`, and named weights."""

    model: Model
    features: Features
    text: Text
    tokenizer: Any
    weights: Mapping[str, np.ndarray]


class Importer(ABC):
    """Reads another toolkit's models."""

    #: What it reads, as in "a Coqui STT checkpoint folder".
    reads: ClassVar[str]

    @abstractmethod
    def recognises(self, source: str) -> bool:
        """Whether `source` is meant for it. It must answer at once, without Keras."""

    @abstractmethod
    def read(self, source: str, settings: Mapping[str, Any]) -> Imported:
        """`settings` holds partial `model`, `features` and `text` sections, for what the source does not say."""

    def version(self, source: str) -> str | None:
        """Text that changes when the source does. With one, the source can stand wherever a MODEL can."""
        return None


@dataclass(frozen=True)
class Span:
    """`a:b~r`: a centre that moves from a to b over the run, and a uniform draw within r of it."""

    start: float
    end: float
    radius: float = 0.0

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        match = re.fullmatch(r"([^:~]+)(?::([^:~]+))?(?:~([^:~]+))?", str(value))
        try:
            numbers = [float(part) for part in (match[1], match[2] or match[1], match[3] or 0)] if match else []
        except ValueError:
            numbers = []
        if not numbers or not all(map(math.isfinite, numbers)) or numbers[2] < 0:
            raise ValueError("expected a number, or a range written v~r, a:b or a:b~r")
        return cls(*numbers)

    @property
    def lowest(self) -> float:
        return min(self.start, self.end) - self.radius

    @property
    def highest(self) -> float:
        return max(self.start, self.end) + self.radius

    def draw(self, rng: np.random.Generator, progress: float) -> float:
        return self.start + (self.end - self.start) * progress + self.radius * rng.uniform(-1, 1)

    def draw_integer(self, rng: np.random.Generator, progress: float) -> int:
        return round(self.draw(rng, progress))

    def __str__(self) -> str:
        end = f":{self.end!r}" if self.end != self.start else ""
        return f"{self.start!r}{end}" + (f"~{self.radius!r}" if self.radius else "")


#: The type of an option that takes a `Span`.
Range = Annotated[Span, PlainValidator(Span.parse), PlainSerializer(str)]
