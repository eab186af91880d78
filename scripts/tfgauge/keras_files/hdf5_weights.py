"""Keras's two layouts of weights in HDF5, in one file or in shards."""

import functools
import re
from typing import Any

from tfgauge.base.data_types import Array
from tfgauge.base.errors import Damaged, UserError
from tfgauge.checkpoints import keras_shards
from tfgauge.checkpoints.array_files import H5Store
from tfgauge.keras_files.stored import Group, StoredArray, StoredWeights

# What a compiled model stores beside its layers.
_TRAINING_STATE = re.compile(r"_?(optimizer|metrics|compile_\w+|loss_tracker)")


def text_of(value: Any) -> str:
    """An attribute's text, which h5py gives as bytes or as a string."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(value)


def _read(store: H5Store, key: str) -> Array:
    try:
        return store.array_once_closed(key)
    except Damaged as error:
        raise UserError(f"{key} in {store.path} is damaged: {error}.") from None


def _array(store: H5Store, key: str, name: str) -> StoredArray:
    tensor = store.tensors[key]
    read = functools.partial(_read, store, key)
    return StoredArray(name, tensor.shape, tensor.dtype, read)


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
        group.arrays.append(_array(store, key, "/".join(parts)))
        group.arrays.sort(key=_by_number)
        group.layer_name = store.group_names.get(
            key.rpartition("/vars/")[0], ""
        )


# The older layout: LAYER/NAME, with attributes that list both in order.


def _listed(group: Any, attribute: str) -> list[str]:
    """A long list is cut into attributes that are numbered from 0."""
    if attribute in group.attrs:
        return [text_of(name) for name in group.attrs[attribute]]
    names: list[str] = []
    number = 0
    while f"{attribute}{number}" in group.attrs:
        names += _listed(group, f"{attribute}{number}")
        number += 1
    return names


def _subgroup(group: Any, name: str) -> Any:
    """A group of this file: a link may lead to any file on the disk."""
    import h5py

    for part in filter(None, name.split("/")):
        if not isinstance(group.get(part, getlink=True), h5py.HardLink):
            raise KeyError(f"it has no group {name}")
        group = group[part]
    return group


def _layer_arrays(store: H5Store, group: Any) -> list[StoredArray]:
    names = _listed(group, "weight_names")
    if "nb_params" in group.attrs:
        names = [f"param_{i}" for i in range(group.attrs["nb_params"])]
    folder = group.name.lstrip("/")
    return [_array(store, f"{folder}/{name}", name) for name in names]


def _by_layer(store: H5Store, top: Any) -> dict[str, list[StoredArray]]:
    names = _listed(top, "layer_names")
    if "nb_layers" in top.attrs:  # as Keras 1.0 inherited it
        names = [f"layer_{i}" for i in range(top.attrs["nb_layers"])]
    if "top_level_model_weights" in top:
        names.append("top_level_model_weights")
    return {name: _layer_arrays(store, _subgroup(top, name)) for name in names}


def _list_open_file(store: H5Store) -> StoredWeights:
    weights = StoredWeights(store.path)
    top = store.file
    if "model_weights" in top:
        top = _subgroup(top, "model_weights")
    if {"layer_names", "layer_names0", "nb_layers"}.isdisjoint(top.attrs):
        weights.tree = Group()
        _add_to_tree(weights.tree, store)
    else:
        weights.by_layer = _by_layer(store, top)
        weights.backend = text_of(top.attrs.get("backend", ""))
    return weights


def list_weights(store: H5Store) -> StoredWeights:
    with store.file:
        return _list_open_file(store)


def list_shards(index_path: str) -> StoredWeights:
    """The weights of a .weights.json, which says what file has each layer's."""
    tree = Group()
    for store in keras_shards.open_shards(index_path):
        with store.file:
            _add_to_tree(tree, store)
    return StoredWeights(index_path, tree=tree)
