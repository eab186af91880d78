"""A Keras model as its file describes it, in one form for every version."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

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
