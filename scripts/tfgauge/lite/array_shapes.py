"""The output shapes of elementwise ops, and of those that move values about."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfgauge.base.shapes import FREE
from tfgauge.lite.operands import Clash, OpCall, broadcast, shapes_of

Shapes = list[Sequence[int]]


@shapes_of("""
    ABS CAST CEIL COMPLEX_ABS COS CUMSUM DENSIFY DEQUANTIZE DYNAMIC_UPDATE_SLICE
    ELU EXP FAKE_QUANT FLOOR GELU HARD_SWISH IMAG L2_NORMALIZATION LEAKY_RELU
    LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_NOT LOGISTIC NEG
    MATRIX_SET_DIAG QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND
    REVERSE_SEQUENCE REVERSE_V2 SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE
    RSQRT ADD_N BUCKETIZE STABLEHLO_SCATTER
""")
def unchanged(call: OpCall) -> Shapes:
    return [call.shape()]


@shapes_of("""
    ADD SUB MUL DIV POW MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE
    ATAN2 PRELU LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL
    LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT SELECT_V2
""")
def broadcasting(call: OpCall) -> Shapes:
    return [broadcast(*call.shapes())]


@shapes_of("SELECT")
def select(call: OpCall) -> Shapes:
    return [call.shape(1)]


@shapes_of("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL")
def reduction(call: OpCall) -> Shapes:
    sizes = dict(enumerate(call.shape()))
    for axis in {axis % max(1, len(sizes)) for axis in call.integers(1)}:
        if call.option("keep_dims") and axis in sizes:
            sizes[axis] = 1
        else:
            sizes.pop(axis, None)
    return [list(sizes.values())]


@shapes_of("ARG_MAX ARG_MIN")
def arg_max(call: OpCall) -> Shapes:
    shape = list(call.shape())
    del shape[call.integer(1)]
    return [shape]


@shapes_of("TOPK_V2")
def top_k(call: OpCall) -> Shapes:
    return [[*call.shape()[:-1], call.integer(1)]]


@shapes_of("SEGMENT_SUM")
def segments(call: OpCall) -> Shapes:
    return [[max(call.integers(1)) + 1, *call.shape()[1:]]]


@shapes_of(
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD",
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
)
def unsorted_segments(call: OpCall) -> Shapes:
    return [[call.integer(2), *call.shape()[len(call.shape(1)) :]]]


# The same elements in another shape.


@shapes_of("RESHAPE")
def reshape(call: OpCall) -> Shapes:
    """Old files have the new shape as an option, and [0] there for a scalar."""
    elements = math.prod(call.shape())
    if call.has(1) and len(call.shape(1)) == 1:
        shape = call.integers(1)
    else:
        shape = list(call.operator.options["new_shape"])
        if shape == [0]:
            shape = []
    if FREE in shape:
        others = math.prod(size for size in shape if size not in (FREE, 0))
        whole = elements
        if 0 in shape:  # the sizes of 0 are then left out on both sides
            whole = math.prod(size for size in call.shape() if size != 0)
        shape[shape.index(FREE)] = whole // others
    if math.prod(shape) != elements:
        raise Clash(f"it must make the shape {shape}")
    return [shape]


@shapes_of("SQUEEZE")
def squeeze(call: OpCall) -> Shapes:
    shape = call.shape()
    axes = {axis % len(shape) for axis in call.operator.options["squeeze_dims"]}
    if not axes:
        return [[size for size in shape if size != 1]]
    if any(shape[axis] != 1 for axis in axes):
        raise Clash("it takes away a dimension that is not 1")
    return [[size for axis, size in enumerate(shape) if axis not in axes]]


def _inserted(shape: Sequence[int], axis: int, size: int) -> list[int]:
    axis %= len(shape) + 1
    return [*shape[:axis], size, *shape[axis:]]


@shapes_of("EXPAND_DIMS")
def expand_dims(call: OpCall) -> Shapes:
    return [_inserted(call.shape(), call.integer(1), 1)]


@shapes_of("TRANSPOSE")
def transpose(call: OpCall) -> Shapes:
    return [[call.shape()[axis] for axis in call.integers(1)]]


# Joining and splitting.


@shapes_of("PACK")
def pack(call: OpCall) -> Shapes:
    if len(set(call.shapes())) > 1:
        raise Clash("they differ")
    return [_inserted(call.shape(), call.option("axis"), len(call.inputs))]


@shapes_of("UNPACK")
def unpack(call: OpCall) -> Shapes:
    shape = list(call.shape())
    if shape.pop(call.option("axis")) != len(call.operator.outputs):
        raise Clash(f"it must make {len(call.operator.outputs)} parts")
    return [shape]


@shapes_of("CONCATENATION")
def concatenation(call: OpCall) -> Shapes:
    if not call.shape():  # old converters join scalars
        return [[len(call.inputs)]]
    axis = call.option("axis") % len(call.shape())
    parts = call.shapes()
    if len({part[:axis] + part[axis + 1 :] for part in parts}) > 1:
        raise Clash("they differ in more than one dimension")
    shape = list(call.shape())
    shape[axis] = sum(part[axis] for part in parts)
    return [shape]


@shapes_of("SPLIT")
def split(call: OpCall) -> Shapes:
    shape = list(call.shape(1))
    axis = call.integer(0)
    shape[axis], rest = divmod(shape[axis], len(call.operator.outputs))
    if rest:
        raise Clash(f"it must make {len(call.operator.outputs)} equal parts")
    return [shape]


@shapes_of("SPLIT_V")
def split_by_sizes(call: OpCall) -> Shapes:
    shape = call.shape()
    axis = call.integer(2) % len(shape)
    sizes = call.integers(1)
    if FREE in sizes:
        others = sum(size for size in sizes if size != FREE)
        sizes[sizes.index(FREE)] = shape[axis] - others
    if sum(sizes) != shape[axis]:
        raise Clash(f"it must make parts of {sizes}")
    return [[*shape[:axis], size, *shape[axis + 1 :]] for size in sizes]


# Picking.


@shapes_of("SLICE")
def slice_by_size(call: OpCall) -> Shapes:
    sizes = call.integers(2)
    for axis, size in enumerate(sizes):
        if size == FREE:
            sizes[axis] = call.shape()[axis] - call.integers(1)[axis]
        elif size > call.shape()[axis]:
            raise Clash(f"it takes a part of {call.integers(2)}")
    return [sizes]


def strided_index(call: OpCall) -> tuple[Any, ...]:
    """A STRIDED_SLICE as what stands between numpy's square brackets."""
    index: list[Any] = []
    limits = zip(*map(call.integers, (1, 2, 3)), strict=True)
    for axis, (begin, end, stride) in enumerate(limits):
        bit = 1 << axis
        if call.option("offset"):
            end += begin
        if call.option("ellipsis_mask") & bit:
            index.append(Ellipsis)
        elif call.option("new_axis_mask") & bit:
            index.append(np.newaxis)
        elif call.option("shrink_axis_mask") & bit:
            index.append(begin)
        else:
            start = None if call.option("begin_mask") & bit else begin
            stop = None if call.option("end_mask") & bit else end
            index.append(slice(start, stop, stride))
    return tuple(index)


@shapes_of("STRIDED_SLICE")
def strided_slice(call: OpCall) -> Shapes:
    without_memory = np.broadcast_to(False, call.shape())
    return [without_memory[strided_index(call)].shape]


@shapes_of("GATHER")
def gather(call: OpCall) -> Shapes:
    shape = call.shape()
    axis = call.option("axis") % len(shape)
    picked = call.shape(1)[call.option("batch_dims") :]
    return [[*shape[:axis], *picked, *shape[axis + 1 :]]]


@shapes_of("GATHER_ND")
def gather_nd(call: OpCall) -> Shapes:
    *picked, depth = call.shape(1)
    return [[*picked, *call.shape()[depth:]]]


@shapes_of("EMBEDDING_LOOKUP")
def embedding_lookup(call: OpCall) -> Shapes:
    return [[*call.shape(), *call.shape(1)[1:]]]


@shapes_of("HASHTABLE_FIND")
def table_lookup(call: OpCall) -> Shapes:
    return [call.shape(1)]


@shapes_of("WHERE")
def where(call: OpCall) -> Shapes:
    return [np.argwhere(call.values()).shape]


# Making new tensors.


@shapes_of("SHAPE")
def shape_of_input(call: OpCall) -> Shapes:
    return [[len(call.shape())]]


@shapes_of("RANK VAR_HANDLE")
def scalar(call: OpCall) -> Shapes:
    return [[]]


@shapes_of("BROADCAST_ARGS")
def broadcast_args(call: OpCall) -> Shapes:
    return [max(call.shapes())]


@shapes_of("FILL RANDOM_UNIFORM RANDOM_STANDARD_NORMAL")
def given_by_first_input(call: OpCall) -> Shapes:
    return [call.integers(0)]


@shapes_of("BROADCAST_TO SPARSE_TO_DENSE")
def given_by_second_input(call: OpCall) -> Shapes:
    return [call.integers(1)]


@shapes_of("SCATTER_ND")
def given_by_third_input(call: OpCall) -> Shapes:
    return [call.integers(2)]


@shapes_of("RANGE")
def range_of_numbers(call: OpCall) -> Shapes:
    start, limit, step = (call.values(place).item() for place in range(3))
    return [[max(0, math.ceil((limit - start) / step))]]


@shapes_of("ONE_HOT")
def one_hot(call: OpCall) -> Shapes:
    return [_inserted(call.shape(), call.option("axis"), call.integer(1))]


@shapes_of("MULTINOMIAL")
def multinomial(call: OpCall) -> Shapes:
    return [[call.shape()[0], call.integer(1)]]


@shapes_of("MATRIX_DIAG")
def diagonal_matrix(call: OpCall) -> Shapes:
    return [[*call.shape(), call.shape()[-1]]]


@shapes_of("TILE")
def tile(call: OpCall) -> Shapes:
    pairs = zip(call.shape(), call.integers(1), strict=True)
    return [[size * times for size, times in pairs]]


@shapes_of("PAD PADV2 MIRROR_PAD")
def pad(call: OpCall) -> Shapes:
    pairs = zip(call.shape(), call.values(1).sum(axis=1), strict=True)
    return [[size + added for size, added in pairs]]
