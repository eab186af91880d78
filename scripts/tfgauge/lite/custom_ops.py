"""What a file says about its custom ops, and about TensorFlow's (Flex) ops.

Their options are a FlexBuffer: for a custom op a map of its settings, and for a
Flex op its type and its NodeDef.
"""

import importlib.util
import struct
from collections.abc import Iterator
from typing import Any

from tfgauge.base import tf_logs
from tfgauge.formulas.rules import Unknown
from tfgauge.graphdef.nodes import Node, attr
from tfgauge.lite_files.contents import FLEX, LiteFile, Operator

# What the FlexBuffer reader raises on bytes that are not a FlexBuffer.
_READ_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AssertionError,
    RecursionError,
    struct.error,
)


def _root(file: LiteFile, operator: Operator) -> Any:
    from flatbuffers import flexbuffers

    return flexbuffers.GetRoot(bytes(file.view(operator.custom_options)))


def tensorflow_type(operator: Operator) -> str:
    return operator.type.removeprefix(FLEX)


def flex_node(file: LiteFile, operator: Operator) -> Node:
    if not importlib.util.find_spec("tensorflow"):
        raise Unknown("its options take TensorFlow to read")
    tf_logs.import_tensorflow()
    from google.protobuf.message import DecodeError
    from tensorflow.core.framework.node_def_pb2 import NodeDef

    try:
        op_type, serialized = _root(file, operator).AsVector
        node = NodeDef.FromString(bytes(serialized.AsStringBytes))
        types = {op_type.AsString, node.op, tensorflow_type(operator)}
    except (DecodeError, *_READ_ERRORS):
        raise Unknown("its options cannot be read") from None
    if len(types) > 1:
        raise Unknown("its options are those of another op")
    return node


class CustomOptions:
    """An op's attributes, each of which is read only when it is asked for."""

    def __init__(self, file: LiteFile, operator: Operator) -> None:
        self._file = file
        self._operator = operator

    def get(self, name: str, default: object = None) -> Any:
        if self._operator.is_flex:
            return attr(flex_node(self._file, self._operator), name, default)
        if not self._operator.custom_options.size:
            return default
        try:
            return _root(self._file, self._operator).AsMap[name].Value
        except KeyError:
            return default
        except _READ_ERRORS:
            raise Unknown("its options cannot be read") from None


def flex_ops(file: LiteFile) -> Iterator[Operator]:
    for subgraph in file.subgraphs:
        yield from (each for each in subgraph.operators if each.is_flex)
