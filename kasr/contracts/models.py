"""The contracts of model, feature, tokenizer and augmentation plugins."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from kasr.contracts.options import Fraction, Options, Plugin, Tensor
from kasr.errors import UsageError

Stage = Literal["samples", "spectrogram", "features", "normalized", "frozen"]
#: The front end's stages, in order. `frozen` is not one: it is the output of frozen layers, which training can cache.
STAGES: tuple[Stage, ...] = get_args(Stage)[:-1]

LANGUAGE_CODE = r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]+)*$"


@dataclass(frozen=True)
class Offer:
    """Pretrained weights that `kasr init` can propose: a phrase `about` them, and recipe `sections` that use them."""

    about: str
    recommended: bool
    sections: Mapping[str, Any]
    #: The code of the one language that the weights suit, and transcribe already. None if they suit any.
    language: str | None = None


@dataclass(frozen=True)
class FineTuning:
    """What `kasr init` knows when it asks a model how it should be fine-tuned."""

    hours: float
    #: The output frames a second that the transcripts need, with a margin for speeding the clips up.
    frame_rate: float
    whole_words: bool
    #: Whether the starting weights have a trained CTC head, and so a layout that should stay as it is.
    has_head: bool
    streaming: bool
    gpu: bool
    #: Whether synthesisers spoke all the data. What the weights know of real voices must then survive.
    synthetic: bool = False

    def schedule(self, audio_hours: float, most_epochs: int, batch_seconds: int) -> dict[str, int]:
        """The keys of `train` for hearing about that many hours in all, with a tenth of the steps as warm-up."""
        epochs = min(max(round(audio_hours / self.hours), 3), most_epochs)
        steps = epochs * max(1.0, 3600 * self.hours / batch_seconds)
        return {"epochs": epochs, "batch_seconds": batch_seconds, "warmup_steps": min(math.ceil(steps / 10), 1000)}


WHOLE_SECONDS = 40.0


class Model(Plugin):
    """The options of a network from features to logits. A subclass implements `output_length` and `build`."""

    #: Its task, unless the recipe names another.
    task: ClassVar[str] = "ctc"
    #: The kind of input: `audio`, sign `features` or `video`. The recipe's other plugins must take the same.
    takes: ClassVar[str] = "audio"
    #: The `text` and `features` sections for a recipe that names no such plugin, and the batch size if it gives none.
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "text": {"name": "char"},
        "features": {"name": "log_mel"},
        "train": {"batch_seconds": 200.0},
    }
    #: Options for a version so small that `kasr.testing` trains and exports it in seconds.
    tiny: ClassVar[Mapping[str, Any]] = {}
    #: The `features` section that goes with `tiny`.
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "log_mel", "bands": 16}
    #: The name of the layer whose weights have the classes as their last axis. `init.from` matches them by token.
    head: ClassVar[str] = "head"
    #: The names of the layers whose weights have the tokens as their first axis. They are matched in the same way.
    embeddings: ClassVar[tuple[str, ...]] = ()
    #: If true, exports have only the `stream` signature, since a loop over a whole clip is slow in TFLite.
    recurrent: ClassVar[bool] = False

    @property
    def activations(self) -> Sequence[str]:
        """The names of the layer outputs that its network passes to `kasr.nn.expose`, which exports can include."""
        return ()

    @property
    def whole_seconds(self) -> float:
        """The longest recording that is transcribed whole, since attention's memory grows with the length squared.

        A longer one is streamed, or cut into segments of up to 19 s.
        """
        return WHOLE_SECONDS

    @property
    def halves_batches(self) -> bool:
        """Whether two cores train it fastest with half of a batch each, as `kasr.nn.shared` can give them."""
        return False

    def check(self, recipe: Any) -> None:
        """Raises `UsageError` if the rest of the recipe does not suit this model."""
        if recipe.train.batch_tokens:
            raise UsageError("train.batch_tokens: speech is batched by batch_seconds or batch_size.")
        if recipe.train.monitor in ("bleu", "chrf"):
            raise UsageError("train.monitor: speech is scored by wer, cer and loss.")

    def chunk_inputs(self, wanted: int | None) -> int | None:
        """Input frames that `stream` needs for `wanted` output frames (None: the default). None if it cannot stream."""
        return None

    @abstractmethod
    def output_length(self, frames: int) -> int:
        """Returns the number of output frames for an input of `frames` frames."""

    @abstractmethod
    def build(self, inputs: int, classes: int) -> Any:
        """Builds a `keras.Model` from (features [B, T, inputs], lengths [B]) to (logits [B, T', classes], lengths)."""

    @classmethod
    def offer(cls, texts: Sequence[str], hours: float) -> Offer | None:
        """Proposes published weights to fine-tune on `hours` of data with these normalised transcripts, if any."""
        return None

    def fine_tuning(self, job: FineTuning) -> Mapping[str, Any]:
        """The keys, by recipe section, that `kasr init` should set to fine-tune weights of this layout."""
        return {}

    def costs(self, inputs: int) -> Mapping[str, tuple[int, float]]:
        """For `kasr init`'s estimates: the parameters, and multiply-adds per input frame, of each layer below the head.

        The layers are in order from the bottom. It is empty if the model does not know.
        """
        return {}


class Inputs(Plugin):
    """A recipe's `features` section, which says how rows of data become a model's input."""

    takes: ClassVar[str]

    @abstractmethod
    def timing(self, model: Model) -> tuple[int, float]:
        """Returns the sample rate (0 unless the input is audio) and the seconds per frame of the model's output."""


class Features(Inputs):
    """A front end that turns audio samples into feature frames. It runs as part of the network."""

    takes: ClassVar[str] = "audio"
    #: If set, this is added to the variance when normalising, in place of the default floor, which suits log energies.
    variance_epsilon: ClassVar[float | None] = None
    #: If true, a clip's variance is divided by its number of frames less one.
    unbiased_variance: ClassVar[bool] = False

    sample_rate: int = Field(16000, ge=1000, le=192000)
    normalize: Literal["global", "utterance", "utterance_pooled", "none"] = "global"

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of values in each frame."""

    @property
    @abstractmethod
    def hop(self) -> int:
        """The number of samples from the start of one frame to the start of the next."""

    @abstractmethod
    def output_length(self, samples: int) -> int:
        """Returns the number of frames for an input of `samples` samples."""

    @abstractmethod
    def build(self) -> tuple[Any, Any]:
        """Builds two Keras layers, samples to spectrogram and spectrogram to features. Each maps (x, lengths)."""

    def timing(self, model: Model) -> tuple[int, float]:
        # Edge effects vanish in the difference between two long inputs.
        span = self.sample_rate * 7200
        frames = [model.output_length(self.output_length(samples)) for samples in (span, 2 * span)]
        return self.sample_rate, round(span / (frames[1] - frames[0])) / self.sample_rate


class FramedFeatures(Features):
    """A front end that computes one frame for each hop, from a sliding window of samples."""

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
    """A framed front end with a filter bank of `bands` bands between `min_hz` and `max_hz`."""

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
    """The rules by which transcripts are normalised, both for training and for scoring."""

    formerly: ClassVar[Mapping[str, Any]] = {"version": 1}

    form: Literal["NFC", "NFKC", "NFD", "NFKD"] = "NFC"
    case: Literal["lower", "upper", "keep"] = "lower"
    punctuation: Literal["remove", "keep"] = "remove"
    keep: str = ""
    tags: Literal["remove", "keep"] = "remove"
    language: str | None = Field(None, pattern=LANGUAGE_CODE)
    version: Literal[1, 2] = 2


class Text(Plugin):
    """The options of a tokenizer, which splits text into tokens."""

    takes: ClassVar[tuple[str, ...]] = ("audio",)
    #: If true, a run learns no tokens, but loads those of the model that it starts from.
    inherits: ClassVar[bool] = False

    normalize: Normalization = Field(default_factory=Normalization)

    @property
    def scoring(self) -> Normalization:
        """The rules for references, and for the words of language models. They may set aside what `normalize` keeps."""
        return self.normalize

    @abstractmethod
    def fit(self, texts: Sequence[str]) -> Any:
        """Learns the tokens from normalised transcripts, and returns a `kasr.text.Tokenizer`."""

    @abstractmethod
    def load(self, folder: Path) -> Any:
        """Returns the `kasr.text.Tokenizer` that `Tokenizer.save` wrote to `folder`."""


class Augmentation(Plugin):
    """A random change to training clips, with probability `p`. Derive from one of the two subclasses below."""

    takes: ClassVar[tuple[str, ...]] = ("audio",)

    p: Fraction = 1.0

    def check(self) -> Sequence[Any]:
        """Runs before training. Raises `KasrError` if it cannot work; returns a `kasr.data.Problem` per bad file."""
        return ()


class WaveformAugmentation(Augmentation):
    """An augmentation that changes the samples of one clip at a time, in NumPy."""

    #: False if `apply` returns audio without speech. The clip is then trained on with an empty transcript.
    keeps_text: ClassVar[bool] = True

    @abstractmethod
    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        """Returns the augmented samples. `rate` is the sample rate, and `progress` goes from 0 to 1 over the run."""

    def stretch(self, rng: np.random.Generator) -> float:
        """Returns the factor by which `apply` would lengthen a clip with this `rng`. It is used to save padding."""
        return 1.0


@dataclass(frozen=True)
class Timeline:
    """A clip's time axis at one stage: `rate` steps a second, and the `shortest` length that fits its transcript."""

    rate: float
    shortest: int


class TensorAugmentation(Augmentation):
    """An augmentation of a batch inside the front end. Its random numbers are drawn beforehand, clip by clip."""

    @property
    @abstractmethod
    def stage(self) -> Stage:
        """The stage of the front end whose output it transforms."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """Returns the K random numbers for one clip. K must be constant, and all zeros must mean no change."""

    @abstractmethod
    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (x [B, T, ...], lengths) after float32 draws [B, K]. No clip may get below `timeline.shortest`."""
