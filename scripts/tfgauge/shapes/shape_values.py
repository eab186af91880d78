"""The values of the ops that compute on shapes, where those are known.

Without them TensorFlow's shape functions lose track of a backward pass.
"""

import itertools
import math

from tfgauge.base import data_types
from tfgauge.base.errors import UserError
from tfgauge.formulas.rules import ValueOf
from tfgauge.graphdef.nodes import Node, data_inputs, output_dtypes
from tfgauge.shapes.tensor_lists import SymbolicTensor, known_shape

Integers = tuple[int, ...]

LARGEST_INT32 = 2**31 - 1


def _broadcast_axes(first: Integers, second: Integers) -> list[Integers]:
    """For each of two shapes, the axes that its gradient is summed over."""
    if first == second:
        return [(), ()]
    rank = max(len(first), len(second))
    padded = [(1,) * (rank - len(shape)) + shape for shape in (first, second)]
    return [
        tuple(axis for axis, size in enumerate(shape) if size == 1)
        for shape in padded
    ]


def of_op(
    node: Node, inputs: list[SymbolicTensor], value_of: ValueOf
) -> list[Integers]:
    """The value of each output; nothing if it is not known, or no such op."""
    if node.op in ("Shape", "ShapeN"):
        shapes = [known_shape(tensor) for tensor in inputs]
        known = [shape for shape in shapes if shape is not None]
        return known if len(known) == len(shapes) else []
    if node.op == "BroadcastGradientArgs":
        first, second = map(value_of, data_inputs(node))
        if first is not None and second is not None:
            return _broadcast_axes(tuple(first), tuple(second))
    return []


def overflows(
    node: Node, inputs: list[SymbolicTensor], value_of: ValueOf
) -> bool:
    """Does it compute a size that its int32 cannot hold? For one dimension,
    that is an error, since nothing after it could be right."""
    if node.op not in ("Shape", "ShapeN", "Size", "Prod", "Mul"):
        return False
    if output_dtypes(node)[0] != data_types.INT32:
        return False
    shapes = [known_shape(tensor) or () for tensor in inputs]
    if node.op == "Size":
        return math.prod(shapes[0]) > LARGEST_INT32
    if node.op.startswith("Shape"):
        largest = max(itertools.chain(*shapes), default=0)
        if largest > LARGEST_INT32:
            raise UserError(
                f"{node.name} holds sizes in an int32, and {largest:,} is too "
                "large for that. TensorFlow could not run it."
            )
        return False
    first, second = map(value_of, data_inputs(node))
    if first is None or second is None:
        return False
    wide = first.astype(float)
    exact = wide.prod() if node.op == "Prod" else wide * second
    return bool((exact > LARGEST_INT32).any())
