"""Parse a SavedModel, a MetaGraphDef or a GraphDef, told apart by content."""

import contextlib
import dataclasses
import re
from typing import Any

from tfgauge.base import files, tf_logs
from tfgauge.base.errors import UserError, first_line
from tfgauge.base.files import Watch
from tfgauge.readers.protos.nodes import GraphDef

MAX_BYTES = 2**31  # protobuf's own limit
MetaGraphDef = Any


@dataclasses.dataclass
class ProtoFile:
    kind: str  # SavedModel, MetaGraphDef or GraphDef
    is_text: bool
    meta_graphs: list[MetaGraphDef]  # a bare GraphDef is wrapped in one

    @property
    def format(self) -> str:
        """What the reports call it."""
        return f"{self.kind} (text)" if self.is_text else self.kind


def _message_classes() -> list[Any]:
    from tensorflow.core.framework import graph_pb2
    from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

    return [
        saved_model_pb2.SavedModel,
        meta_graph_pb2.MetaGraphDef,
        graph_pb2.GraphDef,
    ]


def _looks_like_a_graph(graph: GraphDef) -> bool:
    """Bytes of one kind of message often parse as another, by accident."""
    if not graph.node:
        return False
    if not all(node.name for node in graph.node):
        return False
    ops = {node.op for node in graph.node}
    return all(re.fullmatch(r"[\w>.-]+", op) for op in ops)


def _proto_file(message: Any, is_text: bool) -> ProtoFile | None:
    """The message's graphs, if it has any."""
    from tensorflow.core.protobuf import meta_graph_pb2

    kind = message.DESCRIPTOR.name
    if kind == "SavedModel":
        metas = list(message.meta_graphs)
    elif kind == "GraphDef":
        metas = [meta_graph_pb2.MetaGraphDef(graph_def=message)]
    else:
        metas = [message]
    metas = [meta for meta in metas if _looks_like_a_graph(meta.graph_def)]
    return ProtoFile(kind, is_text, metas) if metas else None


def _parse_binary(data: bytes) -> ProtoFile | None:
    from google.protobuf.message import DecodeError

    for message_class in _message_classes():
        with contextlib.suppress(DecodeError, UnicodeError, TypeError):
            message = message_class.FromString(data)
            if parsed := _proto_file(message, is_text=False):
                return parsed
    return None


def _first_field(data: bytes) -> str | None:
    """The name that a text proto starts with, past any comments."""
    start = re.sub(r"(?m)^\s*#.*", "", files.decode(data[:20_000]))
    match = re.match(r"\s*(\w+)\s*[:{<]", start)
    return match[1] if match else None


def _parse_text(path: str, data: bytes) -> ProtoFile:
    from google.protobuf import text_format

    first_field = _first_field(data)
    why = ""
    for message_class in _message_classes():
        if first_field not in list(message_class.DESCRIPTOR.fields_by_name):
            continue
        try:
            message = text_format.Parse(
                files.decode(data), message_class(), allow_unknown_field=True
            )
        except (text_format.ParseError, RecursionError, ValueError) as error:
            why = f" ({first_line(error)[:120]})"
            continue
        if parsed := _proto_file(message, is_text=True):
            return parsed
    raise UserError(
        f"{path} is cut off, damaged, or not a TensorFlow model{why}. Pass a "
        "SavedModel, a .meta, a GraphDef, a .tflite, or a Keras .keras or "
        ".h5 file."
    )


def parse(path: str) -> ProtoFile:
    if files.size(path) > MAX_BYTES:
        raise UserError(f"{path} is over 2 GiB, more than any graph can be.")
    tf_logs.import_tensorflow()
    with Watch([path]):
        data = files.read(path)
        return _parse_binary(data) or _parse_text(path, data)
