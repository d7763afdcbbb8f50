"""Paths in recipes. They are relative to the recipe, or in an override to the working folder, and stored relative."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, SerializationInfo, ValidationInfo

from kasr.io.remote import is_url


class FromShell(str):
    """A string from an override. If it is a path, it is relative to the working folder."""


def names_corpus(source: str) -> bool:
    """Whether `source` has the form CORPUS:SPLIT."""
    return re.fullmatch(r"[A-Za-z][\w-]+:[\w.-]+", source) is not None


def parallel_files(source: str) -> dict[str, str]:
    """Splits `source=FILE,target=FILE,features=FILE` into a dict, which is empty if `source` has another form."""
    if not re.match("(source|target|features)=", source):
        return {}
    return dict(part.split("=", 1) for part in re.split(",(?=(?:source|target|features)=)", source))


def absolute(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    if is_url(value):
        raise ValueError("expected a local path, since only speech data and init.from may be remote")
    base = Path() if isinstance(value, FromShell) else (info.context or {}).get("base", Path())
    return os.path.abspath(base / os.path.expanduser(str(value).replace("\\", "/")))


def _relative(value: Any, info: SerializationInfo) -> str:
    base = (info.context or {}).get("base")
    if base is None or not os.path.isabs(value):
        return str(value)
    return Path(os.path.relpath(value, base)).as_posix()


def _source(value: Any, info: ValidationInfo) -> Any:
    """Accepts a path, a URL, or a name with a prefix, such as `an4:test` or `hf:ORG/NAME`."""
    if is_url(value):
        return str(value)
    is_name = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w-]+:[\w.-]+(/[\w.@-]+)?", value)
    return value if is_name else absolute(value, info)


def _data_source(value: Any, info: ValidationInfo) -> Any:
    """Accepts what `_source` does, and also parallel files, given as a mapping or as a string."""
    if isinstance(value, str) and (files := parallel_files(value)):
        value = {key: type(value)(path) for key, path in files.items()}
    if not isinstance(value, Mapping):
        return _source(value, info)
    if not {"source", "target"} <= value.keys() <= {"source", "target", "features"}:
        raise ValueError(f"expected the keys source, target and perhaps features, found {', '.join(map(str, value))}")
    return ",".join(f"{key}={absolute(path, info)}" for key, path in value.items())


def _relative_files(value: str, info: SerializationInfo) -> str | dict[str, str]:
    return {key: _relative(path, info) for key, path in parallel_files(value).items()} or _relative(value, info)


def listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str | os.PathLike | Mapping) else value


RecipePath = Annotated[Path, BeforeValidator(absolute), PlainSerializer(_relative)]
Source = Annotated[str, BeforeValidator(_source), PlainSerializer(_relative)]
DataSource = Annotated[str, BeforeValidator(_data_source), PlainSerializer(_relative_files)]
Sources = Annotated[tuple[DataSource, ...], BeforeValidator(listed)]
