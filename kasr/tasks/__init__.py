"""A task joins a front end and a model into a network, and says how that is trained and run."""

import kasr.nn.backend  # noqa: F401
