"""What is known of a tensor before a run, and an op as a shape rule sees it.

A file's stored shapes do not suffice. They have 1 for every size that follows
from a free one, even where it is not 1 at a batch of 1.
"""

import dataclasses
import importlib.util
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tfgauge.base import tf_logs
from tfgauge.base.tensor_types import Array, Shape
from tfgauge.core.formulas.rules import UNKNOWN_SHAPE, NeedsRun, Unknown
from tfgauge.readers.protos.nodes import Node, attr
from tfgauge.readers.tflite.schema import FLEX, LiteFile, Operator

SMALL = 4096  # elements; larger tensors matter only by their shape

Sizes = tuple[int, ...]


class Items(NamedTuple):
    """What a list of tensors holds."""

    length: int | None = None
    shape: Shape = None


@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    shape: Shape = None
    values: "Array | None" = None  # if it is small, and follows from constants
    items: Items | None = None  # if it is a list

    def without_values(self) -> "Operand":
        return Operand(self.shape, items=self.items)

    def has_form_of(self, other: "Operand") -> bool:
        return self.shape == other.shape and self.items == other.items


class Clash(Exception):
    """An op cannot take these shapes. The message says why."""


@dataclasses.dataclass
class OpCall:
    """One execution of an op. What is not known raises Unknown."""

    file: LiteFile
    operator: Operator
    inputs: list[Operand | None]  # None for one that is left out

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    def operand(self, place: int) -> Operand:
        operand = self.inputs[place] if self.has(place) else None
        if operand is None:
            raise Unknown("it lacks an input")
        return operand

    def shape(self, place: int = 0) -> Sizes:
        shape = self.operand(place).shape
        if shape is None:
            raise NeedsRun(UNKNOWN_SHAPE)
        return shape

    def shapes(self) -> list[Sizes]:
        return [self.shape(place) for place in range(len(self.inputs))]

    def values(self, place: int = 0) -> Array:
        values = self.operand(place).values
        if values is None:
            raise NeedsRun(UNKNOWN_SHAPE)
        return values

    def integers(self, place: int) -> list[int]:
        return [int(number) for number in self.values(place).flat]

    def integer(self, place: int) -> int:
        return self.integers(place)[0]

    def option(self, name: str) -> int:
        return self.operator.option(name)


# Gives each output's shape. If it gives only one, all outputs have that.
ShapeRule = Callable[[OpCall], list[Sequence[int]]]
SHAPE_RULES: dict[str, ShapeRule] = {}  # by op type


def shapes_of(*types: str) -> Callable[[ShapeRule], ShapeRule]:
    """Register a rule for these op types. A string may hold several."""

    def register(rule: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(" ".join(types).split(), rule))
        return rule

    return register


def broadcast(*shapes: Sizes) -> Sizes:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    result = []
    for sizes in zip(*padded, strict=True):
        others = set(sizes) - {1}
        if len(others) > 1:
            raise Clash("they do not broadcast")
        result.append(others.pop() if others else 1)
    return tuple(result)


# What a file says about its custom ops, and about TensorFlow's (Flex) ops.
#
# Their options are a FlexBuffer: for a custom op a map of its settings, and for
# a Flex op its type and its NodeDef.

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
