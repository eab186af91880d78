"""Models that exist as Python objects: graphs, functions and Keras models."""

import atexit
import contextlib
import io
import os
import shutil
import tempfile
from typing import Any

from tfgauge.base import data_types
from tfgauge.base.errors import UserError
from tfgauge.formats import graph_files
from tfgauge.graph.job import Model, Signature, Stack
from tfgauge.graphdef.names import node_of
from tfgauge.graphdef.nodes import by_name, make_constant, make_node


def _stacks(graph: Any) -> dict[str, Stack]:
    return {
        op.name: tuple(
            (f.filename, f.lineno, f.name) for f in op.traceback or ()
        )
        for op in graph.get_operations()
    }


def from_graph(graph: Any) -> Model:
    """A tf.Graph. It is copied, and never changed."""
    model = Model("tf.Graph", "tf.Graph", graph.as_graph_def())
    variables = graph.get_collection("trainable_variables")
    if variables or graph.get_collection("variables"):
        model.trainable = {node_of(v.name) for v in variables}
    model.stacks = _stacks(graph)
    return graph_files.repair(model)


def from_function(
    source: Any,
    captured: list[Any],
    known: dict[int, tuple[str, bool]] | None = None,
) -> Model:
    """A function's graph. What it captured becomes variables and constants.

    `known` has, by its handle's id, each weight's name and if it is trainable.
    """
    import tensorflow as tf

    graph = source.as_graph_def(add_shapes=True)
    model = Model(source.name, "tf.function", graph, trainable=set())
    nodes, renamed = by_name(graph), {}
    variables = {id(v.handle): v for v in source.variables}
    count = len(source.inputs) - len(captured)
    for outer, inner in zip(captured, source.inputs[count:], strict=True):
        node, variable = nodes[inner.op.name], variables.get(id(outer))
        if variable is None:
            if outer.dtype != tf.resource and hasattr(outer, "numpy"):
                node.CopyFrom(
                    make_constant(node.name, outer.numpy(), outer.dtype)
                )
            continue
        own = variable.name, variable.trainable and known is None
        name, trainable = (known or {}).get(id(outer), own)
        name = "_".join(node_of(name).split())
        while name in nodes:
            name += "_1"
        renamed[node.name], nodes[name] = name, node
        handle = make_node(
            name,
            "VarHandleOp",
            dtype={"type": variable.dtype.as_datatype_enum},
            shape={"shape": variable.shape.as_proto()},
            shared_name={"s": name.encode()},
        )
        node.CopyFrom(handle)
        model.held[name] = variable.numpy
        if trainable and model.trainable is not None:
            model.trainable.add(name)
    for node in graph.node:
        node.input[:] = [renamed.get(tensor, tensor) for tensor in node.input]
    inputs = {t.op.name: t.name for t in source.inputs[:count]}
    keys = [f"output_{i}" for i in range(len(source.outputs))]
    named = source.structured_outputs
    if isinstance(named, dict) and len(named) == len(keys):
        keys = list(map(str, sorted(named)))  # the order that tf.nest gives
    outputs = {key: t.name for key, t in zip(keys, source.outputs, strict=True)}
    effects = {op.name: "^" + op.name for op in source.control_outputs}
    model.signatures["call"] = Signature(inputs, outputs or effects)
    model.stacks = _stacks(source)
    return graph_files.repair(model)


def _input_specs(keras_model: Any) -> Any:
    import tensorflow as tf

    def spec(x: Any) -> Any:
        if getattr(x, "sparse", False):
            return tf.SparseTensorSpec(tuple(x.shape), x.dtype)
        return tf.TensorSpec(tuple(x.shape), x.dtype, node_of(x.name))

    if inputs := getattr(keras_model, "inputs", None):
        nest = getattr(keras_model, "_inputs_struct", None)  # Keras 3
        if nest is None:
            nest = getattr(keras_model, "_nested_inputs", None)  # Keras 2
        if nest is None or (isinstance(nest, list) and len(nest) == 1):
            nest = inputs if len(inputs) > 1 else inputs[0]
        return tf.nest.map_structure(spec, nest)
    shape = (keras_model.get_build_config() or {}).get("input_shape")
    if not shape or not all(isinstance(n, int | None) for n in shape):
        raise UserError(
            "This Keras model does not know its inputs. Build it, or pass a "
            "concrete function or a SavedModel of it."
        )
    return tf.TensorSpec([None, *shape[1:]], name="inputs")


def from_keras(keras_model: Any) -> Model:
    """A built Keras model, called for inference."""
    import tensorflow as tf

    def call(x: Any) -> Any:
        y = keras_model(x, training=False)
        names = getattr(keras_model, "output_names", None) or []
        if isinstance(y, list | tuple) and len(set(names)) == len(y):
            return dict(zip(names, y, strict=False))
        return y

    function = tf.function(call).get_concrete_function(
        _input_specs(keras_model)
    )
    # Freezing a layer is Keras's knowledge, not the variable's.
    trainable = set(map(id, keras_model.trainable_weights))
    known = {
        id(w.handle): (getattr(w, "path", w.name), id(w) in trainable)
        for w in keras_model.weights
        if hasattr(w, "handle")
    }
    model = from_function(function.graph, function.captured_inputs, known)
    model.path, model.format = keras_model.name, "Keras model"
    if not any(
        node.op == "Placeholder"
        and node.attr["dtype"].type == data_types.RESOURCE
        for node in model.graph.node
    ):
        return model
    # It has lookup tables, whose contents only an export can carry.
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()):
        keras_model.export(folder)
    return graph_files.load(os.path.join(folder, "saved_model.pb"), None)


def from_object(thing: Any) -> Model:
    """A tf.Graph, a concrete function or a Keras model."""
    import tensorflow as tf

    if thing is None:
        thing = tf.compat.v1.get_default_graph()
    if isinstance(thing, tf.Graph):
        if getattr(thing, "outputs", None):  # the graph of a function
            return from_function(thing, thing.external_captures)
        return from_graph(thing)
    if hasattr(thing, "non_trainable_weights"):
        if not thing.built:
            raise UserError("This Keras model is not built yet. Call it once.")
        return from_keras(thing)
    if getattr(thing, "input_signature", None) is not None:
        thing = thing.get_concrete_function()
    if hasattr(thing, "captured_inputs"):
        return from_function(thing.graph, thing.captured_inputs)
    raise UserError(
        f"Cannot analyse a {type(thing).__name__}. Pass a tf.Graph, a concrete "
        "function, a built Keras model or a path."
    )
