"""The shapes that each of TFLite's ops makes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfgauge.base.tensor_types import FREE
from tfgauge.lite import operands
from tfgauge.lite.operands import Clash, OpCall, broadcast, shapes_of

# The output shapes of elementwise ops, and of those that move values about.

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


# The output shapes of products, convolutions, recurrent and image ops.

_VALID = 1  # the padding that adds nothing; the other keeps the size


def _positions(call: OpCall, window: Sequence[int]) -> list[int]:
    """Of a window that slides over all dimensions but the first and last."""
    sides = "dhw"[-len(window) :]
    found = []
    for side, size, taps in zip(sides, call.shape()[1:-1], window, strict=True):
        (dilation,) = call.operator.options.get(f"dilation_{side}_factor", [1])
        if call.option("padding") == _VALID:
            size -= (taps - 1) * dilation
        if size <= 0:
            raise Clash("its window is larger than its input")
        found.append(math.ceil(size / call.option(f"stride_{side}")))
    return found


@shapes_of("CONV_2D")
def convolution(call: OpCall) -> Shapes:
    filters, *window, group_channels = call.shape(1)
    if call.shape()[-1] % group_channels:
        raise Clash("the channels do not fit the kernel")
    return [[call.shape()[0], *_positions(call, window), filters]]


@shapes_of("DEPTHWISE_CONV_2D")
def depthwise_convolution(call: OpCall) -> Shapes:
    _, *window, filters = call.shape(1)
    if filters % call.shape()[-1]:
        raise Clash("the channels do not fit the kernel")
    return [[call.shape()[0], *_positions(call, window), filters]]


@shapes_of("CONV_3D")
def convolution_3d(call: OpCall) -> Shapes:
    *window, channels, filters = call.shape(1)
    if call.shape()[-1] != channels:
        raise Clash("the channels do not fit the kernel")
    return [[call.shape()[0], *_positions(call, window), filters]]


@shapes_of("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def transposed_convolution(call: OpCall) -> Shapes:
    shape = call.integers(0)
    if shape[0] != call.shape(2)[0]:
        raise Clash(f"it must make the shape {shape}")
    if call.shape(1)[-1] != call.shape(2)[-1]:
        raise Clash("the channels do not fit the kernel")
    return [shape]


@shapes_of("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def pool(call: OpCall) -> Shapes:
    batch, _, _, channels = call.shape()
    window = [call.option("filter_height"), call.option("filter_width")]
    return [[batch, *_positions(call, window), channels]]


@shapes_of("FULLY_CONNECTED")
def fully_connected(call: OpCall) -> Shapes:
    units, inner = call.shape(1)
    rows, rest = divmod(math.prod(call.shape()), inner)
    keeps_rank = call.option("keep_num_dims")
    if rest or (keeps_rank and call.shape()[-1] != inner):
        raise Clash("the inner sizes differ")
    if keeps_rank:
        return [[*call.shape()[:-1], units]]
    return [[rows, units]]


@shapes_of("BATCH_MATMUL")
def batch_matmul(call: OpCall) -> Shapes:
    if call.option("adj_x"):
        inner, rows = call.shape(0)[-2:]
    else:
        rows, inner = call.shape(0)[-2:]
    if call.option("adj_y"):
        columns, other_inner = call.shape(1)[-2:]
    else:
        other_inner, columns = call.shape(1)[-2:]
    if inner != other_inner:
        raise Clash("the inner sizes differ")
    batch = broadcast(call.shape(0)[:-2], call.shape(1)[:-2])
    return [[*batch, rows, columns]]


# Recurrent ops. Their outputs have the steps and the batch as their input does.

# Where an LSTM's inputs have the kernels of the output gate, which it never
# lacks. The basic kind has a single kernel instead.
_LSTM_INPUT_KERNEL = 4
_LSTM_STATE_KERNEL = 8
_LSTM_BACKWARD_STATE_KERNEL = 25


def _with_units(call: OpCall, units: int) -> Sequence[int]:
    is_lstm = "LSTM" in call.operator.type
    is_basic_lstm = is_lstm and not call.has(_LSTM_STATE_KERNEL)
    kernel = _LSTM_INPUT_KERNEL if is_lstm else 1
    if not is_basic_lstm and call.shape()[-1] != call.shape(kernel)[-1]:
        raise Clash("the features do not fit the kernel")
    return [*call.shape()[:-1], units]


def _both_directions(call: OpCall, forward: int, backward: int) -> Shapes:
    if call.option("merge_outputs"):
        return [_with_units(call, forward + backward)]
    return [_with_units(call, forward), _with_units(call, backward)]


@shapes_of("RNN UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(call: OpCall) -> Shapes:
    return [_with_units(call, call.shape(1)[0])]


@shapes_of("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(call: OpCall) -> Shapes:
    return _both_directions(call, call.shape(1)[0], call.shape(5)[0])


@shapes_of("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: OpCall) -> Shapes:
    if not call.has(_LSTM_STATE_KERNEL):  # the basic kind
        gates, joined = call.shape(2)
        widths = [gates // 4, gates // 4, joined, gates]
        return [_with_units(call, width) for width in widths]
    return [_with_units(call, call.shape(_LSTM_STATE_KERNEL)[-1])]


@shapes_of("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(call: OpCall) -> Shapes:
    forward = call.shape(_LSTM_STATE_KERNEL)[-1]
    backward = call.shape(_LSTM_BACKWARD_STATE_KERNEL)[-1]
    return _both_directions(call, forward, backward)


@shapes_of("SVDF")
def svdf(call: OpCall) -> Shapes:
    return [_with_units(call, call.shape(1)[0] // call.option("rank"))]


# Images and signals.


@shapes_of("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(call: OpCall) -> Shapes:
    return [[call.shape()[0], *call.integers(1), call.shape()[-1]]]


@shapes_of("DEPTH_TO_SPACE")
def depth_to_space(call: OpCall) -> Shapes:
    batch, height, width, channels = call.shape()
    block = call.option("block_size")
    return [[batch, height * block, width * block, channels // block**2]]


@shapes_of("SPACE_TO_DEPTH")
def space_to_depth(call: OpCall) -> Shapes:
    batch, height, width, channels = call.shape()
    block = call.option("block_size")
    if height % block or width % block:
        raise Clash(f"its sides must be multiples of {block}")
    return [[batch, height // block, width // block, channels * block**2]]


@shapes_of("SPACE_TO_BATCH_ND")
def space_to_batch(call: OpCall) -> Shapes:
    shape = list(call.shape())
    paddings = call.values(2).sum(axis=1).tolist()
    for axis, block in enumerate(call.integers(1), start=1):
        shape[axis], rest = divmod(shape[axis] + paddings[axis - 1], block)
        shape[0] *= block
        if rest:
            raise Clash("its padding is for another size")
    return [shape]


@shapes_of("BATCH_TO_SPACE_ND")
def batch_to_space(call: OpCall) -> Shapes:
    shape = list(call.shape())
    crops = call.values(2).sum(axis=1).tolist()
    for axis, block in enumerate(call.integers(1), start=1):
        shape[axis] = shape[axis] * block - crops[axis - 1]
        shape[0] //= block
    return [shape]


@shapes_of("RFFT2D")
def real_fft(call: OpCall) -> Shapes:
    height, width = call.integers(1)
    return [[*call.shape()[:-2], height, width // 2 + 1]]


@shapes_of("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def non_max_suppression(call: OpCall) -> Shapes:
    """Its last output is how many of the others' places are filled."""
    lists: Shapes = [[call.integer(2)] for _ in call.operator.outputs[:-1]]
    return [*lists, []]


@shapes_of("TFLite_Detection_PostProcess")
def detections(call: OpCall) -> Shapes:
    """Boxes, classes, scores, and how many there are."""
    settings = operands.CustomOptions(call.file, call.operator)
    batch = call.shape()[0]
    most = settings.get("max_detections")
    most *= settings.get("max_classes_per_detection")
    return [[batch, most, 4], [batch, most], [batch, most], [1]]
