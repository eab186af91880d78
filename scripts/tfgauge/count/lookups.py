"""Warn of a lookup that a run would fail at, though its shapes fit."""

import math

from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import (
    Node,
    attr,
    constant_array,
    data_inputs,
    declared_shape,
)
from tfgauge.shapes.inference import Inference

_GATHERS = ("ResourceGather", "GatherV2", "Gather")
_KEEP_VALUES = {
    *op_types.ALIASES,
    *"Cast Reshape ExpandDims Squeeze Tile BroadcastTo".split(),
}


def _rows_of_table(inferred: Inference, gather: Node) -> int | None:
    if attr(gather, "batch_dims"):
        return None
    if gather.op == "ResourceGather":
        shape = declared_shape(
            walk.origin_node(inferred.nodes, gather.input[0])
        )
    elif gather.op == "GatherV2" and inferred.value(gather.input[2]) != 0:
        return None
    else:
        shape = inferred.shape(gather.input[0])
    return shape[0] if shape and len(shape) > 1 and shape[0] > 0 else None


def _last_of_range(inferred: Inference, node: Node) -> int | None:
    """Of a rising Range, which may be of floats that are then cast."""
    start, limit, step = map(inferred.value, data_inputs(node))
    if start is None or limit is None or step is None or step <= 0:
        return None
    length = math.ceil((limit - start) / step)
    if length <= 0:
        return None
    return int(start + (length - 1) * step)


def _largest_index(inferred: Inference, tensor: str) -> int | None:
    """Of indices that are a range, as positions are."""
    source = walk.origin_node(inferred.nodes, tensor, _KEEP_VALUES)
    if source is None:
        return None
    if source.op == "SelectV2":
        # Keras wraps negative indices around, as where(i < 0, i + rows, i).
        condition = walk.origin_node(inferred.nodes, source.input[0])
        if condition is None or condition.op != "Less":
            return None
        return _largest_index(inferred, source.input[2])
    if source.op == "StridedSlice":
        whole = inferred.shape(source.input[0])
        part = inferred.shape(source.name)
        if whole is None or part is None or math.prod(whole) != math.prod(part):
            return None
        return _largest_index(inferred, source.input[0])  # it only adds an axis
    if source.op == "Const":
        return int(constant_array(source).max(initial=0))
    if source.op == "Range":
        return _last_of_range(inferred, source)
    return None


def _lookups_that_fail(inferred: Inference) -> list[str]:
    """A sequence may be longer than the model's table of positions."""
    found = []
    for node in inferred.nodes.values():
        if node.op not in _GATHERS or inferred.runs(node.name) == 0:
            continue
        rows = _rows_of_table(inferred, node)
        largest = _largest_index(inferred, node.input[1]) if rows else None
        if rows and largest is not None and largest >= rows:
            found.append(
                f"{node.name} looks up {largest + 1} positions in a table of "
                f"{rows} rows, so the model can't take inputs this long."
            )
    return found
