"""Transcribes WAV files with the model in this folder: python transcribe.py clip.wav ...

It needs only NumPy and LiteRT (pip install numpy ai-edge-litert). With soundfile installed, it reads
FLAC, Ogg and MP3 too.
"""

import json
import re
import struct
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

HERE = Path(__file__).parent


def read_wav(data: bytes) -> tuple[np.ndarray, int]:
    """Samples [N, channels] in +-1, and their rate."""
    chunks, place = {}, 12
    while data[:4] == b"RIFF" and place + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, place)
        chunks[name] = data[place + 8 : place + 8 + size]
        place += 8 + size + size % 2
    if b"data" not in chunks or len(chunks.get(b"fmt ", b"")) < 16:
        raise ValueError("not a WAV file; convert it, or pip install soundfile")
    kind, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", chunks[b"fmt "])
    kind = chunks[b"fmt "][24] if kind == 0xFFFE else kind
    if kind == 3:
        samples = np.frombuffer(chunks[b"data"], f"<f{bits // 8}")
    elif kind == 1:  # Integers of any width become the high bytes of an int32; 8-bit ones are unsigned.
        raw = np.frombuffer(chunks[b"data"], np.uint8).reshape(-1, bits // 8) ^ np.uint8(128 * (bits == 8))
        samples = np.pad(raw, ((0, 0), (4 - bits // 8, 0))).view("<i4") / 2**31
    else:
        raise ValueError("a compressed WAV file; convert it, or pip install soundfile")
    return samples.reshape(-1, channels), rate


def read_audio(path: str, rate: int) -> np.ndarray:
    try:
        import soundfile

        samples, native_rate = soundfile.read(path, always_2d=True)
    except ImportError:
        samples, native_rate = read_wav(Path(path).read_bytes())
    samples = samples.mean(axis=1)
    if native_rate != rate and len(samples):
        count = max(1, round(len(samples) * rate / native_rate))
        samples = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return samples.astype(np.float32)


def log_probs(interpreter: Interpreter, samples: np.ndarray) -> np.ndarray:
    """[T, V], from the whole clip at once if the model allows, and else as an app would stream it."""
    whole = "transcribe" in interpreter.get_signature_list()
    run = interpreter.get_signature_runner("transcribe" if whole else "stream")
    inputs = {name: np.zeros(each["shape"], each["dtype"]) for name, each in run.get_input_details().items()}
    rows, size = len(inputs["samples"]), len(samples) if whole else inputs["samples"].shape[1]
    frames = []
    for start in range(0, len(samples), size):
        piece = samples[start : start + size]
        given = {
            "samples": np.pad(piece[None], ((0, rows - 1), (0, size - len(piece)))),
            "length": np.full(rows, len(piece), np.int32),
            "final": np.full(rows, start + size >= len(samples)),
        }
        outputs = run(**{name: given.get(name, array) for name, array in inputs.items()})
        inputs |= {name: array for name, array in outputs.items() if name.startswith("state_")}
        frames.append(outputs["log_probs"][0, : outputs.get("length", [None])[0]])
    return np.concatenate(frames)


def main(paths: list[str]) -> None:
    settings = json.loads((HERE / "kasr.json").read_text(encoding="utf-8"))
    lines = (HERE / "tokens.txt").read_text(encoding="utf-8").replace("\u2581", " ").split("\n")
    tokens = [bytes.fromhex(line[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", line) else line.encode() for line in lines]
    interpreter = Interpreter(model_path=str(HERE / "model.tflite"))
    for path in paths:
        try:
            samples = read_audio(path, settings["sample_rate"])
        except (OSError, ValueError, RuntimeError) as error:
            sys.exit(f"{path}: {error}")
        best = log_probs(interpreter, samples).argmax(-1) if len(samples) else np.zeros(0, int)
        kept = best[(np.diff(best, prepend=-1) != 0) & (best != settings["blank_id"])]
        print(" ".join(b"".join(tokens[index] for index in kept).decode(errors="replace").split()))


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
