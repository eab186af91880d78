"""What a rule is: a formula from one execution of an op to its cost.

tfgauge's own are in the files that end in _rules.py.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tfgauge.base.tensor_types import (
    Array,
    Shape,
    is_float_or_complex,
    is_quantized,
)
from tfgauge.core.formulas import op_lists
from tfgauge.readers.protos.nodes import Node, attr
from tfgauge.readers.protos.op_types import op_def

# A small tensor's value if inference has found it, and else None.
ValueOf = Callable[[str], "Array | None"]


class Cost(NamedTuple):
    macs: int = 0  # multiply-adds of products and convolutions
    other: int = 0  # all other floating-point operations

    @property
    def flops(self) -> int:
        return 2 * self.macs + self.other


class Unknown(Exception):
    """A rule needs something that is not known. The message says what."""


class NeedsRun(Unknown):
    """What is not known is something that a run would show."""


UNKNOWN_SHAPE = "a shape is known only at run time"
UNKNOWN_RUNS = "how often it runs is known only at run time"


def _known(shapes: tuple[Shape, ...], index: int) -> tuple[int, ...]:
    shape = shapes[index] if index < len(shapes) else None
    if shape is None:
        raise NeedsRun(UNKNOWN_SHAPE)
    return shape


@dataclasses.dataclass
class Op:
    """One execution of an op, as a rule sees it."""

    node: Node
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    value_of: ValueOf

    @property
    def type(self) -> str:
        """Its type; for one of oneDNN's, the type whose rule it goes by."""
        name = str(self.node.op)
        return name if name in RULES else re.sub("^_Mkl(Native)?", "", name)

    def input(self, index: int) -> tuple[int, ...]:
        """The shape of an input."""
        return _known(self.inputs, index)

    def output(self, index: int = 0) -> tuple[int, ...]:
        """The shape of an output."""
        return _known(self.outputs, index)

    def size(self, index: int) -> int:
        """The elements of an input."""
        return math.prod(self.input(index))

    def out_size(self, index: int = 0) -> int:
        """The elements of an output."""
        return math.prod(self.output(index))

    def attr(self, name: str, default: object = None) -> Any:
        return attr(self.node, name, default)

    def _value(self, index: int) -> Array | None:
        return self.value_of(self.node.input[index])

    def value(self, index: int) -> Array:
        """The values of a small input. Name it as `reads` in @rule."""
        value = self._value(index)
        if value is None:
            raise NeedsRun("its cost depends on the value of an input")
        return value


class PlainOp(Op):
    """An op that is no node of a graph: one of TFLite's, or of XLA's."""

    def __init__(
        self,
        op_type: str,
        inputs: tuple[Shape, ...],
        outputs: tuple[Shape, ...],
        attrs: Callable[[str, object], Any],
        values: Callable[[int], Array | None] = lambda index: None,
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self._type = op_type
        self._attrs = attrs
        self._values = values

    @property
    def type(self) -> str:
        return self._type

    def attr(self, name: str, default: object = None) -> Any:
        return self._attrs(name, default)

    def _value(self, index: int) -> Array | None:
        return self._values(index)


Formula = Callable[[Op], Cost]


class Rule(NamedTuple):
    formula: Formula
    floats_only: bool  # on integers, the op is free
    reads: int | None  # the input whose values the formula needs


RULES: dict[str, Rule] = {}  # by op type


def rule(
    *types: str, floats_only: bool = False, reads: int | None = None
) -> Callable[[Formula], Formula]:
    """Register a formula for these op types. A string may hold several."""

    def register(formula: Formula) -> Formula:
        for name in " ".join(types).split():
            RULES[name] = Rule(formula, floats_only, reads)
        return formula

    return register


def cost_as(
    op_type: str,
    inputs: tuple[Shape, ...],
    outputs: tuple[Shape, ...],
    attrs: dict[str, object],
) -> Cost:
    """What TensorFlow's op of this type would cost."""
    return RULES[op_type].formula(PlainOp(op_type, inputs, outputs, attrs.get))


def _is_arithmetic_type(dtype: int) -> bool:
    return is_float_or_complex(dtype) or is_quantized(dtype)


def _rule_for(op_type: str) -> Rule | None:
    """oneDNN's ops are TensorFlow's own, or its fused ones, under a prefix."""
    plain = op_type.removeprefix("_MklNative").removeprefix("_Mkl")
    return RULES.get(op_type) or RULES.get(plain) or RULES.get(f"_{plain}")


def classify(op_type: str) -> str:
    """'counted', 'free' or 'unknown'. No op is free unless it is listed."""
    if _rule_for(op_type):
        return "counted"
    return "free" if op_type in op_lists.FREE else "unknown"


def hides_work(node: Node) -> bool:
    """Does the op run a function, or other code that is not in the graph?"""
    calls = any(
        value.HasField("func") or value.list.func
        for value in node.attr.values()
    )
    return calls or op_lists.OPAQUE.fullmatch(node.op) is not None


def formula_for(node: Node, dtypes: list[int]) -> Formula | None:
    """The op's formula; None if it is free. Raises Unknown if it is neither.

    `dtypes` are those of its inputs and outputs.
    """
    if found := _rule_for(node.op):
        if found.floats_only and not any(map(_is_arithmetic_type, dtypes)):
            return None
        return found.formula
    if node.op in op_lists.FREE:
        return None
    if not op_def(node.op):
        raise Unknown("this TensorFlow does not have the op")
    if hides_work(node):
        raise Unknown("it runs code that is not in the graph")
    raise Unknown("there is no rule for this op")
