"""Turns one of kasr's Keras models into an inference model, to score or export its current weights."""

import copy
from collections.abc import Sequence
from typing import Any

from kasr.errors import UsageError
from kasr.inference import InferenceModel
from kasr.inference.loading import inference_model
from kasr.nn import SpeechModel, get_weights
from kasr.runs import Bundle
from kasr.tasks.model_folder import float32_runner
from kasr.text.symbols import from_tokens
from kasr.training.model import TrainingModel


def snapshot(model: Any, tokens: Sequence[str] | None = None) -> InferenceModel:
    """A float32 copy on one device, whatever the model trains in. Further training does not change it."""
    if isinstance(model, TrainingModel):
        if tokens is not None:
            raise UsageError("tokens: this model has its own. Only a model from kasr.create_model needs them.")
        copied = copy.copy(model.inference_model)
        copied.runner = float32_runner(copied.bundle, get_weights(model.network))
        return copied
    if not isinstance(model, SpeechModel):
        raise UsageError(
            "Expected a run, model or export folder, or a model from kasr.load, kasr.create_model or "
            f"kasr.build(recipe).model; found {type(model).__name__}."
        )
    if tokens is None:
        raise UsageError(
            f"This model knows only its number of classes. Pass its {model.classes - 1} tokens as tokens=."
        )
    text, tokenizer = from_tokens(tokens, model.classes)
    bundle = Bundle.describe(model.network.model_options, model.network.features_options, text, tokenizer.blank_id)
    return inference_model(bundle, tokenizer, float32_runner(bundle, get_weights(model.network)), None)
