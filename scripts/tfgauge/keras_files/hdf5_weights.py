"""Keras's two layouts of weights in HDF5, in one file or in shards."""

import re
from collections import Counter
from collections.abc import Callable

from tfgauge.checkpoints import keras_shards
from tfgauge.checkpoints.hdf5_contents import listed
from tfgauge.checkpoints.hdf5_store import H5Store
from tfgauge.keras_files.stored import (
    Group,
    StoredArray,
    StoredWeights,
    array_in,
)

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
    for store in keras_shards.open_shards(index_path):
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
