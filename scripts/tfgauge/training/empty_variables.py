"""Variables that have a shape and take no memory, to trace a step with."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.base import tf_private
from tfgauge.base.shapes import FREE
from tfgauge.graphdef.nodes import Node, declared_dtype, declared_shape


def _empty_variable(shape: Any, dtype: Any, name: str | None) -> Any:

    return tf_private.UninitializedVariable(
        shape=shape, dtype=dtype, name=name, trainable=True
    )


def for_node(node: Node) -> Any:
    import tensorflow as tf

    shape = declared_shape(node)
    sizes = None
    if shape is not None:
        sizes = [None if size == FREE else size for size in shape]
    dtype = tf.as_dtype(declared_dtype(node))
    # As with a variable of Keras 3, only its path may have slashes.
    name = node.name.replace("/", "_")
    variable = _empty_variable(tf.TensorShape(sizes), dtype, name)
    variable.path = node.name
    read = variable.value

    def value() -> Any:
        """An optimizer may start a slot as a copy of its weight."""
        is_eager = tf.executing_eagerly()
        return tf.zeros(variable.shape, dtype) if is_eager else read()

    variable.value = value
    return variable


def _new_slot(given: dict[str, Any]) -> Any:
    """An optimizer's scalars are real variables, and the others empty."""
    import tensorflow as tf

    value = given["initial_value"]
    name = given.get("name")
    dtype = given.get("dtype")
    shape = tf.TensorShape(given.get("shape"))
    with tf.init_scope():
        if not shape.rank or not dtype:
            value = value() if callable(value) else value
            value = tf.convert_to_tensor(value, dtype)
            shape = value.shape
            dtype = value.dtype
        if shape.rank:
            return _empty_variable(shape, tf.as_dtype(dtype), name)
        return tf_private.ResourceVariable(value, name=name)


@contextlib.contextmanager
def for_slots(made: list[Any]) -> Iterator[None]:
    """An optimizer's new variables go into `made`. This holds for the default
    graph, so a trace must enter it again."""
    import tensorflow as tf

    def create(_: Callable[..., Any], **given: Any) -> Any:
        made.append(_new_slot(given))
        return made[-1]

    with tf.variable_creator_scope(create):
        yield
