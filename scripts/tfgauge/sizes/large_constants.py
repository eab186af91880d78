"""Find the large constants that make a checkpoint's .meta file big."""

from collections.abc import Iterator

from tfgauge.base import files
from tfgauge.base.errors import Damaged
from tfgauge.base.units import show_size
from tfgauge.checkpoints.encoding import submessages, text_field

_LARGE_BYTES = 2**17
_MOST_WARNINGS = 5

# Field numbers, since the file is read without TensorFlow.
_META_GRAPH_DEF = 2
_GRAPH_NODE = 1
_GRAPH_LIBRARY = 2
_LIBRARY_FUNCTION = 1
_FUNCTION_NODE = 3
_NODE_NAME = 1
_NODE_OP = 2


def _serialized_nodes(meta_graph: bytes) -> Iterator[bytes]:
    for graph in submessages(meta_graph, _META_GRAPH_DEF):
        yield from submessages(graph, _GRAPH_NODE)
        for library in submessages(graph, _GRAPH_LIBRARY):
            for function in submessages(library, _LIBRARY_FUNCTION):
                yield from submessages(function, _FUNCTION_NODE)


def bloat_warnings(path: str) -> list[str]:
    """A warning for each of the largest constants, if the file is there."""
    if not files.is_file(path) or files.size(path) < _LARGE_BYTES:
        return []
    constants = []
    try:
        for node in _serialized_nodes(files.read(path)):
            is_large = len(node) >= _LARGE_BYTES
            if is_large and text_field(node, _NODE_OP) == "Const":
                constants.append((len(node), text_field(node, _NODE_NAME)))
    except Damaged:
        return []
    constants.sort(reverse=True)
    return [
        f"{path} is bloated by the constant {name} ({show_size(size)}). "
        "Feed such a value, or load it from a checkpoint."
        for size, name in constants[:_MOST_WARNINGS]
    ]
