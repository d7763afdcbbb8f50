"""The Conformer against the paper's equations, written out in float64."""

import numpy as np
import pytest
import tensorflow as tf

from kasr.nn import Dropout, MaskedBatchNorm
from kasr.nn.network import get_weights, set_weights
from kasr.nn.step import step_scope
from kasr.recipe import choose
from kasr_plugins.conformer import Conformer
from kasr_plugins.conformer.layers import Subsampling


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def reference(weights, x, heads):
    def dense(name, x):
        return x @ weights[f"{name}/kernel"] + weights.get(f"{name}/bias", 0)

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}/gamma"] + weights[f"{name}/beta"]

    def feed_forward(name, x):
        x = dense(f"{name}/up", norm(f"{name}/norm", x))
        return dense(f"{name}/down", x * sigmoid(x))

    def attention(name, x):
        time, width = x.shape
        q, k, v = np.split(dense(f"{name}/qkv", norm(f"{name}/norm", x)), 3, -1)
        scores = np.zeros((heads, time, time))
        for i, j in np.ndindex(time, time):
            angles = (i - j) / 1e4 ** (np.arange(0, width, 2) / width)
            r = dense(f"{name}/position", np.concatenate([np.sin(angles), np.cos(angles)]))
            terms = (q[i] + weights[f"{name}/content_bias"]) * k[j] + (q[i] + weights[f"{name}/position_bias"]) * r
            scores[:, i, j] = terms.reshape(heads, -1).sum(-1) / np.sqrt(width / heads)
        attention_weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
        return dense(
            f"{name}/out", np.einsum("hij,jhd->ihd", attention_weights, v.reshape(time, heads, -1)).reshape(time, width)
        )

    def convolution(name, x):
        signal, gate = np.split(dense(f"{name}/up", norm(f"{name}/norm", x)), 2, -1)
        padded = np.pad(signal * sigmoid(gate), ((1, 2), (0, 0)))
        x = sum(padded[tap : tap + len(x)] * weights[f"{name}/depthwise/kernel"][tap, :, 0] for tap in range(4))
        x = (x - weights[f"{name}/batch_norm/moving_mean"]) / np.sqrt(
            weights[f"{name}/batch_norm/moving_variance"] + 1e-3
        )
        x = x * weights[f"{name}/batch_norm/gamma"] + weights[f"{name}/batch_norm/beta"]
        return dense(f"{name}/down", x * sigmoid(x))

    x = x[:, :, None]
    for name in ("subsampling/conv_0", "subsampling/conv_1"):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
        x = np.maximum(
            0, np.einsum("tfcij,ijcd->tfd", windows[::2, ::2], weights[f"{name}/kernel"]) + weights[f"{name}/bias"]
        )
    x = dense("projection", x.reshape(len(x), -1))
    for block in ("block_0", "block_1"):
        x = x + feed_forward(f"{block}/feed_forward_1", x) / 2
        x = x + attention(f"{block}/attention", x)
        x = x + convolution(f"{block}/convolution", x)
        x = norm(f"{block}/norm", x + feed_forward(f"{block}/feed_forward_2", x) / 2)
    return dense("head", x)


def test_the_network_computes_the_papers_equations():
    options = choose("models", {"name": "conformer", "width": 12, "heads": 3, "blocks": 2, "kernel": 4}, "model")
    rng, network = np.random.default_rng(0), options.build(10, 5)
    x = rng.normal(size=(2, 30, 10)).astype(np.float32)
    network(tf.constant(x), tf.constant([30, 21]))
    set_weights(
        network, {name: each + rng.uniform(-0.3, 0.3, each.shape) for name, each in get_weights(network).items()}
    )
    weights = {name: each.astype(np.float64) for name, each in get_weights(network).items()}
    logits, _ = network(tf.constant(x), tf.constant([30, 21]))
    np.testing.assert_allclose(logits[0], reference(weights, x[0], 3), atol=1e-4)
    np.testing.assert_allclose(logits[1, :6], reference(weights, x[1, :21], 3), atol=1e-4)


@pytest.mark.parametrize(
    ("size", "shape"), [("small", (144, 4, 16)), ("medium", (256, 4, 16)), ("large", (512, 8, 17))]
)
def test_sizes_are_the_papers(size, shape):
    options = choose("models", {"name": "conformer", "size": size}, "model")
    assert (options.width, options.heads, options.blocks, options.kernel) == (*shape, 32)


def test_batch_norm_uses_the_valid_frames_alone():
    x = np.random.default_rng(0).normal(3, 2, (2, 9, 4)).astype(np.float32)
    valid = np.arange(9) < np.array([[9], [4]])
    layer = MaskedBatchNorm()
    found = layer(tf.constant(x), tf.constant(valid[..., None], tf.float32), training=True).numpy()
    np.testing.assert_allclose(found[valid], (x[valid] - x[valid].mean(0)) / np.sqrt(x[valid].var(0) + 1e-3), atol=1e-5)
    np.testing.assert_allclose(layer.mean.numpy(), x[valid].mean(0), rtol=1e-5)

    layer.updates.assign(5000)
    layer(tf.constant(2 * x), tf.constant(valid[..., None], tf.float32), training=True)
    np.testing.assert_allclose(layer.variance.numpy(), (0.99 + 0.01 * 4) * x[valid].var(0), rtol=1e-5)


def test_dropout_depends_on_the_seed_and_the_call():
    def masks(step):
        with step_scope(tf.constant([0, step], tf.int64)):
            return [Dropout(0.25)(tf.ones(20000), training=True).numpy() for _ in range(2)]

    (first, second), (again, _), (later, _) = masks(1), masks(1), masks(2)
    assert np.array_equal(first, again)
    assert ((first == 0).mean(), first.mean()) == pytest.approx((0.25, 1), abs=0.02)
    assert [abs(np.corrcoef(first, other)[0, 1]) < 0.03 for other in (second, later)] == [True, True]


@pytest.mark.parametrize("channels", [5, 6])
@pytest.mark.parametrize("factor", [2, 4, 6, 8])
def test_subsampling_in_training_has_the_values_and_gradients_of_its_convolutions(factor, channels):
    rng = np.random.default_rng(0)
    layer = Subsampling(Conformer(name="conformer", subsampling=factor, subsampling_channels=channels))
    x, lengths = tf.constant(rng.normal(size=(3, 29, 11)), tf.float32), tf.constant([29, 14, 1])
    layer(x, lengths)
    layer.set_weights([rng.normal(size=each.shape) for each in layer.weights])

    def results(training):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, lengths, training=training)[0]
            loss = tf.reduce_sum(tf.sin(y / 10))
        return [y, *tape.gradient(loss, [x, *layer.weights])]

    for found, expected in zip(results(True), results(False), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
