"""Find each layer in the tree of a .keras or .weights.h5 file.

That tree mirrors the Python objects that were saved: a group for each
attribute, and in a list, one for each item, named after its class.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfgauge.keras_files.hdf5_weights import item_names, plain_name
from tfgauge.keras_files.stored import Group, StoredArray
from tfgauge.keras_layers.blocks import Block, TimeDistributedBlock
from tfgauge.keras_layers.keras_blocks import KerasBlock
from tfgauge.keras_layers.networks import NetworkBlock

_METRIC = re.compile(r"metric|loss|track|acc|mean|error|\bm[as]e\b")
_REPEATING = "_layer_checkpoint_dependencies"  # up to Keras 2.13
# The attributes under which the versions of Keras store a model's layers.
_LAYER_LISTS = (
    "layers",
    "_layers",
    _REPEATING,
    "operations",
    "_operations",
    "_self_tracked_trackables",
)


class Placed(NamedTuple):
    layer: Any  # of Keras
    group: Group


def _item_groups(
    classes: list[str], container: Group, repeats: bool = False
) -> list[Group | None]:
    """The group of each item of a list. One that `repeats` has each layer with
    weights twice."""
    groups = {
        plain_name(name): group for name, group in container.children.items()
    }

    def is_there_twice(name: str) -> bool:
        return repeats and name in groups and bool(groups[name].all_arrays())

    return [groups.get(name) for name in item_names(classes, is_there_twice)]


def _member_groups(block: NetworkBlock, group: Group) -> list[Group | None]:
    members = block.inner_blocks()
    classes = [member.spec.type for member in members]
    found: list[Group | None] = [None] * len(members)
    for name in _LAYER_LISTS:
        if name not in group.children:
            continue
        places = _item_groups(classes, group.children[name], name == _REPEATING)
        found = [one or other for one, other in zip(found, places, strict=True)]
    # A subclass of Functional has some layers under its own attributes.
    by_name = {child.layer_name: child for child in group.children.values()}
    return [
        place or by_name.get(member.spec.name)
        for member, place in zip(members, found, strict=True)
    ]


def of_blocks(block: Block, group: Group) -> Iterator[tuple[Block, Group]]:
    """Each block that has no blocks inside, with its group if it has one."""
    if isinstance(block, NetworkBlock):
        places = _member_groups(block, group)
        for member, place in zip(block.inner_blocks(), places, strict=True):
            if place is not None:
                yield from of_blocks(member, place)
    elif isinstance(block, TimeDistributedBlock):
        yield from of_blocks(block.inner, group.children.get("layer", group))
    else:
        yield block, group


def join_shared_layers(root: Block, tree: Group) -> None:
    """A layer of two nested models is in the config of each, often with no
    mark. But its weights are stored only once."""
    placed = dict(of_blocks(root, tree))
    twins = {(block.spec.name, block.spec.type): block for block in placed}
    for model in list(root.walk()):
        if not isinstance(model, NetworkBlock):
            continue
        for name, block in model.blocks.items():
            if block not in placed:
                model.blocks[name] = twins.get((name, block.spec.type), block)


def of_objects(
    thing: Any, group: Group, repeats: bool = False
) -> Iterator[Placed]:
    """A Keras object and all that is inside it, each with its group."""
    if isinstance(thing, dict):
        thing = list(thing.values())
    if isinstance(thing, list | tuple):
        items = [item for item in thing if hasattr(item, "save_own_variables")]
        classes = [type(item).__name__ for item in items]
        lists = [item for item in thing if isinstance(item, list | dict)]
        classes += ["container"] * len(lists)
        places = _item_groups(classes, group, repeats)
        for item, place in zip(items + lists, places, strict=True):
            if place is not None:
                yield from of_objects(item, place)
        return
    yield Placed(thing, group)
    for name, child in group.children.items():
        spellings = [name, name.lstrip("_"), f"_{name}"]
        if name == _REPEATING:
            spellings = ["layers"]
        for spelling in spellings:
            if (inner := getattr(thing, spelling, None)) is not None:
                yield from of_objects(inner, child, name == _REPEATING)
                break


def _is_training_state(attribute: str, group: Group) -> bool:
    """An optimizer starts with its step. A metric has a total and a count, and
    only its name tells it from a layer with two numbers."""
    first_two = group.arrays[:2]
    if len(first_two) < 2 or any(array.shape for array in first_two):
        return False
    if "int" in first_two[0].dtype:
        return True
    is_named_so = _METRIC.search(f"{attribute} {group.layer_name}")
    return len(group.arrays) == 2 and bool(is_named_so)


def weights_in(group: Group) -> list[StoredArray]:
    """A group's arrays, less those of the metrics and optimizers inside it."""
    arrays = list(group.arrays)
    for attribute, child in group.children.items():
        if not _is_training_state(attribute, child):
            arrays += weights_in(child)
    return arrays


def _set_vocabulary(layer: Any, group: Group, text: bytes) -> None:
    if not text:  # it was never adapted
        return
    tokens: list[Any] = text.decode("utf-8", "replace").split("\n")
    if type(layer).__name__ == "IntegerLookup":
        tokens = [int(token) for token in tokens if token]
    idf_weights = None
    if group.arrays and layer.get_config()["output_mode"] == "tf_idf":
        idf_weights = group.arrays[0].read()
    layer.set_vocabulary(tokens, idf_weights)


def restore_vocabularies(root: Block, tree: Group) -> None:
    """A lookup layer needs its vocabulary before it can be called."""
    for block, place in of_blocks(root, tree):
        if not isinstance(block, KerasBlock):
            continue
        for layer, group in of_objects(block.layer, place):
            if group.vocabulary and hasattr(layer, "set_vocabulary"):
                _set_vocabulary(layer, group, group.vocabulary())
