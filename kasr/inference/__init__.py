"""Running a model or an export. Nothing here imports Keras."""

from kasr.inference.recognizer import Recognizer, load_export
from kasr.inference.runner import Runner

__all__ = ["Recognizer", "Runner", "load_export"]
