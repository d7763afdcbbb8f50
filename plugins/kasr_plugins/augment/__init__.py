"""Data augmentations for audio and for sign features."""
