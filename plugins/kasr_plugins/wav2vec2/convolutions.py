"""wav2vec 2.0's convolutions: the feature encoder, and the convolutional position embedding."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import LayerNorm, as_clips, as_rows, at_least, convolve, gelu, keep_float, mask_padding, sum_over_time
from kasr_plugins.wav2vec2 import Wav2Vec2

EPSILON = 1e-5  # The published models' `norm_epsilon` does not apply to these norms.
#: The feature encoder takes a clip in so many pieces, since its inner values are 45 MB for each second.
PIECES = 8
_BLOCK = 256  # Long sums go in two rounds, as in `sum_over_time`.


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
        return self.apply(x, ops.reshape(self.kernel, (-1, self.shape[2])))

    def apply(self, x: Tensor, kernel: Tensor) -> Tensor:
        rows = ops.matmul(as_rows(windows := self.windows(x)), kernel)
        rows = rows if self.bias is None else rows + self.bias
        return as_clips(gelu(rows if self.norm is None else self.norm(rows)), windows)

    def windows(self, x: Tensor) -> Tensor:
        """[B, T, C] to [B, T', size * C], where the last window must end at T.

        The slices have constant bounds, without which LiteRT cannot plan its memory.
        """
        (size, inputs, _), stride, batch = self.shape, self.stride, ops.shape(x)[0]
        whole = size // stride * stride
        parts = [x[:, at : at + stride - size or None] for at in range(0, whole, stride)]
        parts = [ops.reshape(each, (batch, -1, stride * inputs)) for each in parts]
        return ops.concatenate(parts + [x[:, at : at + 1 - size or None : stride] for at in range(whole, size)], -1)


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
        if self.norm is not None:  # `apply` runs outside this layer's name scope.
            self.norm.build(self.shape)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        """What `apply` needs to know of the whole clips: the kernel, and with a group norm the windows' mean."""
        size, windows = self.shape[0], self.windows(x)
        kernel = keep_float(ops.reshape(self.kernel, (size, -1)), windows)
        if not self.group_norm:
            return (kernel,)

        # The convolution is linear, so the statistics of its wide output follow from those of the narrow windows.
        # Their covariance is taken between frequencies, or rounding errors of the loud ones would swamp the quiet.
        lengths = (lengths - size) // self.stride + 1
        count = ops.cast(lengths, "float32")[:, None, None]
        mean = sum_over_time(mask_padding(windows, lengths)) / count
        x, cosines = mask_padding(windows - mean, lengths), _cosines(size)
        rows = as_rows(ops.pad(x, [[0, 0], [0, _BLOCK - ops.shape(x)[1] % _BLOCK], [0, 0]]))
        bands = ops.reshape(ops.matmul(rows, keep_float(cosines, rows)), (ops.shape(x)[0], -1, _BLOCK, size))
        covariance = ops.sum(ops.matmul(ops.swapaxes(bands, 2, 3), bands), 1) / count
        gains = ops.matmul(keep_float(cosines.T, windows), kernel)
        variance = ops.sum(gains * ops.matmul(covariance, gains), 1, keepdims=True)
        return kernel * (self.gamma * ops.rsqrt(ops.relu(variance) + EPSILON)), mean

    def apply(self, x: Tensor, kernel: Tensor, mean: Tensor = None) -> Tensor:
        if mean is None:
            return super().apply(x, kernel)
        return gelu(ops.matmul(self.windows(x) - mean, kernel) + self.beta)


def _cosines(size: int) -> np.ndarray:
    """The orthonormal DCT, [sample, frequency]."""
    basis = np.cos(np.outer(np.arange(size) + 0.5, np.arange(size)) * np.pi / size)
    return (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)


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
        samples, filled = ops.shape(x)[1], ops.maximum(lengths, self.window)
        frames, overlap = at_least(samples - self.window, 0) // self.hop + 1, self.window - self.hop
        step = (frames + PIECES - 1) // PIECES * self.hop
        x = ops.pad(mask_padding(x, lengths), [[0, 0], [0, PIECES * self.hop + self.window], [0, 0]])
        whole = self.first(x[:, : PIECES * step + overlap + self.hop], filled)
        pieces: list[Tensor] = []
        for index in range(PIECES):
            y = x[:, index * step : (index + 1) * step + overlap]
            # Reading one value of the last piece makes a runtime finish that first, and reuse its memory.
            y = self.first.apply(keep_float(y, ops.cast(pieces[-1], y.dtype)) if pieces else y, *whole)
            for convolution in self.others:
                y = convolution(y)
            pieces.append(y)
        return ops.concatenate(pieces, 1)[:, :frames], (filled - self.window) // self.hop + ops.minimum(lengths, 1)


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
