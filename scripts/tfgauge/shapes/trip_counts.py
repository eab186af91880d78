"""How often each op runs, worked out without running anything.

A loop's trip count is known if its test compares two integers that are each a
constant or a counter. For

    i = 2
    while i < 11:
        i += 4

the sides are Progression(start=2, step=4) and Progression(start=11, step=0).
Their gap of 9 closes by 4 in each iteration, so the body runs ceil(9 / 4) = 3
times. Tests joined by `and`, as in Keras's recurrent layers, give the smaller
count. Any other loop has an unknown count, which a traced run can then supply.

inference.py calls trip_count() once for each loop, and runs_under() for each
op. graphdef/control_flow.py shows the nodes that a loop is made of.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from tfgauge.base.data_types import Array
from tfgauge.formulas.rules import ValueOf
from tfgauge.graphdef import control_flow, walk
from tfgauge.graphdef.nodes import Nodes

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
