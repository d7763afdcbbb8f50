"""Transcribes WAV files with the model in this folder: python transcribe.py clip.wav ...

It needs only NumPy and LiteRT (pip install numpy ai-edge-litert). With PyAV installed (pip install av), it reads
other formats too. A recording may be of any length.
"""

import json
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

HERE = Path(__file__).parent
#: A recording that is too long for the model is cut at its quietest places, into segments between these lengths.
SHORTEST_SECONDS, LONGEST_SECONDS = 4, 15
MAX_TOKENS_PER_FRAME, SAME_STATE = 10, 1e-3


def wav_blocks(path: str) -> Iterator[tuple[np.ndarray, int]]:
    """Samples [N, channels] in +-1, a second at a time, with their sample rate."""
    with open(path, "rb") as file:
        riff, layout, size = file.read(12), b"", 0
        while riff[:4] == b"RIFF" and len(header := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            if name == b"data":
                break
            chunk = file.read(size + size % 2)
            layout = chunk if name == b"fmt " else layout
        kind, channels, rate, _, width, bits = struct.unpack_from("<HHIIHH", layout.ljust(26, b"\0"))
        kind = layout[24] if kind == 0xFFFE else kind
        if kind not in (1, 3) or not width:
            yield from other_blocks(path)
            return
        start, end = file.tell(), file.seek(0, 2)
        if end + 1 < start + size and size < 0x7F000000:
            raise ValueError("the file is truncated")
        file.seek(start + size + size % 2)
        if not re.match(rb"[\w ]{4}..[\0-\x7f]\0|ID3|TAG", file.read(8), re.DOTALL):
            size = end - start  # A recorder may never have finished the header.
        file.seek(start)
        while len(data := file.read(min(rate * width, start + size - file.tell()))) >= width:
            data = data[: len(data) // width * width]
            if kind == 3:
                samples = np.frombuffer(data, f"<f{bits // 8}")
            else:  # Integers of any width become the high bytes of an int32; 8-bit ones are unsigned.
                raw = np.frombuffer(data, np.uint8).reshape(-1, bits // 8) ^ np.uint8(128 * (bits == 8))
                samples = np.pad(raw, ((0, 0), (4 - bits // 8, 0))).view("<i4") / 2**31
            yield samples.reshape(-1, channels), rate


def other_blocks(path: str) -> Iterator[tuple[np.ndarray, int]]:
    try:
        import av
    except ImportError:
        raise ValueError("not a plain WAV file; convert it, or pip install av") from None
    with av.open(path, container_options={"protocol_whitelist": "file"}) as file:
        for frame in file.decode(audio=0):
            samples = frame.to_ndarray()
            scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
            samples = samples / scale - (samples.dtype == np.uint8)
            yield samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1), frame.sample_rate


def segments(path: str, rate: int, longest: float) -> Iterator[np.ndarray]:
    """Mono segments at the sample rate `rate`: all of a recording of up to `longest` s, or else its parts."""
    waiting, count, native_rate = list[np.ndarray](), 0, 0
    for block, own_rate in wav_blocks(path) if Path(path).is_file() else other_blocks(path):
        if own_rate < 1000 or not np.abs(block).max() <= 16:
            raise ValueError("the sample rate is under 1,000 Hz, or the samples lie far outside +-1")
        if waiting and own_rate != native_rate:
            yield resampled(np.concatenate(waiting), native_rate, rate)
            waiting, count = [], 0
        mean, native_rate = block.mean(axis=1), own_rate
        cancels = 4 * block.shape[1] ** 2 * np.square(mean).sum() < np.square(block).sum()
        waiting.append(block[:, 0] if cancels else mean)
        count += len(block)
        while count > longest * native_rate:
            samples, step, longest = np.concatenate(waiting), native_rate // 50, LONGEST_SECONDS + SHORTEST_SECONDS
            power = samples[: LONGEST_SECONDS * 50 * step].reshape(-1, step).var(axis=1)
            around = np.convolve(power, np.hanning(25), "same")[SHORTEST_SECONDS * 50 : -12]
            cut = (SHORTEST_SECONDS * 50 + int(around.argmin())) * step
            yield resampled(samples[:cut], native_rate, rate)
            waiting, count = [samples[cut:]], count - cut
    if count:
        yield resampled(np.concatenate(waiting), native_rate, rate)


def resampled(samples: np.ndarray, native_rate: int, rate: int) -> np.ndarray:
    if native_rate != rate:
        count = max(1, round(len(samples) * rate / native_rate))
        samples = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return samples.astype(np.float32)


def frames_of(interpreter: Interpreter, samples: np.ndarray) -> np.ndarray:
    """[T, V], from the whole clip at once if the model allows, and else as an app would stream it."""
    whole = {"transcribe", "encoder"}.intersection(interpreter.get_signature_list())
    run = interpreter.get_signature_runner(min(whole, default="stream"))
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
        frames.append(outputs.get("encoded", outputs.get("log_probs"))[0, : outputs.get("length", [None])[0]])
    return np.concatenate(frames)


def ctc_tokens(log_probs: np.ndarray, blank: int) -> np.ndarray:
    best = log_probs.argmax(-1)
    return best[(np.diff(best, prepend=-1) != 0) & (best != blank)]


def transducer_tokens(interpreter: Interpreter, encoded: np.ndarray, blank: int, durations: list[int]) -> list[int]:
    predictor, joint = (interpreter.get_signature_runner(name) for name in ("predictor", "joint"))
    zeros = np.zeros((1, predictor.get_input_details()["state"]["shape"][1]), np.float32)
    last, tokens, frame, emitted = predictor(token=np.array([blank], np.int32), state=zeros), [], 0, 0
    while frame < len(encoded):
        outputs = joint(encoded=encoded[frame : frame + 1], predicted=last["predicted"])
        token = int(outputs["log_probs"].argmax())
        skip = durations[outputs["duration_log_probs"].argmax()] if durations else 0
        if token != blank:
            state, last = last["state"], predictor(token=np.array([token], np.int32), state=last["state"])
            skip, emitted = skip or int(np.abs(state - last["state"]).max() < SAME_STATE), emitted + 1
            tokens.append(token)
        if skip or token == blank or emitted == MAX_TOKENS_PER_FRAME:
            frame, emitted = frame + max(1, skip), 0
    return tokens


def main(paths: list[str]) -> None:
    settings = json.loads((HERE / "kasr.json").read_text(encoding="utf-8"))
    model = (HERE / "model.tflite").read_bytes()
    lines = (HERE / "tokens.txt").read_text(encoding="utf-8-sig").rstrip("\n")
    for name, content in (("model.tflite", model), ("tokens.txt", lines.encode())):
        if settings.get("checksums", {}).get(name) not in (None, f"{zlib.crc32(content):08x}"):
            sys.exit(f"Damaged: {HERE / name} is not what was written. Copy the folder again.")
    tokens = [
        bytes.fromhex(line[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", line) else line.encode()
        for line in lines.replace("\u2581", " ").split("\n")
    ]
    interpreter = Interpreter(model_content=model)
    for path in paths:
        texts = []
        try:
            for samples in segments(path, settings["sample_rate"], settings["whole_seconds"]):
                frames, blank = frames_of(interpreter, samples), settings["blank_id"]
                if settings["task"] == "transducer":
                    kept = transducer_tokens(interpreter, frames, blank, settings["task_options"]["durations"])
                else:
                    kept = ctc_tokens(frames, blank).tolist()
                texts += b"".join(tokens[index] for index in kept).decode(errors="replace").split()
        except (OSError, ValueError, IndexError) as error:
            sys.exit(f"{path}: {error}")
        sys.stdout.buffer.write(f"{' '.join(texts)}\n".encode())
        sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
