"""The counters of a WHILE op, and how many iterations they leave it."""

from collections.abc import Callable

import numpy as np

from tfgauge.base.data_types import Array
from tfgauge.graphdef.turns import first_false
from tfgauge.lite.operands import Operand
from tfgauge.lite_files.contents import Subgraph

State = list[Operand]  # the loop's variables

# A condition of only these, once false, stays false as the counters go on.
_THRESHOLD_OPS = {
    "LESS",
    "LESS_EQUAL",
    "GREATER",
    "GREATER_EQUAL",
    "LOGICAL_AND",
}


def counter_steps(
    body: Subgraph, constants: dict[int, Operand]
) -> dict[int, int]:
    """The constant that each iteration adds to each counter, by its place."""
    makers = {index: op for op in body.operators for index in op.outputs}
    steps = {}
    pairs = zip(body.inputs, body.outputs, strict=False)
    for place, (before, after) in enumerate(pairs):
        maker = makers.get(after)
        if maker is None or maker.builtin not in ("ADD", "SUB"):
            continue
        if len(maker.inputs) != 2 or maker.option("fused_activation_function"):
            continue
        counter, amount = maker.inputs
        step = constants.get(amount, Operand()).values
        if counter != before or step is None:
            continue
        if step.dtype.kind == "i" and step.ndim == 0:
            steps[place] = int(step) if maker.type == "ADD" else -int(step)
    return steps


def in_any_iteration(state: State, body: Subgraph) -> State:
    """Without the values of the variables that the body changes."""
    pairs = zip(state, body.inputs, body.outputs, strict=True)
    return [
        operand if before == after else operand.without_values()
        for operand, before, after in pairs
    ]


def after_iterations(
    state: State, body: Subgraph, steps: dict[int, int], iterations: int
) -> State:
    later = in_any_iteration(state, body)
    for place, step in steps.items():
        if (start := state[place].values) is not None:
            values: Array = np.asarray(
                start.astype(np.int64) + iterations * step
            )
            later[place] = Operand(values.shape, values)
    return later


def iterations_left(
    condition: Subgraph, goes_on_after: Callable[[int], bool | None]
) -> int | None:
    """It is None unless the counters alone decide."""
    if any(op.builtin not in _THRESHOLD_OPS for op in condition.operators):
        return None
    return first_false(goes_on_after)
