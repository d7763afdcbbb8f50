"""What kasr stores: runs, model folders and exports, on disk or at a URL."""

from kasr.runs.bundle import WEIGHTS, Bundle, is_complete
from kasr.runs.resolving import model_folder
from kasr.runs.run import RUNS, TRANSLATIONS, BaseRun, Run, checkpoints, enclosing_run

__all__ = [
    "RUNS",
    "TRANSLATIONS",
    "WEIGHTS",
    "BaseRun",
    "Bundle",
    "Run",
    "checkpoints",
    "enclosing_run",
    "is_complete",
    "model_folder",
]
