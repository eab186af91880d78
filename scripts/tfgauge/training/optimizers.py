"""A training step's optimizer: the one asked for, the model's own, or Adam.

It is always a new object, so a live model's own is never touched.
"""

import importlib
import inspect
from typing import Any, NamedTuple

from tfgauge.base.errors import UserError, did_you_mean, first_line
from tfgauge.base.wording import worded
from tfgauge.formats.model import FitSettings
from tfgauge.keras_files.values import is_entry
from tfgauge.training.losses import arguments_for

_USUAL = "Adam"
_WRAPPERS = ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
# A schedule is arithmetic on scalars, and the rest change no step's work.
_LEFT_OUT = ("learning_rate", "lr", "decay", "name", "jit_compile")


class Optimizer(NamedTuple):
    keras_optimizer: Any
    description: str


def _classes(fit: FitSettings) -> dict[str, Any]:
    """Keras's optimizers, by their names in lower case."""
    keras = importlib.import_module(fit.package)
    return {
        name.lower(): found
        for name, found in vars(keras.optimizers).items()
        if inspect.isclass(found)
        and issubclass(found, keras.optimizers.Optimizer)
        and name not in _WRAPPERS
    }


def _make(optimizer_class: Any, config: dict[str, Any]) -> Any:
    arguments = arguments_for(optimizer_class, config)
    for key in _LEFT_OUT:
        arguments.pop(key, None)
    plain = {
        key: value
        for key, value in arguments.items()
        if value is not None and not isinstance(value, dict)
    }
    rate = inspect.signature(optimizer_class).parameters.get("learning_rate")
    if rate is not None and rate.default is inspect.Parameter.empty:
        plain["learning_rate"] = 0.001
    return optimizer_class(**plain)


def _copy_of(optimizer: Any, fit: FitSettings) -> Any:
    """A new optimizer like a live or a stored one, less any loss scaling."""
    if isinstance(optimizer, str):
        optimizer = {"class_name": optimizer, "config": {}}
    if not is_entry(optimizer):
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        return _make(type(optimizer), optimizer.get_config())
    optimizer = optimizer["config"].get("inner_optimizer") or optimizer
    name = optimizer["class_name"].rpartition(">")[2]
    found = fit.find_own(name) or _classes(fit).get(name.lower())
    if found is None:
        raise LookupError(f"the code of {name} is not here")
    return _make(found, optimizer["config"])


def _named(optimizer: Any) -> str:
    name = type(optimizer).__name__
    if name == "SGD" and optimizer.get_config().get("momentum"):
        return "SGD with momentum"
    return name


def _asked_for(asked: Any, fit: FitSettings) -> Any:
    if not isinstance(asked, str):
        if not hasattr(asked, "apply_gradients"):
            raise UserError(
                worded("{--optimizer} takes a name or a Keras optimizer.")
            )
        return _copy_of(asked, fit)
    classes = _classes(fit)
    if asked.lower() == "momentum":
        return classes["sgd"](momentum=0.9)
    found = fit.find_own(asked) or classes.get(asked.lower())
    if found is None:
        known = sorted([*classes, "momentum"])
        raise UserError(
            worded(
                "{--optimizer} {asked} is unknown.{hint}",
                asked=asked,
                hint=did_you_mean(asked.lower(), known),
            ),
            f"Known: {', '.join(known)}.",
        )
    return _make(found, {})


def _check_backend(fit: FitSettings) -> None:
    backend = importlib.import_module(fit.package).backend.backend()
    if backend != "tensorflow":
        raise UserError(
            f"A training step needs Keras on TensorFlow, and not on {backend}."
        )


def choose_optimizer(asked: Any, fit: FitSettings) -> Optimizer:
    """`asked` is a name, a Keras optimizer, or None."""
    _check_backend(fit)
    if asked is not None:
        optimizer = _asked_for(asked, fit)
        return Optimizer(optimizer, f"{_named(optimizer)} (as asked)")
    reason = "the model has no optimizer"
    if fit.optimizer is not None:
        try:
            optimizer = _copy_of(fit.optimizer, fit)
        except Exception as error:  # Keras raises every kind
            reason = f"its own cannot be made: {first_line(error)}"
        else:
            return Optimizer(
                optimizer, f"{_named(optimizer)} (the model's own)"
            )
    return Optimizer(
        _asked_for(_USUAL, fit), f"{_USUAL} (a stand-in: {reason})"
    )
