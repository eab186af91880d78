"""A Keras model as its file describes it, in one form for every version."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from tfgauge.base.tensor_types import numpy_dtype

# A layer's arguments. They are whatever the file holds, and are passed on.
Settings = dict[str, Any]
KerasShape = tuple[int | None, ...]  # None is a free size


@dataclasses.dataclass(frozen=True)
class TensorType:
    shape: KerasShape
    dtype: str | None = None


@dataclasses.dataclass(frozen=True)
class Ref:
    """One output of one call of a layer."""

    layer: str
    call: int = 0
    output: int = 0
    recorded: TensorType | None = field(default=None, compare=False)


@dataclasses.dataclass
class Call:
    """What a layer is called with. A Ref stands for a tensor, at any depth."""

    args: list[Any]
    kwargs: Settings = field(default_factory=dict)


@dataclasses.dataclass
class LayerSpec:
    name: str
    type: str  # its class, as the file names it
    kind: str  # that class's name today
    settings: Settings  # under today's names
    era: int  # the major version of the Keras that wrote it
    keeps_modes: bool | None = None  # see is_pinned(); None if it is not known
    module: str = ""  # of its class, if the file says
    registered_name: str = ""
    shared_id: int | None = None  # the same in each model that has this layer
    stored_config: Any = None  # untranslated, for a class of the user's
    build_config: Settings = field(default_factory=dict)
    built_for: KerasShape | None = None  # the shape of its one input
    calls: list[Call] = field(default_factory=list)
    network: Network | None = None  # if it is a model itself
    # The outputs whose type the file records, by call and by output.
    recorded: dict[tuple[int, int], TensorType] = field(default_factory=dict)

    @property
    def trainable(self) -> bool:
        return bool(self.settings.get("trainable", True))

    @property
    def pins_a_mode(self) -> bool:
        """In any call of its layers, at any depth."""
        layers = self.network.layers if self.network else []
        modes = [c.kwargs.get("training") for s in layers for c in s.calls]
        is_deeper = any(spec.pins_a_mode for spec in layers)
        return is_deeper or any(map(self.is_pinned, modes))

    def is_pinned(self, training: Any, default: Any = None) -> bool:
        """Does a stored `training=` hold, whatever mode the model is in?

        From 3.0 to 3.15, Keras stores a layer's default too, and overrides what
        it has stored.
        """
        if self.keeps_modes is None:
            return training is not None and training != default
        return training is not None and self.keeps_modes


@dataclasses.dataclass
class Network:
    layers: list[LayerSpec]  # in the order of model.summary()
    inputs: Any  # Refs, alone or in lists and dicts
    outputs: Any
    is_sequential: bool = False


def refs_in(value: Any) -> Iterator[Ref]:
    """Every Ref, in the order of tf.nest.flatten."""
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, Call):
        yield from refs_in([value.args, value.kwargs])
    elif isinstance(value, dict):
        yield from refs_in([value[key] for key in sorted(value)])
    elif isinstance(value, slice):
        yield from refs_in([value.start, value.stop, value.step])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from refs_in(item)


def replace_refs(value: Any, replace: Callable[[Ref], Any]) -> Any:
    """A copy of the value with something else in the place of each Ref."""
    if isinstance(value, Ref):
        return replace(value)
    if isinstance(value, Call):
        return Call(*replace_refs([value.args, value.kwargs], replace))
    if isinstance(value, dict):
        return {key: replace_refs(item, replace) for key, item in value.items()}
    if isinstance(value, slice):
        bounds = [value.start, value.stop, value.step]
        return slice(*replace_refs(bounds, replace))
    if isinstance(value, list | tuple):
        return type(value)(replace_refs(item, replace) for item in value)
    return value


# The values that Keras spells out in JSON: tuples, slices, arrays, tensors.
#
# The entry of a class or a function stays as it is stored. Nothing is imported
# or run.

# A config holds code where one of these keys has one of these values.
_CODE_KEYS = ("function_type", "output_shape_type", "mode_type", "class_name")
_CODE_VALUES = ("lambda", "__lambda__", "TorchModuleWrapper")


def as_shape(value: Any) -> KerasShape | None:
    """The value as one shape; None if it is anything else."""
    if not isinstance(value, list | tuple):
        return None
    if not all(size is None or isinstance(size, int) for size in value):
        return None
    return tuple(None if size is None or size < 0 else size for size in value)


def is_entry(value: Any) -> bool:
    """Is this how Keras stores an object: by its class, and with its config?"""
    return isinstance(value, dict) and {"class_name", "config"} <= value.keys()


def _keras_tensor(config: Settings) -> Ref:
    layer, call, output = config["keras_history"]
    shape = as_shape(decode_value(config.get("shape")))
    recorded = None if shape is None else TensorType(shape, config.get("dtype"))
    return Ref(layer, call, output, recorded)


def _sequence(marked: Settings) -> tuple[Any, ...] | None:
    items = marked.get("items", marked.get("config"))
    if isinstance(items, dict):
        items = items["value"]
    return None if items is None else tuple(decode_value(items))


def _decode_dict(value: Settings) -> Any:
    config = value.get("config", {})
    match value.get("class_name"):
        case "__keras_tensor__":
            return _keras_tensor(config)
        case "__tuple__" | "TensorShape":
            return _sequence(value)
        case "__slice__":
            bounds = [config["start"], config["stop"], config["step"]]
            return slice(*decode_value(bounds))
        case "__ellipsis__":
            return ...
        case "__bytes__":
            return config["value"].encode()
        case "__numpy__" | "__tensor__":
            dtype = config["dtype"]
            if dtype.startswith(("str", "bytes", "object")):
                return np.array(decode_value(config["value"]))
            return np.array(config["value"], numpy_dtype(dtype))
    if value.keys() == {"type", "value"} and value["type"] == "ndarray":
        return value["value"]
    if is_entry(value):
        return value
    return {key: decode_value(item) for key, item in value.items()}


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if isinstance(value, dict):
        return _decode_dict(value)
    return value


def with_tuples(value: Any) -> Any:
    """Only the tuples decoded, as Keras hands a config to a class."""
    if isinstance(value, list):
        return [with_tuples(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__tuple__" and "items" in value:
        return tuple(with_tuples(value["items"]))
    return {key: with_tuples(item) for key, item in value.items()}


def is_bare_lambda(value: Any) -> bool:
    """A lambda that is an activation is stored with no class name, as just its
    code, defaults and closure."""
    if not isinstance(value, dict) or value.keys() != {"value"}:
        return False
    parts = decode_value(value["value"])
    is_triple = isinstance(parts, list | tuple) and len(parts) == 3
    return is_triple and isinstance(parts[0], str)


def dicts_in(value: Any) -> Iterator[Settings]:
    """Every dict, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def _is_code(entry: Settings) -> bool:
    marks = [entry.get(key) for key in _CODE_KEYS]
    is_marked = any(isinstance(m, str) and m in _CODE_VALUES for m in marks)
    return is_marked or is_bare_lambda(entry)


def holds_code(value: Any) -> bool:
    return any(map(_is_code, dicts_in(value)))
