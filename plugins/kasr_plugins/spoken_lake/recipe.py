"""Every key of an agent's recipe. docs/agents.md explains each."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from kasr.contracts import Features, Fraction, Options
from kasr.errors import UsageError, suggest
from kasr.recipe import FromShell, Init, Source, Sources, absolute, choose, chosen_backend, load_other_recipe
from kasr.runs import RUNS

SAMPLE_RATE = 8000
MFCC = {"name": "psf_mfcc", "sample_rate": SAMPLE_RATE}
#: Given in place of a recogniser, it picks states at random, as a baseline.
GUESS = "guess"


def _run_from_here(value: Any, info: ValidationInfo) -> Any:
    """Resolves `runs/NAME` from the working folder as well, since a packaged recipe lies far from the user's runs."""
    is_run = isinstance(value, str) and value.startswith(f"{RUNS}/")
    return FromShell(value) if is_run and not os.path.exists(absolute(value, info)) else value


ModelSource = Annotated[Source, BeforeValidator(_run_from_here)]


def audio_features(section: Any) -> Features:
    """Validates a `features` section, whose name and sample rate default to those of `MFCC`."""
    features = choose("features", MFCC | section if isinstance(section, dict) else section, "features")
    if not isinstance(features, Features):
        raise UsageError(f"features: {features.name} is not for audio. The default is {MFCC['name']}.")
    return features


class AgentData(Options):
    train: Sources = Field(min_length=1)
    dev: Sources = Field(min_length=1)
    test: Sources = ()


class Lake(Options):
    size: Literal["4x4", "8x8"] = "4x4"
    slippery: bool = False
    speech: Literal["whole", "joined"] = "joined"
    max_steps: PositiveInt | None = None

    @property
    def states(self) -> int:
        return int(self.size[0]) ** 2


class Tabular(Options):
    name: Literal["qlearning"]
    recognizer: Annotated[ModelSource, WrapValidator(lambda value, check: GUESS if value == GUESS else check(value))]
    train_on: Literal["true_states", "heard_states"] = "true_states"
    discount: Fraction = 0.95
    rate: float = Field(0.15, gt=0, le=1)
    epsilon: Fraction = 1.0
    epsilon_decay: Fraction = 0.999


class Aqn(Options):
    name: Literal["aqn"]
    width: PositiveInt = 64
    hidden: PositiveInt = 16
    activation: Literal["relu", "elu"] = "relu"
    discount: Fraction = 0.95
    epsilon: Fraction = 1.0
    final_epsilon: Fraction = 0.05
    epsilon_steps: PositiveInt = 10_000
    replay_size: PositiveInt = 10_000
    warmup_steps: PositiveInt = 1000
    batch_size: PositiveInt = 64
    success_share: Fraction = 0.0
    update_steps: PositiveInt = 1
    target_steps: PositiveInt = 25
    learning_rate: PositiveFloat = 2.5e-4
    final_learning_rate: PositiveFloat = 1e-6
    learning_rate_steps: PositiveInt = 200_000
    clip_norm: PositiveFloat | None = 10.0

    @model_validator(mode="after")
    def _check_replay(self) -> Self:
        if self.replay_size < self.warmup_steps:
            raise ValueError(f"a replay_size of {self.replay_size} can never hold warmup_steps ({self.warmup_steps})")
        return self


class AgentInit(Init):
    source: ModelSource = Field(alias="from")


class _Train(Options):
    seed: int = Field(0, ge=0, lt=2**31)
    eval_steps: PositiveInt = 2000
    dev_episodes: PositiveInt = 30
    test_episodes: PositiveInt = 100
    checkpoint_steps: PositiveInt = 2500


class TabularTrain(_Train):
    episodes: PositiveInt = 1500

    @property
    def length(self) -> int:
        return self.episodes


class AqnTrain(_Train):
    max_steps: PositiveInt = 1_000_000

    @property
    def length(self) -> int:
        return self.max_steps


class TabularRecipe(Options):
    data: AgentData
    lake: Lake = Field(default_factory=Lake)
    agent: Tabular
    train: TabularTrain = Field(default_factory=TabularTrain)


class AqnRecipe(Options):
    data: AgentData
    lake: Lake = Field(default_factory=Lake)
    features: SerializeAsAny[Features] = Field(default_factory=lambda: audio_features({}))
    agent: Aqn
    init: AgentInit | None = None
    train: AqnTrain = Field(default_factory=AqnTrain)

    @field_validator("features", mode="before")
    @classmethod
    def _choose_features(cls, section: Any) -> Any:
        return audio_features(section)


AgentRecipe: TypeAlias = TabularRecipe | AqnRecipe
_RECIPES: dict[str, type[AgentRecipe]] = {"qlearning": TabularRecipe, "aqn": AqnRecipe}


def load_agent_recipe(recipe: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> AgentRecipe:
    return load_other_recipe(recipe, overrides, _schema)


def _schema(sections: dict[str, Any]) -> type[AgentRecipe]:
    if "agent" not in sections and "model" in sections:
        raise UsageError("this recipe has a model and no agent. Give it to `kasr train`.")
    name = sections["agent"].get("name") if isinstance(sections.get("agent"), dict) else None
    if not isinstance(name, str) or name not in _RECIPES:
        cause = "missing" if name is None else f"there is no agent '{name}'"
        raise UsageError(f"agent.name: {cause}. {suggest(str(name), _RECIPES)}")
    if _RECIPES[name] is AqnRecipe and chosen_backend() != "tensorflow":
        raise UsageError("agent.name: a Q-network runs only on TensorFlow. Unset KERAS_BACKEND.")
    return _RECIPES[name]
