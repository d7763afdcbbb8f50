"""Training by `model.fit`: under a MirroredStrategy on TensorFlow, and `keras.distribution` on JAX."""

import kasr.nn.backend  # noqa: F401
