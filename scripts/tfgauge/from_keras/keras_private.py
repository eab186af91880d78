"""Every private name of Keras's that tfgauge uses, in Keras 2 and in Keras 3.

A test tries each on a real model. Where a name must be there, its absence is
an error, and never a figure that leaves something out.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tfgauge.base.errors import UserError


def _first_of(thing: Any, *names: str) -> Any:
    """The versions of Keras have different names for it."""
    for name in names:
        if hasattr(thing, name):
            return getattr(thing, name)
    raise UserError(
        f"This Keras's {type(thing).__name__} has no {names[0]}, which tfgauge "
        "needs.",
        "Upgrade tfgauge, or use an earlier Keras.",
    )


def is_layer(operation: Any) -> bool:
    return hasattr(type(operation), "non_trainable_weights")


def all_layers(layer: Any) -> list[Any]:
    """Itself, and those inside it at any depth."""
    return list(_first_of(layer, "_flatten_layers")())


def layers_inside(layer: Any) -> list[Any]:
    flatten = _first_of(layer, "_flatten_layers")
    return list(flatten(include_self=False, recursive=False))


def operations_of(model: Any) -> list[Any]:
    """A functional model of Keras 3 has keras.ops between its layers."""
    if hasattr(model, "_operations_by_depth"):
        return list(_first_of(model, "_operations"))
    return list(model.layers)


def own_variables(layer: Any) -> list[Any]:
    """Without those of the layers inside it, trainable ones first."""
    if not is_layer(layer):
        return []
    return [
        *_first_of(layer, "_trainable_variables", "_trainable_weights"),
        *_first_of(layer, "_non_trainable_variables", "_non_trainable_weights"),
    ]


def inner_variable(variable: Any) -> Any:
    """Keras wraps TensorFlow's variable, and may cast it when it is read."""
    plain = getattr(variable, "_value", variable)
    return getattr(plain, "_variable", plain)


def nested_inputs(model: Any) -> Any:
    """As a functional model's call takes them. None for a Sequential."""
    nested = getattr(model, "_inputs_struct", None)  # Keras 3
    return getattr(model, "_nested_inputs", None) if nested is None else nested


def loss_weights(model: Any) -> Any:
    """Those that it was compiled with, if any."""
    for name in "_compile_loss", "compiled_loss":  # in Keras 3, and in 2
        if (losses := vars(model).get(name)) is not None:
            return _first_of(losses, "_user_loss_weights")
    return None


def mask_of(tensor: Any) -> Any:
    """Keras hands a mask from layer to layer as an attribute of the tensor."""
    return getattr(tensor, "_keras_mask", None)


def with_mask(tensor: Any, mask: Any) -> Any:
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def ops_module(name: str) -> Any:
    """The module behind part of keras.ops, which has its classes."""
    return sys.modules.get(f"keras.src.ops.{name}")


@contextlib.contextmanager
def keeping_losses(layers: Sequence[Any]) -> Iterator[None]:
    """A call replaces the losses that layers have added with tensors of the
    trace, which would be of no use to the owner of a live model."""
    kept = [
        (inner, list(_first_of(inner, "_losses")))
        for layer in layers
        for inner in all_layers(layer)
    ]
    try:
        yield
    finally:
        for layer in layers:
            layer._clear_losses()
        for inner, losses in kept:
            if losses and not inner._losses:
                inner._losses.extend(losses)


@contextlib.contextmanager
def frozen_as_compiled(model: Any) -> Iterator[None]:
    """Keras 2 trains the layers that were trainable when compile() was called,
    whatever they are now. Keras 3 goes by what they are now."""
    is_of_keras_2 = hasattr(model, "compiled_loss") and not hasattr(
        model, "stateless_call"
    )
    if not is_of_keras_2 or model.optimizer is None:
        yield
        return
    now = model._get_trainable_state()
    model._set_trainable_state(_first_of(model, "_compiled_trainable_state"))
    try:
        yield
    finally:
        model._set_trainable_state(now)
