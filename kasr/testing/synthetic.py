"""Synthetic languages that any model learns in seconds: each letter is a tone, and each sign is a colour."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from kasr.data import wav_bytes
from kasr.io import storage

RATE = 16000
PITCHES = {"a": 400, "b": 1100, "c": 2400}
TEXTS = ("ab", "ca", "bc", "cab", "acb", "ba", "a", "cba")
SENTENCES = ("a", "b", "c", "a b", "b c", "c a", "a c b", "c b a")
WORDS = {"a": "red", "b": "green", "c": "blue"}
FRAMES_PER_SIGN = 8


def speak(text: str, seed: int = 0) -> np.ndarray:
    """Samples at `RATE`: a fifth of a second for each letter, with pauses, over faint noise."""
    pause, time = np.zeros(RATE // 12), np.arange(RATE // 5) / RATE
    tones = [0.3 * np.sin(2 * np.pi * PITCHES[letter] * time) * np.hanning(len(time)) for letter in text]
    samples = np.concatenate([pause, *(part for tone in tones for part in (tone, pause))])
    return (samples + np.random.default_rng(seed).normal(0, 0.003, len(samples))).astype(np.float32)


def write_tones(folder: Path, texts: Sequence[str] = TEXTS) -> Path:
    """Writes a clip for each text, spelled with a, b and c, and returns their CSV manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / "tones.csv"
    with manifest.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["wav_filename", "transcript"])
        for index, text in enumerate(texts):
            (folder / f"{index}.wav").write_bytes(wav_bytes(speak(text, index), RATE))
            writer.writerow([f"{index}.wav", text])
    return manifest


def sign(glosses: str, seed: int = 0) -> np.ndarray:
    """Features [T, 3] between 0 and 1."""
    colours = np.eye(3)[[list(WORDS).index(gloss) for gloss in glosses.split()]].repeat(FRAMES_PER_SIGN, 0)
    return (0.8 * colours + np.random.default_rng(seed).uniform(0, 0.2, colours.shape)).astype(np.float32)


def write_signing(path: Path, features: np.ndarray, takes: str) -> Path:
    """Writes the features to `path` with .npy added, or for `video` as a folder of frames."""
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
