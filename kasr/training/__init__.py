"""Training by `model.fit` under a MirroredStrategy."""

import kasr.nn.backend  # noqa: F401
