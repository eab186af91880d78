"""Models that exist as Python objects: graphs, functions and Keras models."""

import atexit
import json
import os
import shutil
import tempfile
import zipfile
from typing import Any

from tfgauge import files, graph_files, graphs
from tfgauge.errors import UserError, gist
from tfgauge.model import Model, Signature, Stack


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
        model.trainable = {graphs.node_of(v.name) for v in variables}
    model.stacks = _stacks(graph)
    return graph_files.repair(model)


def from_function(
    source: Any, captured: list[Any], names: dict[int, str] | None = None
) -> Model:
    """A function's graph. What it captured becomes variables and constants."""
    import tensorflow as tf

    graph = source.as_graph_def()
    model = Model(source.name, "tf.function", graph, trainable=set())
    nodes, renamed = graphs.by_name(graph), {}
    variables = {id(v.handle): v for v in source.variables}
    count = len(source.inputs) - len(captured)
    for outer, inner in zip(captured, source.inputs[count:], strict=True):
        node, variable = nodes[inner.op.name], variables.get(id(outer))
        if variable is None:
            if outer.dtype != tf.resource and hasattr(outer, "numpy"):
                node.CopyFrom(
                    graphs.constant(node.name, outer.numpy(), outer.dtype)
                )
            continue
        name = (names or {}).get(id(outer), graphs.node_of(variable.name))
        name = "_".join(name.split())
        while name in nodes:
            name += "_1"
        renamed[node.name], nodes[name] = name, node
        handle = graphs.make_node(
            name,
            "VarHandleOp",
            dtype={"type": variable.dtype.as_datatype_enum},
            shape={"shape": variable.shape.as_proto()},
            shared_name={"s": name.encode()},
        )
        node.CopyFrom(handle)
        model.held[name] = variable.numpy
        if variable.trainable and model.trainable is not None:
            model.trainable.add(name)
    for node in graph.node:
        node.input[:] = [renamed.get(tensor, tensor) for tensor in node.input]
    inputs = {t.op.name: t.name for t in source.inputs[:count]}
    outputs = {f"output_{i}": t.name for i, t in enumerate(source.outputs)}
    effects = {op.name: "^" + op.name for op in source.control_outputs}
    model.signatures["call"] = Signature(inputs, outputs or effects)
    model.stacks = _stacks(source)
    return graph_files.repair(model)


def _input_specs(keras_model: Any) -> Any:
    import tensorflow as tf

    def spec(x: Any) -> Any:
        kind = tf.SparseTensorSpec if getattr(x, "sparse", 0) else tf.TensorSpec
        named = (
            {}
            if kind is tf.SparseTensorSpec
            else {"name": x.name.split(":")[0]}
        )
        return kind(tuple(x.shape), x.dtype, **named)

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

    call = tf.function(lambda x: keras_model(x, training=False))
    function = call.get_concrete_function(_input_specs(keras_model))
    weights = {id(getattr(w, "handle", w)): w for w in keras_model.weights}
    names = {key: w.path for key, w in weights.items() if hasattr(w, "path")}
    model = from_function(function.graph, function.captured_inputs, names)
    if any(
        node.op == "Placeholder" and node.attr["dtype"].type == graphs.RESOURCE
        for node in model.graph.node
    ):  # lookup tables, whose contents only an export can carry
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        keras_model.export(
            folder, verbose=False
        ) if names else tf.saved_model.save(keras_model, folder)
        return graph_files.load(os.path.join(folder, "saved_model.pb"), None)
    # Freezing a layer is Keras's knowledge, not the variable's.
    frozen = {
        id(getattr(w, "handle", w)) for w in keras_model.non_trainable_weights
    }
    model.trainable = {
        name
        for name, read in model.held.items()
        if id(read.__self__.handle) in weights.keys() - frozen  # type: ignore[attr-defined]
    }
    model.path, model.format = keras_model.name, "Keras model"
    return model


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


def _keras_config(path: str, zipped: bool) -> str:
    if zipped:
        with zipfile.ZipFile(path) as archive:
            return archive.read("config.json").decode()
    import h5py

    with h5py.File(path, "r") as file:
        config = file.attrs.get("model_config")
    if config is None:
        raise UserError(
            f"{path} holds weights but no model. Pass the model's file, and "
            "this as --model; checkpoint_sizes lists it."
        )
    return config.decode() if isinstance(config, bytes) else str(config)


def _holds_code(config: Any) -> bool:
    """Older Keras versions ignore safe mode in .h5 files, so look first."""
    if isinstance(config, list):
        return any(map(_holds_code, config))
    if not isinstance(config, dict):
        return False
    kinds = [
        config.get(k)
        for k in ("function_type", "output_shape_type", "class_name")
    ]
    code = {"lambda", "__lambda__", "TorchModuleWrapper"} & set(map(str, kinds))
    return bool(code) or _holds_code(list(config.values()))


def _old_layers(keras: Any) -> dict[str, Any]:
    """Layers that accept the idle options which Keras 2 wrote for them."""
    idle = {"time_major": False, "groups": 1}

    def tolerant(layer: Any) -> Any:
        def from_config(cls: Any, config: dict[str, Any]) -> Any:
            kept = {
                key: value
                for key, value in config.items()
                if (key, value) not in idle.items()
                and not (
                    layer.__name__[0] in "DS"
                    and "Conv" in layer.__name__
                    and key.startswith("kernel_")
                    and key != "kernel_size"
                )
            }
            return layer.from_config(kept)

        return type(
            layer.__name__, (layer,), {"from_config": classmethod(from_config)}
        )

    names = "LSTM GRU SimpleRNN DepthwiseConv2D SeparableConv2D Conv2DTranspose"
    return {
        name: tolerant(getattr(keras.layers, name)) for name in names.split()
    }


def load_keras(path: str, zipped: bool, weights: str | None) -> Model:
    """A .keras or .h5 file, whatever its suffix. Safe mode stays on."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            local = os.path.join(
                folder, "model.keras" if zipped else "model.h5"
            )
            if files.has_scheme(path) or os.name == "nt":
                files.write(local, files.read(path))
            else:  # Keras goes by the suffix, and may unpack beside the file
                os.symlink(os.path.abspath(path), local)
            if _holds_code(json.loads(_keras_config(local, zipped))):
                raise UserError(
                    f"{path} holds Python code (a Lambda layer), which Keras's "
                    "safe mode does not run. Pass a SavedModel export of it."
                )
            import keras

            old = {} if zipped else _old_layers(keras)
            loaded = keras.models.load_model(local, old, compile=False)
            if weights:
                loaded.load_weights(weights)
            model = from_keras(loaded)
        except UserError as error:
            raise UserError(str(error).replace(local, path)) from None
        except Exception as error:  # Keras raises every kind
            cause = error
            while isinstance(cause.__context__, Exception):
                cause = cause.__context__
            raise UserError(
                f"Keras cannot build {path}: {gist(cause)}.\nIf it has custom "
                "layers, pass a SavedModel made with model.export(). "
                "checkpoint_sizes can list its tensors as it is."
            ) from None
    return model
