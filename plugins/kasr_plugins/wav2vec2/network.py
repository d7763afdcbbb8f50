"""wav2vec 2.0's stages. Each maps (x [B, T, D], lengths)."""

from typing import Any

from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Stack, TransformerBlock, TransformerModule, TransformerShape, as_clips, as_rows, mask_padding
from kasr_plugins.wav2vec2 import Wav2Vec2
from kasr_plugins.wav2vec2.convolutions import FeatureEncoder, Positions


class Embedding(TransformerModule):
    """Projects the feature encoder's frames to the blocks' width, and adds their positions."""

    def __init__(self, options: Wav2Vec2, shape: TransformerShape, **kwargs: Any) -> None:
        super().__init__(shape, **kwargs)
        self.input_norm = self.make_norm("input_norm")
        self.projection = layers.Dense(shape.width, name="projection")
        self.positions = Positions(options, name="positions")
        self.norm = None if shape.pre_norm else self.make_norm()

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = mask_padding(as_clips(self.projection(self.input_norm(as_rows(x))), x), lengths)
        x += self.positions(x)
        return self.drop(x if self.norm is None else self.norm(x), ops.shape(x)[0], training), lengths


class Block(TransformerBlock):
    """A `.keras` file keys the weights of a list's layers by the name of their class."""


class Head(TransformerModule):
    """Projects to logits, in float32. With pre-norm blocks, it applies the final layer norm first."""

    def __init__(self, shape: TransformerShape, classes: int, **kwargs: Any) -> None:
        super().__init__(shape, dtype="float32", **kwargs)
        self.classes = classes
        self.norm = self.make_norm() if shape.pre_norm else None

    def build(self, x_shape: Any) -> None:
        self.kernel = self.add_weight((self.shape.width, self.classes), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.classes,), "zeros", name="bias")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        rows = self.drop(as_rows(x) if self.norm is None else self.norm(as_rows(x)), ops.shape(x)[0], training)
        return as_clips(ops.matmul(ops.cast(rows, "float32"), self.kernel) + self.bias, x), lengths


class Wav2Vec2Network(Stack):
    """Samples [B, N, 1] and lengths [B] to logits [B, T, classes] and their lengths."""

    def __init__(self, options: Wav2Vec2, classes: int) -> None:
        sizes = options.width, options.heads, options.feed_forward
        shape = TransformerShape(*sizes, options.dropout, options.pre_norm, options.norm_epsilon, centre_keys=True)
        super().__init__(
            [
                FeatureEncoder(options, name="feature_encoder"),
                Embedding(options, shape, name="embedding"),
                *(Block(shape, name=f"block_{index}") for index in range(options.blocks)),
                Head(shape, classes, name="head"),
            ]
        )
