"""The families of kernels: which one an op is, and how each is benchmarked.

A family's speed depends on a few sizes, whose product is its work. The
families, their sizes and their order are part of the device file's format.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.count import op_lists
from tfgauge.count.records import Record

Sizes = tuple[int, ...]
# Makes an op from tf, the op before it (or None), a maker of inputs, and sizes.
Maker = Callable[..., Any]
_ELEMENTS: list[Sizes] = [(2**n,) for n in (10, 14, 16, 18, 20, 22)]
_ONES = [1, 1, 1, 1]


def _grid(most: float, *axes: Sizes) -> list[Sizes]:
    return [s for s in itertools.product(*axes) if math.prod(s) <= most]


def _image(positions: int, channels: int) -> list[int]:
    side = min(math.isqrt(positions), 112)
    return [positions // side**2, side, side, channels]


def _boxes(elements: int) -> list[int]:
    side = min(math.isqrt(elements // 64), 64)
    side = 2 ** int(math.log2(side))
    return [elements // 64 // side**2, side, side, 64]


def _convolution(kernel: int) -> Maker:
    def make(
        tf: Any, last: Any, new: Any, positions: int, taps: int, out: int
    ) -> Any:
        channels = taps // kernel**2
        weights = new([kernel, kernel, channels, out])
        return tf.nn.conv2d(
            new(_image(positions, channels)), weights, 1, "SAME"
        )

    return make


def _gradient(of_filter: bool) -> Maker:
    def make(
        tf: Any, last: Any, new: Any, positions: int, taps: int, out: int
    ) -> Any:
        image, kernel = _image(positions, taps // 9), [3, 3, taps // 9, out]
        back, nn = new(_image(positions, out)), tf.compat.v1.nn
        if of_filter:
            return nn.conv2d_backprop_filter(
                new(image), kernel, back, _ONES, "SAME"
            )
        return nn.conv2d_backprop_input(image, new(kernel), back, _ONES, "SAME")

    return make


def _volume(
    tf: Any, last: Any, new: Any, positions: int, taps: int, out: int
) -> Any:
    side = round(positions ** (1 / 3))
    x, weights = (
        new([1, side, side, side, taps // 27]),
        new([3, 3, 3, taps // 27, out]),
    )
    return tf.nn.conv3d(x, weights, [1] * 5, "SAME")


def _depthwise(
    tf: Any, last: Any, new: Any, positions: int, taps: int, channels: int
) -> Any:
    weights = new([math.isqrt(taps)] * 2 + [channels, 1])
    return tf.nn.depthwise_conv2d(
        new(_image(positions, channels)), weights, _ONES, "SAME"
    )


def _on_boxes(
    op: Callable[..., Any], in_place: bool = False
) -> tuple[Maker, list[Sizes]]:
    """An op on [batch, h, w, 64]. In place, it takes the one before it, whose
    buffer it can reuse as it would in a model."""

    def make(tf: Any, last: Any, new: Any, elements: int) -> Any:
        reuse = in_place and last is not None
        return op(tf, last if reuse else new(_boxes(elements)), new)

    # Each new buffer of over 32 MiB is fresh pages, which the system zeroes.
    return make, _ELEMENTS + [(10 * 2**20,)] * (not in_place)


def _batch_norm(tf: Any, x: Any, new: Any) -> Any:
    moments = [new([64]) for _ in range(4)]
    return tf.compat.v1.nn.fused_batch_norm(x, *moments, is_training=False)[0]


def _dense(tf: Any, last: Any, new: Any, inner: int, width: int) -> Any:
    """One row through a product with its bias, as Grappler fuses them."""
    value = tf.compat.v1.AttrValue
    attrs = {
        "num_args": value(i=1),
        "fused_ops": value(list={"s": [b"BiasAdd"]}),
    }
    inputs = [new([1, inner]), new([inner, width]), new([width])]
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(
        "_FusedMatMul", inputs, name="dense", attrs=attrs | {"T": value(type=1)}
    ).outputs[0]


_WIDTHS = (16, 128, 512, 2048)
FAMILIES: dict[str, tuple[Maker, list[Sizes]]] = {
    "matmul": (
        lambda tf, _, new, m, k, n: tf.matmul(new([m, k]), new([k, n])),
        _grid(6e8, (2, 8, 32, 128, 1024), _WIDTHS, _WIDTHS),
    ),
    "matvec": (
        lambda tf, _, new, k, n: tf.matmul(new([1, k]), new([k, n])),
        _grid(4e7, (32, 128, 256, 1024, 8192), (16, 128, 384, 1024, 4096)),
    ),
    "fused_matvec": (_dense, _grid(4e7, (64, 512, 4096), (16, 512, 4096))),
    "batched_matmul": (
        lambda tf, _, new, b, m, k, n: tf.matmul(
            new([b, m, k]), new([b, k, n])
        ),
        _grid(2e8, (4, 64), (16, 256), (32, 128), (32, 128)),
    ),
    "pointwise": (
        _convolution(1),
        _grid(5e8, (49, 784, 12544, 100352), (16, 128, 1024), (16, 128, 1024)),
    ),
    "convolution": (
        _convolution(3),
        _grid(
            1e9, (49, 784, 12544, 50176), (27, 144, 576, 4608), (16, 64, 512)
        ),
    ),
    "convolution_3d": (_volume, _grid(3e8, (512, 32768), (27, 432), (16, 64))),
    "input_gradient": (
        _gradient(False),
        _grid(2e8, (196, 12544), (72, 1152), (16, 128)),
    ),
    "filter_gradient": (
        _gradient(True),
        _grid(2e8, (196, 12544), (72, 1152), (16, 128)),
    ),
    "depthwise": (
        _depthwise,
        _grid(9e7, (49, 784, 12544, 100352), (9, 25), (32, 512)),
    ),
    "elementwise": _on_boxes(lambda tf, x, new: tf.nn.relu(x), True),
    "binary": _on_boxes(lambda tf, x, new: x + new(x.shape), True),
    "broadcast": _on_boxes(lambda tf, x, new: x + new([64]), True),
    "bias": _on_boxes(lambda tf, x, new: tf.nn.bias_add(x, new([64])), True),
    "transcendental": _on_boxes(lambda tf, x, new: tf.sigmoid(x), True),
    "error_function": _on_boxes(lambda tf, x, new: tf.math.erfc(x), True),
    "power": _on_boxes(lambda tf, x, new: tf.pow(x, 1.5)),
    "batch_norm": _on_boxes(_batch_norm, True),
    "softmax": _on_boxes(lambda tf, x, new: tf.nn.softmax(x), True),
    "reduction": _on_boxes(lambda tf, x, new: tf.reduce_mean(x, [1, 2])),
    "row_reduction": _on_boxes(lambda tf, x, new: tf.reduce_mean(x, -1)),
    "max_pool": _on_boxes(lambda tf, x, new: tf.nn.max_pool2d(x, 3, 2, "SAME")),
    "average_pool": _on_boxes(
        lambda tf, x, new: tf.nn.avg_pool2d(x, 3, 2, "SAME")
    ),
    "pad": _on_boxes(
        lambda tf, x, new: tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])
    ),
    "transpose": _on_boxes(lambda tf, x, new: tf.transpose(x, [0, 2, 1, 3])),
    "scatter": _on_boxes(lambda tf, x, new: tf.transpose(x, [0, 3, 1, 2])),
    "copy": _on_boxes(lambda tf, x, new: tf.concat([x, x], -1)),
}
COPIES = {"pad", "transpose", "scatter", "copy"}  # they do no arithmetic
STREAMS = {"elementwise", "binary", "broadcast", "bias", "batch_norm"}  # little
_BY_NAME = {
    r"(Mirror)?Pad(V2)?|SpaceTo\w+|BatchToSpace\w*|DepthToSpace|Tile": "pad",
    r"Erfc?|Lgamma|Digamma|Sin|Cos|Tan|Softplus|Log1p|Expm1": "error_function",
    r"Sigmoid|Tanh|Exp|Log|R?[sS]qrt|Elu|Selu|_MklSwish": "transcendental",
    r"Pow|Resize(Bi\w+|Area)|(Stateless)?(Random|Truncated)\w+": "power",
    r"_?FusedBatchNorm\w*|_MklLayerNorm": "batch_norm",
    r"\w*Softmax\w*": "softmax",
    r"BiasAdd(V1)?": "bias",
}


def cases() -> Iterator[tuple[str, Maker, Sizes]]:
    for family, (make, grid) in FAMILIES.items():
        yield from ((family, make, sizes) for sizes in grid)


def _product(
    record: Record, macs: int, out: Sizes, inputs: list[Sizes]
) -> tuple[str, Sizes]:
    """The family and sizes of an op that has multiply-adds."""
    kind = record.type
    if "Conv" in kind:
        result = inputs[2] if "Backprop" in kind else out
        positions, width = math.prod(result[:-1]), (result or (1,))[-1]
        sizes = positions, max(1, macs // max(1, positions * width)), width
        if "Depthwise" in kind:
            return "depthwise", sizes
        if "Backprop" in kind:
            return (
                f"{'filter' if 'Filter' in kind else 'input'}_gradient",
                sizes,
            )
        if "3D" in kind:
            return "convolution_3d", sizes
        flat = math.prod(inputs[1][:-2]) == 1 and inputs[0][:-1] == out[:-1]
        return "pointwise" if flat else "convolution", sizes
    # Only when both operands have it does a leading dimension make a batch.
    batch = 1
    for a, b, n in zip(*inputs[:2], out[:-2], strict=False):
        if not a == b == n or min(map(len, inputs[:2])) < 3:
            break
        batch *= n
    columns = (out or (1,))[-1]
    rows = max(1, math.prod(out[:-1]) // batch)
    inner = max(1, macs // (batch * rows * columns))
    if batch > 1:
        return "batched_matmul", (batch, rows, inner, columns)
    if 1 in (rows, columns):
        return "fused_" * ("Fused" in kind) + "matvec", (inner, rows * columns)
    return "matmul", (rows, inner, columns)


def classify(record: Record) -> tuple[str, Sizes]:
    """The family nearest to one run of this op, and its sizes there."""
    kind, runs = record.type, record.runs or 1
    inputs = [shape or () for shape in record.input_shapes] or [()]
    out = (record.output_shapes or (None,))[0] or ()
    size, taken = math.prod(out), math.prod(inputs[0])
    if record.macs:
        return _product(record, record.macs // runs, out, inputs)
    for pattern, family in _BY_NAME.items():
        if re.fullmatch(pattern, kind):
            return family, (taken if family == "softmax" else size,)
    if "Pool" in kind:  # the benchmark does 9 / 4 operations an element
        work = max(taken, record.flops // runs * 4 // 9)
        return "max_pool" if "Max" in kind else "average_pool", (work,)
    if kind in ("Sum", "Mean", "Max", "Min", "Prod", "ArgMax", "BiasAddGrad"):
        rows = size * (inputs[0] or (1,))[-1] == taken
        return "row_reduction" if rows else "reduction", (taken,)
    if kind == "Transpose":
        return "transpose" if inputs[0][-1:] == out[-1:] else "scatter", (size,)
    if kind in op_lists.ELEMENTWISE or kind in (
        "Cast",
        "Select",
        "SelectV2",
        "Fill",
    ):
        counts = [math.prod(shape) for shape in inputs]
        if any(1 < count < size for count in counts) and kind != "Fill":
            return "broadcast", (size,)
        return "binary" if counts.count(size) > 1 else "elementwise", (size,)
    if record.flops:
        return "binary", (record.flops // runs,)
    if kind in ("TensorListFromTensor", "TensorArrayScatterV3"):
        return "copy", (max(map(math.prod, inputs)) // 2,)
    made = sum(math.prod(shape or ()) for shape in record.output_shapes)
    return "copy", (made // 2,)  # the benchmark writes its input twice
