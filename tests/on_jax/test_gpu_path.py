"""What JAX does only on a GPU, as far as a CPU can show it."""

import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY_CONFORMER, assert_same_weights, fit, write_recipe

import kasr
from kasr.data.preparation import output_frames
from kasr.nn import backend
from kasr.nn.network import get_weights
from kasr.nn.step import step_scope
from kasr.training.jax.step import GPU_OPTIONS, Shapes


def test_xla_knows_the_compiler_options_for_gpus():
    lowered = jax.jit(lambda x: x @ x).lower(np.eye(2, dtype=np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option"):
        lowered.compile({"xla_gpu_misspelt": False})
    assert lowered.compile(GPU_OPTIONS)(np.ones((2, 2), np.float32)).sum() == 8


@pytest.mark.parametrize("recompute", [False, True])
def test_unrolled_blocks_make_the_updates_of_the_loop(tmp_path, tones, monkeypatch, recompute):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"blocks": 3, "dropout": 0.2})
    options = {"train.optimizer": "sgd", "train.max_steps": 3, "train.recompute": recompute}
    looped = fit(recipe, options)[0]
    monkeypatch.setattr(sys.modules["kasr.nn.backend.jax"], "on_accelerator", lambda: True)
    unrolled = fit(recipe, options)[0]
    assert_same_weights(get_weights(unrolled.network), get_weights(looped.network), atol=1e-5)
    programs = (next(iter(each.updater.device_step._programs.values())).result() for each in (looped, unrolled))
    with_loop, without = (each.as_text().count(" while(") for each in programs)
    assert without == with_loop - 2  # forwards and backwards


@pytest.mark.parametrize("subsampling", [2, 4, 6])
def test_shapes_have_a_multiple_of_eight_frames(tmp_path, tones, subsampling):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"subsampling": subsampling})
    loader = kasr.build(recipe).model.loader
    shapes = Shapes(loader, [(loader.load(step), 1e6) for step in range(6)], 1, aligned=True)
    lengths = [shapes.arrays(each)["inputs"][0][1] for each in shapes.planned]
    assert {output_frames(loader.recipe, each) % 8 for each in lengths} == {0}


@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"name": "deepspeech", "width": 16}},
        {"model": TINY_CONFORMER, "task": {"name": "transducer", "predictor": "lstm"}},
    ],
)
def test_lstms_avoid_cudnn_which_jax_cannot_compile_in_16_bits(tmp_path, tones, monkeypatch, sections):
    recipe = write_recipe(tmp_path / "r.yaml", tones, **sections)
    model = kasr.build(recipe, {"train.precision": "mixed_bfloat16"}).model
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with step_scope(None):
        program = str(jax.make_jaxpr(model)(model.loader.load(0)))
    assert "rnn_fwd" not in program


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 70), st.booleans())
def test_the_depthwise_convolution_is_numpys(size, frames, causal):
    rng, padding = np.random.default_rng(0), (size - 1, 0) if causal else ((size - 1) // 2, size // 2)
    x, kernel = rng.normal(size=(2, frames, 3)), rng.normal(size=(size, 3, 1))
    expected = [
        [np.correlate(np.pad(channel, padding), taps) for channel, taps in zip(clip.T, kernel[:, :, 0].T, strict=True)]
        for clip in x
    ]
    found = jax.jit(backend.depthwise_conv, static_argnums=2)(x.astype(np.float32), kernel.astype(np.float32), padding)
    np.testing.assert_allclose(found, np.swapaxes(expected, 1, 2), atol=1e-4)
