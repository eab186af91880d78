"""The order of a signature's inputs, from the function that it was made of."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tfgauge.base import tf_private


def _names_in_order(structure: Any) -> list[str]:
    """The names of the specs in nested lists. A dictionary has no order."""
    if isinstance(structure, list | tuple):
        return [name for item in structure for name in _names_in_order(item)]
    name = getattr(structure, "name", None)
    return [name] if name else []


def find(keys: Collection[str], structures: Iterable[Any]) -> list[str]:
    """`structures` holds the args and kwargs of functions. The order is empty
    if none of them takes just these inputs by position."""
    for args, _ in structures:
        names = _names_in_order(args)
        if sorted(names) == sorted(keys):
            return names
    return []


def decoded(structure: Any) -> Any:
    """A SavedModel's StructuredValue, as Python objects."""

    return tf_private.decode_structure(structure)


def structures_in(meta: Any) -> Iterator[Any]:
    """The (args, kwargs) of each of a MetaGraphDef's functions."""
    functions = meta.object_graph_def.concrete_functions
    for name in sorted(functions):
        with contextlib.suppress(ValueError):  # it has a user-defined type
            yield decoded(functions[name].canonicalized_input_signature)


def structures_of(loaded: Any) -> Iterator[Any]:
    """The same for an object from tf.saved_model.load()."""
    for member in getattr(loaded, "__dict__", {}).values():
        for function in getattr(member, "concrete_functions", []):
            yield function.structured_input_signature
