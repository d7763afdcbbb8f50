"""Failures that a user can act on. Each message gives the place, the cause and the remedy."""

import difflib
import importlib.util
from collections.abc import Iterable


class KasrError(Exception):
    """Any failure that is reported as one message rather than a traceback."""

    exit_code = 1


class UsageError(KasrError):
    """A mistake in a command line, a call or a recipe."""

    exit_code = 2


class DataError(KasrError):
    """Audio or transcripts that cannot be used."""


class StoreError(KasrError):
    """An object store failed to answer, or refused a request."""


class AccessError(StoreError):
    """An object store denied access. Retrying does not help."""


class ExportError(KasrError):
    """A model failed to convert, or its export disagrees with it."""


class Interrupted(KasrError):
    """Training was stopped by a signal, after saving a checkpoint."""


def require_packages(purpose: str, *modules: str) -> None:
    """Raises `KasrError` unless the modules are installed. Use it for extras and for what the light install lacks."""
    if missing := [{"PIL": "pillow"}.get(name, name) for name in modules if not importlib.util.find_spec(name)]:
        raise KasrError(f"{purpose} needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}")


def require_extra(extra: str, *modules: str) -> None:
    """Raises `KasrError` unless the modules of one of kasr's extras are installed."""
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise KasrError(
            f"This needs kasr's extra '{extra}', for {some_of(missing)}. "
            f"In kasr's folder, run: pip install '.[{extra}]', or './runtime[{extra}]' for the light install."
        )


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or else lists them all."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def some_of(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """Joins the first `most` items, followed by a count of the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)
