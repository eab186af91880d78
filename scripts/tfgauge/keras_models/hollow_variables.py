"""Variables that take no memory, so that a model of any size can be counted.

A trace needs only their shapes. If the model is run, its session gets the
values straight from the file.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

# A layer's code may read a small variable while it is being built.
_MOST_REAL_ELEMENTS = 2**14


def is_hollow(variable: Any) -> bool:
    from tensorflow.python.ops.resource_variable_ops import (
        UninitializedVariable,
    )

    return isinstance(variable, UninitializedVariable)


def _create(_: Callable[..., Any], **given: Any) -> Any:
    import tensorflow as tf
    from tensorflow.python.ops import resource_variable_ops

    value = given["initial_value"]
    shape = tf.TensorShape(given.get("shape"))
    dtype = given.get("dtype")
    is_large = (shape.num_elements() or 0) > _MOST_REAL_ELEMENTS
    stays_hollow = bool(is_large and dtype)
    with tf.init_scope():  # outside the function that is being traced
        if not stays_hollow and callable(value):
            value = value()
        if not stays_hollow and tf.is_symbolic_tensor(value):
            stays_hollow = True
            shape = value.shape
            dtype = value.dtype
        common = {
            "name": given.get("name"),
            "trainable": given.get("trainable"),
            "dtype": tf.as_dtype(dtype) if dtype else None,
        }
        if stays_hollow:
            return resource_variable_ops.UninitializedVariable(
                shape=shape, **common
            )
        return resource_variable_ops.ResourceVariable(
            value, shape=given.get("shape"), **common
        )


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Large variables that are made in it are hollow. It holds only for the
    default graph, so a trace must enter it again."""
    import tensorflow as tf

    with tf.variable_creator_scope(_create):
        yield
