"""The ops that have multiply-adds: products, convolutions, recurrent cells."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable

from tfgauge.core.formulas import op_lists
from tfgauge.core.formulas.rules import Cost, Op, Unknown, cost_as, rule

_FUSED_STEP_FLOPS = op_lists.ELEMENTWISE | {"FusedBatchNorm": 2}


def _fused_flops(op: Op) -> int:
    """The bias and the activation that are folded into a product."""
    steps = [step.decode() for step in op.attr("fused_ops", [])]
    # A quantized op has them in its type's name.
    steps += re.findall("Bias|Relu", op.type)
    return op.out_size() * sum(_FUSED_STEP_FLOPS.get(step, 1) for step in steps)


# Matrix products.


@rule(
    "MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _FusedMatMul",
    "QuantizedMatMul QuantizedMatMulWithBias QuantizedMatMulWithBiasAndRelu",
    "QuantizedMatMulWithBiasAndDequantize QuantizedMatMulWithBiasAndRequantize",
    "QuantizedMatMulWithBiasAndReluAndRequantize UniformQuantizedDot",
    "UniformQuantizedDotHybrid _MklFusedBatchMatMulV2",
)
def matmul(op: Op) -> Cost:
    transposed = op.attr("transpose_a") or op.attr("adj_x")
    inner = op.input(0)[-2 if transposed else -1]
    return Cost(macs=op.out_size() * inner, other=_fused_flops(op))


@rule("SparseTensorDenseMatMul")
def sparse_matmul(op: Op) -> Cost:
    non_zeros = op.size(1)
    columns = op.input(3)[0 if op.attr("adjoint_b") else 1]
    return Cost(macs=non_zeros * columns)


@rule("XlaDot XlaDotV2")
def xla_dot(op: Op) -> Cost:
    from tensorflow.compiler.xla import xla_data_pb2

    serialized = op.node.attr["dimension_numbers"].s
    axes = xla_data_pb2.DotDimensionNumbers.FromString(serialized)
    shared = [*axes.rhs_batch_dimensions, *axes.rhs_contracting_dimensions]
    columns = [n for axis, n in enumerate(op.input(1)) if axis not in shared]
    return Cost(macs=op.size(0) * math.prod(columns))


def _sizes_by_label(term: str, shape: tuple[int, ...]) -> dict[str, int]:
    """An einsum operand's dimensions. Those of '...' are numbered from the
    right, as broadcasting aligns them."""
    before, _, after = term.partition("...")
    dotted_count = len(shape) - len(before) - len(after)
    dotted = [str(number) for number in range(dotted_count, 0, -1)]
    return dict(zip([*before, *dotted, *after], shape, strict=True))


@rule("Einsum XlaEinsum")
def einsum(op: Op) -> Cost:
    """As TensorFlow does: sum out what only one operand has, then multiply."""
    terms, _, result = op.attr("equation").replace(" ", "").partition("->")
    operands = [
        _sizes_by_label(term, op.input(index))
        for index, term in enumerate(terms.split(","))
    ]
    operand_counts = Counter(itertools.chain(*operands))
    product_sizes = {}
    additions = 0
    for sizes in operands:
        kept = {
            label: size
            for label, size in sizes.items()
            if operand_counts[label] > 1 or label in result or label.isdigit()
        }
        additions += math.prod(sizes.values()) - math.prod(kept.values())
        for label, size in kept.items():
            if size != 1:  # which the other operand may broadcast
                product_sizes[label] = size
    macs = math.prod(product_sizes.values()) if len(operands) > 1 else 0
    return Cost(macs=macs, other=max(0, additions))


# Convolutions. A kernel's shape ends with its input and output channels.


def _taps(op: Op, kernel: tuple[int, ...]) -> int:
    """Multiply-adds for each element of a convolution's output."""
    if "Depthwise" in op.type:
        return math.prod(kernel[:-2])
    return math.prod(kernel[:-1])


@rule(
    "Conv Conv2D Conv3D DepthwiseConv2dNative _FusedConv2D _FusedConv3D",
    "_FusedDepthwiseConv2dNative QuantizedConv2D QuantizedConv2DPerChannel",
    "QuantizedConv2DWithBias QuantizedConv2DAndRelu",
    "QuantizedConv2DWithBiasAndRelu QuantizedConv2DAndRequantize",
    "QuantizedConv2DWithBiasAndRequantize QuantizedConv2DAndReluAndRequantize",
    "QuantizedConv2DWithBiasAndReluAndRequantize QuantizedDepthwiseConv2D",
    "_MklNativeConv2DWithBias _MklNativePadWithConv2D",
    "_MklNativePadWithFusedConv2D",
    "QuantizedDepthwiseConv2DWithBias QuantizedDepthwiseConv2DWithBiasAndRelu",
)
def convolution(op: Op) -> Cost:
    macs = op.out_size() * _taps(op, kernel=op.input(1))
    return Cost(macs=macs, other=_fused_flops(op))


@rule("FusedPadConv2D FusedResizeAndPadConv2D")
def padded_convolution(op: Op) -> Cost:
    return Cost(macs=op.out_size() * _taps(op, kernel=op.input(-1)))


@rule("XlaConv XlaConvV2")
def xla_convolution(op: Op) -> Cost:
    """A dilated input makes it a transposed one, which goes by its input."""
    from tensorflow.compiler.xla import xla_data_pb2

    serialized = op.node.attr["dimension_numbers"].s
    axes = xla_data_pb2.ConvolutionDimensionNumbers.FromString(serialized)
    strides, paddings, input_dilations, dilations = map(op.value, range(2, 6))
    positions = op.input(0)[axes.input_batch_dimension]
    positions //= op.attr("batch_group_count", 1)
    for i, axis in enumerate(axes.input_spatial_dimensions):
        size = op.input(0)[axis]
        if input_dilations[i] == 1:
            taps = op.input(1)[axes.kernel_spatial_dimensions[i]]
            window = (taps - 1) * dilations[i] + 1
            size = max(0, (size + paddings[i].sum() - window) // strides[i] + 1)
        positions *= int(size)
    return Cost(macs=positions * op.size(1))


@rule("UniformQuantizedConvolution UniformQuantizedConvolutionHybrid")
def uniform_quantized_convolution(op: Op) -> Cost:
    from tensorflow.core.util.quantization import (
        uniform_quant_ops_attr_pb2 as protos,
    )

    message = protos.UniformQuantizedConvolutionDimensionNumbersAttr
    axes = message.FromString(op.node.attr["dimension_numbers"].s)
    filters = op.input(1)[axes.kernel_output_feature_dimension]
    return Cost(macs=op.out_size() // max(1, filters) * op.size(1))


# In both gradients, input 2 has the shape of the forward convolution's output.


@rule(
    "Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropInput",
    "Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
)
def transposed_convolution(op: Op) -> Cost:
    return Cost(macs=op.size(2) * _taps(op, kernel=op.input(1)))


@rule(
    "Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilter",
    "Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
)
def filter_gradient(op: Op) -> Cost:
    return Cost(macs=op.size(2) * _taps(op, kernel=op.output()))


# Recurrent ops. A gradient does each product twice: for inputs and weights.

_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}
_FLOPS_PER_UNIT = {"lstm": 13, "gru": 11, "rnn_relu": 2, "rnn_tanh": 2}


def recurrent_cell(mode: str, rows: int, inputs: int, units: int) -> Cost:
    """A cell applied to this many rows: the batch size times the steps."""
    return Cost(
        macs=rows * (inputs + units) * _GATES[mode] * units,
        other=rows * units * _FLOPS_PER_UNIT[mode],
    )


@rule("LSTMBlockCell")
def lstm_cell(op: Op) -> Cost:
    batch, inputs = op.input(0)
    return recurrent_cell("lstm", batch, inputs, units=op.input(1)[1])


@rule("LSTMBlockCellGrad")
def lstm_cell_gradient(op: Op) -> Cost:
    """It leaves its products to other ops."""
    return Cost(other=2 * lstm_cell(op).other)


@rule("GRUBlockCell GRUBlockCellGrad")
def gru_cell(op: Op) -> Cost:
    """Its gradient leaves the products for the weights to other ops."""
    batch, inputs = op.input(0)
    return recurrent_cell("gru", batch, inputs, units=op.input(1)[1])


@rule("BlockLSTM BlockLSTMV2 BlockLSTMGrad BlockLSTMGradV2", reads=0)
def block_lstm(op: Op) -> Cost:
    _, batch, inputs = op.input(1)
    steps = int(op.value(0))
    passes = 2 if "Grad" in op.type else 1
    return recurrent_cell(
        "lstm", passes * steps * batch, inputs, units=op.input(2)[1]
    )


@rule(
    "CudnnRNN CudnnRNNV2 CudnnRNNV3",
    "CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3",
)
def cudnn_rnn(op: Op) -> Cost:
    if op.attr("num_proj") or op.attr("input_mode") != "linear_input":
        raise Unknown("there is no rule for its projection or input mode")
    *steps_and_batch, inputs = op.input(0)
    state_shape = op.input(1)
    cell_count = state_shape[0 if op.attr("time_major", True) else 1]
    units = state_shape[2]
    directions = 2 if op.attr("direction") == "bidirectional" else 1
    layer_count = cell_count // directions
    passes = 2 if "Backprop" in op.type else 1
    rows = passes * directions * math.prod(steps_and_batch)

    first = recurrent_cell(op.attr("rnn_mode"), rows, inputs, units)
    later = recurrent_cell(op.attr("rnn_mode"), rows, directions * units, units)
    return Cost(
        macs=first.macs + (layer_count - 1) * later.macs,
        other=first.other + (layer_count - 1) * later.other,
    )


# Another format's products, put as TensorFlow's ops would have them. A user's
# rule for one of those then sees the shapes that it expects.

Sizes = tuple[int, ...]


def as_matmul(batch: Sizes, rows: int, inner: int, columns: int) -> Cost:
    inputs = ((*batch, rows, inner), (*batch, inner, columns))
    outputs = ((*batch, rows, columns),)
    return cost_as("BatchMatMulV2" if batch else "MatMul", inputs, outputs, {})


def as_general_product(
    first: Sizes,
    made: int,
    batch_axes: Iterable[int],
    summed_axes: Iterable[int],
) -> Cost:
    """XLA's product, of which the first operand has these axes. It makes so
    many elements."""
    batch = tuple(first[axis] for axis in batch_axes)
    inner = math.prod(first[axis] for axis in summed_axes)
    rows = math.prod(first) // max(1, math.prod(batch) * inner)
    columns = made // max(1, math.prod(batch) * rows)
    return as_matmul(batch, rows, inner, columns)


def _in_two_dimensions(shape: Sizes, at: int) -> Sizes:
    """TensorFlow does a convolution in one dimension at a height of 1."""
    ones = (1,) * max(0, 4 - len(shape))
    return (*shape[:at], *ones, *shape[at:])


def as_convolution(
    image: Sizes, kernel: Sizes, made: Sizes, is_depthwise: bool = False
) -> Cost:
    """Channels come last, and a kernel ends with those that it takes and makes.
    A depthwise one takes 1."""
    image = _in_two_dimensions(image, at=1)
    kernel = _in_two_dimensions(kernel, at=0)
    op_type = "Conv2D" if len(image) == 4 else "Conv3D"
    if is_depthwise and op_type == "Conv2D":
        op_type = "DepthwiseConv2dNative"
        kernel = (*kernel[:-2], image[-1], made[-1] // image[-1])
    outputs = (_in_two_dimensions(made, at=1),)
    return cost_as(op_type, (image, kernel), outputs, {})


def as_transposed_convolution(image: Sizes, kernel: Sizes, made: Sizes) -> Cost:
    """Its kernel ends with the channels that it makes and those it takes."""
    made = _in_two_dimensions(made, at=1)
    inputs = (
        (len(made),),
        _in_two_dimensions(kernel, at=0),
        _in_two_dimensions(image, at=1),
    )
    is_2d = len(made) == 4
    op_type = "Conv2DBackpropInput" if is_2d else "Conv3DBackpropInputV2"
    return cost_as(op_type, inputs, (made,), {})
