"""The loss, the metrics and the optimizer of a training step.

They are made from Keras's classes and the user's, by name. A module that a file
names is never imported.
"""

import contextlib
import dataclasses
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from tfgauge.base.errors import UserError, did_you_mean, first_line, worded
from tfgauge.core.backend import LeftOutLayer, TrainingSetup
from tfgauge.graph.job import FitSettings
from tfgauge.readers.keras.network import Settings, decode_value, is_entry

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
    left_out: list[LeftOutLayer] = field(default_factory=list)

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


def _by_name(name: str, kind: str, fit: FitSettings) -> Any:
    """A class or function of the user's or of Keras's."""
    found = fit.find_own(name)
    if found is not None:
        return found
    keras = importlib.import_module(fit.package)
    module = keras.losses if kind == "loss" else keras.metrics
    found = getattr(module, name, None)
    if not inspect.isclass(found):
        with contextlib.suppress(ValueError, TypeError):
            found = module.get(name)
    if not callable(found):
        raise _Unusable(f"the code of its {kind} {name} is not here")
    return found


def _as_function(stored: Any, kind: str, fit: FitSettings) -> tuple[str, Any]:
    """The name and the function of a loss or a metric, as stored or passed."""
    if callable(stored):
        return getattr(stored, "__name__", type(stored).__name__), stored
    name = stored
    config = {}
    if is_entry(stored) and isinstance(stored["config"], dict):
        name = stored["class_name"]
        config = stored["config"]
    elif is_entry(stored):  # a function
        name = stored["config"]
    if name == "MeanMetricWrapper":
        return _as_function(config["fn"], kind, fit)
    name = str(name).rpartition(">")[2]
    found = _by_name(name, kind, fit)
    if inspect.isclass(found):
        arguments = arguments_for(found, config)
        for key in "fn", "reduction", "dtype":  # versions differ on these
            arguments.pop(key, None)
        return name, found(**arguments)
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


def random_labels(term: Term, sizes: Any, like: Any) -> Any:
    """For predictions with the static shape of `like`, and these sizes."""
    import tensorflow as tf

    if term.takes_class_ids:
        labels = tf.random.uniform(sizes[:-1], 0, sizes[-1], tf.int32)
        return tf.ensure_shape(labels, like.shape[:-1])
    return tf.ensure_shape(tf.random.uniform(sizes), like.shape)


def _value_of(term: Term, predictions: Any) -> Any:
    import tensorflow as tf

    labels = random_labels(term, tf.shape(predictions), predictions)
    if not term.takes_class_ids:
        labels = tf.cast(labels, predictions.dtype)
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


def _own_terms(
    outputs: dict[str, Any], fit: FitSettings, has_labels: bool
) -> dict[str, Term]:
    terms = {}
    for key, output in outputs.items():
        loss = _for_output(fit.loss, key, fit, len(outputs))
        if loss is None:
            continue
        name, function = _as_function(loss, "loss", fit)
        terms[key] = Term(name, function)
        weight = _for_output(fit.loss_weights, key, fit, len(outputs))
        if isinstance(weight, int | float):
            terms[key].weight = weight
        if not has_labels:
            _settle_labels(terms[key], output)
    return terms


def squared_error(labels: Any, predictions: Any) -> Any:
    import tensorflow as tf

    return tf.math.squared_difference(
        predictions, tf.cast(labels, predictions.dtype)
    )


def choose_losses(
    outputs: dict[str, Any], fit: FitSettings, has_labels: bool = False
) -> Loss:
    """`outputs` holds the model's floating-point tensors, by their keys."""
    stand_in = {key: Term(STAND_IN, squared_error) for key in outputs}
    if not fit.loss:
        return Loss(stand_in, "the model has no loss")
    try:
        if terms := _own_terms(outputs, fit, has_labels):
            return Loss(terms)
        return Loss(stand_in, "the model has no loss for these outputs")
    except _Unusable as unusable:
        reason = str(unusable)
    except (LookupError, TypeError, ValueError) as error:
        reason = f"its own loss is not understood: {first_line(error)}"
    return Loss(stand_in, reason, [LeftOutLayer("loss", "Loss", reason)])


def total(loss: Loss, outputs: dict[str, Any]) -> Any:
    """The loss as a scalar."""
    import tensorflow as tf

    terms = loss.terms.items()
    return tf.add_n([_value_of(term, outputs[key]) for key, term in terms])


# The metrics of a stored model.

_CHOSEN_BY_KERAS = ("accuracy", "acc", "crossentropy", "ce")


def _stored_metrics(key: str, fit: FitSettings, count: int) -> list[Any]:
    stored = fit.metrics
    is_list = isinstance(stored, list | tuple)
    if (
        not is_list
        or any(isinstance(each, list | tuple) for each in stored)
        or 1 < count == len(stored)
    ):
        stored = _for_output(stored, key, fit, count)
    listed = stored if isinstance(stored, list | tuple) else [stored]
    return [each for each in listed if each is not None]


def metrics_for(loss: Loss, fit: FitSettings, count: int) -> list[list[Any]]:
    """For each of the loss's outputs, of the `count` that the model has. Those
    that cannot be made are added to loss.left_out."""
    made: list[list[Any]] = []
    for key in loss.terms:
        made.append([])
        for stored in _stored_metrics(key, fit, count):
            try:
                if stored not in _CHOSEN_BY_KERAS:
                    _, stored = _as_function(stored, "metric", fit)
                made[-1].append(stored)
            except (_Unusable, LookupError, TypeError, ValueError) as error:
                reason = first_line(error)
                loss.left_out.append(LeftOutLayer("metric", "Metric", reason))
    return made


# A training step's optimizer: the one asked for, the model's own, or Adam.
#
# It is always a new object, so a live model's own is never touched.

_USUAL = "Adam"
_USUAL_RATE = 0.001
_WRAPPERS = ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
# Names that today's classes refuse, and settings that change no step's work.
_DROPPED = ("lr", "decay", "name", "jit_compile")
AS_ASKED = "as asked"
OWN = "the model's own"


class Optimizer(NamedTuple):
    keras_optimizer: Any
    origin: str  # for the report
    left_out: Sequence[LeftOutLayer] = ()


def _keras(fit: FitSettings) -> Any:
    return importlib.import_module(fit.package)


def _classes(fit: FitSettings) -> dict[str, Any]:
    """Keras's optimizers, by their names in lower case."""
    optimizers = _keras(fit).optimizers
    return {
        name.lower(): found
        for name, found in vars(optimizers).items()
        if inspect.isclass(found)
        and issubclass(found, optimizers.Optimizer)
        and name not in _WRAPPERS
    }


def _schedule(stored: Settings, fit: FitSettings) -> Any:
    """One whose code is not here becomes a constant: it is a few scalars."""
    name = stored["class_name"].rpartition(">")[2]
    schedules = _keras(fit).optimizers.schedules
    found: Any = fit.find_own(name) or getattr(schedules, name, None)
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        return found(**arguments_for(found, decode_value(stored["config"])))
    return _USUAL_RATE


def _make(optimizer_class: Any, config: Settings, fit: FitSettings) -> Any:
    arguments = {
        key: value
        for key, value in arguments_for(optimizer_class, config).items()
        if key not in _DROPPED and value is not None
    }
    rate = inspect.signature(optimizer_class).parameters.get("learning_rate")
    if is_entry(arguments.get("learning_rate")):
        arguments["learning_rate"] = _schedule(config["learning_rate"], fit)
    elif rate is not None and rate.default is inspect.Parameter.empty:
        arguments.setdefault("learning_rate", _USUAL_RATE)
    return optimizer_class(**arguments)


def _with_loss_scaling(optimizer: Any, fit: FitSettings) -> Any:
    if hasattr(optimizer, "inner_optimizer"):
        return optimizer
    return _keras(fit).mixed_precision.LossScaleOptimizer(optimizer)


def _from_config(live_class: Any, config: Settings, fit: FitSettings) -> Any:
    """Keras would not find the class of a schedule that is the user's."""
    if is_entry(config.get("learning_rate")):
        config["learning_rate"] = _schedule(config["learning_rate"], fit)
    return live_class.from_config(config)


def _copy_of(optimizer: Any, fit: FitSettings) -> Any:
    """A new optimizer like a live or a stored one."""
    if isinstance(optimizer, str):
        optimizer = {"class_name": optimizer, "config": {}}
    if inner := getattr(optimizer, "inner_optimizer", None):
        return _with_loss_scaling(_copy_of(inner, fit), fit)
    if not is_entry(optimizer):
        config = optimizer.get_config()
        config.pop("jit_compile", None)
        return _from_config(type(optimizer), config, fit)
    config = decode_value(optimizer["config"])
    if inner := config.get("inner_optimizer"):
        return _with_loss_scaling(_copy_of(inner, fit), fit)
    name = optimizer["class_name"].rpartition(">")[2]
    found = fit.find_own(name) or _classes(fit).get(name.lower())
    if name in _WRAPPERS:  # it goes by the paths that its variables had
        raise LookupError(f"a {name} is followed only in a live model")
    if found is None:
        raise LookupError(f"the code of {name} is not here")
    return _make(found, config, fit)


def _innermost(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)


def _name_of(optimizer: Any) -> str:
    inner = _innermost(optimizer)
    name = type(inner).__name__
    if name == "SGD" and inner.get_config().get("momentum"):
        name = "SGD with momentum"
    return name if inner is optimizer else f"{name}, with loss scaling"


def setup_of(
    loss: str, optimizers: Sequence[Any], origin: str, mode: str = ""
) -> TrainingSetup:
    """Of a step that applies these optimizers."""
    names = " and ".join(map(_name_of, optimizers))
    accumulation = [
        getattr(_innermost(each), "gradient_accumulation_steps", None) or 1
        for each in optimizers
    ]
    optimizer = f"{names} ({origin})" if names else "none of Keras's"
    return TrainingSetup(loss, optimizer, mode, max(accumulation, default=1))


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
    return _make(found, {}, fit)


def _as_compiled(asked: Any, fit: FitSettings) -> Any:
    """An optimizer that is not the model's own, as compile() would take it."""
    optimizer = _asked_for(asked, fit)
    if fit.is_mixed_float16:
        return _with_loss_scaling(optimizer, fit)
    return optimizer


def _check_backend(fit: FitSettings) -> None:
    backend = _keras(fit).backend.backend()
    if backend != "tensorflow":
        raise UserError(
            f"A training step needs Keras on TensorFlow, and not on {backend}."
        )


def choose_optimizer(asked: Any, fit: FitSettings) -> Optimizer:
    """`asked` is a name, a Keras optimizer, or None."""
    _check_backend(fit)
    if asked is not None:
        return Optimizer(_as_compiled(asked, fit), AS_ASKED)
    if fit.optimizer is None:
        origin = "a stand-in: the model has no optimizer"
        return Optimizer(_as_compiled(_USUAL, fit), origin)
    try:
        optimizer = _copy_of(fit.optimizer, fit)
    except Exception as error:  # Keras raises every kind
        reason = f"its own optimizer cannot be made: {first_line(error)}"
        return Optimizer(
            _as_compiled(_USUAL, fit),
            f"a stand-in: {reason}",
            [LeftOutLayer("optimizer", "Optimizer", reason)],
        )
    if fit.scales_loss:
        optimizer = _with_loss_scaling(optimizer, fit)
    return Optimizer(optimizer, OWN)
