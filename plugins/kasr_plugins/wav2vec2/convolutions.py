"""wav2vec 2.0's convolutions: the feature encoder, and the convolutional position embedding."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import LayerNorm, at_least, convolve, gelu, keep_float, mask_padding, sum_over_time
from kasr_plugins.wav2vec2 import Wav2Vec2

EPSILON = 1e-5  # The published models' `norm_epsilon` does not apply to these norms.


class Samples(layers.Layer):
    """[B, N] or [B, N, 1] to [B, N, 1]."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return ops.expand_dims(x, -1) if len(x.shape) == 2 else x, lengths


class Convolution(layers.Layer):
    """The feature encoder's convolution `index`, its layer norm if it has one, and a GELU.

    It is computed as a matrix product with the input's windows. An int8 export then quantises each window with its
    own scale, where a convolution would use one scale for the whole clip and lose the quiet parts.
    """

    def __init__(self, options: Wav2Vec2, index: int, **kwargs: Any) -> None:
        super().__init__(name=f"conv_{index}", **kwargs)
        inputs, channels = (1, *options.conv_channels)[index : index + 2]
        self.shape, self.stride = (options.conv_kernels[index], inputs, channels), options.conv_strides[index]
        self.use_bias = options.conv_bias
        self.norm = None
        if options.conv_norm == "layer":
            self.norm = LayerNorm(EPSILON, name="norm", **kwargs)

    def build(self, x_shape: Any) -> None:
        self.kernel = self.add_weight(self.shape, "he_normal", name="kernel")
        self.bias = self.add_weight(self.shape[-1:], "zeros", name="bias") if self.use_bias else None

    def call(self, x: Tensor) -> Tensor:
        return self.finish(ops.matmul(self.windows(x), ops.reshape(self.kernel, (-1, self.shape[2]))))

    def windows(self, x: Tensor) -> Tensor:
        """[B, T, C] to [B, T', size * C]."""
        size, inputs, _ = self.shape
        starts = ops.arange(0, ops.shape(x)[1] - size + 1, self.stride, dtype="int32")
        windows = ops.take(x, starts[:, None] + ops.arange(size, dtype="int32"), axis=1)
        return ops.reshape(windows, (ops.shape(x)[0], -1, size * inputs))

    def finish(self, x: Tensor) -> Tensor:
        x = x if self.bias is None else x + self.bias
        return gelu(x if self.norm is None else self.norm(x))


class FirstConvolution(Convolution):
    """Samples [B, N, 1] to [B, T, C], in float32 whatever the precision, also in an int8 export.

    The base layout normalises each channel over the clip here: a group norm with a group for each channel.
    """

    def __init__(self, options: Wav2Vec2) -> None:
        super().__init__(options, 0, dtype="float32")
        self.group_norm = options.conv_norm == "group"
        self.use_bias &= not self.group_norm  # The group norm would subtract a bias again.

    def build(self, x_shape: Any) -> None:
        super().build(x_shape)
        if self.group_norm:
            self.gamma = self.add_weight(self.shape[-1:], "ones", name="gamma")
            self.beta = self.add_weight(self.shape[-1:], "zeros", name="beta")

    def call(self, x: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        size, windows = self.shape[0], self.windows(x)
        kernel = keep_float(ops.reshape(self.kernel, (size, -1)), windows)
        if not self.group_norm:
            return self.finish(ops.matmul(windows, kernel))

        # The convolution is linear, so centring and masking the narrow windows also centres and masks its wide output.
        lengths = (lengths - size) // self.stride + 1
        count = ops.cast(lengths, "float32")[:, None, None]
        mean = sum_over_time(mask_padding(windows, lengths)) / count
        windows = mask_padding(windows - mean, lengths)
        variance = sum_over_time(ops.square(ops.matmul(windows, kernel))) / count
        x = ops.matmul(windows, kernel * (self.gamma * ops.rsqrt(variance + EPSILON)))
        return gelu(x + self.beta)


class FeatureEncoder(layers.Layer):
    """Samples [B, N, 1] to frames [B, T, C]. No window crosses a clip's end, so none needs a mask."""

    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.window, self.hop = options.span
        self.first = FirstConvolution(options)
        self.others = [Convolution(options, index) for index in range(1, len(options.conv_channels))]

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        # A clip shorter than one window is padded with silence.
        missing = at_least(self.window - ops.shape(x)[1], 0)
        filled = ops.maximum(lengths, self.window)
        x = self.first(ops.pad(mask_padding(x, lengths), [[0, 0], [0, missing], [0, 0]]), filled)
        for convolution in self.others:
            x = convolution(x)
        return x, (filled - self.window) // self.hop + ops.minimum(lengths, 1)


class Positions(layers.Layer):
    """A wide grouped convolution over x [B, T, D], whose padding must be zero."""

    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size, self.groups, self.width = options.position_kernel, options.position_groups, options.width

    def build(self, x_shape: Any) -> None:
        shape = (self.size, self.width // self.groups, self.width)
        self.kernel = self.add_weight(shape, keras.initializers.LecunNormal(), name="kernel")
        self.bias = self.add_weight((self.width,), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        x = ops.pad(ops.expand_dims(x, 1), [[0, 0], [0, 0], [self.size // 2, (self.size - 1) // 2], [0, 0]])
        # One convolution a group, since TensorFlow has no gradient for a grouped one on a CPU.
        pairs = zip(*(ops.split(each, self.groups, -1) for each in (x, ops.expand_dims(self.kernel, 0))), strict=True)
        return gelu(ops.squeeze(ops.concatenate([convolve(*pair) for pair in pairs], -1), 1) + self.bias)
