"""What a rule is: a formula from one execution of an op to its cost.

tfgauge's own are in product_rules.py and other_rules.py.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tfgauge.base import data_types
from tfgauge.base.data_types import (
    Array,
    dtype_name,
    is_float_or_complex,
    is_quantized,
)
from tfgauge.base.shapes import Shape
from tfgauge.count import op_lists
from tfgauge.count.trip_counts import ValueOf
from tfgauge.graphdef.nodes import Node, attr
from tfgauge.graphdef.op_types import op_def


class Cost(NamedTuple):
    macs: int = 0  # multiply-adds of products and convolutions
    other: int = 0  # all other floating-point operations

    @property
    def flops(self) -> int:
        return 2 * self.macs + self.other


class Unknown(Exception):
    """A rule needs something that is not known. The message says what."""


def _known(shapes: tuple[Shape, ...], index: int) -> tuple[int, ...]:
    shape = shapes[index] if index < len(shapes) else None
    if shape is None:
        raise Unknown("a shape is known only at run time")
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
        return str(self.node.op)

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

    def value(self, index: int) -> Array:
        """The values of a small input. Name it as `reads` in @rule."""
        value = self.value_of(self.node.input[index])
        if value is None:
            raise Unknown("its cost depends on the value of an input")
        return value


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


def _is_arithmetic_type(dtype: int) -> bool:
    return is_float_or_complex(dtype) or is_quantized(dtype)


def _may_hold_work(dtype: int) -> bool:
    """Also what quantized weights come as, and what may contain anything."""
    is_byte = dtype_name(dtype) in ("int8", "uint8")
    return _is_arithmetic_type(dtype) or is_byte or dtype == data_types.VARIANT


def formula_for(op_type: str, dtypes: list[int]) -> Formula | None:
    """The op's formula; None if it is free. Raises Unknown if it is neither.

    `dtypes` are those of its inputs and outputs.
    """
    if op_type in RULES:
        found = RULES[op_type]
        if found.floats_only and not any(map(_is_arithmetic_type, dtypes)):
            return None
        return found.formula
    if not op_def(op_type):
        raise Unknown("this TensorFlow does not have the op")
    if op_lists.OPAQUE.fullmatch(op_type):
        raise Unknown("it runs code that is not in the graph")
    if op_lists.is_free(op_type) or not any(map(_may_hold_work, dtypes)):
        return None
    raise Unknown("there is no rule for this op")
