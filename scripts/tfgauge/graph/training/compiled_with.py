"""The loss and the optimizer of a training step."""

import contextlib
import dataclasses
import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from tfgauge.base.errors import UserError, did_you_mean, first_line, worded
from tfgauge.graph.job import FitSettings
from tfgauge.readers.keras.network import is_entry

# The loss of a training step: the model's own, or else a stand-in.
#
# Labels are random, and are drawn in the graph, so they fit any size of output.

STAND_IN = "mean squared error"
_TRIAL_SIZE = 3  # of each free dimension, when a loss is tried on shapes


class _Unusable(Exception):
    """The model's loss cannot be used. The message says why."""


@dataclasses.dataclass
class Term:
    """The loss on one output."""

    name: str
    function: Callable[[Any, Any], Any]  # of the labels and the predictions
    takes_class_ids: bool = False
    weight: float = 1.0


@dataclasses.dataclass
class Loss:
    terms: dict[str, Term]  # by output
    why_stand_in: str = ""

    @property
    def description(self) -> str:
        if self.why_stand_in:
            return f"{STAND_IN} (a stand-in: {self.why_stand_in})"
        names = dict.fromkeys(term.name for term in self.terms.values())
        return f"{', '.join(names)} (the model's own)"


def arguments_for(a_class: type, config: dict[str, Any]) -> dict[str, Any]:
    """Those of a stored config that the class, or a parent, takes by name."""
    taken: set[str] = set()
    for ancestor in a_class.__mro__:
        if constructor := vars(ancestor).get("__init__"):
            taken.update(inspect.signature(constructor).parameters)
    return {key: value for key, value in config.items() if key in taken}


def _by_name(name: str, fit: FitSettings) -> Any:
    """A class or function of the user's or of Keras's. A module that the
    file names is never imported."""
    found = fit.find_own(name)
    if found is not None:
        return found
    keras = importlib.import_module(fit.package)
    found = getattr(keras.losses, name, None)
    if inspect.isclass(found):
        return found
    try:
        return keras.losses.get(name)
    except (ValueError, TypeError):
        raise _Unusable(f"the code of its loss {name} is not here") from None


def _as_function(loss: Any, fit: FitSettings) -> tuple[str, Any]:
    """The name and the function of a loss, as it was stored or passed."""
    if callable(loss):
        return getattr(loss, "__name__", type(loss).__name__), loss
    name = loss
    config = {}
    if is_entry(loss) and isinstance(loss["config"], dict):
        name = loss["class_name"]
        config = loss["config"]
    elif is_entry(loss):  # a function
        name = loss["config"]
    name = str(name).rpartition(">")[2]
    found = _by_name(name, fit)
    if inspect.isclass(found):
        arguments = arguments_for(found, config)
        for key in "fn", "reduction", "dtype":  # versions differ on these
            arguments.pop(key, None)
        return name, found(**arguments)
    if not callable(found):
        raise _Unusable(f"the code of its loss {name} is not here")
    return name, found


def _for_output(setting: Any, key: str, fit: FitSettings, count: int) -> Any:
    """compile() takes one for all outputs, a list of them, or a dictionary."""
    if isinstance(setting, dict) and not is_entry(setting):
        # A lone output may have lost its name, unless the model has others.
        if count == len(setting) == 1 and len(fit.output_names) <= 1:
            return next(iter(setting.values()))
        return setting.get(key)
    if not isinstance(setting, list | tuple):
        return setting
    if len(setting) == 1:
        return setting[0]
    if key in fit.output_names:
        return setting[fit.output_names.index(key)]
    return setting[int(key.removeprefix("output_"))]


def _random_labels(predictions: Any, as_class_ids: bool) -> Any:
    import tensorflow as tf

    shape = tf.shape(predictions)
    if as_class_ids:
        labels = tf.random.uniform(shape[:-1], 0, shape[-1], tf.int32)
        return tf.ensure_shape(labels, predictions.shape[:-1])
    labels = tf.random.uniform(shape, dtype=predictions.dtype)
    return tf.ensure_shape(labels, predictions.shape)


def _value_of(term: Term, predictions: Any) -> Any:
    import tensorflow as tf

    labels = _random_labels(predictions, term.takes_class_ids)
    value = tf.cast(term.function(labels, predictions), tf.float32)
    if value.shape.rank != 0:
        value = tf.reduce_mean(value)
    return value if term.weight == 1 else term.weight * value


def _settle_labels(term: Term, output: Any) -> None:
    """Only a trial tells whether a loss of the user's takes class ids."""
    import tensorflow as tf

    sizes = [_TRIAL_SIZE if size is None else size for size in output.shape]
    spec = tf.TensorSpec(sizes, output.dtype)
    is_named_sparse = "sparse" in term.name.lower()
    for takes_class_ids in is_named_sparse, not is_named_sparse:
        term.takes_class_ids = takes_class_ids
        trial = tf.function(lambda y: _value_of(term, y))
        with contextlib.suppress(Exception):  # a loss may raise any kind
            trial.get_concrete_function(spec)
            return
    raise _Unusable(f"its loss {term.name} needs labels of another form")


def _own_terms(outputs: dict[str, Any], fit: FitSettings) -> dict[str, Term]:
    terms = {}
    for key, output in outputs.items():
        loss = _for_output(fit.loss, key, fit, len(outputs))
        if loss is None:
            continue
        name, function = _as_function(loss, fit)
        terms[key] = Term(name, function)
        weight = _for_output(fit.loss_weights, key, fit, len(outputs))
        if isinstance(weight, int | float):
            terms[key].weight = weight
        _settle_labels(terms[key], output)
    if not terms:
        raise _Unusable("the model has no loss for these outputs")
    return terms


def _squared_error(labels: Any, predictions: Any) -> Any:
    import tensorflow as tf

    return tf.math.squared_difference(predictions, labels)


def choose_losses(outputs: dict[str, Any], fit: FitSettings) -> Loss:
    """`outputs` holds the model's floating-point tensors, by their keys."""
    reason = "the model has no loss"
    if fit.loss:
        try:
            return Loss(_own_terms(outputs, fit))
        except _Unusable as unusable:
            reason = str(unusable)
        except (LookupError, TypeError, ValueError) as error:
            reason = f"its own is not understood: {first_line(error)}"
    return Loss(
        {key: Term(STAND_IN, _squared_error) for key in outputs}, reason
    )


def total(loss: Loss, outputs: dict[str, Any], added: list[Any]) -> Any:
    """The loss as a scalar. `added` are the layers' own, such as penalties."""
    import tensorflow as tf

    values = [_value_of(term, outputs[key]) for key, term in loss.terms.items()]
    values += [tf.reduce_sum(tf.cast(each, tf.float32)) for each in added]
    return tf.add_n(values)


# A training step's optimizer: the one asked for, the model's own, or Adam.
#
# It is always a new object, so a live model's own is never touched.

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
