"""Running a model or an export. Nothing here imports Keras."""

from kasr.inference.loaded import Loaded
from kasr.inference.recognizer import Recognizer
from kasr.inference.runner import Runner

__all__ = ["Loaded", "Recognizer", "Runner"]
