"""A model that is a Python object, or that a PATH of FILE.py:NAME names."""

import os
import re
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, did_you_mean
from tfgauge.checkpoints import locate
from tfgauge.formats import python_models
from tfgauge.formats.model import Model
from tfgauge.keras_layers import user_code
from tfgauge.keras_models import loading
from tfgauge.keras_models.loading import Options

_NAMES_AN_OBJECT = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):([A-Za-z_][\w.]*)")


def _is_keras(thing: Any) -> bool:
    return hasattr(type(thing), "non_trainable_weights")


def from_object(thing: Any, options: Options | None = None) -> Model:
    """A Keras model, a function or a tf.Graph; None is the default graph."""
    if not _is_keras(thing):
        return python_models.from_object(thing)
    return loading.from_live_model(thing, options or Options())


def names_an_object(path: str) -> bool:
    """Is this FILE.py:NAME or MODULE:NAME, and no file's name?"""
    if files.has_scheme(path) or not _NAMES_AN_OBJECT.fullmatch(path):
        return False
    return not os.path.exists(path) and not locate.is_checkpoint(path)


def from_code(path: str, options: Options) -> Model:
    """FILE.py:NAME or MODULE:NAME: a model, or a function that returns one."""
    source, _, name = path.rpartition(":")
    thing: Any = user_code.load_module(source)
    user_code.add_module(options.code, thing)
    for part in name.split("."):
        if not hasattr(thing, part):
            hint = did_you_mean(part, [n for n in dir(thing) if n[0] != "_"])
            raise UserError(f"{source} has no {name}.{hint}")
        thing = getattr(thing, part)
    is_traced = hasattr(thing, "captured_inputs") or (
        getattr(thing, "input_signature", None) is not None
    )
    if callable(thing) and not _is_keras(thing) and not is_traced:
        with user_code.running(f"Calling {name}()"):
            thing = thing()
    if thing is None:
        raise UserError(f"{path} gives None, not a model.")
    model = from_object(thing, options)
    model.path = path
    return model
