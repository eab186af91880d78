"""Find which stored array is which variable of a Keras model."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

from tfgauge.base.tensor_types import show_shape
from tfgauge.from_keras import keras_private
from tfgauge.from_keras.layers.blocks import (
    Block,
    StandIn,
    TimeDistributedBlock,
)
from tfgauge.from_keras.layers.keras_blocks import KerasBlock, NetworkBlock
from tfgauge.readers.keras import stored_weights
from tfgauge.readers.keras.configs import ConfigReader
from tfgauge.readers.keras.network import LayerSpec
from tfgauge.readers.keras.stored_weights import (
    Group,
    StoredArray,
    StoredWeights,
    item_names,
    plain_name,
)
from tfgauge.readers.protos.nodes import without_number

# Find each layer in the tree of a .keras or .weights.h5 file.
#
# That tree mirrors the Python objects that were saved: a group for each
# attribute, and in a list, one for each item, named after its class.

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
    # Some versions store this one under the name that they export it by.
    classes = [
        member.spec.type.replace("GroupQuery", "GroupedQuery")
        for member in members
    ]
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


# Pair each variable of a traced model with its array in a file of weights.

Arrays = list[StoredArray]


class Misfit(NamedTuple):
    """A variable whose stored array has another shape."""

    block: Block
    what: str


@dataclasses.dataclass
class Binding:
    # The array of each variable, by the variable's id().
    arrays: dict[int, StoredArray] = field(default_factory=dict)
    # Arrays that are stored with a layer, but match none of its variables.
    spare: dict[Block, Arrays] = field(default_factory=dict)
    # Arrays that belong to no layer of the model.
    strays: Arrays = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)
    # The id() of each variable that the saved layer did not have.
    absent: set[int] = field(default_factory=set)
    # Whether the variables hold their own values, as a live model's do.
    keeps_values: bool = False


def short_name(name: str) -> str:
    """'kernel' of 'dense/kernel:0'."""
    return name.rpartition("/")[2].partition(":")[0]


def _shape(variable: Any) -> tuple[int, ...]:
    import tensorflow as tf

    shape = tf.TensorShape(variable.shape)
    return tuple(shape) if shape.rank else ()


def _has_same_path(variable: Any, array: StoredArray) -> bool:
    """The same name, in a layer of the same name."""
    paths = [getattr(variable, "path", variable.name), array.name]
    own, stored = (path.partition(":")[0].split("/")[-2:] for path in paths)
    return bool(own == stored)


def _has_same_name(variable: Any, array: StoredArray) -> bool:
    return short_name(variable.name) == short_name(array.name)


def _has_same_dtype(variable: Any, array: StoredArray) -> bool:
    return bool(getattr(variable.dtype, "name", variable.dtype) == array.dtype)


def _own_variables(layer: Any) -> list[Any]:
    """As the layer stores them: without those of the layers inside it."""
    own = keras_private.own_variables(layer)
    return [variable for variable in own if hasattr(variable, "handle")]


def _trainable_first(weights: list[Any], trainable: list[Any]) -> list[Any]:
    trainable_ids = {id(weight) for weight in trainable}
    return sorted(weights, key=lambda weight: id(weight) not in trainable_ids)


def _leaves(block: Block) -> list[Block]:
    """The layers of a model, through all the models that are nested in it."""
    if isinstance(block, TimeDistributedBlock) and block.inner.members():
        block = block.inner
    members = block.members()
    if not members:
        return [block]
    leaves = [leaf for member in members for leaf in _leaves(member)]
    return list(dict.fromkeys(leaves))


def _may_have_weights(block: Block) -> bool:
    return any(
        isinstance(each, StandIn) and each.may_have_weights
        for each in block.walk()
    )


def _owner(array: StoredArray, leaves: dict[str, Block]) -> Block | None:
    """The layer in an array's name: 'conv/kernel:0', or 'conv_W' in Keras 1."""
    *scopes, last = array.name.split("/")
    names = scopes + [without_number(scope) for scope in scopes]
    parts = last.removeprefix("forward_").removeprefix("backward_").split("_")
    names += ["_".join(parts[:end]) for end in range(len(parts), 0, -1)]
    return next((leaves[name] for name in names if name in leaves), None)


def _layers_named(names: list[str], members: list[Block]) -> list[Block | None]:
    """The layer for each stored one that has weights: by name if that finds
    them all, and else in order, as Keras does. Layers are numbered anew each
    time that a model is made."""
    surely = [member for member in members if member.weights()]
    maybe = [m for m in members if m.weights() or _may_have_weights(m)]
    unbuilt = [member for member in members if not member.is_called]
    if not set(names) <= {member.spec.name for member in maybe + unbuilt}:
        for in_order in surely, maybe:
            if len(in_order) == len(names):
                return list(in_order)
    by_name = {member.spec.name: member for member in members}
    return [by_name.get(name) for name in names]


def _holds_weights(thing: Any) -> bool:
    """Is this a layer? A lookup's state is its vocabulary, and in Keras 2 a
    metric is a layer too."""
    is_metric = hasattr(thing, "update_state") and hasattr(thing, "result")
    if is_metric or hasattr(thing, "set_vocabulary"):
        return False
    return hasattr(type(thing), "trainable_weights")


class _Binder:
    def __init__(self, stored: StoredWeights, reader: ConfigReader) -> None:
        self.stored = stored
        self.reader = reader
        self.binding = Binding()

    def _unbound(self, variables: list[Any]) -> list[Any]:
        return [
            each for each in variables if id(each) not in self.binding.arrays
        ]

    def _pair(self, variables: list[Any], arrays: Arrays) -> Arrays:
        """Pair in order those of one shape, and return the arrays left over.
        The order alone won't do: versions and quantized layers differ in it."""
        left = list(arrays)
        tests: list[Callable[[Any, StoredArray], bool]] = [
            _has_same_path,
            _has_same_name,
            _has_same_dtype,
            lambda variable, array: array.dtype != "string",
        ]
        for goes_with in tests:
            for variable in self._unbound(variables):
                for array in left:
                    fits = array.shape == _shape(variable)
                    if fits and goes_with(variable, array):
                        self.binding.arrays[id(variable)] = array
                        left.remove(array)
                        break
        return left

    def _bind(self, block: Block, arrays: Arrays) -> None:
        in_order = _trainable_first(block.weights(), block.trainable_weights())
        spare = self._pair(in_order, arrays)
        spare = [array for array in spare if array.dtype != "string"]
        if not spare:
            return
        if unbound := self._unbound(block.weights()):
            what = (
                f"{block.path}/{short_name(unbound[0].name)} is "
                f"{show_shape(_shape(unbound[0]))} in the model but "
                f"{show_shape(spare[0].shape)} in {self.stored.path}"
            )
            self.binding.misfits.append(Misfit(block, what))
        else:
            self.binding.spare.setdefault(block, []).extend(spare)

    # The layout of .keras and .weights.h5.

    def by_tree(self, root: Block, tree: Group) -> None:
        strays = dict.fromkeys(weights_in(tree))
        for block, place in of_blocks(root, tree):
            arrays = weights_in(place)
            for array in place.all_arrays():
                strays.pop(array, None)
            if isinstance(block, KerasBlock):
                arrays = self._by_attributes(block.layer, place, arrays)
            self._bind(block, arrays)
        self.binding.strays += strays

    def _by_attributes(self, top: Any, place: Group, arrays: Arrays) -> Arrays:
        """Bind what the tree leads to, and return the other arrays."""
        settled = set()
        for layer, group in of_objects(top, place):
            if not _holds_weights(layer):
                settled.update(group.all_arrays())
                continue
            own = _own_variables(layer)
            left = self._pair(own, group.arrays)
            if len(own) == len(group.arrays) and not self._unbound(own):
                left = []  # a tied weight is stored with each of its layers
            settled.update(set(group.arrays) - set(left))
        return [array for array in arrays if array not in settled]

    # The older layout, and that of TF.js.

    def _converted(self, spec: LayerSpec, arrays: Arrays) -> Arrays:
        inner = spec.settings.get("layer")
        if spec.kind == "TimeDistributed" and inner:
            return self._converted(self.reader.layer(inner), arrays)
        if spec.kind == "Bidirectional" and inner:
            half = len(arrays) // 2
            inner_spec = self.reader.layer(inner)
            forward = self._converted(inner_spec, arrays[:half])
            return forward + self._converted(inner_spec, arrays[half:])
        return stored_weights.convert(spec, arrays, self.stored.backend)

    def _bind_layer(self, block: Block, arrays: Arrays) -> None:
        leaves = _leaves(block)
        if leaves != [block]:
            is_bound = self._bind_in_order(block, leaves, arrays)
            if not is_bound:
                self.by_names(block, arrays)
        elif isinstance(block, StandIn):
            self.binding.spare.setdefault(block, arrays)  # once, if shared
        else:
            arrays = self._converted(block.spec, arrays)
            self._bind(block, self._without_repeats(block, arrays))

    def _without_repeats(self, block: Block, arrays: Arrays) -> Arrays:
        """A shared weight is stored with each layer or model that has it."""
        left = list(arrays)
        for weight in block.weights():
            if first := self.binding.arrays.get(id(weight)):
                alike = [array for array in left if array.shape == first.shape]
                alike.sort(key=lambda array: array.name != first.name)
                if alike:
                    left.remove(alike[0])
        return left

    def _bind_in_order(
        self, model: Block, leaves: list[Block], arrays: Arrays
    ) -> bool:
        """A nested model is stored as one list. Most versions put its trainable
        weights first, and some went layer by layer. False if neither fits."""
        if model.spec.era == 1 or self.stored.backend == "theano":
            return False  # each layer's arrays need converting
        by_layer = [weight for leaf in leaves for weight in leaf.weights()]
        by_layer = list({id(weight): weight for weight in by_layer}.values())
        trainable = [w for leaf in leaves for w in leaf.trainable_weights()]
        for variables in _trainable_first(by_layer, trainable), by_layer:
            if list(map(_shape, variables)) == [a.shape for a in arrays]:
                pairs = zip(map(id, variables), arrays, strict=True)
                self.binding.arrays.update(pairs)
                return True
        return False

    def by_names(self, model: Block, arrays: Arrays) -> None:
        leaves = {leaf.spec.name: leaf for leaf in _leaves(model)}
        # A custom layer's weights may be stored without its name.
        unseen = next(filter(_may_have_weights, leaves.values()), None)
        owned: dict[Block, Arrays] = {}
        for array in arrays:
            if owner := _owner(array, leaves) or unseen:
                owned.setdefault(owner, []).append(array)
            else:
                self.binding.strays.append(array)
        for leaf, own in owned.items():
            own.sort(key=lambda array: "backward_" in array.name)
            self._bind_layer(leaf, own)

    def by_layer(self, root: Block, stored: dict[str, Arrays]) -> None:
        stored = {name: arrays for name, arrays in stored.items() if arrays}
        own = stored.pop("top_level_model_weights", [])
        if not root.members():  # a stand-in for all of it
            self._bind(root, [*own, *itertools.chain(*stored.values())])
            return
        owners = _layers_named(list(stored), root.members())
        for owner, arrays in zip(owners, stored.values(), strict=True):
            if owner is None:
                self.binding.strays += arrays
            else:
                self._bind_layer(owner, arrays)
        self.binding.strays += self._pair(root.weights(), own)


def bind(root: Block, stored: StoredWeights, reader: ConfigReader) -> Binding:
    binder = _Binder(stored, reader)
    if stored.tree is not None:
        binder.by_tree(root, stored.tree)
    elif stored.by_layer is not None:
        binder.by_layer(root, stored.by_layer)
    else:
        binder.by_names(root, stored.named or [])
    return binder.binding
