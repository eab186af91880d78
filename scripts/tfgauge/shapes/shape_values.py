"""The values of the ops that compute on shapes, where those are known.

Without them TensorFlow's shape functions lose track of a backward pass.
"""

from tfgauge.graphdef.nodes import Node, data_inputs
from tfgauge.shapes.tensor_lists import SymbolicTensor, known_shape
from tfgauge.shapes.trip_counts import ValueOf

Integers = tuple[int, ...]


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
