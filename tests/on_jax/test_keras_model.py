"""`kasr.create_model` on JAX."""

import keras
import pytest
from support import python, tiny_model, tone_batch, tone_rows

import kasr

PROGRAM = """
import sys
import numpy as np
import kasr

model = kasr.create_model("conformer", classes=4, width=16, heads=2, blocks=2, kernel=4)
model.compile(optimizer="adam")
before = [each.numpy() for each in model.trainable_weights]
samples = np.random.default_rng(0).normal(0, 0.1, (2, 8000))
loss = model.train_on_batch({"samples": samples, "lengths": np.array([8000, 5000])}, np.array([[0, 1], [2, -1]]))[0]
changed = np.mean([not np.array_equal(old, new) for old, new in zip(before, model.trainable_weights)])
print(np.isfinite(loss), changed > 0.9, "tensorflow" in sys.modules)
"""


def test_a_forward_and_backward_pass_needs_no_tensorflow():
    assert python("-c", PROGRAM).stdout.split() == ["True", "True", "False"]


def test_stock_fit_learns_and_its_file_reloads():
    keras.utils.set_random_seed(0)
    model, (inputs, labels) = tiny_model("toy", dropout=0.05), tone_batch()
    model.compile(keras.optimizers.Adam(0.03))
    model.fit(inputs, labels, epochs=150, verbose=0)
    model.save("mine.keras")
    assert kasr.evaluate(keras.saving.load_model("mine.keras"), tone_rows(), tokens="abc").wer == 0
    with pytest.raises(Exception, match="The last class, 3, is the blank"):
        # JAX runs a step in the background, so its error may only come with the weights.
        model.fit(inputs, labels + 1, verbose=0).model.get_weights()
