"""The output shapes of products, convolutions, recurrent and image ops."""

import math
from collections.abc import Sequence

from tfgauge.lite import custom_ops
from tfgauge.lite.array_shapes import Shapes
from tfgauge.lite.operands import Clash, OpCall, broadcast, shapes_of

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
    settings = custom_ops.CustomOptions(call.file, call.operator)
    batch = call.shape()[0]
    most = settings.get("max_detections")
    most *= settings.get("max_classes_per_detection")
    return [[batch, most, 4], [batch, most], [batch, most], [1]]
