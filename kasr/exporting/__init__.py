"""Exports, each run in its own runtime and compared with Keras before it is kept."""
