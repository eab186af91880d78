"""What takes the place of a layer whose code cannot be seen.

It takes the layer's inputs, so that all work before it is still needed, and
gives a tensor of the layer's shape for the work after it. It does no
arithmetic.
"""

import enum
import re
from typing import Any

from tfgauge.keras_files import values
from tfgauge.keras_files.network import Call, KerasShape, LayerSpec, TensorType
from tfgauge.keras_layers.blocks import Block, Context, scope_name, sizes_of
from tfgauge.keras_layers.keras_private import mask_of, with_mask

_NO_WEIGHTS = re.compile(r"\w*Lambda|Merge|TensorFlowOpLayer")
_VALUE = 0.5  # harmless to a division, a logarithm and, as 0, a lookup


class ShapeSource(enum.Enum):
    FLAG = enum.auto()
    FILE = enum.auto()
    GUESS = enum.auto()  # that it keeps the shape of its input


def _one_element(tensor: Any) -> Any:
    import tensorflow as tf

    if isinstance(tensor, tf.SparseTensor | tf.RaggedTensor):
        return _one_element(tensor.values)
    if tensor.dtype == tf.string:
        tensor = tf.strings.length(tensor)
    return tf.cast(tf.reshape(tensor, [-1])[:1], tf.float32)


def _filled(sizes: list[Any], dtype: Any, inputs: list[Any]) -> Any:
    """A tensor full of _VALUE that depends on every input, so that none of them
    is pruned from the graph."""
    import tensorflow as tf

    value = tf.concat([[_VALUE], *map(_one_element, inputs)], axis=0)[0]
    if dtype == tf.string:
        return tf.fill(sizes, tf.strings.as_string(value))
    return tf.fill(sizes, tf.cast(value, dtype))


class StandIn(Block):
    def __init__(self, spec: LayerSpec, reason: str) -> None:
        super().__init__(spec)
        self.left_out = reason
        # From the user, by call (None is each) and by output.
        self.given: dict[tuple[int | None, int], KerasShape] = {}
        self.output_count = 1
        self.shape_source = ShapeSource.FILE

    @property
    def may_have_weights(self) -> bool:
        is_operation = ".ops." in self.spec.module
        return not is_operation and not _NO_WEIGHTS.fullmatch(self.spec.kind)

    def _declared(self, number: int) -> TensorType | None:
        """A Lambda may have been told its output's shape, less the batch."""
        declared = self.spec.settings.get("output_shape")
        if self.spec.kind not in ("Lambda", "Merge") or not declared:
            return None
        if isinstance(declared, list) and values.as_shape(declared[0]):
            declared = declared[number]
        shape = values.as_shape(declared)
        return None if shape is None else TensorType((None, *shape))

    def _type_of_output(self, number: int) -> TensorType | None:
        recorded = self.spec.recorded.get((self.call_number, number))
        for_each_call = self.given.get((None, number))
        given = self.given.get((self.call_number, number), for_each_call)
        if given is None:
            return recorded or self._declared(number)
        if self.shape_source is ShapeSource.FILE:
            self.shape_source = ShapeSource.FLAG
        dtype = recorded.dtype if recorded else None
        return TensorType(given, dtype)

    def _sizes(self, wanted: KerasShape, like: Any) -> list[Any]:
        """A free size is taken from the same axis of the input."""
        input_sizes = sizes_of(like)
        sizes = []
        for axis, size in enumerate(wanted):
            if size is None and axis > 0:
                self.shape_source = ShapeSource.GUESS
            if size is None:
                size = input_sizes[axis] if axis < len(input_sizes) else 1
            sizes.append(size)
        return sizes

    def _output(self, number: int, inputs: list[Any]) -> Any:
        import tensorflow as tf

        like = inputs[number if number < len(inputs) else 0]
        dtype = like.dtype if like.dtype.is_floating else tf.float32
        known = self._type_of_output(number)
        if known is None:
            self.shape_source = ShapeSource.GUESS
            return with_mask(
                _filled(sizes_of(like), dtype, inputs), mask_of(like)
            )
        sizes = self._sizes(known.shape, like)
        return _filled(sizes, tf.as_dtype(known.dtype or dtype), inputs)

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        arguments = tf.nest.flatten([call.args, call.kwargs])
        inputs = [value for value in arguments if tf.is_tensor(value)]
        with tf.name_scope(scope_name(self.spec.name)):
            outputs = [
                self._output(number, inputs)
                for number in range(self.output_count)
            ]
        return outputs if len(outputs) > 1 else outputs[0]
