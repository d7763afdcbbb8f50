"""Before Python 3.11.8, NumPy's parse of a header fails if garbage collection lets another thread parse meanwhile."""

import ast
import gc
import sys

import numpy as np
import pytest

from kasr.data.cache import ClipCache
from kasr.data.records import Audio
from kasr.data.signs.inputs import FeatureFile, read_features

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 11, 8), reason="this Python has no such race")
FEATURES = np.arange(12, dtype=np.float32).reshape(4, 3)


def interrupted(read):
    """Returns `read()`, after parsing something else in the middle of its first parse, as another thread would."""
    collections, thresholds = [], gc.get_threshold()

    def interrupt(phase, _):
        if sys._getframe(1).f_code is ast.parse.__code__:
            collections.append(phase)
            if len(collections) == 6:
                ast.parse("1")

    gc.callbacks.append(interrupt)
    gc.set_threshold(1)
    try:
        return read()
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(interrupt)


@pytest.fixture
def saved(tmp_path):
    np.save(path := tmp_path / "features.npy", FEATURES)
    with pytest.raises(SystemError, match="recursion depth mismatch"):
        interrupted(lambda: np.load(path))
    return path


def test_features_are_read_while_another_thread_parses(saved):
    np.testing.assert_array_equal(interrupted(lambda: read_features(FeatureFile(saved))), FEATURES)


def test_a_cached_clip_is_read_while_another_thread_parses(saved, tmp_path):
    once = iter([FEATURES])
    cache = ClipCache(lambda _: next(once), "", tmp_path / "cache")
    cache(Audio(saved))
    np.testing.assert_array_equal(interrupted(lambda: cache(Audio(saved))), FEATURES)
