"""Compute the small tensors that shapes and trip counts depend on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfgauge.base.data_types import Array
from tfgauge.lite import array_shapes
from tfgauge.lite.operands import OpCall, Sizes, broadcast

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
        array_shapes.strided_index(call)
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
