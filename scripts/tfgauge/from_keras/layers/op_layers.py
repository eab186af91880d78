"""Layers that call one op, of TensorFlow's or of keras.ops."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from tfgauge.from_keras import keras_private
from tfgauge.from_keras.layers.blocks import Unreadable, is_keras_3, sizes_of
from tfgauge.readers.keras.network import LayerSpec, Ref, Settings, replace_refs

# The commoner operations of keras.ops, for when Keras 2 is installed.

Keras3Op = Callable[..., Any]


def _same_in_tensorflow() -> dict[str, Keras3Op]:
    """Those whose arguments go by the same names, or by position."""
    import tensorflow as tf

    return {
        "Abs": tf.abs,
        "Absolute": tf.abs,
        "Cast": tf.cast,
        "Concatenate": tf.concat,
        "Cos": tf.cos,
        "Exp": tf.exp,
        "ExpandDims": tf.expand_dims,
        "Log": tf.math.log,
        "LogicalNot": tf.logical_not,
        "Matmul": tf.matmul,
        "Max": tf.reduce_max,
        "Mean": tf.reduce_mean,
        "Min": tf.reduce_min,
        "Negative": tf.negative,
        "OnesLike": tf.ones_like,
        "Relu": tf.nn.relu,
        "Sigmoid": tf.sigmoid,
        "Silu": tf.nn.silu,
        "Sin": tf.sin,
        "Softmax": tf.nn.softmax,
        "Sqrt": tf.sqrt,
        "Square": tf.square,
        "Squeeze": tf.squeeze,
        "Stack": tf.stack,
        "Std": tf.math.reduce_std,
        "StopGradient": tf.stop_gradient,
        "Sum": tf.reduce_sum,
        "Tanh": tf.tanh,
        "Where": tf.where,
        "ZerosLike": tf.zeros_like,
    }


def _of_two_operands() -> dict[str, Keras3Op]:
    import tensorflow as tf

    return {
        "Add": tf.add,
        "Divide": tf.divide,
        "Equal": tf.equal,
        "Greater": tf.greater,
        "GreaterEqual": tf.greater_equal,
        "Less": tf.less,
        "LessEqual": tf.less_equal,
        "LogicalAnd": tf.logical_and,
        "LogicalOr": tf.logical_or,
        "Maximum": tf.maximum,
        "Minimum": tf.minimum,
        "Multiply": tf.multiply,
        "NotEqual": tf.not_equal,
        "Power": tf.pow,
        "Subtract": tf.subtract,
        "TrueDivide": tf.divide,
    }


def _promoting(function: Keras3Op) -> Keras3Op:
    """Keras brings two operands to one dtype, where TensorFlow refuses."""
    import tensorflow as tf

    def call(x1: Any, x2: Any) -> Any:
        operands = [tf.convert_to_tensor(x1), tf.convert_to_tensor(x2)]
        tensors = [each for each in (x1, x2) if tf.is_tensor(each)]
        floats = [t for t in tensors + operands if t.dtype.is_floating]
        dtype = floats[0].dtype if floats else tensors[0].dtype
        return function(*(tf.cast(operand, dtype) for operand in operands))

    return call


def _spelled_otherwise() -> dict[str, Keras3Op]:
    import tensorflow as tf

    def broadcast_to(x: Any, shape: list[int | None]) -> Any:
        pairs = zip(shape, sizes_of(x), strict=True)
        return tf.broadcast_to(x, [size or own for size, own in pairs])

    def get_item(x: Any, key: Any) -> Any:
        return x[tuple(key) if isinstance(key, list) else key]

    return {
        "All": lambda x, **how: tf.reduce_all(tf.cast(x, "bool"), **how),
        "Any": lambda x, **how: tf.reduce_any(tf.cast(x, "bool"), **how),
        "BroadcastTo": broadcast_to,
        "Clip": lambda x, x_min, x_max: tf.clip_by_value(x, x_min, x_max),
        "Einsum": lambda *xs, subscripts: tf.einsum(subscripts, *xs),
        "Gelu": lambda x, approximate: tf.nn.gelu(x, approximate),
        "GetItem": get_item,
        "Reshape": lambda x, newshape: tf.reshape(x, newshape),
        "Tile": lambda x, repeats: tf.tile(x, repeats),
        "Transpose": lambda x, axes: tf.transpose(x, axes),
    }


def by_class(name: str) -> Keras3Op | None:
    if name in _of_two_operands():
        return _promoting(_of_two_operands()[name])
    return (_same_in_tensorflow() | _spelled_otherwise()).get(name)


# Layers that are one operation: what `x + y` or `tf.abs(x)` left in a model.
#
# A file names the function, so only those on a list of harmless ones are looked
# up. They do nothing but add ops to the graph, and every op still has to pass
# the safety check before anything runs.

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
        function = by_class(spec.kind)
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
    is_bare = "trainable" not in spec.settings
    if spec.era >= 3 and not spec.module and is_bare:
        return _keras_3_op(spec, data_format)
    return None
