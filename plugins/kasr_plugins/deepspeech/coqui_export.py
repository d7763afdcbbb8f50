"""A DeepSpeech model in the form that Coqui STT's native client runs."""

import json
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt

from kasr.contracts import Exporter, Features, Model, Text
from kasr.errors import KasrError, UsageError
from kasr.inference import Runner, Specs
from kasr.io import console, storage
from kasr.text import token_bytes
from kasr_plugins.deepspeech import DeepSpeech

MODEL_FILE = "model.tflite"


class ClientRunner(Runner):
    """Runs the file as Coqui's client does: features one window at a time, then the network one chunk at a time."""

    def __init__(self, path: Path) -> None:
        from kasr_plugins.deepspeech.flatbuffer import halves

        try:
            with console.silenced():
                self._features, self._acoustic = halves(storage.read_bytes(path))
        except (ValueError, RuntimeError) as error:
            raise KasrError(f"{path}: LiteRT cannot open this ({error}). Export the model again.") from error
        self._lock = threading.Lock()  # An interpreter serves one thread at a time.

    def inputs(self, signature: str) -> Specs | None:
        return {"samples": {"dtype": "float32", "shape": [1, None]}} if signature == "transcribe" else None

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        with self._lock:
            return self._transcribe(inputs["samples"][0])

    def _transcribe(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        (window,), (_, steps, span, _) = self._features.shapes["input_samples"], self._acoustic.shapes["input_node"]
        metadata = self._features(input_samples=np.zeros(window, np.float32))
        hop = int(metadata["metadata_sample_rate"][0] * metadata["metadata_feature_win_step"][0]) // 1000
        samples = np.round(samples * 32768) / 32768  # The client takes 16-bit audio.
        samples = np.pad(samples, (0, max(0, window - len(samples))))
        starts = range(0, len(samples) - window + 1, hop)
        frames = np.concatenate([self._features(input_samples=samples[at : at + window])["mfccs"][0] for at in starts])
        padded = np.pad(frames, ((span // 2, span // 2 + -len(frames) % steps), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, span, 0).swapaxes(1, 2)
        c = h = np.zeros(self._acoustic.shapes["previous_state_c"], np.float32)
        chunks = []
        for start in range(0, len(windows), steps):
            found = self._acoustic(
                input_node=windows[None, start : start + steps], previous_state_c=c, previous_state_h=h
            )
            c, h = found["new_state_c"], found["new_state_h"]
            chunks.append(found["logits"])
        return {"log_probs": np.log(np.maximum(np.concatenate(chunks), np.exp(Coqui.floor)))[None, : len(frames)]}


class Coqui(Exporter):
    """Writes `model.tflite` with Coqui's tensor names and metadata, `alphabet.txt`, and a Coqui model card."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    quantises: ClassVar[bool] = True
    floor: ClassVar[float] = -70.0  # The file gives probabilities, which underflow.
    usage: ClassVar[str] = f"pip install stt==1.4.0 'numpy<2'  # Python 3.10\nstt --model {MODEL_FILE} --audio clip.wav"

    beam_width: PositiveInt = Field(500, lt=2**31)
    min_stt_version: str = "1.0.0"
    max_stt_version: str = "1.4.0"

    def check(self, model: Model, features: Features, text: Text) -> None:
        if not isinstance(model, DeepSpeech) or features.name != "mfcc" or text.name not in ("char", "bytes"):
            raise UsageError(
                "Coqui's client runs only deepspeech models with mfcc features and char or bytes tokens, "
                f"found {model.name} with {features.name} and {text.name}. Export as tflite instead."
            )
        if features.normalize not in ("global", "none"):
            raise UsageError("Coqui's client streams, so features.normalize must be global or none.")
        for key in ("window_ms", "hop_ms"):
            if (value := getattr(features, key)) % 1 or value * features.sample_rate % 1000:
                raise UsageError(f"Coqui's client needs a features.{key} of whole milliseconds and whole samples.")
        if self.batch_size != 1:
            raise UsageError("batch_size: Coqui's client takes one stream at a time.")
        super().check(model, features, text)

    def signatures(self, model: Any) -> dict[str, Any]:
        return {}

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr_plugins.deepspeech.coqui_graph import convert

        content, tensors = convert(model, self)
        storage.write_bytes(folder / MODEL_FILE, content)
        if model.text.name == "char":
            storage.write_text(folder / "alphabet.txt", _alphabet_file(model.tokenizer.tokens[:-1]))
        self._write_card(folder)
        return {"file": MODEL_FILE, "signatures": {"main": tensors}}

    def open(self, folder: Path) -> ClientRunner:
        return ClientRunner(folder / MODEL_FILE)

    def _write_card(self, folder: Path) -> None:
        card = self.card
        naming = {"author": card.author or "author", "model_name": card.name or "model"}
        naming["model_version"] = card.version or "0.0.1"
        given = {"contact_info": card.contact, "license": card.license, "language": card.language}
        versions = {"min_stt_version": self.min_stt_version, "max_stt_version": self.max_stt_version}
        fields = naming | {key: value for key, value in given.items() if value} | {"runtime": "tflite"} | versions
        lines = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items())
        name = re.sub(r"[^\w.-]+", "-", "_".join(naming.values())).lstrip(".")[:200]
        storage.write_text(folder / f"{name}.md", f"---\n{lines}---\n{card.description or ''}\n")


def _alphabet_file(tokens: Sequence[str]) -> str:
    return "".join(token_bytes(token).decode().replace("#", "\\#") + "\n" for token in tokens)
