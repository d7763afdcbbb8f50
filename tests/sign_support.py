"""What the tests of sign language share."""

import json

import av
import numpy as np

from kasr.recipe import yaml12
from kasr_plugins.sltunet import SltUnet

TINY = {"name": "sltunet", **SltUnet.tiny}


def write_sign_recipe(path, data, **sections):
    train = {"max_steps": 2, "batch_size": 8, "tensorboard": None}
    path.write_text(yaml12.dump({"data": {"train": data, "dev": data}, "model": TINY, "train": train} | sections))
    return path


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def write_video(path, colours, rate=25):
    """A frame for each colour [3], whose parts are between 0 and 1."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=rate, width=32, height=16)
        for colour in colours:
            picture = np.tile(np.uint8(255 * np.asarray(colour)), (16, 32, 1))
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        file.mux(stream.encode(None))
    return path
