"""The devices and the step on TensorFlow."""
