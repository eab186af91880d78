"""Weights as Keras 1 and the CuDNN layers stored them, in today's layout."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tfgauge.base.data_types import Array
from tfgauge.keras_files.network import LayerSpec
from tfgauge.keras_files.stored import StoredArray

Arrays = list[StoredArray]

SECOND_BIAS = "second_bias"  # of a CuDNNLSTM

# Keras 1 could store W, U and b for each gate. These are the places of its
# gates in today's order: an LSTM's were i, c, f, o, and are i, f, c, o.
_GATE_ORDER = {
    "LSTM": (0, 2, 1, 3),
    "ConvLSTM2D": (0, 2, 1, 3),
    "GRU": (0, 1, 2),
}
# How to transpose a kernel of Keras 1, by its layer and that one's data format.
_KERNEL_AXES = {
    ("Conv2D", "channels_first"): (2, 3, 1, 0),
    ("Conv3D", "channels_first"): (2, 3, 4, 1, 0),
    ("ConvLSTM2D", "channels_first"): (2, 3, 1, 0),
    ("SeparableConv2D", "channels_first"): (2, 3, 1, 0),
    ("Conv2DTranspose", "channels_first"): (2, 3, 0, 1),
    ("Conv2DTranspose", "channels_last"): (0, 1, 3, 2),
}


def _changed(
    array: StoredArray, shape: Sequence[int], change: Callable[[Array], Array]
) -> StoredArray:
    return StoredArray(
        array.name, tuple(shape), array.dtype, lambda: change(array.read())
    )


def _transposed(array: StoredArray, axes: tuple[int, ...]) -> StoredArray:
    if len(array.shape) != len(axes):  # a bias
        return array
    shape = [array.shape[axis] for axis in axes]
    return _changed(array, shape, lambda values: values.transpose(axes))


def _side_by_side(gates: Arrays) -> StoredArray:
    first = gates[0]
    shape = (*first.shape[:-1], sum(gate.shape[-1] for gate in gates))

    def read() -> Array:
        return np.concatenate([gate.read() for gate in gates], axis=-1)

    return StoredArray(first.name, shape, first.dtype, read)


def _join_gates(arrays: Arrays, order: tuple[int, ...]) -> Arrays:
    if len(arrays) != 3 * len(order):
        return arrays
    return [
        _side_by_side([arrays[3 * gate + part] for gate in order])
        for part in range(3)
    ]


def _conv_1d_kernel(spec: LayerSpec, kernel: StoredArray) -> StoredArray:
    """It was the kernel of a 2D convolution, with one column."""
    if len(kernel.shape) != 4:
        return kernel
    _, columns, _, filters = kernel.shape
    if (columns, filters) != (1, spec.settings.get("filters")):
        kernel = _transposed(kernel, (2, 3, 1, 0))
    shape = (kernel.shape[0], *kernel.shape[2:])
    return _changed(kernel, shape, lambda values: values[:, 0])


def _from_keras_1(spec: LayerSpec, arrays: Arrays) -> Arrays:
    """Most layouts are told by their shapes and not by the version, since
    models of Keras 2 were loaded with weights of Keras 1 too."""
    data_format = str(spec.settings.get("data_format"))
    axes = _KERNEL_AXES.get((spec.kind, data_format))
    if axes and spec.era == 1:
        arrays = [_transposed(array, axes) for array in arrays]
    if spec.kind == "Conv1D":
        return [_conv_1d_kernel(spec, array) for array in arrays]
    if spec.kind in _GATE_ORDER:
        return _join_gates(arrays, _GATE_ORDER[spec.kind])
    return arrays


def _from_cudnn(spec: LayerSpec, arrays: Arrays) -> Arrays:
    """cuDNN has each gate's matrix transposed in place, and two biases."""
    kernel, recurrent, bias = arrays
    gate_count = len(_GATE_ORDER[spec.kind])

    def untransposed(values: Array) -> Array:
        gates = np.hsplit(values, gate_count)
        return np.hstack([gate.reshape(gate.shape[::-1]).T for gate in gates])

    matrices = [_changed(m, m.shape, untransposed) for m in (kernel, recurrent)]
    half = bias.shape[0] // 2
    if spec.kind == "GRU":
        return [
            *matrices,
            _changed(bias, (2, half), lambda b: b.reshape(2, -1)),
        ]
    biases = [_changed(bias, (half,), lambda both: both[:half] + both[half:])]
    if spec.type == "CuDNNLSTM":
        zeros = functools.partial(np.zeros, half)
        biases.append(StoredArray(SECOND_BIAS, (half,), bias.dtype, zeros))
    return matrices + biases


def _has_cudnn_layout(spec: LayerSpec, arrays: Arrays) -> bool:
    """Keras let a plain layer load such weights too, and so goes by shapes."""
    if spec.kind not in ("LSTM", "GRU") or len(arrays) != 3:
        return False
    kernel, _, bias = arrays
    return len(kernel.shape) == 2 and bias.shape == (2 * kernel.shape[1],)


def _flipped(kernel: StoredArray) -> StoredArray:
    """Theano convolves where TensorFlow correlates."""
    axes = tuple(range(len(kernel.shape) - 2))
    return _changed(kernel, kernel.shape, lambda values: np.flip(values, axes))


def convert(spec: LayerSpec, arrays: Arrays, backend: str) -> Arrays:
    """One layer's arrays, as today's class of that layer has them."""
    arrays = _from_keras_1(spec, arrays)
    if _has_cudnn_layout(spec, arrays):
        arrays = _from_cudnn(spec, arrays)
    if backend == "theano" and spec.kind.startswith("Conv"):
        arrays = [_flipped(array) for array in arrays]
    return arrays
