"""ONNX's 8-bit weights, on small graphs against float64, and on whole models."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from scipy.special import erf
from support import FROZEN, cli

import kasr
from kasr.exporting.onnx_rewriting import expose_gelus, quantise, round_matrix, serialised


def model_of(nodes, **constants):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    weights = [numpy_helper.from_array(np.asarray(array, np.float32), name) for name, array in constants.items()]
    graph = helper.make_graph([helper.make_node(*node) for node in nodes], "graph", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def run(model, x, options=None):
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"x": x.astype(np.float32)})[0]


@pytest.mark.parametrize("floor", [-np.inf, -0.2, 0, 0.5])
def test_quiet_rows_are_as_exact_as_loud_ones(floor):
    rng = np.random.default_rng(0)
    matrix, loudness = rng.normal(size=(65, 32)), np.array([1e3, 1, 1e-4, 0])[:, None, None]
    x = np.maximum(rng.normal(size=(4, 9, 65)), floor) * loudness
    model = model_of([("MatMul", ["x", "w"], ["y"])], w=matrix)
    model = onnx.load_from_string(serialised(model, quantise(model.graph, {})))
    assert model.ByteSize() < 2 * matrix.size
    errors = np.linalg.norm(run(model, x) - x @ matrix, axis=-1)
    assert (errors <= 0.03 * np.linalg.norm(x @ matrix, axis=-1)).all()


def test_the_largest_products_do_not_overflow():
    model = model_of([("MatMul", ["x", "w"], ["y"])], w=np.ones((64, 32)) * np.tile([1, -1], 16))
    model = onnx.load_from_string(serialised(model, quantise(model.graph, {})))
    np.testing.assert_allclose(run(model, np.ones((3, 64))), np.full((3, 32), 64) * np.tile([1, -1], 16), rtol=0.01)


@given(st.integers(1, 9), st.integers(0, 99), st.sampled_from([0, 1e-30, 1, 1e6]))
def test_neighbouring_weights_fit_sixteen_bits_and_round_to_the_nearest_step(rows, seed, size):
    matrix = (np.random.default_rng(seed).standard_cauchy((rows, 5)) * size).astype(np.float32)
    integers, scale = round_matrix(matrix)
    assert (np.abs(integers * scale.astype(float) - matrix) <= 0.501 * scale).all()
    assert np.abs(np.add.reduceat(integers.astype(int), range(0, rows, 2))).max() * 255 < 2**15


def test_a_convolution_keeps_a_scale_for_each_output():
    rng = np.random.default_rng(0)
    kernel, x = rng.normal(size=(8, 64, 3)) * np.logspace(-4, 3, 8)[:, None, None], rng.normal(size=(20, 64, 3))
    model = model_of([("Conv", ["x", "w"], ["y"])], w=kernel)
    model = onnx.load_from_string(serialised(model, quantise(model.graph, {})))
    expected = np.einsum("bik,oik->bo", x, kernel)
    assert model.ByteSize() < 2 * kernel.size
    assert (np.abs(run(model, x)[..., 0] - expected) < 0.03 * expected.std(0)).all()


def test_onnx_runtime_finds_the_gelu():
    nodes = [
        ("Mul", ["x", "half"], ["a"]),
        ("Mul", ["x", "root"], ["b"], "scaled"),
        ("Erf", ["b"], ["c"]),
        ("Add", ["c", "one"], ["d"]),
        ("Mul", ["a", "d"], ["y"]),
    ]
    model, x = model_of(nodes, half=0.5, root=0.5**0.5, one=1), np.linspace(-4, 4, 50)
    expose_gelus(model.graph)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    np.testing.assert_allclose(run(model, x, options), 0.5 * x * (1 + erf(x / 2**0.5)), atol=1e-6)
    assert [node.op_type for node in onnx.load("optimised.onnx").graph.node] == ["Gelu"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "product"), [("deepspeech", "Loop"), ("wav2vec2", "MatMulInteger")])
def test_a_whole_model_says_the_same_with_standard_operations(name, product, tones):
    model = FROZEN / "format-1" / name / "model"
    cli("export", model, "--onnx", "--int8", "--data", tones, "--out", "out")
    graph = onnx.load("out/model.onnx").graph
    assert {node.domain for node in graph.node} == {""}
    assert product in {node.op_type for node in graph.node}
    assert TensorProto.INT8 in {each.data_type for each in graph.initializer}
    assert kasr.evaluate("out", tones).wer == kasr.evaluate(model, tones).wer
