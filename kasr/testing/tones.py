"""A synthetic language that any model can learn in seconds: each letter is a tone."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kasr.data.audio import wav_bytes

RATE = 16000
PITCHES = {"a": 400, "b": 1100, "c": 2400}
TEXTS = ("ab", "ca", "bc", "cab", "acb", "ba", "a", "cba")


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
