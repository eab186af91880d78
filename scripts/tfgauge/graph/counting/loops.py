"""What can be told of a loop statically: how often it runs, and its lists."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from tfgauge.base.tensor_types import FREE, Array, Shape
from tfgauge.core.formulas.rules import ValueOf
from tfgauge.readers.protos import control_flow, walk
from tfgauge.readers.protos.nodes import Node, Nodes, attr

# How often each op runs, worked out without running anything.
#
# A loop's trip count is known if its test compares two integers that are each a
# constant or a counter. For
#
#     i = 2
#     while i < 11:
#         i += 4
#
# the sides are Progression(start=2, step=4) and Progression(start=11, step=0).
# Their gap of 9 closes by 4 in each iteration, so the body runs ceil(9 / 4) = 3
# times. Tests joined by `and`, as in Keras's recurrent layers, give the smaller
# count. Any other loop has an unknown count, which a traced run can then
# supply.
#
# inference.py calls trip_count() once for each loop, and runs_under() for each
# op. protos/control_flow.py shows the nodes that a loop is made of.

_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")


class Progression(NamedTuple):
    """An integer that is start + step x n in iteration n of a loop."""

    start: int
    step: int


def trip_count(
    nodes: Nodes, loop: str, test: str, value_of: ValueOf
) -> int | None:
    """How often the body of a loop runs; None if that is unknown or endless.

    `test` is the tensor that says whether to go on.
    """
    iterations = _iterations_while_true(nodes, loop, test, value_of)
    if iterations is None or iterations == math.inf:
        return None
    return int(iterations)


def last_value(
    nodes: Nodes, loop: str, counter: str, iterations: int, value_of: ValueOf
) -> int | None:
    """What a counter ends at. A gradient's loop runs until that of the forward
    loop is reached."""
    progression = _as_progression(nodes, loop, counter, value_of)
    if progression is None:
        return None
    return progression.start + progression.step * iterations


def _iterations_while_true(
    nodes: Nodes, loop: str, test: str, value_of: ValueOf
) -> float | None:
    """How many iterations a test holds for, before it first fails."""
    constant = value_of(test)
    if constant is not None:
        return math.inf if constant else 0

    node = control_flow.source_in_iteration(nodes, test)
    if node.op == "LogicalAnd":
        first = _iterations_while_true(nodes, loop, node.input[0], value_of)
        second = _iterations_while_true(nodes, loop, node.input[1], value_of)
        if first is None or second is None:
            return None
        return min(first, second)

    if node.op not in _COMPARISONS:
        return None
    left = _as_progression(nodes, loop, node.input[0], value_of)
    right = _as_progression(nodes, loop, node.input[1], value_of)
    if left is None or right is None:
        return None
    or_equal = node.op.endswith("Equal")
    if node.op.startswith("Less"):
        return _iterations_while_less(left, right, or_equal)
    return _iterations_while_less(right, left, or_equal)


def _iterations_while_less(
    low: Progression, high: Progression, or_equal: bool
) -> float:
    """How many iterations `low < high`, or `low <= high`, holds for."""
    gap = high.start - low.start
    if or_equal:
        gap += 1
    if gap <= 0:
        return 0
    closing_speed = low.step - high.step
    if closing_speed <= 0:  # they never meet
        return math.inf
    return math.ceil(Fraction(gap, closing_speed))


def _as_progression(
    nodes: Nodes, loop: str, tensor: str, value_of: ValueOf
) -> Progression | None:
    """The tensor as a Progression, if it moves evenly through this loop."""
    constant = value_of(tensor)
    if constant is not None:
        if not _is_integer(constant):
            return None
        return Progression(int(constant), step=0)

    # It must be one of this loop's variables, each of which has a Merge,
    merge = control_flow.source_in_iteration(nodes, tensor)
    back_edge = control_flow.back_edge(nodes, merge)
    if back_edge is None or control_flow.loop_name(nodes, merge) != loop:
        return None

    # whose next value is its present one plus or minus a constant,
    update = control_flow.source_in_iteration(nodes, back_edge.input[0])
    if update.op not in ("Add", "AddV2", "Sub"):
        return None
    if (
        control_flow.source_in_iteration(nodes, update.input[0]).name
        != merge.name
    ):
        return None
    step = _constant_in_body(nodes, update.input[1])

    # and whose first value is known.
    start = value_of(control_flow.loop_entry(nodes, merge).name)
    if start is None or step is None or not _is_integer(start):
        return None
    sign = -1 if update.op == "Sub" else 1
    return Progression(int(start), sign * int(step))


def _is_integer(value: Array) -> bool:
    return value.dtype.kind == "i" and value.ndim == 0


def _constant_in_body(nodes: Nodes, tensor: str) -> Array | None:
    """A constant that a loop's body uses.

    Inference has not reached the body yet, so this looks at the nodes alone.
    The constant may come in as a loop variable that never changes.
    """
    node = walk.origin_node(nodes, tensor)
    if control_flow.is_loop_invariant(nodes, node):
        entry = control_flow.loop_entry(nodes, node)
        return _constant_in_body(nodes, entry.name)
    return walk.const_value(nodes, node.name)


# From trip counts to the runs of an op, by the loops and branches around it.


@dataclasses.dataclass(frozen=True)
class InLoop:
    """The op is in this loop: in its test, or else in its body."""

    loop: str


@dataclasses.dataclass(frozen=True)
class InBody:
    """The op is in the body of this loop, and so InLoop too."""

    loop: str


@dataclasses.dataclass(frozen=True)
class InBranch:
    """The op is on one side of a branch whose predicate is not known."""

    predicate: str
    side: int


Conditions = frozenset[InLoop | InBody | InBranch]


def runs_under(
    conditions: Conditions, trip_counts: Mapping[str, int | None]
) -> int | None:
    """How often an op runs under these conditions; None if that is unknown."""
    factors: list[int | None] = []
    for condition in conditions:
        if isinstance(condition, InBranch):
            factors.append(None)
        elif isinstance(condition, InBody):
            factors.append(trip_counts.get(condition.loop))
        elif InBody(condition.loop) not in conditions:
            # A loop's test runs once more than its body.
            trips = trip_counts.get(condition.loop)
            factors.append(None if trips is None else trips + 1)
    if 0 in factors:
        return 0
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


# Follow the shapes of what TensorLists and TensorArrays hold.
#
# TensorFlow loses them when a model was built with a free batch size. The
# tensors here are those of the scratch graph in inference.py.

SymbolicTensor = Any

_MIXED = (FREE,)  # the element shape of a list whose elements differ
_CREATES = ("TensorListReserve", "TensorArray")
_WRITES = ("TensorListSetItem", "TensorArrayWrite", "TensorArrayScatter")
_READS_ONE = ("TensorListGetItem", "TensorArrayRead")


class ListContents(NamedTuple):
    element: Shape = None  # None until something is written
    length: int = FREE
    # A loop pushes what its gradient needs. This refers to the one tensor that
    # all pushes were of, which stands for that of any iteration.
    pushed: Any = None

    def admits(self, other: ListContents) -> bool:
        """Does the other agree with all that is known of this one?"""
        same_element = self.element in (None, other.element)
        same_push = self.pushed in (None, other.pushed)
        same_length = self.length in (FREE, other.length)
        return same_element and same_push and same_length


def known_shape(tensor: SymbolicTensor | None) -> Shape:
    """The tensor's shape if all of it is known, and else None."""
    if tensor is None or not tensor.shape.is_fully_defined():
        return None
    return tuple(tensor.shape.as_list())


def unknown_tensor(dtype: Any, shape: Any = None) -> SymbolicTensor:
    """A tensor of which no value is known."""
    import tensorflow as tf

    return tf.compat.v1.placeholder(dtype or tf.variant, shape)


class ListTracker:
    def __init__(self, value_of: ValueOf) -> None:
        self.value_of = value_of
        # By the id of a TensorList's handle, or a TensorArray's flow tensor.
        self._contents: dict[int, ListContents] = {}

    def is_list(self, tensor: SymbolicTensor | None) -> bool:
        return id(tensor) in self._contents

    def contents(self, tensor: SymbolicTensor) -> ListContents:
        return self._contents.get(id(tensor), ListContents())

    def copy(self, source: SymbolicTensor, target: SymbolicTensor) -> None:
        """Note that the target is the same list as the source, if it is one."""
        if self.is_list(source):
            self._contents[id(target)] = self.contents(source)

    def concerns(self, node: Node, inputs: list[SymbolicTensor]) -> bool:
        is_list_op = node.op.startswith(("TensorList", "TensorArray"))
        return is_list_op or any(map(self.is_list, inputs))

    def follow(
        self,
        node: Node,
        inputs: list[SymbolicTensor],
        outputs: list[SymbolicTensor],
    ) -> list[SymbolicTensor]:
        """Note what an op puts into a list. Returns the op's outputs, with a
        better shape on whatever it takes out of one."""
        op = node.op.removesuffix("V3")
        if op in ("ZerosLike", "AddN") and any(map(self.is_list, inputs)):
            self._contents[id(outputs[0])] = self._summed(inputs)
        if not op.startswith(("TensorList", "TensorArray")) or not outputs:
            return outputs
        is_array = op.startswith("TensorArray")
        before = self.contents(inputs[-1] if is_array else inputs[0])
        if op in _CREATES:
            self._contents[id(outputs[-1])] = self._created(node, is_array)
        elif op == "TensorListFromTensor":
            if shape := known_shape(inputs[0]):
                self._contents[id(outputs[0])] = ListContents(
                    shape[1:], shape[0]
                )
        elif op == "TensorListPushBack":
            self._contents[id(outputs[0])] = _pushed(before, inputs[1])
        elif op == "TensorListPopBack":
            self._contents[id(outputs[0])] = before._replace(length=FREE)
            if before.pushed is not None:
                return [outputs[0], before.pushed.deref()]
        elif op in _WRITES:
            self._contents[id(outputs[0])] = _written(node, before, inputs[2])
        else:
            taken = _taken_out(op, before, inputs, outputs[0].dtype)
            if taken is not None:
                return [taken, *outputs[1:]]
        return outputs

    def _summed(self, lists: list[SymbolicTensor]) -> ListContents:
        """Gradients that are lists are added up item by item."""
        every = [self.contents(each) for each in lists]
        elements = {each.element for each in every} - {None}
        element = _MIXED if len(elements) > 1 else next(iter(elements), None)
        return ListContents(element, max(each.length for each in every))

    def _created(self, node: Node, is_array: bool) -> ListContents:
        length = self.value_of(node.input[0] if is_array else node.input[1])
        if length is None or attr(node, "dynamic_size"):
            return ListContents()
        return ListContents(length=int(length))


def _written(
    node: Node, before: ListContents, item: SymbolicTensor
) -> ListContents:
    element = known_shape(item)
    if element and "Scatter" in node.op:  # it writes a stack of elements
        element = element[1:]
    if element is None or before.element not in (None, element):
        element = _MIXED
    may_grow = attr(node, "resize_if_index_out_of_bounds")
    return ListContents(element, FREE if may_grow else before.length)


def _pushed(before: ListContents, item: SymbolicTensor) -> ListContents:
    is_only_item = before.element is None or before.pushed == item.ref()
    return ListContents(_MIXED, FREE, item.ref() if is_only_item else None)


def _taken_out(
    op: str, contents: ListContents, inputs: list[SymbolicTensor], dtype: Any
) -> SymbolicTensor | None:
    """What an op reads from a list, if its contents determine that."""
    import tensorflow as tf

    element = contents.element
    length = contents.length
    if op in ("TensorArraySize", "TensorListLength") and length >= 0:
        return tf.constant(length)
    if element is None or element == _MIXED:
        return None
    if op in _READS_ONE:
        return unknown_tensor(dtype, element)
    if op == "TensorListStack" and length >= 0:
        return unknown_tensor(dtype, (length, *element))
    if op == "TensorArrayGather" and (indices := known_shape(inputs[1])):
        return unknown_tensor(dtype, (indices[0], *element))
    return None
