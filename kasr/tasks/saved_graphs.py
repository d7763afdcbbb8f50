"""A SavedModel is a program, which TensorFlow would let write files. This refuses those that try."""

import re
from pathlib import Path
from typing import Any

from kasr import storage
from kasr.errors import KasrError

#: The families of operations that reach files, the network or Python. No network needs any of them.
_OUTSIDE = re.compile(
    "File|Save|Checkpoint|Restore|Load|Print|PyFunc|Dataset|Iterator|Reader|RecordInput|Summary|Debug|Table|Vocab"
    "|ImmutableConst|Rpc|Remote|Send|Recv|Collective|Abort|Xla|IO>"
)


def require_arithmetic(folder: Path) -> None:
    """Looks at all that loading or calling any SavedModel in `folder` can run."""
    for path in folder.glob("*/saved_model.pb*"):
        import kasr.nn.backend  # noqa: F401  # isort: skip
        from google.protobuf.message import DecodeError
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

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
