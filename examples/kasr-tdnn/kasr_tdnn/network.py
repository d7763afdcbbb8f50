import keras

from kasr.contracts import Tensor
from kasr.nn import Dropout, mask_padding


class TdnnNetwork(keras.Model):
    def __init__(self, width: int, layers: int, classes: int) -> None:
        super().__init__()
        self.convolutions = [
            keras.layers.Conv1D(width, 7, strides=1 if index else 2, activation="relu", name=f"conv_{index}")
            for index in range(layers)
        ]
        self.dropout = Dropout(0.1)
        self.head = keras.layers.Dense(classes, name="head")

    def build(self, x_shape: tuple[int, ...]) -> None:
        """The layers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        for convolution in self.convolutions:
            x = convolution(keras.ops.pad(mask_padding(x, lengths), [[0, 0], [3, 3], [0, 0]]))
            lengths = (lengths - 1) // convolution.strides[0] + 1
            x = self.dropout(x, training=training)
        return self.head(x), lengths
