"""Take the tensors of a trace out of the user's objects again.

A model may keep a tensor in an attribute, as a cache or for a look later. One
from a trace has no value, and the model's next real call would fail on it.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

_PLAIN = (type(None), int, float, str)


def _has_layers_or_state(thing: Any) -> bool:
    return hasattr(type(thing), "trainable_variables")


def _held_by(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, list | tuple):
        return list(thing)
    if inspect.ismethod(thing):
        return [thing.__self__]
    if inspect.isfunction(thing):
        with contextlib.suppress(ValueError):  # a variable is not yet bound
            used = inspect.getclosurevars(thing)
            return [*used.nonlocals.values(), *used.globals.values()]
        return []
    return list(getattr(thing, "__dict__", {}).values())


def _places(root: Any) -> list[Any]:
    """The lists and dictionaries, those of attributes too, that are reached
    from the root by way of layers and modules."""
    places = []
    seen = {id(root)}
    waiting = [root]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, dict | list):
            places.append(thing)
        elif isinstance(getattr(thing, "__dict__", None), dict):
            places.append(vars(thing))
        for held in _held_by(thing):
            is_container = isinstance(held, dict | list | tuple)
            if id(held) not in seen and (
                is_container or _has_layers_or_state(held)
            ):
                seen.add(id(held))
                waiting.append(held)
    return places


def _is_of_a_trace(value: Any) -> bool:
    import tensorflow as tf

    if isinstance(value, dict | list | tuple):
        return any(map(_is_of_a_trace, _held_by(value)))
    return bool(tf.is_symbolic_tensor(value))


def _restore_dictionary(now: dict[Any, Any], before: dict[Any, Any]) -> None:
    """What was set along with a tensor, such as a cache's length, goes back
    too; unless the object was built by this call."""
    import tensorflow as tf

    changed = [k for k in now if k not in before or now[k] is not before[k]]
    stale = [key for key in changed if _is_of_a_trace(now[key])]
    was_built = any(
        isinstance(now[key], tf.Variable) or hasattr(now[key], "trainable")
        for key in changed
    )
    if stale and not was_built:
        stale += [
            key
            for key in changed
            if isinstance(now[key], _PLAIN) and key != "built"
        ]
    for key in stale:
        if key in before:
            now[key] = before[key]
        else:
            del now[key]


@contextlib.contextmanager
def attributes_restored(root: Any) -> Iterator[None]:
    """Around a trace of this model, module or function."""
    copies = [
        (place, dict(place) if isinstance(place, dict) else list(place))
        for place in _places(root)
    ]
    try:
        yield
    finally:
        for place, before in copies:
            if isinstance(before, dict):
                _restore_dictionary(place, before)
            elif _is_of_a_trace(place) and not _is_of_a_trace(before):
                place[:] = before
