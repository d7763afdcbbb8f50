import os

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_weights, cli, fit

from kasr.data import Audio
from kasr.data.audio import read_audio
from kasr.data.batching import BatchPlan
from kasr.data.cache import ClipCache
from kasr.data.loader import Loader, first_stretch, padded_length
from kasr.data.preparation import prepare
from kasr.nn.network import get_weights
from kasr.recipe import Train, load_recipe

SECONDS = st.lists(st.floats(0.1, 40), min_size=1, max_size=80)
ORDERS = st.sampled_from(["shuffled", "shortest_first", "longest_first"])


@given(SECONDS, st.floats(1, 100), ORDERS, st.integers(1, 3), st.integers(0, 5))
def test_an_epoch_has_each_clip_once_within_the_padded_budget(seconds, budget, order, accumulate, epoch):
    plan = BatchPlan(seconds, Train(batch_seconds=budget, order=order, accumulate=accumulate))
    steps = range(epoch * plan.steps_per_epoch, (epoch + 1) * plan.steps_per_epoch)
    batches = [batch for step in steps for batch in plan.step(step)]
    assert sorted(np.concatenate(batches)) == list(range(len(seconds)))
    longest = [max(seconds[index] for index in batch) for batch in batches]
    assert all(
        len(batch) == 1 or len(batch) * most <= budget + 1e-9 for batch, most in zip(batches, longest, strict=True)
    )
    if order != "shuffled":
        assert longest == sorted(longest, reverse=order == "longest_first")


@pytest.mark.parametrize("seed", range(3))
def test_one_long_clip_pads_no_short_ones_and_comes_first(seed):
    first, *rest = BatchPlan([1.0] * 200 + [150.0], Train(batch_seconds=20, seed=seed)).epoch(0)
    assert (first.tolist(), [len(batch) for batch in rest]) == ([200], [20] * 10)


def test_running_out_of_memory_gives_advice_and_fails(recipe, monkeypatch):
    def exhausted(*arguments):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr("kasr.training.tensorflow.step.TensorFlowStep.accumulate", exhausted)
    assert "Out of memory. Lower train.batch_seconds" in cli("train", recipe, status=1).stderr


def test_a_fixed_batch_size_keeps_the_last_partial_batch():
    assert sorted(map(len, BatchPlan([1.0] * 10, Train(batch_size=4)).epoch(0))) == [2, 4, 4]


def test_the_order_is_a_function_of_seed_and_epoch():
    def order(seed, epoch):
        return np.concatenate(BatchPlan([1.0] * 50, Train(batch_seconds=5, seed=seed)).epoch(epoch)).tolist()

    assert order(0, 3) == order(0, 3)
    assert order(0, 2) != order(0, 3) != order(1, 3)


@given(st.integers(1, 10**7))
def test_rounding_a_length_adds_at_most_an_eighth(length):
    assert length <= padded_length(length) <= length * 1.125


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_cache_notices_changed_audio(tmp_path, on_disk):
    reads, audio = [], Audio(tmp_path / "a.wav")
    cache = ClipCache(
        lambda audio: reads.append(audio) or read_audio(audio, 8000), "", tmp_path / "c" if on_disk else None
    )
    soundfile.write(audio.path, np.full(80, 0.25), 8000)
    assert (cache(audio)[0], cache(audio)[0], len(reads)) == (0.25, 0.25, 1)
    before = audio.path.stat()
    soundfile.write(audio.path, np.full(80, 0.5), 8000)
    os.utime(audio.path, ns=(before.st_atime_ns, before.st_mtime_ns + 1000))
    assert cache(audio)[0] == 0.5


def test_a_damaged_cache_entry_is_recomputed(tmp_path, tones):
    cache, audio = ClipCache(lambda audio: np.ones(99), "", tmp_path), Audio(tones)
    cache(audio)
    (entry,) = tmp_path.rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:200])
    assert cache(audio).sum() == 99


@pytest.mark.parametrize(("augment", "stage"), [(["spec_augment"], "features"), (["speed", "spec_augment"], "samples")])
def test_a_cache_changes_no_result_even_after_other_settings_filled_it(recipe, tmp_path, augment, stage):
    plain = {"augment": augment, "train.optimizer": "sgd"}
    cached = plain | {"data.cache": "disk", "data.cache_dir": "cache"}
    fit(recipe, cached | {"features.max_hz": 2000, "train.max_steps": 3})
    model, _ = fit(recipe, cached)
    assert model.loader.stage == stage
    assert len(list(tmp_path.glob("cache/*/*.npy"))) == (16 if stage == "features" else 8)
    assert_same_weights(get_weights(model.network), get_weights(fit(recipe, plain)[0].network), atol=1e-5)


def test_the_first_epochs_can_run_shortest_first():
    plan = BatchPlan(np.arange(1.0, 21), Train(batch_size=1, sorted_epochs=2))
    assert [np.concatenate(plan.epoch(epoch)).tolist() == list(range(20)) for epoch in range(3)] == [True, True, False]


def test_a_large_corpus_is_batched_by_its_lengths_after_the_speed_change(recipe, tones):
    options = load_recipe(recipe, {"augment": [{"name": "speed", "p": 0.9}], "train.batch_seconds": 100})
    seconds, stretch = np.random.default_rng(0).uniform(10, 11, 3000), first_stretch(options)
    stretched = seconds * [stretch(1, index) for index in range(len(seconds))]
    waste = []
    for plan in (BatchPlan(seconds, options.train), BatchPlan(seconds, options.train, stretch)):
        assert sorted(np.concatenate(plan.epoch(1))) == list(range(len(seconds)))
        waste.append(1 - stretched.sum() / sum(len(batch) * stretched[batch].max() for batch in plan.epoch(1)))
    assert waste[0] > 0.06 > 0.02 > waste[1]

    loader = Loader(options, prepare(options).examples, lambda audio: np.zeros(16000, np.float32), "samples")
    for index in range(8):
        assert len(loader.augment(index, 1, 0.0).clip) / 16000 == pytest.approx(stretch(1, index), abs=0.01)


def test_the_sample_holds_the_longest_batch_of_each_size_over_many_epochs():
    def stretch(epoch, index):
        return np.random.default_rng([epoch, index]).uniform(0.9, 1.1)

    seconds = np.random.default_rng(0).uniform(1, 9, 400)
    plan = BatchPlan(np.ceil(seconds), Train(batch_seconds=20, epochs=1), stretch, seconds)

    def longest(steps):
        found = {}
        for step in steps:
            (batch,) = plan.step(step)
            length = max(seconds[index] * stretch(step // plan.steps_per_epoch, index) for index in batch)
            found[len(batch)] = max(length, found.get(len(batch), 0))
        return found

    steps = 12 * plan.steps_per_epoch
    sample = plan.sample(steps)
    assert longest(step for step, _ in sample) == longest(range(steps))
    assert sum(sample.values()) == pytest.approx(steps, rel=0.02)
