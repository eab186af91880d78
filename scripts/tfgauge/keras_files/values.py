"""The values that Keras spells out in JSON: tuples, slices, arrays, tensors.

Classes and functions stay the dicts that they are. Nothing is imported or run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfgauge.base.data_types import numpy_dtype
from tfgauge.keras_files.network import KerasShape, Ref, Settings, TensorType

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


def _keras_tensor(config: Settings) -> Ref:
    layer, call, output = config["keras_history"]
    shape = as_shape(decode(config.get("shape")))
    recorded = None if shape is None else TensorType(shape, config.get("dtype"))
    return Ref(layer, call, output, recorded)


def _sequence(marked: Settings) -> tuple[Any, ...] | None:
    items = marked.get("items", marked.get("config"))
    if isinstance(items, dict):
        items = items["value"]
    return None if items is None else tuple(decode(items))


def _decode_dict(value: Settings) -> Any:
    config = value.get("config", {})
    match value.get("class_name"):
        case "__keras_tensor__":
            return _keras_tensor(config)
        case "__tuple__" | "TensorShape":
            return _sequence(value)
        case "__slice__":
            bounds = [config["start"], config["stop"], config["step"]]
            return slice(*decode(bounds))
        case "__ellipsis__":
            return ...
        case "__bytes__":
            return config["value"].encode()
        case "__numpy__" | "__tensor__":
            dtype = config["dtype"]
            if dtype.startswith(("str", "bytes", "object")):
                return np.array(decode(config["value"]))
            return np.array(config["value"], numpy_dtype(dtype))
    if value.keys() == {"type", "value"} and value["type"] == "ndarray":
        return value["value"]
    return {key: decode(item) for key, item in value.items()}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict):
        return _decode_dict(value)
    return value


def dicts_in(value: Any) -> Iterator[Settings]:
    """Every dict, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def holds_code(value: Any) -> bool:
    return any(
        isinstance(entry.get(key), str) and entry[key] in _CODE_VALUES
        for entry in dicts_in(value)
        for key in _CODE_KEYS
    )
