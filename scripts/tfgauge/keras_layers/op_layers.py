"""Layers that are one operation: what `x + y` or `tf.abs(x)` left in a model.

A file names the function, so only those on a list of harmless ones are looked
up. They do nothing but add ops to the graph, and every op still has to pass
the safety check before anything runs.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from tfgauge.keras_files.network import LayerSpec, Ref, Settings, replace_refs
from tfgauge.keras_layers import keras_3_ops, keras_private
from tfgauge.keras_layers.blocks import Unreadable, is_keras_3

Function = Callable[..., Any]

_HARMLESS_FUNCTION = re.compile(
    r"""(compat\.v[12]\.)? (
      (math|linalg|nn|signal|image|bitwise|strings|sparse) \. [a-z]\w*
    | random \. (stateless_)? (normal|uniform|truncated_normal|categorical)
    | __operators__ \. (add|eq|ne|getitem)
    | dtypes \. (complex|saturate_cast) | sort | argsort | argmax | argmin
    | batch_to_space(_nd)? | space_to_batch(_nd)? | bitcast | boolean_mask
    | broadcast_to | cast | clip_by_(norm|value) | complex | concat | einsum
    | convert_to_tensor | depth_to_space | space_to_depth | ensure_shape | eye
    | expand_dims | fill | gather(_nd)? | identity | linspace | meshgrid | norm
    | one_hot | (ones|zeros)(_like)? | pad | range | rank | realdiv | repeat
    | reduce_[a-z]+ | reshape | reverse(_sequence)? | roll | scatter_nd | shape
    | searchsorted | sequence_mask | size | slice | split | squeeze | stack
    | stop_gradient | strided_slice | tensordot | tensor_scatter_nd_[a-z]+
    | tile | transpose | truncate(div|mod) | unique | unstack | where(_v2)?
    | div | to_(float|int32|int64) | extract_image_patches
    )""",
    re.VERBOSE,
)
_WINDOW = re.compile(r"[a-z_]+_window")
_KERAS_3_MODULES = ("numpy", "nn", "math", "core", "image", "linalg", "einops")
_KERAS_3_OPS = re.compile(r"keras\.(src\.)?ops\.\w+")


def _tensorflow_function(name: str) -> Function:
    import tensorflow as tf

    found: Any = None
    if _HARMLESS_FUNCTION.fullmatch(name):
        found = tf
        for part in name.split("."):
            found = getattr(found, part, None)
    if not inspect.isfunction(found):
        raise Unreadable(f"tf.{name} is not on the list of harmless functions")
    return found


def _op_lambda(spec: LayerSpec) -> Function:
    function = _tensorflow_function(spec.settings["function"])

    def call(*args: Any, **kwargs: Any) -> Any:
        window = kwargs.get("window_fn")  # a function, stored as its name
        if isinstance(window, dict):
            window = window["config"]
        if isinstance(window, str) and _WINDOW.fullmatch(window):
            kwargs["window_fn"] = _tensorflow_function(f"signal.{window}")
        return function(*args, **kwargs)

    return call


def _as_index(stored: Any) -> Any:
    if isinstance(stored, dict):
        return slice(stored["start"], stored["stop"], stored["step"])
    if isinstance(stored, list | tuple):
        return tuple(_as_index(item) for item in stored)
    return stored


def _slicing(spec: LayerSpec) -> Function:
    if not spec.settings["function"].endswith("getitem"):
        return _op_lambda(spec)

    def call(tensor: Any, slice_spec: Any, **_: Any) -> Any:
        return tensor[_as_index(slice_spec)]

    return call


def _constant_input(node: Any, place: int, value: Any) -> Any:
    """JSON has lost the constant's dtype, but the op says what it takes."""
    import tensorflow as tf

    graph = tf.compat.v1.get_default_graph()
    dtypes = []
    for arg in graph.op_def_for_type(node.op).input_arg:
        count = node.attr[arg.number_attr].i if arg.number_attr else 1
        dtype = node.attr[arg.type_attr].type if arg.type_attr else arg.type
        dtypes += [dtype] * count
    return tf.constant(value, dtypes[place] or None)


def _node_def(stored: Settings | str) -> Any:
    import tensorflow as tf
    from google.protobuf import json_format

    node = tf.compat.v1.NodeDef()
    try:
        json_format.ParseDict(stored, node)
        tf.compat.v1.get_default_graph().op_def_for_type(node.op)
    except (json_format.ParseError, TypeError, tf.errors.NotFoundError):
        raise Unreadable("this TensorFlow lacks its op") from None
    for value in node.attr.values():
        if value.HasField("func") or value.list.func:
            raise Unreadable("it calls a function that the file lacks")
    return node


def _single_op(spec: LayerSpec) -> Function:
    import tensorflow as tf

    node = _node_def(spec.settings["node_def"])
    attrs = {key: node.attr[key] for key in node.attr if key[0] != "_"}
    stored = spec.settings.get("constants") or {}
    constants = {int(place): value for place, value in stored.items()}

    def call(given: Any) -> Any:
        inputs = tf.nest.flatten(given)
        for place in sorted(constants):
            inputs.insert(place, _constant_input(node, place, constants[place]))
        graph = tf.compat.v1.get_default_graph()
        outputs = graph.create_op(node.op, inputs, attrs=attrs).outputs
        return outputs[0] if len(outputs) == 1 else list(outputs)

    return call


def _operation_class(spec: LayerSpec) -> Any:
    import keras

    stored_module = spec.module.rpartition(".")[2]
    for name in _KERAS_3_MODULES:
        module = keras_private.ops_module(name)
        found = getattr(module, spec.kind, None)
        is_operation = keras.Operation in getattr(found, "__mro__", ())
        if is_operation and stored_module in (name, ""):
            return found
    return None


def _data_format(
    operation: Callable[..., Any], spec: LayerSpec, usual: str
) -> str:
    """An operation stores none if its author's keras.json decided. The shapes
    that the file records of its input and output then show which it was."""
    import keras

    recorded = spec.recorded.get((0, 0))
    if recorded is None or not spec.calls:
        return usual

    def symbolic(ref: Ref) -> Any:
        return ref.recorded and keras.KerasTensor(ref.recorded.shape)

    call = replace_refs(spec.calls[0], symbolic)
    for data_format in usual, "channels_last", "channels_first":
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            made = operation(data_format=data_format)
            output = made.compute_output_spec(*call.args, **call.kwargs)
            if output.shape == recorded.shape:
                return data_format
    return usual


def _keras_3_op(spec: LayerSpec, data_format: str) -> Function | None:
    settings = {k: v for k, v in spec.settings.items() if k != "name"}
    if not is_keras_3():
        function = keras_3_ops.by_class(spec.kind)
        if function is None:
            return None
        return functools.partial(function, **settings)
    operation_class = _operation_class(spec)
    if operation_class is None:
        return None
    taken = inspect.signature(operation_class.__init__).parameters
    if "data_format" in taken and not settings.get("data_format"):
        operation = functools.partial(operation_class, **settings)
        settings["data_format"] = _data_format(operation, spec, data_format)
    try:
        call: Function = operation_class(**settings).call
    except TypeError:
        raise Unreadable(f"this Keras's {spec.kind} is another") from None
    return call


def function_of(spec: LayerSpec, data_format: str) -> Function | None:
    """What an op layer calls; None if the layer is of another kind.
    `data_format` is that of the file's other layers."""
    if spec.kind == "TFOpLambda":
        return _op_lambda(spec)
    if spec.kind == "SlicingOpLambda":
        return _slicing(spec)
    if spec.kind == "TensorFlowOpLayer":
        return _single_op(spec)
    if _KERAS_3_OPS.fullmatch(spec.module):
        if function := _keras_3_op(spec, data_format):
            return function
        raise Unreadable(f"this Keras lacks the operation {spec.kind}")
    # An .h5 file names no modules. Of `Add` the layer and `Add` the operation,
    # only the layer says whether it is trainable.
    keys = spec.settings.keys()
    is_bare = "name" in keys and "trainable" not in keys
    if spec.era >= 3 and not spec.module and is_bare:
        return _keras_3_op(spec, data_format)
    return None
