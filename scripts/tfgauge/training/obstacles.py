"""Find the op that keeps a gradient from reaching a weight."""

import re
from typing import Any

from tfgauge.base.errors import first_line
from tfgauge.base.reach import reach
from tfgauge.graphdef import op_types

_NOT_REACHED = "no output with a loss depends on the values of those weights"


def named_by(error: Exception) -> str:
    """TensorFlow's own complaint about an op that has no gradient function."""
    text = " ".join(str(error).split())
    if match := re.search(r"operation ?'([^']*)' \(op type: (\w+)\)", text):
        return f"TensorFlow has none for {match[1]} ({match[2]})"
    return first_line(error)


def _ops_between(outputs: list[Any], weights: list[Any]) -> list[Any]:
    """Those by which the weights' values reach the outputs, last first."""

    def users(op: Any) -> list[Any]:
        every = [user for tensor in op.outputs for user in tensor.consumers()]
        return [user for user in every if user.type not in op_types.SHAPE_ONLY]

    def sources(op: Any) -> list[Any]:
        return [tensor.op for tensor in op.inputs]

    after = reach([weight.op for weight in weights], users)
    before = reach([output.op for output in outputs], sources)
    in_order = outputs[0].graph.get_operations()
    return [op for op in reversed(in_order) if op in after and op in before]


def describe(outputs: list[Any], weights: list[Any]) -> str:
    """Why these weights get no gradient. Both are tensors of one tf.Graph."""
    import tensorflow as tf

    ops = _ops_between(outputs, weights) if outputs else []
    on_the_way = set(ops)
    taken = [
        (op, tensor)
        for op in ops
        for tensor in op.inputs
        if tensor.op in on_the_way
        and (tensor.dtype.is_floating or tensor.dtype == tf.resource)
    ]
    floats = [output for output in outputs if output.dtype.is_floating]
    gradients = [None] * len(taken)
    if floats and taken:
        gradients = tf.gradients(floats, [tensor for _, tensor in taken])
    for (op, _), gradient in zip(taken, gradients, strict=True):
        if gradient is None:
            return f"{op.name} ({op.type}) passes none back"
    return _NOT_REACHED
