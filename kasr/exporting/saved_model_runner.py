"""Runs a SavedModel. That is a program, which TensorFlow would let write files, so one that tries to is refused."""

import re
from pathlib import Path
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from kasr.errors import KasrError
from kasr.exporting.saved_model import MODEL_FOLDER
from kasr.inference import Runner, Specs
from kasr.io import console, storage
from kasr.nn.signatures import describe

#: The families of operations that reach files, the network or Python. No network needs any of them.
_OUTSIDE = re.compile(
    "File|Save|Checkpoint|Restore|Load|Print|PyFunc|Dataset|Iterator|Reader|RecordInput|Summary|Debug|Table|Vocab"
    "|ImmutableConst|Rpc|Remote|Send|Recv|Collective|Abort|Xla|IO>"
)


class SavedModelRunner(Runner):
    def __init__(self, folder: Path) -> None:
        path = folder / MODEL_FOLDER
        _require_arithmetic(path)
        try:
            with console.silenced():
                self._loaded = tf.saved_model.load(str(path))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise KasrError(f"{path}: TensorFlow cannot open this ({error}). Export the model again.") from error

    def inputs(self, signature: str) -> Specs | None:
        function = self._loaded.signatures.get(signature)
        return function and {name: describe(spec) for name, spec in function.structured_input_signature[1].items()}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self._loaded.signatures[signature](**inputs).items()}


def _require_arithmetic(folder: Path) -> None:
    """Looks at every operation that loading or calling the SavedModel can run."""
    for path in folder.glob("saved_model.pb*"):
        try:
            graphs = SavedModel.FromString(storage.read_bytes(path)).meta_graphs
        except DecodeError as error:
            raise KasrError(f"{path}: the file is damaged. Export the model again.") from error
        for graph in graphs:
            if found := sorted(filter(_OUTSIDE.search, _operations(graph))):
                raise KasrError(
                    f"{path}: this runs {found[0]}, which reaches outside the model. kasr did not write it."
                )


def _operations(graph: Any) -> set[str]:
    library, roots = graph.graph_def.library, graph.object_graph_def.concrete_functions
    functions = {each.signature.name: each.node_def for each in library.function}
    # The outer graph, with its own saving and restoring, runs only in a model that lists no objects.
    waiting = list(roots) if graph.HasField("object_graph_def") else [*_named(graph.graph_def.node), *functions]
    seen: set[str] = set()
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting += _named(functions.get(name, ()))
    # A function's own name says nothing, unless it poses as an operation.
    return {name for name in seen if not (name in functions and "_" in name)}


def _named(nodes: Any) -> list[str]:
    """The operations of some nodes, and the functions that they call."""
    names = []
    for node in nodes:
        called = (each for value in node.attr.values() for each in (value.func, *value.list.func))
        names += [node.op, *(each.name for each in called if each.name)]
    return names
