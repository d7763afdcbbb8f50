"""Synthetic stand-ins for a video corpus.

They show that the code paths work, and say nothing about accuracy on real signing.
"""

import json
import zlib
from pathlib import Path

import av
import h5py
import numpy as np
from PIL import Image, ImageDraw

from kasr.data.sources import read_source

FEATURE_SIZE, TRAINING_COPIES, EXTRA_EVERY = 32, 3, 10


def _vectors(name: str) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(name.encode())).normal(size=(2, FEATURE_SIZE))


def simulate_phoenix(folder: Path) -> None:
    """PHOENIX's real glosses and text in SLTUNet's files, with features made from the glosses.

    A gloss moves between two vectors of its own for 2 to 4 frames. Each signer adds an offset, and each value
    noise. Every tenth training sentence loses its features and glosses, and serves as extra translation text.
    `shuffled.h5` gives each test sentence the features of another.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for split in ("train", "dev", "test"):
        records, sources = read_source(f"phoenix:{split}", split).records, []
        with h5py.File(folder / f"{split}.h5", "w") as file:
            for index, record in enumerate(records):
                glosses = record.targets["gloss"]
                if split == "train" and index % EXTRA_EVERY == 0:
                    sources.append(f"-1 <aug> {glosses}")
                    continue
                sources.append(f"{index} {glosses}")
                for key in [f"{index}_{copy}" for copy in range(TRAINING_COPIES)] if split == "train" else [f"{index}"]:
                    x = np.concatenate([np.linspace(*_vectors(each), rng.integers(2, 5)) for each in glosses.split()])
                    file[key] = np.float32(x + 0.5 * _vectors(record.speaker)[0] + rng.normal(0, 0.5, x.shape))
        (folder / f"{split}.gloss").write_text("".join(f"{line}\n" for line in sources), "utf-8")
        (folder / f"{split}.de").write_text("".join(f"{record.text}\n" for record in records), "utf-8")
    with h5py.File(folder / "test.h5") as plain, h5py.File(folder / "shuffled.h5", "w") as shuffled:
        order = rng.permutation(len(plain))
        for index, other in zip(order, np.roll(order, 1), strict=True):
            shuffled[f"{index}"] = plain[f"{other}"][()]


SHAPES = {"FIST": "stone", "FLAT": "paper", "POINT": "arrow", "RING": "wheel"}
SIDE = 96


def render_videos(folder: Path, counts: dict[str, int]) -> None:
    """MP4 clips of drawn hands: four shapes, with one hand or two. The text names the signs backwards.

    Each clip has its own colours, sizes, paths and durations, so no test clip has been seen.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        rows = []
        for index in range(count):
            signs = [(str(rng.choice(list(SHAPES))), int(rng.integers(1, 3))) for _ in range(rng.integers(1, 4))]
            _write_clip(folder / f"{split}-{index}.mp4", signs, rng)
            gloss = " ".join(f"{shape}-2" if hands == 2 else shape for shape, hands in signs)
            text = " and ".join(
                f"two {SHAPES[shape]}s" if hands == 2 else f"a {SHAPES[shape]}" for shape, hands in signs[::-1]
            )
            rows.append({"video": f"{split}-{index}.mp4", "gloss": gloss, "text": text})
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def _write_clip(path: Path, signs: list[tuple[str, int]], rng: np.random.Generator) -> None:
    wall, skin = tuple(rng.integers(20, 100, 3).tolist()), tuple(rng.integers(150, 256, 3).tolist())
    radius, frames = rng.uniform(13, 17), []
    for shape, hands in signs:
        frames += [Image.new("RGB", (SIDE, SIDE), wall)] * int(rng.integers(2, 5))
        for offset in np.linspace(*rng.uniform((-4, -18), (4, 18), (2, 2)), rng.integers(7, 11)):
            frames.append(Image.new("RGB", (SIDE, SIDE), wall))
            for centre in ([48], [28, 68])[hands - 1]:
                _draw_hand(ImageDraw.Draw(frames[-1]), shape, centre + offset[0], 48 + offset[1], radius, skin)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=25, width=SIDE, height=SIDE)
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            file.mux(stream.encode(frame))


def _draw_hand(draw: ImageDraw.ImageDraw, shape: str, x: float, y: float, radius: float, skin: tuple[int, ...]) -> None:
    if shape == "FLAT":
        draw.rectangle((x - radius / 3, y - radius, x + radius / 3, y + radius), skin)
    elif shape == "POINT":
        draw.regular_polygon((x, y, radius * 1.2), 3, fill=skin)
    else:
        draw.circle((x, y), radius, skin if shape == "FIST" else None, skin, 4)
