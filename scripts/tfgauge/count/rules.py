"""What each op costs: one small formula over shapes for each kind.

To count an op of your own:

    from tfgauge.rules import Cost, rule

    @rule("MyOp")
    def my_op(op):
        return Cost(macs=op.size(0) * op.input(1)[-1])
"""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tfgauge.base.data_types import dtype_name
from tfgauge.base.shapes import Shape
from tfgauge.count import op_lists
from tfgauge.graphdef.nodes import Node, attr
from tfgauge.graphdef.op_types import op_def


class Cost(NamedTuple):
    macs: int = 0  # multiply-adds of products and convolutions
    other: int = 0  # all other floating-point operations

    @property
    def flops(self) -> int:
        return 2 * self.macs + self.other


class Unknown(Exception):
    """A rule needs something that is not known. The message says what."""


@dataclasses.dataclass
class Op:
    """One execution of an op, as a rule sees it."""

    node: Node
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    lookup: Callable[[str], Any] = lambda tensor: None

    def input(self, index: int) -> tuple[int, ...]:
        return _known(self.inputs, index)

    def output(self, index: int = 0) -> tuple[int, ...]:
        return _known(self.outputs, index)

    def size(self, index: int) -> int:
        """The elements of an input."""
        return math.prod(self.input(index))

    def out_size(self, index: int = 0) -> int:
        return math.prod(self.output(index))

    def attr(self, name: str, default: Any = None) -> Any:
        return attr(self.node, name, default)

    def value(self, index: int) -> Any:
        """The values of a small input."""
        if (value := self.lookup(self.node.input[index])) is None:
            raise Unknown("its cost depends on the value of an input")
        return value


def _known(shapes: tuple[Shape, ...], index: int) -> tuple[int, ...]:
    if index >= len(shapes) or (shape := shapes[index]) is None:
        raise Unknown("a shape is known only at run time")
    return shape


Rule = Callable[[Op], Cost]
RULES: dict[str, Rule] = {}
VALUE_INPUTS: dict[str, int] = {}  # the input whose values a rule reads
_FLOAT_ONLY: set[str] = set()


def rule(
    *types: str, floats_only: bool = False, reads: int | None = None
) -> Callable[[Rule], Rule]:
    """Register a formula. With floats_only, integer arithmetic is free."""

    def register(formula: Rule) -> Rule:
        for name in (name for text in types for name in text.split()):
            RULES[name] = formula
            _FLOAT_ONLY.add(name) if floats_only else _FLOAT_ONLY.discard(name)
            if reads is not None:
                VALUE_INPUTS[name] = reads
        return formula

    return register


def formula_for(node: Node, dtypes: list[int]) -> Rule | None:
    """The op's rule, or None if it is free. dtypes: its inputs and outputs."""
    names = " ".join(map(dtype_name, dtypes))
    if node.op in RULES:
        integer = node.op in _FLOAT_ONLY and not re.search(
            "float|complex|q", names
        )
        return None if integer else RULES[node.op]
    if not op_def(node.op):
        raise Unknown("this TensorFlow does not have the op")
    if op_lists.OPAQUE.fullmatch(node.op):
        raise Unknown("it runs code that is not in the graph")
    if op_lists.is_free(node.op) or not re.search(
        "float|complex|q|int8|variant", names
    ):
        return None
    raise Unknown("there is no rule for this op")


# Products and convolutions.


@rule(
    "MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _FusedMatMul",
    "QuantizedMatMul QuantizedMatMulWithBias QuantizedMatMulWithBiasAndRelu",
    "QuantizedMatMulWithBiasAndDequantize QuantizedMatMulWithBiasAndRequantize",
    "QuantizedMatMulWithBiasAndReluAndRequantize UniformQuantizedDot",
    "UniformQuantizedDotHybrid _MklNativeFusedMatMul _MklMatMul",
)
def matmul(op: Op) -> Cost:
    transposed = op.attr("transpose_a") or op.attr("adj_x")
    inner = op.input(0)[-2 if transposed else -1]
    return Cost(op.out_size() * inner, _fused(op))


def _fused(op: Op) -> int:
    """The bias and the activation that are folded into a product."""
    steps = [step.decode() for step in op.attr("fused_ops", [])]
    steps += re.findall("Bias|Relu", op.node.op)
    each = op_lists.ELEMENTWISE | {"FusedBatchNorm": 2}
    return op.out_size() * sum(each.get(step, 1) for step in steps)


@rule("SparseTensorDenseMatMul")
def sparse_matmul(op: Op) -> Cost:
    return Cost(op.size(1) * op.input(3)[0 if op.attr("adjoint_b") else 1])


@rule("Einsum XlaEinsum")
def einsum(op: Op) -> Cost:
    """As TensorFlow does it: sum out what only one operand has, then
    multiply."""
    terms, _, result = op.attr("equation").replace(" ", "").partition("->")
    operands = []
    for index, term in enumerate(terms.split(",")):
        shape = op.input(index)
        before, _, after = term.partition("...")
        dots = range(len(shape) - len(before + after), 0, -1)
        operands.append(
            dict(zip([*before, *map(str, dots), *after], shape, strict=True))
        )
    kept: dict[str, int] = {}
    sums = 0
    for sizes in operands:
        others = {label for o in operands if o is not sizes for label in o}
        stay = {
            k: n
            for k, n in sizes.items()
            if k in others or k in result or k.isdigit()
        }
        sums += math.prod(sizes.values()) - math.prod(stay.values())
        kept |= {k: n for k, n in stay.items() if n != 1}
    return Cost(
        math.prod(kept.values()) if len(operands) > 1 else 0, max(0, sums)
    )


def _taps(op: Op, kernel: tuple[int, ...]) -> int:
    """Multiply-adds for each element of a convolution's output."""
    return math.prod(kernel[: -2 if "Depthwise" in op.node.op else -1])


@rule(
    "Conv Conv2D Conv3D DepthwiseConv2dNative _FusedConv2D _FusedConv3D",
    "_FusedDepthwiseConv2dNative QuantizedConv2D QuantizedConv2DPerChannel",
    "QuantizedConv2DWithBias QuantizedConv2DAndRelu "
    "QuantizedConv2DWithBiasAndRelu",
    "QuantizedConv2DAndRequantize QuantizedConv2DWithBiasAndRequantize",
    "QuantizedConv2DAndReluAndRequantize QuantizedDepthwiseConv2D",
    "QuantizedConv2DWithBiasAndReluAndRequantize "
    "QuantizedDepthwiseConv2DWithBias",
    "QuantizedDepthwiseConv2DWithBiasAndRelu",
)
def convolution(op: Op) -> Cost:
    return Cost(op.out_size() * _taps(op, op.input(1)), _fused(op))


@rule("FusedPadConv2D FusedResizeAndPadConv2D")
def padded_convolution(op: Op) -> Cost:
    return Cost(op.out_size() * _taps(op, op.input(len(op.inputs) - 1)))


@rule(
    "Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropInput",
    "Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
)
def transposed_convolution(op: Op) -> Cost:
    return Cost(op.size(2) * _taps(op, op.input(1)))


@rule(
    "Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilter",
    "Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
)
def filter_gradient(op: Op) -> Cost:
    return Cost(op.size(2) * _taps(op, op.output()))


# Recurrent ops. A gradient does each product twice: for inputs and weights.

_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}
_PER_UNIT = {"lstm": 13, "gru": 11, "rnn_relu": 2, "rnn_tanh": 2}


def _cell(
    mode: str, rows: int, inputs: int, units: int, times: int = 1
) -> Cost:
    macs = rows * (inputs + units) * _GATES[mode] * units
    return Cost(times * macs, times * rows * units * _PER_UNIT[mode])


@rule(
    "LSTMBlockCell LSTMBlockCellGrad"
)  # this gradient leaves its products out
def lstm_cell(op: Op) -> Cost:
    cost = _cell("lstm", op.input(0)[0], op.input(0)[1], op.input(1)[1])
    return Cost(0, 2 * cost.other) if op.node.op.endswith("Grad") else cost


@rule("GRUBlockCell GRUBlockCellGrad")  # and this one those for the weights
def gru_cell(op: Op) -> Cost:
    return _cell("gru", op.input(0)[0], op.input(0)[1], op.input(1)[1])


@rule("BlockLSTM BlockLSTMV2 BlockLSTMGrad BlockLSTMGradV2", reads=0)
def block_lstm(op: Op) -> Cost:
    _, batch, inputs = op.input(1)
    times = 2 if "Grad" in op.node.op else 1
    return _cell(
        "lstm", int(op.value(0)) * batch, inputs, op.input(2)[1], times
    )


@rule(
    "CudnnRNN CudnnRNNV2 CudnnRNNV3",
    "CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3",
)
def cudnn_rnn(op: Op) -> Cost:
    if op.attr("num_proj") or op.attr("input_mode") != "linear_input":
        raise Unknown("there is no rule for its projection or input mode")
    *rows, inputs = op.input(0)
    states, units = (
        op.input(1)[0 if op.attr("time_major", True) else 1],
        op.input(1)[2],
    )
    ways = 2 if op.attr("direction") == "bidirectional" else 1
    times = ways * (2 if "Backprop" in op.node.op else 1)
    widths = [inputs] + [ways * units] * (states // ways - 1)
    mode = op.attr("rnn_mode")
    costs = [_cell(mode, math.prod(rows), n, units, times) for n in widths]
    return Cost(sum(c.macs for c in costs), sum(c.other for c in costs))


# Everything else counts toward FLOPs only.


@rule(*op_lists.ELEMENTWISE, floats_only=True)
def elementwise(op: Op) -> Cost:
    return Cost(0, op.out_size() * op_lists.ELEMENTWISE[op.node.op])


@rule(*op_lists.PER_INPUT, floats_only=True)
def per_input(op: Op) -> Cost:
    index, each = op_lists.PER_INPUT[op.node.op]
    return Cost(0, op.size(index) * each)


@rule("Sum Prod Max Min ArgMax ArgMin BiasAddGrad", floats_only=True)
def reduction(op: Op) -> Cost:
    return Cost(0, max(0, op.size(0) - op.out_size()))


@rule("AddN AccumulateNV2", floats_only=True)
def add_n(op: Op) -> Cost:
    return Cost(0, op.out_size() * (len(op.inputs) - 1))


@rule("L2Loss")
def l2_loss(op: Op) -> Cost:
    return Cost(0, max(0, 3 * op.size(0) - 1))


@rule("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", floats_only=True)
@rule("SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments")
@rule("SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad")
@rule("SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2")
def sparse_segments(op: Op) -> Cost:
    return Cost(0, op.size(1) * math.prod(op.input(0)[1:]))


@rule("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax", floats_only=True)
@rule("QuantizedMaxPool QuantizedAvgPool")
@rule("MaxPoolV2", reads=1, floats_only=True)
def pool(op: Op) -> Cost:
    return Cost(
        0, op.out_size() * int(math.prod(op.attr("ksize") or op.value(1)))
    )


@rule("MaxPoolGrad MaxPool3DGrad MaxPoolGradWithArgmax")
@rule("MaxPoolGradV2", reads=3)
def max_pool_gradient(op: Op) -> Cost:
    return Cost(
        0, op.size(1) * (int(math.prod(op.attr("ksize") or op.value(3))) + 1)
    )


@rule("AvgPoolGrad AvgPool3DGrad")
def average_pool_gradient(op: Op) -> Cost:
    return Cost(0, 2 * op.size(1) * math.prod(op.attr("ksize")))


@rule("Dilation2D")
def dilation(op: Op) -> Cost:
    return Cost(0, 2 * op.out_size() * math.prod(op.input(1)[:2]))


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx")
def batch_norm(op: Op) -> Cost:
    """Scale and shift; in training, also the mean and the variance."""
    each = 6 if op.attr("is_training") else 2
    return Cost(0, each * op.size(0) + 6 * op.size(1))


@rule("LRN LRNGrad")
def local_response_norm(op: Op) -> Cost:
    times = 2 if op.node.op.endswith("Grad") else 1
    return Cost(0, times * op.size(0) * (2 * op.attr("depth_radius") + 5))


@rule("ResizeArea", floats_only=True)
def resize_area(op: Op) -> Cost:
    return Cost(0, 2 * max(op.size(0), op.out_size()) + op.out_size())


@rule("NonMaxSuppression", *(f"NonMaxSuppressionV{v}" for v in range(2, 6)))
def non_max_suppression(op: Op) -> Cost:
    """Nominal: each score, and 12 for the overlap of two boxes that stay."""
    return Cost(0, op.size(1) + 12 * math.comb(op.out_size(), 2))


def _fft(points: int, real: bool) -> float:
    return (2.5 if real else 5) * points * math.log2(max(points, 1))


@rule(*(f"{k}FFT{d}" for k in ("", "I", "IR") for d in ("", "2D", "3D")))
@rule("RFFT RFFT2D RFFT3D", reads=1)
def fft(op: Op) -> Cost:
    rank = int(op.node.op[-2]) if op.node.op.endswith("D") else 1
    shape = op.output()
    lengths = op.value(1) if op.node.op.startswith("R") else shape[-rank:]
    one = _fft(int(math.prod(lengths)), real="R" in op.node.op)
    return Cost(0, round(math.prod(shape[:-rank]) * one))


@rule("AudioSpectrogram")
def spectrogram(op: Op) -> Cost:
    *frames, bins = op.output()
    one = op.attr("window_size") + _fft(2 * (bins - 1), real=True) + 3 * bins
    return Cost(0, round(math.prod(frames) * one))


@rule("Mfcc")
def mfcc(op: Op) -> Cost:
    *frames, bins = op.input(0)
    filters = op.attr("filterbank_channel_count")
    one = 5 * bins + filters + 2 * filters * op.attr("dct_coefficient_count")
    return Cost(0, math.prod(frames) * one)


_UPDATES = {
    f"{resource}{sparse}Apply{name}": each
    for name, each in op_lists.OPTIMIZERS.items()
    for resource in ("", "Resource")
    for sparse in ("", "Sparse")
}


@rule(*_UPDATES)
def update(op: Op) -> Cost:
    names = [arg.name for arg in op_def(op.node.op).input_arg]
    gradient = names.index("grad" if "grad" in names else "delta")
    return Cost(0, op.size(gradient) * _UPDATES[op.node.op])
