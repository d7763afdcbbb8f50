"""The processes that load batches beside an accelerator."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import write_recipe

from kasr.data import ClipCache, read_audio
from kasr.data.loader import Loader
from kasr.data.preparation import prepare
from kasr.data.readers import PROCESSES, in_parallel
from kasr.errors import DataError, KasrError
from kasr.recipe import load_recipe
from kasr.testing import write_tones

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems use threads")


def read(audio):
    return read_audio(audio, 16000)


def make_loader(folder, read=read, stage="samples", overrides=None, **sections):
    recipe = load_recipe(write_recipe(folder / "r.yaml", write_tones(folder), **sections), overrides)
    return Loader(recipe, prepare(recipe).examples, read, stage)


@pytest.mark.parametrize(("stage", "children"), [("samples", PROCESSES), ("features", 0)])
@pytest.mark.parametrize("augment", [[], ["speed[factor=5~4]", "spec_augment"]])
def test_batches_and_skipped_clips_are_those_of_one_thread(tmp_path, stage, children, augment):
    model = {"name": "conformer", "subsampling": 8}
    loader = make_loader(tmp_path, stage=stage, augment=augment, model=model)
    places = [(step, 0, shard, 2) for step in range(9) for shard in range(2)]
    expected, skipped = [loader.load(*place) for place in places], [loader.take_skipped(step) for step in range(9)]
    assert any(skipped) == bool(augment and children)
    with in_parallel(loader) as load, ThreadPoolExecutor(5) as threads:
        assert len(multiprocessing.active_children()) == children
        np.testing.assert_equal(list(threads.map(lambda place: load(*place), places)), expected)
    assert [loader.take_skipped(step) for step in range(9)] == skipped
    assert not multiprocessing.active_children()


def test_the_processes_share_one_cache_in_memory(tmp_path):
    def noted(audio):
        with (tmp_path / "readers").open("a") as file:
            print(os.getpid(), file=file)
        return read(audio)

    loader = make_loader(tmp_path, ClipCache(noted, "", None), overrides={"data.cache": "memory"})
    with in_parallel(loader) as load:
        for step in range(6):
            load(step)
    assert (tmp_path / "readers").read_text().split() == [str(os.getpid())] * len(loader.examples)


def test_errors_reach_the_parent(tmp_path):
    class Local(Exception):
        """It cannot be pickled."""

    def failing(audio):
        raise Local("a plugin's fault")

    loader = make_loader(tmp_path)
    for file in tmp_path.glob("*.wav"):
        file.unlink()
    with in_parallel(loader) as load, pytest.raises(DataError, match="no such audio file"):
        load(0)
    loader.read = failing
    with in_parallel(loader) as load, pytest.raises(RuntimeError, match="Local: a plugin's fault"):
        load(0)


def test_only_the_parent_stops_on_a_signal_and_a_killed_process_is_reported(tmp_path):
    with in_parallel(make_loader(tmp_path)) as load:
        for number, check in ((0, load), (signal.SIGINT, load), (signal.SIGTERM, load), (signal.SIGKILL, None)):
            for child in multiprocessing.active_children():
                os.kill(child.pid, number)
            assert not check or all(check(step)["lengths"].all() for step in range(PROCESSES))
        with pytest.raises(KasrError, match="loads data was killed"):
            load(0)


def test_the_processes_end_when_the_parent_is_killed():
    program = """
import time
from types import SimpleNamespace
from kasr.data.readers import in_parallel
with in_parallel(SimpleNamespace(prepare_to_fork=lambda: True)):
    print(flush=True)
    time.sleep(100)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"\n"
        parent.kill()
        assert parent.communicate(timeout=30)[0] == b""  # The pipe ends only once no child holds it.
