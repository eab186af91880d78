"""What one execution of an op makes, from what is known of its inputs."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfgauge.base import tensor_types
from tfgauge.base.tensor_types import Array, Shape
from tfgauge.core.formulas.rules import Unknown
from tfgauge.graph.counting.loops import known_shape, unknown_tensor
from tfgauge.lite import operands, shape_rules
from tfgauge.lite.operands import (
    SHAPE_RULES,
    SMALL,
    Clash,
    Items,
    OpCall,
    Operand,
    Sizes,
    broadcast,
)
from tfgauge.readers.tflite.reading import MOST_ELEMENTS
from tfgauge.readers.tflite.schema import LiteTensor, Subgraph

# Compute the small tensors that shapes and trip counts depend on.

# Gives the values of all outputs, in any shape that has as many.
Formula = Callable[[OpCall, Sizes], Any]

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.true_divide,  # the cast of an integer result truncates it
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "NEG": np.negative,
    "ABS": np.abs,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not,
    "SELECT_V2": np.where,
    "STABLEHLO_ADD": np.add,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "SUM": np.sum,
    "REDUCE_PROD": np.prod,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_ANY": np.any,
    "REDUCE_ALL": np.all,
}


def _all_values(call: OpCall) -> list[Array]:
    return [call.values(place) for place in range(len(call.inputs))]


def _slice(call: OpCall, shape: Sizes) -> Any:
    ranges = zip(call.integers(1), shape, strict=True)
    return call.values()[tuple(slice(at, at + size) for at, size in ranges)]


def _gather(call: OpCall, shape: Sizes) -> Any:
    if call.option("batch_dims"):
        return None
    return np.take(call.values(), call.values(1), call.option("axis"))


def _segment_products(call: OpCall, shape: Sizes) -> Any:
    products = np.ones(shape, call.values().dtype)
    is_kept = call.values(1) >= 0
    np.multiply.at(products, call.values(1)[is_kept], call.values()[is_kept])
    return products


def _select(call: OpCall, shape: Sizes) -> Any:
    """A condition of one dimension picks whole rows."""
    condition, yes, no = _all_values(call)
    return np.where(condition.T, yes.T, no.T).T


def _unchanged(call: OpCall, shape: Sizes) -> Any:
    return call.values()


_FORMULAS: dict[str, Formula] = {
    "SHAPE": lambda call, shape: call.shape(),
    "RANK": lambda call, shape: len(call.shape()),
    "CAST": _unchanged,
    "RESHAPE": _unchanged,
    "SQUEEZE": _unchanged,
    "EXPAND_DIMS": _unchanged,
    "TRANSPOSE": lambda call, shape: call.values().transpose(call.integers(1)),
    "PACK": lambda call, shape: np.stack(
        _all_values(call), call.option("axis")
    ),
    "UNPACK": lambda call, shape: np.moveaxis(
        call.values(), call.option("axis"), 0
    ),
    "SPLIT": lambda call, shape: np.split(
        call.values(1), len(call.operator.outputs), call.integer(0)
    ),
    "CONCATENATION": lambda call, shape: np.concatenate(
        _all_values(call), call.option("axis")
    ),
    "SLICE": _slice,
    "STRIDED_SLICE": lambda call, shape: call.values()[
        shape_rules.strided_index(call)
    ],
    "GATHER": _gather,
    "SELECT": _select,
    "FILL": lambda call, shape: np.full(shape, call.values(1)),
    "ZEROS_LIKE": lambda call, shape: np.zeros(shape),
    "RANGE": lambda call, shape: np.arange(*map(call.integer, range(3))),
    "TILE": lambda call, shape: np.tile(call.values(), call.integers(1)),
    "PAD": lambda call, shape: np.pad(call.values(), call.values(1)),
    "REVERSE_V2": lambda call, shape: np.flip(
        call.values(), tuple(call.integers(1))
    ),
    "WHERE": lambda call, shape: np.argwhere(call.values()),
    "BROADCAST_TO": lambda call, shape: np.broadcast_to(call.values(), shape),
    "BROADCAST_ARGS": lambda call, shape: broadcast(
        tuple(call.integers(0)), tuple(call.integers(1))
    ),
    "UNSORTED_SEGMENT_PROD": _segment_products,
}


def _compute(call: OpCall, shape: Sizes) -> Any:
    op_type = call.operator.builtin
    if any(call.operator.options.get("fused_activation_function", ())):
        return None
    if op_type in _ELEMENTWISE:
        return _ELEMENTWISE[op_type](*_all_values(call))
    if op_type in _REDUCTIONS:
        return _REDUCTIONS[op_type](call.values(), tuple(call.integers(1)))
    if op_type in _FORMULAS:
        return _FORMULAS[op_type](call, shape)
    return None


def fold(call: OpCall, shape: Sizes, dtype: str) -> list[Array] | None:
    """The values of the op's outputs, which all have this shape and dtype."""
    if call.operator.builtin == "RANGE" and "int" not in dtype:
        return None
    with np.errstate(all="ignore"):
        computed = _compute(call, shape)
        if computed is None:
            return None
        together = np.asarray(computed).astype(dtype)
    outputs = together.reshape(len(call.operator.outputs), *shape)
    return [np.asarray(output) for output in outputs]


# Importing the shape rules registers them.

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
    node = operands.flex_node(call.file, call.operator)
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        inputs = []
        for place, index in enumerate(call.operator.inputs):
            dtype = tensor_types.NUMBERS[subgraph.tensors[index].dtype]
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
    op_type = operands.tensorflow_type(operator)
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
            if folded := fold(call, shape, first.dtype):
                return [Operand(shape, values) for values in folded]
    return made
