import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # The models are tiny, and another worker has the other core.

import kasr.nn  # isort: skip
import tensorflow as tf
from support import train_recipe, write_recipe

from kasr.testing import write_tones

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts its background jobs with Ctrl-C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests compare CPU results to the bit, and some need two devices. Neither can be arranged later.
tf.config.set_visible_devices([], "GPU")
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Keeps the fixtures that tests share out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KASR_DATA"):
        pytest.skip("needs real corpora, and KASR_DATA is not set")

    def find(name):
        path = Path(os.environ["KASR_DATA"], name)
        if not path.exists():
            pytest.skip(f"KASR_DATA has no {name}")
        return path

    return find


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """A manifest of eight synthetic clips. Do not change it."""
    return write_tones(tmp_path_factory.mktemp("tones"))


@pytest.fixture
def recipe(tmp_path, tones):
    """A recipe for a toy model that traces in a second."""
    return write_recipe(tmp_path / "toy.yaml", tones)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tones):
    """A finished run of a tiny Conformer, with its TFLite export. Do not change it."""
    folder = tmp_path_factory.mktemp("trained")
    return kasr.train(train_recipe(folder / "tiny.yaml", tones), out=folder / "run")
