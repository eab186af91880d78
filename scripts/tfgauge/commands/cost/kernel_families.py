"""The families of kernels: the sizes to time each at, and which an op is.

A family's speed depends on a few sizes, whose product is its work. The
families, their sizes and the order of those are part of a device file's format.
"""

import itertools
import math
from typing import NamedTuple

from tfgauge.core.formulas import op_lists
from tfgauge.core.table import Record
from tfgauge.readers.protos.op_types import any_of

Sizes = tuple[int, ...]


class Kernel(NamedTuple):
    family: str
    sizes: Sizes


def _grid(*axes: Sizes, most_work: float) -> list[Sizes]:
    every = itertools.product(*axes)
    return [sizes for sizes in every if math.prod(sizes) <= most_work]


_WIDTHS = (16, 128, 512, 2048)
_GRADIENTS = _grid((196, 12544), (72, 1152), (16, 128), most_work=2e8)
# Ops that work in place are timed at these numbers of elements. The others are
# also timed past 32 MiB, where each new buffer is pages that the system zeroes.
_IN_PLACE: list[Sizes] = [(2**power,) for power in (10, 14, 16, 18, 20, 22)]
_NEW_BUFFER = [*_IN_PLACE, (10 * 2**20,)]

GRIDS: dict[str, list[Sizes]] = {
    # Rows, inner size, columns.
    "matmul": _grid((2, 8, 32, 128, 1024), _WIDTHS, _WIDTHS, most_work=6e8),
    # Inner size, columns.
    "matvec": _grid(
        (32, 128, 256, 1024, 8192), (16, 128, 384, 1024, 4096), most_work=4e7
    ),
    "fused_matvec": _grid(
        (32, 128, 512, 4096), (16, 128, 384, 1024, 4096), most_work=4e7
    ),
    # As matmul, and with its bias.
    "fused_matmul": _grid(
        (4, 16, 256), (64, 256, 1024, 4096), (32, 384, 4096), most_work=3e8
    ),
    # Batch, rows, inner size, columns, with one matrix for the whole batch.
    "broadcast_matmul": _grid(
        (1, 8), (32, 256), (64, 512), (64, 512), most_work=2e8
    ),
    # Batch, rows, inner size, columns.
    "batched_matmul": _grid(
        (4, 64), (16, 256), (32, 128), (32, 128), most_work=2e8
    ),
    # Output positions, multiply-adds for each output element, output channels.
    "pointwise": _grid(
        (49, 784, 12544, 100352),
        (16, 128, 1024),
        (16, 128, 1024),
        most_work=5e8,
    ),
    "convolution": _grid(
        (49, 784, 12544, 50176),
        (27, 144, 576, 4608),
        (16, 64, 512),
        most_work=1e9,
    ),
    "convolution_3d": _grid((512, 32768), (27, 432), (16, 64), most_work=3e8),
    "input_gradient": _GRADIENTS,
    "filter_gradient": _GRADIENTS,
    "depthwise": _grid(
        (49, 784, 12544, 100352), (9, 25), (32, 512), most_work=9e7
    ),
    # Elements.
    "elementwise": _IN_PLACE,
    "binary": _IN_PLACE,
    "broadcast": _IN_PLACE,
    "bias": _IN_PLACE,
    "transcendental": _IN_PLACE,
    "error_function": _IN_PLACE,
    "power": _NEW_BUFFER,
    "batch_norm": _IN_PLACE,
    "softmax": _IN_PLACE,
    "reduction": _NEW_BUFFER,
    "row_reduction": _NEW_BUFFER,
    "max_pool": _NEW_BUFFER,
    "average_pool": _NEW_BUFFER,
    "pad": _NEW_BUFFER,
    "transpose": _NEW_BUFFER,
    "scatter": _NEW_BUFFER,
    "copy": _NEW_BUFFER,
}
# Other dtypes are timed at one size of each family, and their times are scaled
# from float32's. A size of each family that has several:
_TYPICAL: dict[str, Sizes] = {
    "matmul": (32, 512, 512),
    "matvec": (1024, 384),
    "fused_matvec": (512, 512),
    "fused_matmul": (16, 1024, 384),
    "broadcast_matmul": (1, 256, 512, 64),
    "batched_matmul": (4, 256, 32, 128),
    "pointwise": (784, 128, 128),
    "convolution": (784, 576, 64),
    "convolution_3d": (512, 432, 16),
    "input_gradient": (196, 1152, 128),
    "filter_gradient": (196, 1152, 128),
    "depthwise": (784, 9, 512),
}
_TYPICAL_ELEMENTS = (2**18,)
_PRODUCTS = ["matmul", "matvec", "pointwise", "convolution"]
_FAMILIES_BY_DTYPE = {
    "float16": list(GRIDS),
    "bfloat16": list(GRIDS),
    "float64": [*_PRODUCTS, "binary", "transcendental"],
    "int8": ["matmul", "matvec", "binary", "broadcast", "max_pool", "copy"],
    "quint8": _PRODUCTS,  # it stands for all quantized types
}
# A device file may lack these, and the other family is then taken.
FALLBACKS = {"fused_matmul": "matmul", "broadcast_matmul": "matmul"}
NO_ARITHMETIC = {"pad", "transpose", "scatter", "copy"}
LITTLE_ARITHMETIC = {"elementwise", "binary", "broadcast", "bias", "batch_norm"}

_OP_TYPES = {
    "pad": any_of(
        r"(Mirror)?Pad(V2)? SpaceTo\w+ BatchToSpace\w* DepthToSpace Tile"
    ),
    "error_function": any_of(
        "Erfc? Lgamma Digamma Sin Cos Tan Softplus Log1p Expm1"
    ),
    "transcendental": any_of(
        "Sigmoid Tanh Exp Log Sqrt Rsqrt Elu Selu _MklSwish"
    ),
    "power": any_of(
        r"Pow Resize(Bi\w+|Area) (Stateless)?(Random|Truncated)\w+"
    ),
    "batch_norm": any_of(r"_?FusedBatchNorm\w* _MklLayerNorm"),
    "softmax": any_of(r"\w*Softmax\w*"),
    "bias": any_of("BiasAdd(V1)?"),
}
_REDUCTIONS = {"Sum", "Mean", "Max", "Min", "Prod", "ArgMax", "BiasAddGrad"}
_ELEMENTWISE = {*op_lists.ELEMENTWISE, "Cast", "Select", "SelectV2"}
_FILLS_A_LIST = {"TensorListFromTensor", "TensorArrayScatterV3"}


def kernels_by_dtype() -> dict[str, list[Kernel]]:
    """All that a calibration times."""
    kernels = {
        "float32": [
            Kernel(family, sizes)
            for family, grid in GRIDS.items()
            for sizes in grid
        ]
    }
    for dtype, families in _FAMILIES_BY_DTYPE.items():
        kernels[dtype] = [
            Kernel(family, _TYPICAL.get(family, _TYPICAL_ELEMENTS))
            for family in families
        ]
    return kernels


def _last_size(shape: Sizes) -> int:
    return shape[-1] if shape else 1


def _convolution(
    op: str, macs: int, inputs: list[Sizes], output: Sizes
) -> Kernel:
    forward_output = inputs[2] if "Backprop" in op else output
    positions = math.prod(forward_output[:-1])
    channels = _last_size(forward_output)
    taps = max(1, macs // max(1, positions * channels))
    if "Depthwise" in op:
        family = "depthwise"
    elif "BackpropFilter" in op:
        family = "filter_gradient"
    elif "Backprop" in op:
        family = "input_gradient"
    elif "3D" in op:
        family = "convolution_3d"
    else:
        is_one_by_one = math.prod(inputs[1][:-2]) == 1
        is_unstrided = inputs[0][:-1] == output[:-1]
        if is_one_by_one and is_unstrided:
            family = "pointwise"
        else:
            family = "convolution"
    return Kernel(family, (positions, taps, channels))


def _product_batch(inputs: list[Sizes], output: Sizes) -> int:
    """Only when both operands have it does a leading dimension make a batch."""
    if len(inputs) < 2 or len(inputs[0]) < 3 or len(inputs[1]) < 3:
        return 1
    batch = 1
    for first, second, size in zip(*inputs[:2], output[:-2], strict=False):
        if first != size or second != size:
            break
        batch *= size
    return batch


def _product(op: str, macs: int, inputs: list[Sizes], output: Sizes) -> Kernel:
    batch = _product_batch(inputs, output)
    columns = _last_size(output)
    rows = max(1, math.prod(output[:-1]) // batch)
    inner = max(1, macs // (batch * rows * columns))
    if batch > 1:
        return Kernel("batched_matmul", (batch, rows, inner, columns))
    if "BatchMatMul" in op and len(output) > 2 and output[-2] > 1:
        sizes = (rows // output[-2], output[-2], inner, columns)
        return Kernel("broadcast_matmul", sizes)
    if rows > 1 and columns > 1:
        family = "fused_matmul" if "Fused" in op else "matmul"
        return Kernel(family, (rows, inner, columns))
    family = "fused_matvec" if "Fused" in op else "matvec"
    return Kernel(family, (inner, rows * columns))


def _elementwise(op: str, inputs: list[Sizes], made: int) -> Kernel:
    counts = [math.prod(shape) for shape in inputs]
    if op != "Fill" and any(1 < count < made for count in counts):
        return Kernel("broadcast", (made,))
    family = "binary" if counts.count(made) > 1 else "elementwise"
    return Kernel(family, (made,))


def classify(record: Record) -> Kernel:
    """The family nearest to one run of this op, and its sizes there."""
    op = record.type
    runs = record.runs or 1
    inputs = [shape or () for shape in record.input_shapes] or [()]
    outputs = [shape or () for shape in record.output_shapes]
    output = outputs[0] if outputs else ()
    if record.macs and "Conv" in op:
        return _convolution(op, record.macs // runs, inputs, output)
    if record.macs:
        return _product(op, record.macs // runs, inputs, output)

    taken = math.prod(inputs[0])
    made = math.prod(output)
    for family, pattern in _OP_TYPES.items():
        if pattern.fullmatch(op):
            return Kernel(family, (taken if family == "softmax" else made,))
    if "Pool" in op:  # the benchmark does 9 / 4 operations an element
        elements = max(taken, record.flops // runs * 4 // 9)
        family = "max_pool" if "Max" in op else "average_pool"
        return Kernel(family, (elements,))
    if op in _REDUCTIONS:
        by_row = made * _last_size(inputs[0]) == taken
        return Kernel("row_reduction" if by_row else "reduction", (taken,))
    if op == "Transpose":
        keeps_rows = inputs[0][-1:] == output[-1:]
        return Kernel("transpose" if keeps_rows else "scatter", (made,))
    if op in _ELEMENTWISE or op == "Fill":
        return _elementwise(op, inputs, made)
    if record.flops:
        return Kernel("binary", (record.flops // runs,))

    if op in _FILLS_A_LIST:
        copied = max(math.prod(shape) for shape in inputs)
    else:
        copied = sum(math.prod(shape) for shape in outputs)
    # The benchmark writes its input twice.
    return Kernel("copy", (copied // 2,))
