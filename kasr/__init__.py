"""Train small speech recognisers with Keras 3 and ship them, verified, to devices."""

import importlib
from typing import TYPE_CHECKING, Any

from kasr.errors import KasrError
from kasr.registry import register
from kasr.version import __version__

#: Each function is imported when it is first used, so `import kasr` is instant and an export needs no training code.
_FUNCTIONS = {
    "load": "inference.loading",
    **dict.fromkeys(("evaluate", "export"), "api.models"),
    **dict.fromkeys(("train", "build", "create_model"), "api.training"),
    **dict.fromkeys(("build_lm", "tune_lm"), "api.language_models"),
}
__all__ = [
    "KasrError",
    "__version__",
    "build",
    "build_lm",
    "create_model",
    "evaluate",
    "export",
    "load",
    "register",
    "train",
    "tune_lm",
]

if TYPE_CHECKING:
    from kasr.api.language_models import build_lm, tune_lm
    from kasr.api.models import evaluate, export
    from kasr.api.training import build, create_model, train
    from kasr.inference.loading import load
else:

    def __getattr__(name: str) -> Any:
        if name not in _FUNCTIONS:
            raise AttributeError(f"module 'kasr' has no attribute '{name}'")
        return getattr(importlib.import_module(f"kasr.{_FUNCTIONS[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
