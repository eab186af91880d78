"""The commoner operations of keras.ops, for when Keras 2 is installed."""

from collections.abc import Callable
from typing import Any

from tfgauge.keras_layers.blocks import sizes_of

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
