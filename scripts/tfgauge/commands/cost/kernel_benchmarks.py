"""The graphs that a calibration times: one for each kernel, and the overheads.

This file imports TensorFlow, so it is imported only when it is needed.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfgauge.base import tensor_types
from tfgauge.base.tensor_types import numpy_dtype
from tfgauge.commands.cost.kernel_families import Kernel, Sizes

TfTensor = Any
v1 = tf.compat.v1

CHAIN_LENGTH = 300
LOOP_ITERATIONS = 200
NODES_AN_ITERATION = 9

_CHANNELS = 64  # of the images that ops without multiply-adds are timed on
_NO_STRIDE = [1, 1, 1, 1]


class KernelInputs:
    """The inputs of a series of copies of one op, which all share them."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.previous: TfTensor = None  # the result of the last copy
        self._constants: dict[tuple[str, Sizes], TfTensor] = {}

    def get(self, role: str, *shape: int, dtype: str = "") -> TfTensor:
        if (role, shape) not in self._constants:
            dtype = dtype or self.dtype
            value = 0.5 if "float" in dtype else np.ones((), numpy_dtype(dtype))
            with tf.control_dependencies(None):
                self._constants[role, shape] = tf.constant(value, dtype, shape)
        return self._constants[role, shape]

    def image(self, role: str, positions: int, channels: int) -> TfTensor:
        return self.get(role, *_image_shape(positions, channels))

    def block(self, elements: int) -> TfTensor:
        """A batch of square images with this many elements in all."""
        positions = elements // _CHANNELS
        side = 2 ** int(math.log2(min(math.isqrt(positions), 64)))
        return self.get("x", positions // side**2, side, side, _CHANNELS)

    def reusable(self, elements: int) -> TfTensor:
        """The last result, whose buffer an op can reuse as in a model."""
        return self.block(elements) if self.previous is None else self.previous


def _image_shape(positions: int, channels: int) -> list[int]:
    side = min(math.isqrt(positions), 112)
    return [positions // side**2, side, side, channels]


# Ops with multiply-adds. Their arguments are the sizes in kernel_families.py.


def _matmul(
    inputs: KernelInputs, rows: int, inner: int, columns: int
) -> TfTensor:
    x = inputs.get("x", rows, inner)
    w = inputs.get("w", inner, columns)
    if inputs.dtype == "int8":
        return tf.raw_ops.BatchMatMulV3(x=x, y=w, Tout=tf.int32)
    return x @ w


def _matvec(inputs: KernelInputs, inner: int, columns: int) -> TfTensor:
    return _matmul(inputs, 1, inner, columns)


def _fused_matmul(
    inputs: KernelInputs, rows: int, inner: int, columns: int
) -> TfTensor:
    """A product with its bias, as Grappler fuses them."""
    operands = [
        inputs.get("x", rows, inner),
        inputs.get("w", inner, columns),
        inputs.get("bias", columns),
    ]
    attrs = {
        "num_args": v1.AttrValue(i=1),
        "fused_ops": v1.AttrValue(list={"s": [b"BiasAdd"]}),
        "T": v1.AttrValue(type=tensor_types.NUMBERS[inputs.dtype]),
    }
    graph = v1.get_default_graph()
    op = graph.create_op("_FusedMatMul", operands, name="dense", attrs=attrs)
    return op.outputs[0]


def _fused_matvec(inputs: KernelInputs, inner: int, columns: int) -> TfTensor:
    return _fused_matmul(inputs, 1, inner, columns)


def _broadcast_matmul(
    inputs: KernelInputs, batch: int, rows: int, inner: int, columns: int
) -> TfTensor:
    x = inputs.get("x", batch, rows, inner)
    return tf.raw_ops.BatchMatMulV2(x=x, y=inputs.get("w", inner, columns))


def _batched_matmul(
    inputs: KernelInputs, batch: int, rows: int, inner: int, columns: int
) -> TfTensor:
    x = inputs.get("x", batch, rows, inner)
    return x @ inputs.get("w", batch, inner, columns)


def _convolution(
    inputs: KernelInputs, positions: int, taps: int, filters: int, side: int = 3
) -> TfTensor:
    channels = taps // side**2
    kernel = inputs.get("w", side, side, channels, filters)
    return tf.nn.conv2d(
        inputs.image("x", positions, channels), kernel, 1, "SAME"
    )


def _convolution_3d(
    inputs: KernelInputs, positions: int, taps: int, filters: int
) -> TfTensor:
    side = round(positions ** (1 / 3))
    channels = taps // 27
    volume = inputs.get("x", 1, side, side, side, channels)
    kernel = inputs.get("w", 3, 3, 3, channels, filters)
    return tf.nn.conv3d(volume, kernel, [1] * 5, "SAME")


def _input_gradient(
    inputs: KernelInputs, positions: int, taps: int, filters: int
) -> TfTensor:
    channels = taps // 9
    return v1.nn.conv2d_backprop_input(
        _image_shape(positions, channels),
        inputs.get("w", 3, 3, channels, filters),
        inputs.image("gradient", positions, filters),
        _NO_STRIDE,
        "SAME",
    )


def _filter_gradient(
    inputs: KernelInputs, positions: int, taps: int, filters: int
) -> TfTensor:
    channels = taps // 9
    return v1.nn.conv2d_backprop_filter(
        inputs.image("x", positions, channels),
        [3, 3, channels, filters],
        inputs.image("gradient", positions, filters),
        _NO_STRIDE,
        "SAME",
    )


def _depthwise(
    inputs: KernelInputs, positions: int, taps: int, channels: int
) -> TfTensor:
    side = math.isqrt(taps)
    kernel = inputs.get("w", side, side, channels, 1)
    image = inputs.image("x", positions, channels)
    return tf.nn.depthwise_conv2d(image, kernel, _NO_STRIDE, "SAME")


_WITH_MACS: dict[str, Callable[..., TfTensor]] = {
    "matmul": _matmul,
    "matvec": _matvec,
    "fused_matvec": _fused_matvec,
    "fused_matmul": _fused_matmul,
    "broadcast_matmul": _broadcast_matmul,
    "batched_matmul": _batched_matmul,
    "pointwise": functools.partial(_convolution, side=1),
    "convolution": _convolution,
    "convolution_3d": _convolution_3d,
    "input_gradient": _input_gradient,
    "filter_gradient": _filter_gradient,
    "depthwise": _depthwise,
}


def _quantized_matmul(
    inputs: KernelInputs, rows: int, inner: int, columns: int
) -> TfTensor:
    return tf.raw_ops.QuantizedMatMul(
        a=inputs.get("x", rows, inner),
        b=inputs.get("w", inner, columns),
        min_a=0.0,
        max_a=1.0,
        min_b=0.0,
        max_b=1.0,
    ).out


def _quantized_convolution(
    inputs: KernelInputs, positions: int, taps: int, filters: int, side: int = 3
) -> TfTensor:
    channels = taps // side**2
    return tf.raw_ops.QuantizedConv2D(
        input=inputs.image("x", positions, channels),
        filter=inputs.get("w", side, side, channels, filters),
        min_input=0.0,
        max_input=1.0,
        min_filter=0.0,
        max_filter=1.0,
        strides=_NO_STRIDE,
        padding="SAME",
    ).output


_QUANTIZED: dict[str, Callable[..., TfTensor]] = {
    "matmul": _quantized_matmul,
    "matvec": lambda inputs, *sizes: _quantized_matmul(inputs, 1, *sizes),
    "pointwise": functools.partial(_quantized_convolution, side=1),
    "convolution": _quantized_convolution,
}


# The other ops, each on a block of images x.


def _batch_norm(x: TfTensor, inputs: KernelInputs) -> TfTensor:
    roles = ["scale", "offset", "mean", "variance"]
    vectors = [inputs.get(role, _CHANNELS, dtype="float32") for role in roles]
    return v1.nn.fused_batch_norm(x, *vectors, is_training=False)[0]


_IN_PLACE: dict[str, Callable[[TfTensor, KernelInputs], TfTensor]] = {
    "elementwise": lambda x, inputs: tf.nn.relu(x),
    "binary": lambda x, inputs: x + inputs.get("y", *x.shape),
    "broadcast": lambda x, inputs: x + inputs.get("y", _CHANNELS),
    "bias": lambda x, inputs: tf.nn.bias_add(x, inputs.get("y", _CHANNELS)),
    "transcendental": lambda x, inputs: tf.sigmoid(x),
    "error_function": lambda x, inputs: tf.math.erfc(x),
    "batch_norm": _batch_norm,
    "softmax": lambda x, inputs: tf.nn.softmax(x),
}
_INTO_NEW_BUFFER: dict[str, Callable[[TfTensor], TfTensor]] = {
    "power": lambda x: tf.pow(x, 1.5),
    "reduction": lambda x: tf.reduce_mean(x, [1, 2]),
    "row_reduction": lambda x: tf.reduce_mean(x, -1),
    "max_pool": lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
    "average_pool": lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "pad": lambda x: tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]),
    "transpose": lambda x: tf.transpose(x, [0, 2, 1, 3]),
    "scatter": lambda x: tf.transpose(x, [0, 3, 1, 2]),
    "copy": lambda x: tf.concat([x, x], -1),
}


def _one_copy(kernel: Kernel, inputs: KernelInputs) -> TfTensor:
    family, sizes = kernel
    if inputs.dtype == "quint8":
        return _QUANTIZED[family](inputs, *sizes)
    if family in _WITH_MACS:
        return _WITH_MACS[family](inputs, *sizes)
    if family in _IN_PLACE:
        return _IN_PLACE[family](inputs.reusable(*sizes), inputs)
    return _INTO_NEW_BUFFER[family](inputs.block(*sizes))


def series(kernel: Kernel, count: int, dtype: str = "float32") -> TfTensor:
    """`count` copies of a kernel, each of which waits for the last."""
    inputs = KernelInputs(dtype)
    inputs.previous = _one_copy(kernel, inputs)
    for _ in range(count - 1):
        with tf.control_dependencies([inputs.previous]):
            inputs.previous = _one_copy(kernel, inputs)
    return inputs.previous


def probe() -> TfTensor:
    """A few milliseconds of the usual kinds of work. Its time is the machine's
    speed. Device files hold that time, so this graph must never change."""
    inputs = KernelInputs("float32")
    x = inputs.image("x", 784, 64)
    for block in range(2):
        x = tf.nn.conv2d(x, inputs.get(f"w{block}", 3, 3, 64, 64), 1, "SAME")
        x = tf.nn.conv2d(tf.tanh(x), inputs.get("up", 1, 1, 64, 256), 1, "SAME")
        x = tf.tanh(x * inputs.get("scale", 256) + inputs.get("shift", 256))
        x = tf.nn.conv2d(x, inputs.get("down", 1, 1, 256, 64), 1, "SAME")
    x = tf.reshape(x, [-1, 256])[:8]
    for _ in range(20):
        x = tf.sigmoid(x @ inputs.get("recurrent", 256, 256))
    return x


# Graphs whose time is all overhead.


def one_op() -> TfTensor:
    return -tf.constant(1.0)


def chain_of_ops() -> TfTensor:
    x = tf.constant([0.5])
    for _ in range(CHAIN_LENGTH):
        x = tf.raw_ops.Neg(x=x)
    return x


def chain_of_views() -> TfTensor:
    x = tf.constant([0.5])
    shape = tf.constant([1])
    for _ in range(CHAIN_LENGTH):
        x = tf.raw_ops.Reshape(tensor=x, shape=shape)
    return x


def counting_loop() -> TfTensor:
    was_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()  # Switch and Merge, as in a job's graph
    try:
        return v1.while_loop(
            lambda i: i < LOOP_ITERATIONS, lambda i: i + 1, [0]
        )
    finally:
        if was_v2:
            v1.enable_control_flow_v2()
