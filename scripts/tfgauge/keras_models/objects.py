"""A model that is a Python object, or that a PATH of FILE.py:NAME names."""

import inspect
import sys
from typing import Any

from tfgauge.base.errors import UserError, did_you_mean
from tfgauge.core.request import Purpose
from tfgauge.formats import python_models
from tfgauge.formats.model import GraphModel
from tfgauge.keras_layers import keras_private, user_code
from tfgauge.keras_models import callables, loading
from tfgauge.keras_models.loading import KerasOptions


def _check_backend(keras_model: Any) -> None:
    is_of_keras_3 = hasattr(keras_model, "stateless_call")
    backend = sys.modules["keras"].backend.backend() if is_of_keras_3 else ""
    if backend not in ("", "tensorflow"):
        raise UserError(
            f"This Keras model runs on {backend}. Save it as a .keras file, "
            "and pass that to a program whose KERAS_BACKEND is tensorflow."
        )


def from_object(thing: Any, options: KerasOptions) -> GraphModel:
    """A Keras model, a tf.Module, a function or a tf.Graph. For tfprof's views
    it must declare its inputs, and None is the default graph."""
    import tensorflow as tf

    if keras_private.is_layer(thing):
        _check_backend(thing)
        return loading.from_live_model(thing, options)
    if options.asked.purpose is Purpose.VIEWS or isinstance(thing, tf.Graph):
        return python_models.from_object(thing)
    return callables.from_callable(thing, options)


def _makes_a_model(thing: Any) -> bool:
    """Is it a class or a function that is to be called with no arguments?"""
    if not inspect.isclass(thing) and not inspect.isroutine(thing):
        is_model = keras_private.is_layer(thing) or hasattr(
            thing, "captured_inputs"
        )
        if is_model or python_models.is_module(thing) or not callable(thing):
            return False
    if getattr(thing, "input_signature", None) is not None:
        return False
    return inspect.isclass(thing) or not _needs_arguments(thing)


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def from_code(path: str, options: KerasOptions) -> GraphModel:
    """FILE.py:NAME or MODULE:NAME: a model, or a function that returns one."""
    source, _, name = path.rpartition(":")
    thing: Any = user_code.load_module(source)
    user_code.add_module(options.code, thing)
    for part in name.split("."):
        if not hasattr(thing, part):
            hint = did_you_mean(part, [n for n in dir(thing) if n[0] != "_"])
            raise UserError(f"{source} has no {name}.{hint}")
        thing = getattr(thing, part)
    # Without -i, a plain function can only be meant to build the model.
    lacks_inputs = not options.given.types and inspect.isfunction(thing)
    if _makes_a_model(thing) or lacks_inputs:
        with user_code.running(f"Calling {name}()"):
            thing = thing()
    if thing is None:
        raise UserError(f"{path} gives None, not a model.")
    model = from_object(thing, options)
    model.path = path
    return model
