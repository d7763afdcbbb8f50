"""Every key of a recipe that does not belong to a plugin. docs/recipes.md explains each."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from kasr.contracts import Augmentation, Exporter, Fraction, Model, Names, Options, Text
from kasr.errors import UsageError
from kasr.recipe.objectives import Objective
from kasr.recipe.paths import RecipePath, Source, Sources

BelowOne = Annotated[float, Field(ge=0, lt=1)]
SignTask = Literal["sign2text", "sign2gloss", "gloss2text", "text2gloss", "text2text"]
BATCH_KEYS = ("batch_seconds", "batch_size", "batch_tokens")
MAX_BEAM = 10_000


class Limits(Options):
    train: PositiveInt | None = None
    dev: PositiveInt | None = None
    test: PositiveInt | None = None
    report: PositiveInt | None = None


class Data(Options):
    train: Sources = Field(min_length=1)
    dev: Sources = ()
    test: Sources = ()
    report: Sources = ()
    dev_share: float = Field(0.1, gt=0, lt=1)
    limit: Limits = Field(default_factory=Limits)
    min_seconds: NonNegativeFloat = 0.0
    max_seconds: PositiveFloat | None = None
    max_characters: PositiveInt | None = None
    max_bad_share: Fraction = 0.1
    keep_empty: bool = False
    tier: Names = ()
    min_confidence: Fraction = 0.0
    corrected_weight: int = Field(1, ge=1, le=100)
    score_drafts: bool = False
    cache: Literal["none", "memory", "disk"] = "none"
    cache_dir: RecipePath | None = None


class Init(Options):
    source: Source = Field(alias="from")
    drop: Names = ()
    freeze: Names = ()


class Decode(Options):
    """The keys that the `decode` sections of speech and sign language models have in common."""

    #: The kind of model, for messages, and the widest beam that it accepts.
    kind: ClassVar[str]
    max_beam: ClassVar[int]

    beam: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_beam(self) -> Self:
        if (self.beam or 0) > self.max_beam:
            raise UsageError(
                f"decode.beam: the limit is {self.max_beam:,}, found {self.beam:,}. "
                "A much narrower beam finds the same text."
            )
        return self


class SpeechDecode(Decode):
    kind: ClassVar[str] = "speech"
    max_beam: ClassVar[int] = MAX_BEAM

    nbest: int = Field(1, gt=0, le=MAX_BEAM)
    lm: RecipePath | None = None
    lm_weight: NonNegativeFloat | None = None
    word_bonus: float | None = None
    unknown_penalty: NonNegativeFloat = 6.0
    vocabulary: Literal["open", "closed"] = "open"
    lexicon: RecipePath | None = None
    hotwords: Names = ()
    hotword_weight: NonNegativeFloat = 1.5
    beam_threshold: PositiveFloat | None = 10.0
    token_threshold: PositiveFloat = 5.0
    cutoff_top_n: PositiveInt | None = 40
    cutoff_prob: float = Field(1.0, gt=0, le=1)
    grammar: RecipePath | None = None
    min_confidence: Fraction | None = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.vocabulary == "closed" and not (self.lm or self.lexicon):
            raise ValueError("a closed vocabulary needs the words of an lm or a lexicon")
        if self.grammar and (self.lm or self.lexicon or self.hotwords or self.nbest > 1):
            raise ValueError("a grammar takes the place of lm, lexicon, hotwords and nbest. Leave out one or the other")
        if self.beam and self.beam < self.nbest:
            raise ValueError(f"nbest {self.nbest} needs a beam at least as wide, and it is {self.beam}")
        return self


class SignDecode(Decode):
    kind: ClassVar[str] = "sign language"
    max_beam: ClassVar[int] = 256

    task: SignTask | None = None
    length_penalty: float = Field(1.0, ge=0, le=10)
    extra_length: NonNegativeInt = 50
    ctc_weight: BelowOne = 0.0
    bleu_tokenize: Literal["auto", "13a", "none", "intl", "zh", "char"] = "auto"


#: Each key of `decode`, and the kind of section that has it.
DECODE_KEYS = {key: kind for kind in (SignDecode, SpeechDecode) for key in kind.model_fields}


class Plateau(Options):
    patience: PositiveInt = 3
    factor: float = Field(0.5, gt=0, lt=1)
    min_factor: Fraction = 0.001
    reload_best: bool = False


class EarlyStopping(Options):
    patience: PositiveInt = 10


class TensorBoard(Options):
    weights: bool = False
    gradients: bool = False
    histograms: bool = False


class Train(Options):
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    seed: int = Field(0, ge=0, lt=2**31)
    devices: Literal["auto"] | int = "auto"
    model_parallel: PositiveInt = 1
    op_threads: PositiveInt | None = None
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    steps_per_execution: PositiveInt = 1
    recompute: bool = False

    batch_seconds: PositiveFloat | None = None
    batch_size: PositiveInt | None = None
    batch_tokens: PositiveInt | None = None
    batch_per_device: bool = False
    order: Literal["shuffled", "shortest_first", "longest_first"] = "shuffled"
    sorted_epochs: NonNegativeInt = 0
    accumulate: PositiveInt = 1

    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    layer_factors: dict[str, PositiveFloat] = Field(default_factory=dict)
    schedule: Literal["constant", "cosine", "noam"] = "cosine"
    warmup_steps: NonNegativeInt = 100
    drop_epochs: tuple[PositiveInt, ...] = ()
    drop_factor: float = Field(0.2, gt=0, lt=1)
    weight_decay: NonNegativeFloat | None = None
    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.98
    epsilon: PositiveFloat = 1e-8
    momentum: BelowOne = 0.0
    clip_norm: PositiveFloat | None = 5.0
    max_gradient_norm: PositiveFloat | None = None

    eval_steps: PositiveInt | None = None
    eval_epochs: PositiveInt = 1
    eval_first: bool = False
    eval_samples: NonNegativeInt = 2
    monitor: Literal["auto", "wer", "cer", "loss", "bleu", "chrf"] = "auto"
    min_gain: NonNegativeFloat = 0.0
    plateau: Plateau | None = None
    early_stopping: EarlyStopping | None = None

    checkpoint_steps: PositiveInt | None = 500
    checkpoint_epochs: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat | None = None
    keep_last: PositiveInt = 2
    keep_best: PositiveInt = 3
    average: Literal["best", "last", "none"] = "best"
    prefer_average: bool = False
    build_lm: bool = False

    log_steps: PositiveInt = 10
    tensorboard: TensorBoard | None = Field(default_factory=TensorBoard)

    @model_validator(mode="before")
    @classmethod
    def _fill_alternatives(cls, values: Any) -> Any:
        if isinstance(values, dict):
            if values.get("epochs") is None and values.get("max_steps") is None:
                values = values | {"epochs": 100}
            if all(values.get(key) is None for key in BATCH_KEYS):
                values = values | {"batch_seconds": 200.0}
        return values

    @field_validator("devices", mode="before")
    @classmethod
    def _check_devices(cls, value: Any) -> Any:
        if value != "auto" and not (type(value) is int and value > 0):
            raise ValueError("expected 'auto' or a number of devices")
        return value

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if len(given := [key for key in BATCH_KEYS if getattr(self, key)]) > 1:
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        if self.prefer_average and self.average != "best":
            raise ValueError("prefer_average needs average: best")
        if self.schedule == "noam" and not self.warmup_steps:
            raise ValueError("the noam schedule needs warmup_steps above 0")
        return self

    def total_steps(self, steps_per_epoch: int) -> int:
        """Training ends at `epochs` or `max_steps`, whichever comes first."""
        return min(steps for steps in (self.epochs and self.epochs * steps_per_epoch, self.max_steps) if steps)


class Recipe(Options):
    data: Data
    text: SerializeAsAny[Text]
    features: Any  # the kind of `Inputs` that the model takes
    augment: tuple[SerializeAsAny[Augmentation], ...] = ()
    model: SerializeAsAny[Model]
    task: SerializeAsAny[Objective]
    init: Init | None = None
    decode: Any  # `SpeechDecode` or `SignDecode`, as the model needs
    train: Train = Field(default_factory=Train)
    export: tuple[SerializeAsAny[Exporter], ...] = ()
