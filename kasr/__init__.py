"""Train small speech recognisers with Keras 3 and ship them, verified, to devices."""

from kasr.api import build, evaluate, export, load, train
from kasr.errors import KasrError
from kasr.language_models import build_lm, tune_lm
from kasr.registry import register
from kasr.version import __version__

__all__ = [
    "KasrError",
    "__version__",
    "build",
    "build_lm",
    "evaluate",
    "export",
    "load",
    "register",
    "train",
    "tune_lm",
]
