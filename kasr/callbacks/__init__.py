"""Keras callbacks for `job.model.fit`. They may be given in any order."""

import kasr.nn.backend  # noqa: F401  # isort: skip
from kasr.callbacks.base import Callback, Evaluation
from kasr.callbacks.calibration import CalibrateGrammar
from kasr.callbacks.checkpoints import Checkpoint, KeepBest
from kasr.callbacks.evaluate import Evaluate
from kasr.callbacks.language_model import BuildLanguageModel
from kasr.callbacks.logs import MetricsLog, Progress
from kasr.callbacks.publishing import Export
from kasr.callbacks.report import Report
from kasr.callbacks.stopping import EarlyStopping, ReduceLROnPlateau, StopOnSignal
from kasr.callbacks.tensorboard import TensorBoard

__all__ = [
    "BuildLanguageModel",
    "CalibrateGrammar",
    "Callback",
    "Checkpoint",
    "EarlyStopping",
    "Evaluate",
    "Evaluation",
    "Export",
    "KeepBest",
    "MetricsLog",
    "Progress",
    "ReduceLROnPlateau",
    "Report",
    "StopOnSignal",
    "TensorBoard",
]
