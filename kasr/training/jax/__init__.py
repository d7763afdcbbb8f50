"""The devices and the step on JAX."""
