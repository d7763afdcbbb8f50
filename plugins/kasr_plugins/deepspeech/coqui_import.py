"""Imports Coqui STT's and Mozilla DeepSpeech's training checkpoints."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr.contracts import Imported, Importer
from kasr.errors import KasrError, UsageError, some_of
from kasr.io import console, storage
from kasr.recipe import FromShell, choose

LSTM = "cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"
POINTERS = ("best_dev_checkpoint", "checkpoint")
BYTE_CLASSES = 256
#: The options that only `flags.txt` records, and the flag of each.
FLAGS = {
    "features": {"sample_rate": "audio_sample_rate", "window_ms": "feature_win_len", "hop_ms": "feature_win_step"},
    "model": {
        "relu_clip": "relu_clip",
        "dropout": "dropout_rate",
        "dropout_2": "dropout_rate2",
        "dropout_3": "dropout_rate3",
        "dropout_5": "dropout_rate6",
    },
}


class CoquiCheckpoint(Importer):
    """Imports a folder's best checkpoint, or else its last. A prefix such as `FOLDER/best_dev-123` picks one."""

    reads: ClassVar[str] = "a Coqui STT checkpoint folder"

    def recognises(self, source: str) -> bool:
        path = Path(source)
        return any(path.glob("*.index")) or Path(source.removesuffix(".index") + ".index").is_file()

    def read(self, source: str, settings: Mapping[str, Any]) -> Imported:
        prefix = _chosen(Path(source.removesuffix(".index")))
        console.say(f"Reading {prefix}.")
        arrays, flags = _read_variables(prefix), _read_flags(prefix.parent / "flags.txt")
        if missing := [name for name in ("layer_1/weights", "layer_6/weights", f"{LSTM}/kernel") if name not in arrays]:
            raise KasrError(
                f"{prefix}: this is not a DeepSpeech checkpoint of version 0.7 or later: it has no {missing[0]}."
            )
        weights, (width, classes) = _renamed(arrays, prefix), arrays["layer_6/weights"].shape

        sections: dict[str, dict[str, Any]] = {
            "features": {"name": "mfcc", "normalize": "none"},
            "model": {"name": "deepspeech", "width": width, "layer_norm": "model/layer_1/norm/gamma" in weights},
            "text": {}
            if settings.get("text", {}).keys() & {"name", "alphabet"}
            else _text(prefix.parent, flags, classes),
        }
        for section, keys in FLAGS.items():
            # Coqui writes -1 for a layer whose dropout rate is that of dropout_rate.
            sections[section] |= {key: flags[flag] for key, flag in keys.items() if flags.get(flag) not in (None, -1)}
        features = choose("features", sections["features"] | settings.get("features", {}), "features")
        sections["model"]["context"] = len(arrays["layer_1/weights"]) // features.size // 2
        model = choose("models", sections["model"] | settings.get("model", {}), "model")
        text = choose("tokenizers", {"name": "char"} | sections["text"] | settings.get("text", {}), "text")
        tokenizer = text.fit([])
        if len(tokenizer.tokens) != classes:
            raise UsageError(
                f"{prefix} has {classes - 1} labels, and the alphabet {tokenizer.blank_id}, the space included. "
                "Add text.alphabet=FILE, naming the alphabet.txt that it was trained with."
            )
        return Imported(model, features, text, tokenizer, weights)


def _chosen(path: Path) -> Path:
    if not path.is_dir():
        return path
    for pointer in POINTERS:
        text = storage.read_text(path / pointer) if (path / pointer).is_file() else ""
        # The pointer files hold paths on the machine that wrote them.
        name = re.search(r'^model_checkpoint_path: *"(?:.*[/\\])?(.+)"', text, re.MULTILINE)
        if name and (path / f"{name[1]}.index").is_file():
            return path / name[1]
    names = sorted(each.stem for each in path.glob("*.index"))
    if len(names) > 1:
        raise UsageError(f"{path} does not say which checkpoint is best. Name one, as in {path / names[0]}.")
    return path / names[0]


def _read_variables(prefix: Path) -> dict[str, np.ndarray]:
    """The network's variables, without the optimiser's."""
    import kasr.nn.backend  # noqa: F401  # isort: skip
    import tensorflow as tf

    try:
        with console.silenced():
            reader = tf.train.load_checkpoint(str(prefix))
            names = (name for name in reader.get_variable_to_shape_map() if not re.search(r"/Adam(_1)?$", name))
            return {name: reader.get_tensor(name) for name in names if name.startswith(("layer_", LSTM))}
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise KasrError(
            f"{prefix}: the checkpoint is damaged ({error}). Copy its .index and .data files again."
        ) from error


def _read_flags(path: Path) -> dict[str, Any]:
    """Reads `flags.txt`, which Coqui wrote as JSON, and Mozilla as one `--flag=value` per line."""
    if not path.is_file():
        console.warn(f"There is no {path}, so Coqui's defaults are assumed: 16 kHz, windows of 32 ms every 20 ms.")
        return {}
    text = storage.read_text(path)
    if text.lstrip().startswith("{"):
        return storage.read_json(path)
    pairs = re.findall(r"^--(\w+)=(.*)$", text, re.MULTILINE)
    return {flag: float(value) if re.fullmatch(r"-?\d+(\.\d*)?", value) else value for flag, value in pairs}


def _text(folder: Path, flags: Mapping[str, Any], classes: int) -> dict[str, Any]:
    recorded = flags.get("alphabet_config_path")
    found = next((path for path in (folder / "alphabet.txt", Path(recorded or "")) if path.is_file()), None)
    if flags.get("bytes_output_mode") or (classes == BYTE_CLASSES and not found):
        return {"name": "bytes", "normalize": {"case": "keep", "punctuation": "keep"}}
    if not found:
        raise UsageError(
            f"{folder} has no alphabet.txt. Add text.alphabet=FILE, naming the one that it was trained with."
        )
    return {"alphabet": FromShell(found)}


def _renamed(arrays: Mapping[str, np.ndarray], prefix: Path) -> dict[str, np.ndarray]:
    def in_keras_order(array: np.ndarray) -> np.ndarray:
        input_gate, candidate, forget_gate, output_gate = np.split(array, 4, -1)
        return np.concatenate([input_gate, forget_gate, candidate, output_gate], -1)

    weights, unknown = {}, []
    for name, array in arrays.items():
        layer, leaf = name.partition("/")[0], name.rpartition("/")[2]
        if name == f"{LSTM}/kernel":
            halves = np.split(in_keras_order(array), 2)
            weights["model/lstm/lstm_cell/kernel"], weights["model/lstm/lstm_cell/recurrent_kernel"] = halves
        elif name == f"{LSTM}/bias":
            weights["model/lstm/lstm_cell/bias"] = in_keras_order(array)
        elif leaf in ("weights", "bias"):
            place = "head" if layer == "layer_6" else f"{layer}/dense"
            weights[f"model/{place}/{'kernel' if leaf == 'weights' else 'bias'}"] = array
        elif leaf in ("gamma", "beta"):
            weights[f"model/{layer}/norm/{leaf}"] = array
        else:
            unknown.append(name)
    if unknown:
        raise KasrError(f"{prefix}: Coqui's network has no {some_of(unknown)}, so this one was modified.")
    return weights
