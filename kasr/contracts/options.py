"""The sections of a recipe as pydantic classes, and the types of their keys."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeAlias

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

from kasr.errors import suggest

Tensor: TypeAlias = Any
Fraction = Annotated[float, Field(ge=0, le=1)]
#: A list of names, which a recipe may also give as a single name.
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())]


class Options(BaseModel):
    """A section of a recipe, with a field for each key. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    #: For each key that a later version added, the value to assume when a stored model or run lacks it.
    formerly: ClassVar[Mapping[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, Mapping):
            return values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                context = {"key": str(key), "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return {**cls.formerly, **values} if (info.context or {}).get("stored") else values


class Plugin(Options):
    """A section of a recipe whose `name` selects the class that holds its other keys."""

    #: The Keras back ends that the plugin runs on.
    backends: ClassVar[tuple[str, ...]] = ("tensorflow", "jax")

    name: str = ""


@dataclass(frozen=True)
class Span:
    """A random value written `a:b~r`. It is uniform within r of a centre that moves from a to b over the run."""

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
