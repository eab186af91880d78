"""A model that is a Python object, or that a PATH of FILE.py:NAME names."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tfgauge.base import tf_private
from tfgauge.base.errors import UserError, worded
from tfgauge.base.tensor_types import FREE, Shape
from tfgauge.core.request import Purpose
from tfgauge.from_keras import (
    inputs,
    keras_private,
    loading,
    restoring,
    tracing,
    user_code,
)
from tfgauge.from_keras.layers.blocks import Recorder
from tfgauge.from_keras.loading import KerasOptions
from tfgauge.from_keras.user_code import UserCode
from tfgauge.graph import graph_files, live_graphs
from tfgauge.graph.job import GraphModel
from tfgauge.graph.planning import feeds
from tfgauge.readers.keras.network import Call, TensorType
from tfgauge.readers.protos import walk
from tfgauge.readers.protos.nodes import by_name, node_of

# Trace a tf.Module, a tf.function or any other callable on tensors.


def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # as for some that are built in
        return []


def _layer_classes() -> list[type]:
    """Of each Keras that the program has imported."""
    packages = [sys.modules.get(name) for name in ("keras", "tf_keras")]
    return [package.layers.Layer for package in packages if package]


def _layers_held(owner: Any) -> Iterator[Any]:
    """Keras's layers among a tf.Module's attributes, at any depth."""
    classes = tuple(_layer_classes())
    if live_graphs.is_module(owner) and classes:
        yield from tf_private.flatten_module(
            owner, predicate=lambda each: isinstance(each, classes)
        )


def _handles(weights: Any) -> set[int]:
    return {id(each.handle) for each in weights if hasattr(each, "handle")}


def _frozen_handles(owner: Any, layers: list[Any]) -> set[int]:
    """Freezing a Keras layer leaves its variables' own flags as they were. In a
    loaded SavedModel it shows only in the lists that Keras has saved."""
    frozen = set()
    for layer in layers:
        frozen |= _handles(layer.non_trainable_weights)
    members = getattr(owner, "__dict__", {})
    if "variables" in members and "trainable_variables" in members:
        trainable = _handles(members["trainable_variables"])
        frozen |= _handles(members["variables"]) - trainable
    return frozen


def _trace(function: Any, specs: Call, layers: list[Any]) -> Any:
    """A concrete function. The Keras layers that it calls go into `layers`."""
    import tensorflow as tf

    def call(args: list[Any], kwargs: dict[str, Any]) -> Any:
        recorder = Recorder(tf.compat.v1.get_default_graph())
        with contextlib.ExitStack() as stack:
            for layer_class in _layer_classes():
                stack.enter_context(recorder.watching(layer_class))
            outputs = function(*args, **kwargs)
        layers.extend(inner.layer for inner in recorder.top.inner)
        return outputs

    return tf.function(call).get_concrete_function(specs.args, specs.kwargs)


def _calls_to_try(
    function: Any, given: inputs.Given, train: bool
) -> list[Call]:
    if (declared := getattr(function, "input_signature", None)) is not None:
        return [Call(list(declared))]
    if not given.types:
        raise UserError(
            worded(
                "This model does not declare its inputs. Pass each with {-i}, "
                "as in {-i x=1,224,224,3}."
            )
        )
    parameters = _parameters(function)
    calls = list(
        inputs.calls_from_shapes(parameters, given, batch_is_free=False)
    )
    for call in calls:
        is_passed = "training" in [*parameters[: len(call.args)], *call.kwargs]
        if "training" in parameters and not is_passed:
            call.kwargs = call.kwargs | {"training": train}
    return calls


def _what_to_call(thing: Any) -> Any:
    """An object's own __call__, its usual signature, or its one tf.function."""
    if inspect.isroutine(thing) or hasattr(thing, "get_concrete_function"):
        return thing
    signatures = dict(getattr(thing, "signatures", None) or {})
    if "serving_default" in signatures:
        return signatures["serving_default"]
    if hasattr(thing, "captured_inputs"):
        return thing
    if callable(thing):
        is_traced = hasattr(thing.__call__, "get_concrete_function")
        return thing.__call__ if is_traced else thing
    attributes = vars(type(thing)) | getattr(thing, "__dict__", {})
    functions = [
        getattr(thing, name)
        for name, value in attributes.items()
        if hasattr(value, "get_concrete_function")
    ]
    if len(functions) != 1:
        raise UserError(
            f"Cannot analyse a {type(thing).__name__}. Pass a Keras model, a "
            "function or method on tensors, a tf.Module that can be called, a "
            "tf.Graph or a path."
        )
    return functions[0]


def _name_of(thing: Any) -> str:
    name = getattr(thing, "name", None) or getattr(thing, "__name__", None)
    return name if isinstance(name, str) else type(thing).__name__


def _first_that_works(
    function: Any, calls: list[Call], layers: list[Any]
) -> tuple[Any, Call]:
    import tensorflow as tf

    failures = []
    for call in calls:
        try:
            with (
                user_code.kept_apart(),
                restoring.attributes_restored(function),
            ):
                return _trace(function, call, layers), call
        except Exception as error:  # the user's code may raise any kind
            failures.append(tracing.cause_of(error))
    arguments = tf.nest.flatten([calls[0].args, calls[0].kwargs])
    specs = [each for each in arguments if isinstance(each, tf.TypeSpec)]
    taken = " and ".join(
        f"{spec.dtype.name} {spec.shape}" for spec in specs[:3]
    )
    raise UserError(
        f"{_name_of(function)} fails on {taken}: {failures[0]}.",
        inputs.ON_SIZES_AND_DTYPES,
    )


def _traced(thing: Any, given: inputs.Given, train: bool) -> GraphModel:
    function = _what_to_call(thing)
    layers: list[Any] = []
    is_training = False
    concrete = function
    if not hasattr(function, "captured_inputs"):
        calls = _calls_to_try(function, given, train)
        concrete, call = _first_that_works(function, calls, layers)
        is_training = call.kwargs.get("training") is True
    owner = getattr(thing, "__self__", thing)
    frozen = _frozen_handles(owner, [*layers, *_layers_held(owner)])
    weights = [live_graphs.known_weight(v) for v in concrete.graph.variables]
    for weight in weights:
        if id(weight.handle) in frozen:
            weight.trainable = False
    model = live_graphs.from_function(
        concrete.graph, concrete.captured_inputs, weights
    )
    model.path = _name_of(thing)
    model.format = (
        "tf.Module" if live_graphs.is_module(thing) else "tf.function"
    )
    model.in_training_mode = is_training
    (signature,) = model.signatures.values()
    args, _ = concrete.structured_input_signature or ((), {})
    if concrete is function and not args:  # it takes keywords only
        signature.functions = lambda: graph_files.structures_of(thing)
    return model


def _resized(given: inputs.Given, shapes: Mapping[str, Any]) -> inputs.Given:
    types = {
        name: TensorType(shapes.get(name) or known.shape, known.dtype)
        for name, known in given.types.items()
    }
    return dataclasses.replace(given, types=types)


def _at_shapes_of(thing: Any, given: inputs.Given, train: bool) -> GraphModel:
    """Its inputs then declare a free batch, since it can be traced at any."""
    model = _traced(thing, given, train)
    (signature,) = model.signatures.values()
    nodes = by_name(model.graph)
    users = walk.find_users(nodes)
    for name in map(node_of, signature.inputs.values()):
        dims = nodes[name].attr["shape"].shape.dim
        if dims and not feeds.is_one_sample(nodes, users, name, len(dims)):
            dims[0].size = FREE

    def at_shapes(shapes: Mapping[str, Shape]) -> GraphModel:
        wanted = _resized(given, shapes)
        if wanted == given:
            return model
        other = _at_shapes_of(thing, wanted, train)
        other.path = model.path
        other.store = model.store
        other.store_given = model.store_given
        return other

    model.at_shapes = at_shapes
    return model


def from_callable(thing: Any, options: KerasOptions) -> GraphModel:
    """It is called on placeholders only, so none of its variables changes.

    Python code may branch on a shape, so it is traced at the very shapes that
    it will be fed, unless it declares its own.
    """
    function = _what_to_call(thing)
    given = options.given
    declares = getattr(function, "input_signature", None) is not None
    if declares or hasattr(function, "captured_inputs"):
        return _traced(thing, given, options.asked.train)
    if batch_size := options.asked.batch_size:
        shapes = {
            name: (batch_size, *known.shape[1:])
            for name, known in given.types.items()
            if known.shape
        }
        given = _resized(given, shapes)
    return _at_shapes_of(thing, given, options.asked.train)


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
    loading.refuse_what_ifs(options.asked, _name_of(thing))
    if options.asked.purpose is Purpose.VIEWS or isinstance(thing, tf.Graph):
        return live_graphs.from_object(thing)
    return from_callable(thing, options)


def _makes_a_model(thing: Any) -> bool:
    """Is it a class or a function that is to be called with no arguments?"""
    if not inspect.isclass(thing) and not inspect.isroutine(thing):
        is_model = keras_private.is_layer(thing) or hasattr(
            thing, "captured_inputs"
        )
        if is_model or live_graphs.is_module(thing) or not callable(thing):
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


def named_model(path: str, code: UserCode, has_inputs: bool) -> Any:
    """FILE.py:NAME or MODULE:NAME: a model, or a function that returns one."""
    thing = user_code.named_by(path, code)
    name = path.rpartition(":")[2]
    # Without -i, a plain function can only be meant to build the model.
    if _makes_a_model(thing) or (inspect.isfunction(thing) and not has_inputs):
        with user_code.running(f"Calling {name}()"):
            thing = thing()
    if thing is None:
        raise UserError(f"{path} gives None, not a model.")
    return thing


def from_code(path: str, options: KerasOptions) -> GraphModel:
    thing = named_model(path, options.code, bool(options.given.types))
    model = from_object(thing, options)
    model.path = path
    return model
