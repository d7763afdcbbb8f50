"""Synthetic signing that any model can learn in seconds: each of three signs is one colour."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from kasr.io import storage

SENTENCES = ("a", "b", "c", "a b", "b c", "c a", "a c b", "c b a")
WORDS = {"a": "red", "b": "green", "c": "blue"}
FRAMES_PER_SIGN = 8


def sign(glosses: str, seed: int = 0) -> np.ndarray:
    """Features [T, 3] between 0 and 1."""
    colours = np.eye(3)[[list(WORDS).index(gloss) for gloss in glosses.split()]].repeat(FRAMES_PER_SIGN, 0)
    return (0.8 * colours + np.random.default_rng(seed).uniform(0, 0.2, colours.shape)).astype(np.float32)


def write_signing(path: Path, features: np.ndarray, takes: str) -> Path:
    """`path` with .npy added, or for `video` a folder of frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if takes != "video":
        np.save(path.with_suffix(".npy"), features)
        return path.with_suffix(".npy")
    path.mkdir()
    for place, colour in enumerate(features):
        Image.new("RGB", (8, 8), tuple(round(255 * part) for part in colour)).save(path / f"{place}.png")
    return path


def write_gestures(folder: Path, takes: str = "features") -> Path:
    """Eight sentences as `features` or `video`, and their manifest. The text names the colours backwards."""
    rows = []
    for seed, glosses in enumerate(SENTENCES):
        path = write_signing(folder / f"signs-{seed}", sign(glosses, seed), takes)
        text = " ".join(WORDS[gloss] for gloss in reversed(glosses.split()))
        spans = [[FRAMES_PER_SIGN * place, FRAMES_PER_SIGN * (place + 1)] for place in range(len(glosses.split()))]
        rows.append({takes: path.name, "gloss": glosses, "text": text, "gloss_spans": spans})
    storage.write_text(folder / "gestures.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return folder / "gestures.jsonl"
