"""What one execution of an op makes, from what is known of its inputs."""

import contextlib
import math

from tfgauge.base import data_types
from tfgauge.base.shapes import Shape
from tfgauge.formulas.rules import Unknown

# Importing the shape rules registers them.
from tfgauge.lite import array_shapes, custom_ops, folding, layer_shapes  # noqa: F401
from tfgauge.lite.operands import (
    SHAPE_RULES,
    SMALL,
    Clash,
    Items,
    OpCall,
    Operand,
)
from tfgauge.lite_files.checks import MOST_ELEMENTS
from tfgauge.lite_files.contents import LiteTensor, Subgraph
from tfgauge.shapes.tensor_lists import known_shape, unknown_tensor

# What a rule raises when an op is not as the rule expects.
_RULE_ERRORS = (Unknown, LookupError, TypeError, ValueError, ArithmeticError)
_PLAIN_DTYPES = ("int32", "int64", "bool", "float32")


def can_hold_values(tensor: LiteTensor, shape: Shape) -> bool:
    """Is it small, and of a type that shapes are computed in?"""
    is_plain = tensor.dtype in _PLAIN_DTYPES and not tensor.quantization
    return is_plain and shape is not None and math.prod(shape) <= SMALL


def _of_list_op(call: OpCall, op_type: str) -> Operand:
    """Keras's recurrent layers gather their outputs in lists."""
    if op_type == "TensorListReserve":
        return Operand((), items=Items(length=call.integer(1)))
    if op_type == "TensorListFromTensor":
        return Operand((), items=Items(call.shape()[0], call.shape()[1:]))
    length, shape = call.operand(0).items or Items()
    if op_type == "TensorListSetItem":
        new_shape = call.operand(2).shape
        if shape in (None, new_shape):
            return Operand((), items=Items(length, new_shape))
    if op_type == "TensorListGetItem":
        return Operand(shape)
    if op_type == "TensorListStack" and length and shape is not None:
        return Operand((length, *shape))
    return Operand()


def _by_tensorflow(call: OpCall, subgraph: Subgraph) -> list[Shape]:
    """A Flex op has TensorFlow's own shape function."""
    node = custom_ops.flex_node(call.file, call.operator)
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        inputs = []
        for place, index in enumerate(call.operator.inputs):
            dtype = data_types.NUMBERS[subgraph.tensors[index].dtype]
            operand = call.operand(place)
            if operand.values is None:
                inputs.append(unknown_tensor(dtype, operand.shape))
            else:
                inputs.append(tf.constant(operand.values, dtype))
        try:
            op = graph.create_op(node.op, inputs, attrs=dict(node.attr))
        except (tf.errors.OpError, RuntimeError):  # as for an op that it lacks
            return []
    return [known_shape(output) for output in op.outputs]


def _shapes(call: OpCall, subgraph: Subgraph, needs_rule: bool) -> list[Shape]:
    operator = call.operator
    if operator.is_flex and needs_rule:
        return _by_tensorflow(call, subgraph)
    shapes = [
        tuple(map(int, each)) for each in SHAPE_RULES[operator.type](call)
    ]
    for shape in shapes:
        if min(shape, default=0) < 0 or math.prod(shape) > MOST_ELEMENTS:
            raise Clash(f"it would make the shape {list(shape)}")
    if len(shapes) == 1:
        shapes *= len(operator.outputs)
    return list(shapes)


def infer(call: OpCall, subgraph: Subgraph, needs_rule: bool) -> list[Operand]:
    """An Operand for each output. It may raise Clash.

    `needs_rule` says that the stored shapes will not do, so that a Flex op is
    worth the import of TensorFlow.
    """
    operator = call.operator
    op_type = custom_ops.tensorflow_type(operator)
    made = []
    with contextlib.suppress(*_RULE_ERRORS):
        if op_type.startswith("TensorList"):
            made = [_of_list_op(call, op_type)]
        else:
            made = list(map(Operand, _shapes(call, subgraph, needs_rule)))
    if not made or len(made) != len(operator.outputs):
        return [Operand() for _ in operator.outputs]

    shape = made[0].shape
    first = subgraph.tensors[operator.outputs[0]]
    if shape is not None and can_hold_values(first, shape):
        with contextlib.suppress(*_RULE_ERRORS):
            if folded := folding.fold(call, shape, first.dtype):
                return [Operand(shape, values) for values in folded]
    return made
