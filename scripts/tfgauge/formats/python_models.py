"""Models that exist as Python objects: graphs, functions and Keras models."""

import atexit
import contextlib
import io
import os
import shutil
import tempfile
from typing import Any, NamedTuple

from tfgauge.base import data_types
from tfgauge.base.errors import UserError
from tfgauge.formats import graph_files, repair
from tfgauge.formats.model import Frame, Model, Signature, Stack
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    by_name,
    declared_dtype,
    make_constant,
    make_node,
)


class _Weight(NamedTuple):
    """What is known of a variable that a function has captured."""

    name: str
    trainable: bool


def _stacks(graph: Any) -> dict[str, Stack]:
    """The Python stack on which each op of a tf.Graph was made."""
    stacks = {}
    for op in graph.get_operations():
        stacks[op.name] = tuple(
            Frame(frame.filename, frame.lineno, frame.name)
            for frame in op.traceback or ()
        )
    return stacks


def from_graph(graph: Any) -> Model:
    """A tf.Graph. It is copied, and never changed."""
    model = Model("tf.Graph", "tf.Graph", graph.as_graph_def())
    trainable = graph.get_collection("trainable_variables")
    if trainable or graph.get_collection("variables"):
        model.trainable = {node_of(variable.name) for variable in trainable}
    model.stacks = _stacks(graph)
    repair.repair(model)
    return model


# Functions.


def _variable_node(name: str, variable: Any) -> Node:
    return make_node(
        name,
        "VarHandleOp",
        dtype={"type": variable.dtype.as_datatype_enum},
        shape={"shape": variable.shape.as_proto()},
        shared_name={"s": name.encode()},
    )


def _unused_node_name(variable_name: str, nodes: Nodes) -> str:
    name = "_".join(node_of(variable_name).split())  # a node's has no spaces
    while name in nodes:
        name += "_1"
    return name


def _bind_captures(
    model: Model,
    function_graph: Any,
    captured: list[Any],
    weights: dict[int, _Weight],
) -> None:
    """Turn the placeholders of what a function captured, which are its last
    inputs, into variables and constants."""
    import tensorflow as tf

    nodes = by_name(model.graph)
    variables = {id(v.handle): v for v in function_graph.variables}
    first_captured = len(function_graph.inputs) - len(captured)
    placeholders = function_graph.inputs[first_captured:]
    renamed = {}
    model.trainable = set()
    for tensor, placeholder in zip(captured, placeholders, strict=True):
        node = nodes[placeholder.op.name]
        if id(tensor) in variables:
            variable = variables[id(tensor)]
            weight = weights.get(id(tensor), _Weight(variable.name, False))
            name = _unused_node_name(weight.name, nodes)
            renamed[node.name] = name
            nodes[name] = node
            node.CopyFrom(_variable_node(name, variable))
            model.live_weights[name] = variable.numpy
            if weight.trainable:
                model.trainable.add(name)
        elif tensor.dtype != tf.resource and hasattr(tensor, "numpy"):
            value = tensor.numpy()
            node.CopyFrom(make_constant(node.name, value, tensor.dtype))
    for node in model.graph.node:
        node.input[:] = [renamed.get(tensor, tensor) for tensor in node.input]


def _function_signature(function_graph: Any, captured_count: int) -> Signature:
    own_count = len(function_graph.inputs) - captured_count
    inputs = {
        tensor.op.name: tensor.name
        for tensor in function_graph.inputs[:own_count]
    }
    tensors = [tensor.name for tensor in function_graph.outputs]
    if not tensors:  # it is called for its side effects
        effects = function_graph.control_outputs
        return Signature(inputs, {op.name: "^" + op.name for op in effects})
    returned = function_graph.structured_outputs
    if isinstance(returned, dict) and len(returned) == len(tensors):
        keys = [str(key) for key in sorted(returned)]  # as tf.nest orders them
    else:
        keys = [f"output_{i}" for i in range(len(tensors))]
    return Signature(inputs, dict(zip(keys, tensors, strict=True)))


def _from_function(
    function_graph: Any,
    captured: list[Any],
    weights: dict[int, _Weight] | None = None,
) -> Model:
    """A function's graph, and the tensors that it captured.

    `weights` goes by the id of each variable's handle. Without it, the
    variables speak for themselves.
    """
    if weights is None:
        weights = {
            id(variable.handle): _Weight(variable.name, variable.trainable)
            for variable in function_graph.variables
        }
    graph = function_graph.as_graph_def(add_shapes=True)
    model = Model(function_graph.name, "tf.function", graph)
    _bind_captures(model, function_graph, captured, weights)
    model.signatures["call"] = _function_signature(
        function_graph, len(captured)
    )
    model.stacks = _stacks(function_graph)
    repair.repair(model)
    return model


# Keras models.


def _spec_of(keras_input: Any) -> Any:
    import tensorflow as tf

    shape = tuple(keras_input.shape)
    if getattr(keras_input, "sparse", False):
        return tf.SparseTensorSpec(shape, keras_input.dtype)
    return tf.TensorSpec(shape, keras_input.dtype, node_of(keras_input.name))


def _declared_inputs(keras_model: Any) -> Any:
    """A functional model's inputs, nested as its call takes them."""
    nested = getattr(keras_model, "_inputs_struct", None)  # Keras 3
    if nested is None:
        nested = getattr(keras_model, "_nested_inputs", None)  # Keras 2
    is_list_of_one = isinstance(nested, list) and len(nested) == 1
    if nested is not None and not is_list_of_one:
        return nested
    inputs = keras_model.inputs
    return inputs if len(inputs) > 1 else inputs[0]


def _input_specs(keras_model: Any) -> Any:
    import tensorflow as tf

    if getattr(keras_model, "inputs", None):
        return tf.nest.map_structure(_spec_of, _declared_inputs(keras_model))
    build_config = keras_model.get_build_config() or {}
    shape = build_config.get("input_shape")
    if not shape or not all(isinstance(size, int | None) for size in shape):
        raise UserError(
            "This Keras model does not know its inputs. Build it, or pass a "
            "concrete function or a SavedModel of it."
        )
    return tf.TensorSpec([None, *shape[1:]], name="inputs")


def _keras_weights(keras_model: Any) -> dict[int, _Weight]:
    """That a layer is frozen is known to Keras, not to its variables."""
    trainable = {id(weight) for weight in keras_model.trainable_weights}
    weights = {}
    for weight in keras_model.weights:
        if hasattr(weight, "handle"):
            name = getattr(weight, "path", weight.name)
            weights[id(weight.handle)] = _Weight(name, id(weight) in trainable)
    return weights


def _has_lookup_tables(model: Model) -> bool:
    """A captured resource that is no variable is still a placeholder."""
    return any(
        node.op == "Placeholder" and declared_dtype(node) == data_types.RESOURCE
        for node in model.graph.node
    )


def _by_way_of_export(keras_model: Any) -> Model:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()):
        keras_model.export(folder)
    return graph_files.load(os.path.join(folder, "saved_model.pb"), tags=None)


def from_keras(keras_model: Any) -> Model:
    """A built Keras model, called for inference."""
    import tensorflow as tf

    def call(x: Any) -> Any:
        outputs = keras_model(x, training=False)
        names = getattr(keras_model, "output_names", None) or []
        if isinstance(outputs, list | tuple) and len(set(names)) == len(
            outputs
        ):
            return dict(zip(names, outputs, strict=False))
        return outputs

    specs = _input_specs(keras_model)
    function = tf.function(call).get_concrete_function(specs)
    model = _from_function(
        function.graph, function.captured_inputs, _keras_weights(keras_model)
    )
    if _has_lookup_tables(model):  # only an export can carry their contents
        return _by_way_of_export(keras_model)
    model.lists_its_weights = True
    captured = {id(tensor) for tensor in function.captured_inputs}
    for weight in keras_model.non_trainable_weights:
        if hasattr(weight, "handle") and id(weight.handle) not in captured:
            name = node_of(getattr(weight, "path", weight.name))
            variable = getattr(weight, "_value", weight)  # Keras 3 wraps it
            model.baked_weights[name] = _variable_node(name, variable)
    model.path = keras_model.name
    model.format = "Keras model"
    return model


def from_object(thing: Any) -> Model:
    """A tf.Graph, a function or a Keras model; None is the default graph."""
    import tensorflow as tf

    if thing is None:
        thing = tf.compat.v1.get_default_graph()
    if isinstance(thing, tf.Graph):
        if getattr(thing, "outputs", None):  # the graph of a function
            return _from_function(thing, thing.external_captures)
        return from_graph(thing)
    if hasattr(thing, "non_trainable_weights"):
        if not thing.built:
            raise UserError("This Keras model is not built yet. Call it once.")
        return from_keras(thing)
    if getattr(thing, "input_signature", None) is not None:
        thing = thing.get_concrete_function()
    if hasattr(thing, "captured_inputs"):
        return _from_function(thing.graph, thing.captured_inputs)
    raise UserError(
        f"Cannot analyse a {type(thing).__name__}. Pass a tf.Graph, a concrete "
        "function, a built Keras model or a path."
    )
