"""Running a model or an export. Nothing here imports Keras."""

from kasr.inference.model import InferenceModel, probe_values
from kasr.inference.recognizer import DecodingSession, Recognizer
from kasr.inference.runners import Runner, Specs

__all__ = ["DecodingSession", "InferenceModel", "Recognizer", "Runner", "Specs", "probe_values"]
