"""The weights that a Keras file lists, in each of its layouts."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field

import numpy as np

from tfgauge.base.tensor_types import Array
from tfgauge.readers.checkpoints import hdf5
from tfgauge.readers.checkpoints.hdf5 import H5Store, listed
from tfgauge.readers.checkpoints.store import Store
from tfgauge.readers.keras.network import LayerSpec

# The weights in a file, listed by layer. No value is read until asked for.


@dataclasses.dataclass(eq=False)
class StoredArray:
    name: str
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]


def array_in(store: Store, key: str, name: str) -> StoredArray:
    tensor = store.tensors[key]
    read = functools.partial(store.load, key)
    return StoredArray(name, tensor.shape, tensor.dtype, read)


@dataclasses.dataclass(eq=False)
class Group:
    """What the .keras format stores of one object, with its attributes."""

    arrays: list[StoredArray] = field(default_factory=list)
    children: dict[str, Group] = field(default_factory=dict)
    layer_name: str = ""  # the user's, which newer versions store
    vocabulary: Callable[[], bytes] | None = None

    def at(self, path: list[str]) -> Group:
        """The group at this path, which is made if it is not there."""
        group = self
        for name in path:
            group = group.children.setdefault(name, Group())
        return group

    def walk(self) -> Iterator[Group]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def all_arrays(self) -> list[StoredArray]:
        return [array for group in self.walk() for array in group.arrays]


@dataclasses.dataclass
class StoredWeights:
    """One of `tree`, `by_layer` and `named` is set, as the format has it."""

    path: str
    tree: Group | None = None  # .keras and .weights.h5
    by_layer: dict[str, list[StoredArray]] | None = None  # the older .h5
    named: list[StoredArray] | None = None  # TF.js
    backend: str = ""
    why_absent: str = ""  # set if the arrays are listed, but have no data


# Keras's two layouts of weights in HDF5, in one file or in shards.

# What a compiled model stores beside its layers.
_TRAINING_STATE = re.compile(r"_?(optimizer|metrics|compile_\w+|loss_tracker)")


# The layout of .keras and .weights.h5: OBJECT/ATTRIBUTE/.../vars/NUMBER.


def split_path(path: str) -> list[str]:
    """Some versions joined the parts with a backslash on Windows."""
    return [part for part in re.split(r"[\\/]", path) if part]


def _by_number(array: StoredArray) -> str:
    return split_path(array.name)[-1].zfill(12)


def _add_to_tree(root: Group, store: H5Store) -> None:
    for key in store.tensors:
        parts = split_path(key)
        if "vars" not in parts[:-1] or _TRAINING_STATE.fullmatch(parts[0]):
            continue
        group = root.at(parts[:-2])
        group.arrays.append(array_in(store, key, "/".join(parts)))
        group.arrays.sort(key=_by_number)
        group.layer_name = store.group_names.get(
            key.rpartition("/vars/")[0], ""
        )


# The older layout: LAYER/NAME, with attributes that list both in order.


def _joined(*paths: str) -> str:
    return "/".join(filter(None, "/".join(paths).split("/")))


def _layer_arrays(store: H5Store, group: str) -> list[StoredArray]:
    attributes = store.groups[group]
    names = listed(attributes, "weight_names")
    if "nb_params" in attributes:
        names = [f"param_{i}" for i in range(attributes["nb_params"])]
    return [array_in(store, _joined(group, name), name) for name in names]


def _by_layer(store: H5Store, top: str) -> dict[str, list[StoredArray]]:
    attributes = store.groups[top]
    names = listed(attributes, "layer_names")
    if "nb_layers" in attributes:  # as Keras 1.0 inherited it
        names = [f"layer_{i}" for i in range(attributes["nb_layers"])]
    if _joined(top, "top_level_model_weights") in store.groups:
        names.append("top_level_model_weights")
    return {name: _layer_arrays(store, _joined(top, name)) for name in names}


def list_weights(store: H5Store) -> StoredWeights:
    store.refuse_damage()
    weights = StoredWeights(store.path)
    top = "model_weights" if "model_weights" in store.groups else ""
    attributes = store.groups[top]
    if {"layer_names", "layer_names0", "nb_layers"}.isdisjoint(attributes):
        weights.tree = Group()
        _add_to_tree(weights.tree, store)
    else:
        weights.by_layer = _by_layer(store, top)
        weights.backend = str(attributes.get("backend", ""))
    return weights


def list_shards(index_path: str) -> StoredWeights:
    """The weights of a .weights.json, which says what file has each layer's."""
    tree = Group()
    for store in hdf5.open_shards(index_path):
        store.refuse_damage()
        _add_to_tree(tree, store)
    return StoredWeights(index_path, tree=tree)


def plain_name(name: str) -> str:
    """The versions of Keras differ in where they put a class's underscores.
    The one before a final number stays: block_1 is the second Block, and block1
    is the first Block1."""
    return re.sub(r"_(?!\d+$)", "", name).lower()


def item_names(
    classes: list[str], takes_two: Callable[[str], bool] = lambda name: False
) -> list[str]:
    """The plain name of each item's group, in a list of objects of these
    classes: dense, dense_1, conv2d, dense_2. An item may use up two numbers."""
    seen: Counter[str] = Counter()
    names = []
    for kind in map(plain_name, classes):
        names.append(plain_name(f"{kind}_{seen[kind]}") if seen[kind] else kind)
        seen[kind] += 2 if takes_two(names[-1]) else 1
    return names


# Weights as Keras 1 and the CuDNN layers stored them, in today's layout.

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
