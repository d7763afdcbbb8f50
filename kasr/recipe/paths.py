"""Paths in recipes: relative to the file, or to the shell when overridden, and stored relative again."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, SerializationInfo, ValidationInfo


class FromShell(str):
    """Text that came from an override."""


def names_corpus(source: str) -> bool:
    """Whether `source` reads as CORPUS:SPLIT."""
    return re.fullmatch(r"[A-Za-z][\w-]+:[\w.-]+", source) is not None


def absolute(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    base = Path() if isinstance(value, FromShell) else (info.context or {}).get("base", Path())
    return os.path.abspath(base / os.path.expanduser(str(value).replace("\\", "/")))


def _relative(value: Any, info: SerializationInfo) -> str:
    base = (info.context or {}).get("base")
    if base is None or not os.path.isabs(value):
        return str(value)
    return Path(os.path.relpath(value, base)).as_posix()


def _source(value: Any, info: ValidationInfo) -> Any:
    """A path, or a name with a prefix, such as `an4:test` or `hf:ORG/NAME`."""
    return (
        value
        if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w-]+:[\w.-]+(/[\w.@-]+)?", value)
        else absolute(value, info)
    )


def listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str | os.PathLike) else value


RecipePath = Annotated[Path, BeforeValidator(absolute), PlainSerializer(_relative)]
Source = Annotated[str, BeforeValidator(_source), PlainSerializer(_relative)]
Sources = Annotated[tuple[Source, ...], BeforeValidator(listed)]
