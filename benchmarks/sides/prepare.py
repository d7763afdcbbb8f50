"""Makes the input files that a benchmark needs and its folder lacks. Arguments: the folder, then their names."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import soundfile
import work
from pretrained import PARAKEET, WAV2VEC2

import kasr
from kasr.data.audio import read_audio
from kasr.data.splits import read_sets

CLIPS = 50


def clips(path: Path) -> None:
    records = read_sets(["librispeech:test-other"], "test")[0].records[:CLIPS]
    path.with_name("references.json").write_text(json.dumps([record.text.lower() for record in records]))
    np.savez(path, *(read_audio(record.audio, work.RATE) for record in records))


def export(path: Path) -> None:
    """The file's name is the model's and then the format's."""
    model = {"wav2vec2": WAV2VEC2, "parakeet": PARAKEET}[path.stem]
    kasr.export(f"hf:{model}", path.suffix[1:], int8=True, data="librispeech:dev-clean", out=path)


def frames(path: Path) -> None:
    """Saves the published model's log-probabilities, computed in float32."""
    model = kasr.load(f"hf:{WAV2VEC2}")
    path.with_name("labels.json").write_text(json.dumps([piece.decode() for piece in model.decoder.token_bytes] + [""]))
    with np.load(path.with_name("clips.npz")) as file:
        np.savez(path, *(model.log_probs([file[name]])[0] for name in file.files))


def trigram(path: Path) -> None:
    """Builds a trigram model of train-clean-100's transcripts, from a text file of them if there is one."""
    text = Path(os.environ.get("KASR_DATA", "."), "librispeech-text", "train-clean-100.txt")
    kasr.build_lm(text if text.exists() else "librispeech:train-clean-100", path)


def demo_clip(path: Path) -> None:
    kasr.train("demo", out=path.with_name("demo"))
    records = read_sets(["demo:test"], "test")[0].records[:5]
    samples = np.concatenate([read_audio(record.audio, work.RATE) for record in records])
    soundfile.write(path, samples[: 3 * work.RATE], work.RATE)


MAKERS = {"clips.npz": clips, "frames.npz": frames, "lm.arpa": trigram, "demo.wav": demo_clip}

if __name__ == "__main__":
    for name in sys.argv[2:]:
        if not (path := Path(sys.argv[1], name)).exists():
            MAKERS.get(name, export)(path)
