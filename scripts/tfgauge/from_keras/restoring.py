"""Leave the user's objects as they were before a trace."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# After a forward pass, the model stays built, as after any first call. But it
# may keep a tensor in an attribute, as a cache or for a look later. One from a
# trace has no value, and the model's next real call would fail on it.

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


def _objects_from(
    roots: Sequence[Any], inside: Callable[[Any], list[Any]]
) -> list[Any]:
    """Each once. They go by identity, since most cannot be hashed."""
    found = {id(root): root for root in roots}
    waiting = list(roots)
    while waiting:
        for held in inside(waiting.pop()):
            if id(held) not in found:
                found[id(held)] = held
                waiting.append(held)
    return list(found.values())


def _places(root: Any) -> list[Any]:
    """The lists and dictionaries, those of attributes too, that are reached
    from the root by way of layers and modules."""

    def inside(thing: Any) -> list[Any]:
        return [
            held
            for held in _held_by(thing)
            if isinstance(held, dict | list | tuple)
            or _has_layers_or_state(held)
        ]

    places = []
    for thing in _objects_from([root], inside):
        if isinstance(thing, dict | list):
            places.append(thing)
        elif isinstance(getattr(thing, "__dict__", None), dict):
            places.append(vars(thing))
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


# A training step also builds optimizers, losses and metrics, and the model may
# have to be compiled for it. All of that is undone.


def _is_stateful(thing: Any) -> bool:
    """A layer, an optimizer, a metric, or what Keras tracks their parts in."""
    classes = type(thing).__mro__
    packages = {each.__module__.partition(".")[0] for each in classes}
    is_of_keras = not packages.isdisjoint(["keras", "tf_keras"])
    is_variable = hasattr(type(thing), "numpy")
    return (is_of_keras and not is_variable) or _has_layers_or_state(thing)


def _reached_from(*roots: Any) -> list[Any]:
    """The containers and Keras's objects, at any depth."""

    def inside(thing: Any) -> list[Any]:
        held = _held_by(thing)
        if isinstance(thing, dict | list):  # a wrapper has the real one
            held += getattr(thing, "__dict__", {}).values()
        return [
            each
            for each in held
            if isinstance(each, dict | list | set | tuple) or _is_stateful(each)
        ]

    return _objects_from(roots, inside)


def _kind_of(thing: Any) -> Any:
    """The built-in container that it is, if any. That class's methods are used,
    since Keras tracks what passes through those of its own."""
    kinds = collections.OrderedDict, dict, list, set
    return next((kind for kind in kinds if issubclass(type(thing), kind)), None)


def _contents(container: Any) -> list[Any]:
    kind = _kind_of(container)
    if issubclass(kind, dict):
        return list(itertools.chain(*kind.items(container)))
    return list(kind.__iter__(container))


def _put_back(container: Any, contents: list[Any]) -> None:
    if list(map(id, _contents(container))) == list(map(id, contents)):
        return
    kind = _kind_of(container)
    kind.clear(container)
    if issubclass(kind, dict):
        kind.update(container, zip(contents[::2], contents[1::2], strict=True))
    else:
        (list.extend if kind is list else set.update)(container, contents)


@contextlib.contextmanager
def all_restored(*roots: Any, only_on_error: bool = False) -> Iterator[None]:
    """All that is reached from the roots."""
    things = _reached_from(*roots)
    things += [getattr(each, "__dict__", None) for each in things]
    before = [(each, _contents(each)) for each in things if _kind_of(each)]
    try:
        yield
        if only_on_error:
            before.clear()
    finally:
        for container, contents in before:
            _put_back(container, contents)
