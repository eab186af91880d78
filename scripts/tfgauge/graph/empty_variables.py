"""Variables that take no memory, so that a model of any size can be counted.

A trace needs only their shapes. If the model is run, its session gets the
values straight from the file, and an optimizer's slots start at zero.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.base import tf_private

# A layer's code may read a small variable while it is being built.
_MOST_REAL_ELEMENTS = 2**14


def is_unallocated(variable: Any) -> bool:
    return isinstance(variable, tf_private.UninitializedVariable)


def _shape_made_by(initializer: Callable[[], Any]) -> Any:
    """Before 3.16, Keras does not pass on the shape of a new variable."""
    import tensorflow as tf

    try:
        with tf_private.FuncGraph("initializer").as_default():
            return tf.convert_to_tensor(initializer()).shape
    except Exception:  # it needs values, and so must run
        return tf.TensorShape(None)


def _create(given: dict[str, Any]) -> Any:
    import tensorflow as tf

    value = given["initial_value"]
    shape = tf.TensorShape(given.get("shape"))
    dtype = given.get("dtype")
    with tf.init_scope():  # outside the function that is being traced
        if shape.rank is None and dtype and callable(value):
            shape = _shape_made_by(value)
        is_large = (shape.num_elements() or 0) > _MOST_REAL_ELEMENTS
        stays_unallocated = bool(is_large and dtype)
        if not stays_unallocated and callable(value):
            value = value()
        has_no_value = tf.is_symbolic_tensor(value) or is_unallocated(value)
        if not stays_unallocated and has_no_value:
            stays_unallocated = True
            shape = value.shape
            dtype = value.dtype
        common = {
            "name": given.get("name"),
            "constraint": given.get("constraint"),
            "trainable": given.get("trainable"),
            "dtype": tf.as_dtype(dtype) if dtype else None,
        }
        if stays_unallocated:
            return tf_private.UninitializedVariable(shape=shape, **common)
        return tf_private.ResourceVariable(
            value, shape=given.get("shape"), **common
        )


@contextlib.contextmanager
def without_allocating(made: list[Any] | None = None) -> Iterator[None]:
    """Large variables that are made in it are unallocated, and all go into
    `made`. It holds only for the default graph, so a trace must enter it again.
    """
    import tensorflow as tf

    def create(_: Callable[..., Any], **given: Any) -> Any:
        variable = _create(given)
        if made is not None:
            made.append(variable)
        return variable

    with tf.variable_creator_scope(create):
        yield
