"""Find the large constants that make a .meta file or a saved_model.pb big."""

from collections.abc import Iterator

from tfgauge.base import files
from tfgauge.base.errors import Damaged
from tfgauge.base.units import show_size
from tfgauge.checkpoints.encoding import submessages, text_field
from tfgauge.checkpoints.store import LARGE_BYTES

_MOST_WARNINGS = 5

# Field numbers, since the file is read without TensorFlow.
_SAVED_MODEL_META_GRAPH = 2
_META_GRAPH_DEF = 2
_GRAPH_NODE = 1
_GRAPH_LIBRARY = 2
_LIBRARY_FUNCTION = 1
_FUNCTION_NODE = 3
_NODE_NAME = 1
_NODE_OP = 2


def _large(message: bytes, number: int) -> list[bytes]:
    return [m for m in submessages(message, number) if len(m) >= LARGE_BYTES]


def _large_nodes(meta_graph: bytes) -> Iterator[bytes]:
    for graph in _large(meta_graph, _META_GRAPH_DEF):
        yield from _large(graph, _GRAPH_NODE)
        for library in _large(graph, _GRAPH_LIBRARY):
            for function in _large(library, _LIBRARY_FUNCTION):
                yield from _large(function, _FUNCTION_NODE)


def find(path: str, is_saved_model: bool) -> list[tuple[int, str]]:
    """The bytes and the name of each, largest first. An XLA module counts as
    one, since it has its constants inside it."""
    if not files.is_file(path) or files.size(path) < LARGE_BYTES:
        return []
    constants = []
    try:
        meta_graphs = [files.read(path)]
        if is_saved_model:
            meta_graphs = _large(meta_graphs[0], _SAVED_MODEL_META_GRAPH)
        for meta_graph in meta_graphs:
            for node in _large_nodes(meta_graph):
                if text_field(node, _NODE_OP) in ("Const", "XlaCallModule"):
                    constants.append((len(node), text_field(node, _NODE_NAME)))
    except Damaged:  # as a graph in text is, too
        return []
    return sorted(constants, reverse=True)


def bloat_warnings(path: str) -> list[str]:
    """A warning for each of the largest constants, if the .meta is there."""
    return [
        f"{path} is bloated by the constant {name} ({show_size(size)}). "
        "Feed such a value, or load it from a checkpoint."
        for size, name in find(path, is_saved_model=False)[:_MOST_WARNINGS]
    ]
