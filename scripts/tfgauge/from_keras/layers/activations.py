"""Activations by name, as the Keras that wrote a file meant them."""

from collections.abc import Callable
from typing import Any

from tfgauge.from_keras.layers.blocks import is_keras_3

Activation = Callable[[Any], Any]

_OTHER_NAMES = {
    "_swish": "swish",
    "silu": "swish",
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
    "hard_swish": "hard_silu",
    "identity": "linear",
}
# In the namespace of activations, but none themselves.
_NOT_ACTIVATIONS = ("get", "serialize", "deserialize")


def hard_sigmoid_of_keras_2(x: Any) -> Any:
    import tensorflow as tf

    return tf.clip_by_value(0.2 * x + 0.5, 0, 1)


def hard_sigmoid_of_keras_3(x: Any) -> Any:
    import tensorflow as tf

    return tf.nn.relu6(x + 3) / 6


def hard_silu(x: Any) -> Any:
    return x * hard_sigmoid_of_keras_3(x)


def own_functions() -> dict[str, Activation]:
    """Keras must be able to find these by name, when it copies a layer."""
    import tensorflow as tf

    functions = [
        hard_sigmoid_of_keras_2,
        hard_sigmoid_of_keras_3,
        hard_silu,
        tf.nn.relu6,
        tf.nn.leaky_relu,
        tf.nn.log_softmax,
        tf.math.log_sigmoid,
    ]
    return {function.__name__: function for function in functions}


def by_name(name: str, era: int) -> Activation | None:
    """None if it is none of Keras's."""
    import keras

    name = _OTHER_NAMES.get(name, name)
    if name == "hard_sigmoid" and (era >= 3) != is_keras_3():
        return hard_sigmoid_of_keras_3 if era >= 3 else hard_sigmoid_of_keras_2
    if name.startswith("_") or name in _NOT_ACTIVATIONS:
        return None
    function = getattr(keras.activations, name, None)
    return function if callable(function) else own_functions().get(name)
