"""SLTUNet's network and losses, against references that share no code with them."""

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from sign_support import TINY, write_sign_recipe
from support import assert_same_weights, fit

import kasr
from kasr import testing
from kasr.data.signs.contracts import TASKS, SignFeatures
from kasr.decoding.ctc.greedy import negative_log_likelihood
from kasr.nn.network import get_weights
from kasr.nn.step import step_scope
from kasr.tasks.translation.network import SignFrontEnd, TranslationNetwork
from kasr.testing.basics import perturb
from kasr_plugins.sltunet import SltUnet

NO_DROPOUT = dict.fromkeys(("dropout", "attention_dropout", "relu_dropout", "residual_dropout"), 0.0)


def test_the_published_size():
    network = TranslationNetwork(SltUnet(tasks=["sign2text", "gloss2text"]), SignFeatures(size=1024), 100 + 1)
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == 32_600_065 + 513 * 100


def hub_layer(kind, weights, name, norm, *inputs):
    """One of keras-hub's Transformer layers, with our weights."""
    layer = kind(32, 2, layer_norm_epsilon=1e-8, normalize_first=norm == "pre")
    layer(*inputs)
    ours = {"self_attention": "attention", "cross_attention": "cross_attention", "feedforward": "feed_forward"}
    for weight in layer.weights:
        _, part, *inner, kind = weight.path.split("/")
        block = f"{name}/{next(value for key, value in ours.items() if part.startswith(key))}"
        if inner in (["key"], ["value"]):
            value = np.split(weights[f"{block}/key_value/{kind}"], 2, -1)[inner == ["value"]]
        else:
            sub = (
                "norm"
                if "norm" in part
                else "query"
                if inner == ["query"]
                else "hidden"
                if "intermediate" in part
                else "out"
            )
            value = weights[f"{block}/{sub}/{kind}"]
        weight.assign(value.reshape(weight.shape))
    return np.array(layer(*inputs))


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_the_network_equals_one_made_of_keras_hubs_layers(norm):
    options = SltUnet(**SltUnet.tiny, norm=norm, tasks=["sign2text", "gloss2text"])
    network = TranslationNetwork(options, SignFeatures(size=3, normalize="none"), 9 + 1)
    perturb(network)
    w = {name.removeprefix("model/"): value for name, value in get_weights(network).items()}

    def normed(x, name):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * w[f"{name}/gamma"] + w[f"{name}/beta"]

    def placed(x):
        angles = np.arange(len(x))[:, None] / np.geomspace(1, 1e4, 8)
        return np.float32(x + np.hstack([np.sin(angles), np.cos(angles)]))[None]

    def embedded(tokens):
        return w["embedding/embeddings"][tokens] * 4 + w["token_bias"]

    features, glosses, targets = np.random.default_rng(0).normal(size=(5, 3)), [4, 7, 2], [5, 3, 8, 2]
    cases = {
        "sign": (np.float32(features), features @ w["sign_input/kernel"] + w["sign_input/bias"], 1),
        "text": (np.int32(glosses), embedded(glosses), 0),
    }
    for group, (given, x, tag) in cases.items():
        x = normed(placed(np.vstack([w["tags"][tag], x])), "input_norm")
        for name in (f"{group}_encoder_0", "encoder_1"):
            x = hub_layer(keras_hub.layers.TransformerEncoder, w, name, norm, x)
        x = normed(x, "encoder_norm") if norm == "pre" else x
        y = placed(np.vstack([np.zeros(16), embedded(targets[:-1])]))
        y = hub_layer(keras_hub.layers.TransformerDecoder, w, "decoder_0", norm, y, x)
        y = normed(y, "decoder_norm") if norm == "pre" else y
        states, _, _ = network(*(tf.constant([each]) for each in (given.tolist(), len(given), tag, targets)))
        np.testing.assert_allclose(network.model.logits(states), y @ w["embedding/embeddings"].T, atol=1e-4)


def test_the_front_end_stacks_frames_and_their_deltas():
    front_end = SignFrontEnd(SignFeatures(size=1, normalize="none", deltas=True, stack=4, stride=2))
    x, lengths = front_end(tf.constant([[[1.0], [3], [6], [99], [99]]]), tf.constant([3]))
    assert lengths.numpy().tolist() == [2]
    assert x.numpy().tolist() == [[[1, 0, 1, 0, 3, 2, 6, 3], [3, 2, 6, 3, 6, 3, 6, 3], [0] * 8]]


@pytest.fixture
def recipe(tmp_path):
    return write_sign_recipe(tmp_path / "r.yaml", str(testing.write_gestures(tmp_path / "data")))


def test_the_losses_equal_their_formulas(recipe):
    model = kasr.build(recipe, {"text.merges": 0, "model": TINY | NO_DROPOUT}).model
    perturb(model.network)
    batch = model.loader.load(0)
    with step_scope(None):
        losses = model.call({name: tf.constant(array) for name, array in batch.items()})
    rows = {name: [] for name in ("sign2text", "sign2gloss", "gloss2text", "ctc")}
    for group in ("sign", "text"):
        columns = ("tasks", "inputs", "input_lengths", "targets", "target_lengths", "labels", "label_lengths")
        for task, x, frames, targets, size, labels, count in zip(
            *(batch[f"{group}/{each}"] for each in columns), strict=True
        ):
            name = list(TASKS)[task]
            inputs = (x[None, :frames], [frames], [int(name.endswith("text"))], targets[None, :size])
            states, ctc_logits, _ = model.network(*map(tf.constant, inputs))
            log_probs = log_softmax(np.float64(model.network.model.logits(states)[0]), -1)
            wanted = np.full_like(log_probs, 0.1 / (log_probs.shape[1] - 1))
            wanted[np.arange(size), targets[:size]] = 0.9
            rows[name].append((wanted * (np.log(wanted) - log_probs)).sum(1).mean())
            if name == "sign2text":
                ctc = log_softmax(np.float64(ctc_logits[0]), -1)
                rows["ctc"].append(0.3 * negative_log_likelihood(ctc, labels[:count], ctc.shape[1] - 1) / size)
    assert {name: float(total / count) for name, (total, count) in losses.items()} == pytest.approx(
        {name: np.mean(values) for name, values in rows.items()}, rel=1e-4
    )


def test_two_replicas_make_the_update_of_one_even_when_one_has_no_rows(recipe):
    model = TINY | NO_DROPOUT | {"encoder_layers": 1, "tasks": "sign2gloss"}
    options = {
        "model": model,
        "train.batch_size": 7,
        "train.optimizer": "sgd",
        "train.warmup_steps": 0,
        "train.learning_rate": 0.1,
    }
    one, two = (fit(recipe, options | {"train.devices": devices})[0].network for devices in (1, 2))
    assert_same_weights(get_weights(two), get_weights(one), atol=1e-5)


@pytest.mark.parametrize("check", ["padding", "streaming"])
def test_a_deeper_pre_norm_decoder_conforms(check, tmp_path):
    testing.run_check(check, "sltunet", tmp_path, {"norm": "pre", "decoder_layers": 2, "tasks": "sign2gloss"})


def test_mixed_precision_gives_nearly_the_same_losses_and_decodes(recipe):
    found = []
    for precision in ("float32", "mixed_bfloat16"):
        model = kasr.build(recipe, {"train.precision": precision, "model.tasks": "sign2text"}).model
        with step_scope(None):
            losses = model.call({name: tf.constant(array) for name, array in model.loader.load(0).items()})
        found.append([float(total) for total, _ in losses.values()])
    assert found[1] == pytest.approx(found[0], rel=0.05)
    assert model.inference_model.with_decoding(extra_length=0).translate(np.ones((2, 3))).text
    assert keras.config.dtype_policy().name == "float32"
