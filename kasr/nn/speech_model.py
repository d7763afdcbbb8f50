"""Any registered speech model as a plain `keras.Model`, which needs no recipe and saves as a `.keras` file."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from kasr.contracts import Features, Model, Stage, Tensor
from kasr.errors import UsageError
from kasr.nn import backend
from kasr.nn.ctc import ctc_loss, fits
from kasr.nn.front_end import STATISTICS_SECONDS
from kasr.nn.network import build_network
from kasr.nn.step import step_scope
from kasr.recipe.loading import check_speech_model


@keras.saving.register_keras_serializable("kasr")
class SpeechModel(keras.Model):
    """From `samples` [B, N] and `lengths` [B] to `log_probs` [B, T, classes] and their `lengths`.

    Its config is a recipe's `model` and `features` sections, so the plugin's layers need no `get_config`.
    """

    def __init__(self, model: Model, features: Features, classes: int, **kwargs: Any) -> None:
        super().__init__(**{"name": model.name, "autocast": False} | kwargs)
        self.classes, self._statistics_frames = classes, STATISTICS_SECONDS * features.sample_rate / features.hop
        self.network = build_network(model, features, classes, self.dtype_policy.name)
        self.seeds = keras.random.SeedGenerator()
        self.frames_seen = self.add_weight((), "zeros", "float32", trainable=False, autocast=False, name="frames_seen")
        self.too_short = keras.metrics.Mean(name="too_short")
        self.supports_jit = backend.STATIC_SHAPES  # XLA cannot compile TensorFlow's fast CTC kernel.
        self.built = True

    def get_config(self) -> dict[str, Any]:
        sections = {"model": self.network.model_options, "features": self.network.features_options}
        own = {"classes": self.classes, "name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
        return {key: options.model_dump(mode="json") for key, options in sections.items()} | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SpeechModel":
        model, features = check_speech_model(config["model"], config["features"], stored=True)
        return cls(model, features, **{key: config[key] for key in config.keys() - {"model", "features"}})

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        samples, lengths = _checked_inputs(inputs)
        if not training:
            logits, lengths = self.network(samples, lengths)
        else:
            with step_scope(self.seeds.next()) as scope:
                logits, lengths = self.network(samples, lengths, hook=self._learn_statistics, training=True)
            for variable, value in scope.updates:
                variable.assign(value)
        return {"log_probs": ops.log_softmax(logits), "lengths": lengths}

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """The mean over clips of the CTC loss per label, unless `compile` was given another loss.

        A clip with too few frames for its labels adds nothing. The metric `too_short` is the fraction of such clips.
        """
        if self.loss is not None:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        if y is None or len(getattr(y, "shape", ())) != 2:
            raise UsageError("Expected labels as one array of integers [clips, labels], padded with -1.")
        blank, padded = self.classes - 1, ops.pad(ops.cast(y, "int32"), [[0, 0], [0, 1]], constant_values=-1)
        is_label = padded >= 0
        padded = backend.checked(
            padded,
            ops.all(padded < blank) & ops.all(is_label[:, :-1] | ~is_label[:, 1:]),
            f"Expected labels from 0 to {blank - 1}, followed by -1 as padding. The last class, {blank}, is the blank.",
        )
        labels, counts = ops.maximum(padded, 0), ops.sum(ops.cast(is_label, "int32"), 1)
        losses = ctc_loss(y_pred["log_probs"], y_pred["lengths"], labels, counts)
        losses /= ops.maximum(ops.cast(counts, "float32"), 1.0)
        if sample_weight is not None:
            losses *= ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        self.too_short.update_state(1 - ops.cast(fits(labels, counts, y_pred["lengths"]), "float32"))
        # Keras adds up the replicas' losses, so each is divided by the clips of all.
        clips = ops.sum(ops.ones_like(losses))
        return (ops.sum(losses) + clips * sum(self.losses)) / backend.sum_over_replicas(clips)

    def _learn_statistics(self, stage: Stage, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """No recipe has measured the features beforehand, so the first hour of training batches does."""
        normalizer = self.network.front_end.normalizer
        if stage == "features" and normalizer.mode == "global" and normalizer.trainable:
            learning = self.frames_seen < self._statistics_frames
            self.frames_seen.assign(normalizer.extend(x, lengths * ops.cast(learning, "int32"), self.frames_seen))
        return x, lengths


def _checked_inputs(inputs: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(inputs, Mapping) or not {"samples", "lengths"} <= inputs.keys():
        raise UsageError('Expected the inputs as {"samples": [clips, samples], "lengths": [clips]}.')
    samples, lengths = inputs["samples"], ops.reshape(ops.cast(inputs["lengths"], "int32"), (-1,))
    if len(samples.shape) != 2 or not keras.backend.is_float_dtype(samples.dtype):
        found = f"{keras.backend.standardize_dtype(samples.dtype)} {list(samples.shape)}"
        raise UsageError(f"Expected samples as floats from -1 to 1, shaped [clips, samples]; found {found}.")
    lengths = backend.checked(
        lengths,
        ops.all(lengths >= 0) & ops.all(lengths <= ops.shape(samples)[1]),
        "Expected each of lengths to count its clip's samples, which is at most the width of samples.",
    )
    return ops.cast(samples, "float32"), lengths
