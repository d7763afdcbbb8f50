import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # The models are tiny, and another worker has the other core.
# oneDNN compiles a kernel for each new shape, which is a third of a tiny model's time. CI runs the slow tests with it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

# Keras has one back end in a process, so `KERAS_BACKEND=jax pytest` runs on_jax, and plain `pytest` the rest.
ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"
collect_ignore = [path.name for path in Path(__file__).parent.iterdir() if (path.name == "on_jax") != ON_JAX]
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["JAX_PLATFORMS"] = "cpu"
compilations = tempfile.TemporaryDirectory()
os.environ["JAX_COMPILATION_CACHE_DIR"] = compilations.name

import kasr.nn  # noqa: E402  # isort: skip
from support import shared_folder, train_recipe, write_recipe  # noqa: E402

from kasr.runs import Run  # noqa: E402
from kasr.testing import write_tones  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts its background jobs with Ctrl-C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests compare CPU results to the bit, and some need several devices. Neither can be arranged later.
if ON_JAX:
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
else:
    import tensorflow as tf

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


@pytest.fixture(autouse=True)
def blank_curves(request, monkeypatch):
    """Drawing the report's curves is a fifth of a toy run, so only shared runs and tests marked `curves` do it."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr("kasr.callbacks.report._curves", lambda *_: "")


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
    return write_tones(tmp_path_factory.mktemp("tones", numbered=False))


@pytest.fixture
def recipe(tmp_path, tones):
    """A recipe for a toy model that traces in a second."""
    return write_recipe(tmp_path / "toy.yaml", tones)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tones):
    """A finished run of a tiny Conformer, with its TFLite export. Do not change it.

    One worker trains it, and the others copy it. It finds their `tones` by the same relative path.
    """
    folder = tmp_path_factory.mktemp("trained")
    recipe = train_recipe(folder / "tiny.yaml", tones)
    shared = shared_folder(tmp_path_factory, "shared-run")
    with FileLock(shared.with_suffix(".lock")):
        if shared.exists():
            shutil.copytree(shared, folder / "run")
        else:
            shutil.copytree(kasr.train(recipe, out=folder / "run").folder, shared)
    return Run(folder / "run")
