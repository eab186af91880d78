"""The graph in which inference.py has TensorFlow work out shapes and values.

Making an op takes TensorFlow a fifth of a millisecond, and a large model has
the same few over and over. So all float tensors of one shape whose values are
unknown share a single placeholder, and an op that was made before on the same
inputs is not made again.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Hashable

from tfgauge.base import tensor_types, tf_private
from tfgauge.base.errors import UserError
from tfgauge.base.tensor_types import (
    FREE,
    Array,
    Shape,
    element_count,
    is_known,
)
from tfgauge.core.feed_plans import Feed
from tfgauge.core.formulas.rules import ValueOf
from tfgauge.graph.counting.loops import (
    SymbolicTensor,
    known_shape,
    unknown_tensor,
)
from tfgauge.readers.protos.nodes import Node, data_inputs, output_dtypes
from tfgauge.readers.protos.op_types import op_def

SMALL = 1024  # elements; larger constants and feeds matter only by shape

# To find a value, TensorFlow goes back over every op behind it. Cutting a chain
# at this length keeps that from taking quadratic time.
_LONGEST_CHAIN = 16
_NAMING_ATTRS = ("shared_name", "container", "debug_name")


class ScratchGraph:
    """Its tensors live as long as it does, so their ids serve as keys."""

    def __init__(self) -> None:
        import tensorflow as tf

        self.graph = tf.Graph()
        # Without its decorators, it is twice as fast.
        self._create_op = inspect.unwrap(tf.Graph.create_op)
        self._placeholders: dict[tuple[int, Shape], SymbolicTensor] = {}
        self._data: set[int] = set()  # those placeholders
        self._constants: set[int] = set()  # what follows from constants alone
        self._outputs: dict[Hashable, list[SymbolicTensor]] = {}
        self._shapes: dict[int, Shape] = {}
        self._values: dict[int, Array | None] = {}
        self._chain_lengths: dict[int, int] = {}

    def shape(self, tensor: SymbolicTensor | None) -> Shape:
        if id(tensor) not in self._shapes:
            self._shapes[id(tensor)] = known_shape(tensor)
        return self._shapes[id(tensor)]

    def value(self, tensor: SymbolicTensor | None) -> Array | None:
        """The value of a small tensor that follows from constants."""

        shape = self.shape(tensor)
        if shape is None or math.prod(shape) > SMALL or self.is_data(tensor):
            return None
        if id(tensor) not in self._values:
            self._values[id(tensor)] = tf_private.try_evaluate_constant(tensor)
        return self._values[id(tensor)]

    def data(self, dtype: int, shape: Shape) -> SymbolicTensor:
        """The placeholder for floats of this dtype and fully known shape."""
        if (dtype, shape) not in self._placeholders:
            self._placeholders[dtype, shape] = unknown_tensor(dtype, shape)
            self._data.add(id(self._placeholders[dtype, shape]))
        return self._placeholders[dtype, shape]

    def is_data(self, tensor: SymbolicTensor | None) -> bool:
        return id(tensor) in self._data

    def can_be_data(self, tensor: SymbolicTensor) -> bool:
        """Only floats are shared. A predicate, say, identifies its branch."""
        is_float = tensor.dtype.is_floating and not tf_private.is_ref_dtype(
            tensor.dtype
        )
        return bool(is_float) and self.shape(tensor) is not None

    def as_data(self, tensor: SymbolicTensor) -> SymbolicTensor:
        """For a tensor of unknown values, the shared one if there can be."""
        if not self.can_be_data(tensor):
            return tensor
        return self.data(tensor.dtype.as_datatype_enum, self.shape(tensor))

    def constant(self, values: tuple[int, ...], dtype: int) -> SymbolicTensor:
        """A vector of integers."""
        import tensorflow as tf

        if (values, dtype) not in self._outputs:
            made = tf.constant(values, dtype, [len(values)])
            self._outputs[values, dtype] = [made]
            self._constants.add(id(made))
        return self._outputs[values, dtype][0]

    def fed(self, feed: Feed) -> SymbolicTensor:
        """A constant if the input is small and the user gave its values."""
        import tensorflow as tf

        is_small = is_known(feed.shape) and element_count(feed.shape) <= SMALL
        if feed.fixed and is_small:
            return tf.constant(feed.make(), feed.dtype)
        if feed.shape is None:
            return unknown_tensor(feed.dtype)
        sizes = [None if size == FREE else size for size in feed.shape]
        return self.as_data(unknown_tensor(feed.dtype, sizes))

    def create(
        self, node: Node, inputs: list[SymbolicTensor]
    ) -> list[SymbolicTensor]:
        """The outputs of a new op like this node, on these inputs."""
        attrs = {
            key: value
            for key, value in node.attr.items()
            if not key.startswith("_")
        }
        op = self._create_op(
            self.graph, node.op, inputs, name="op", attrs=attrs
        )
        return list(op.outputs)

    def can_create_without_shapes(
        self, node: Node, inputs: list[SymbolicTensor]
    ) -> bool:
        """Can the op be made on inputs of these dtypes and unknown shapes?"""
        import tensorflow as tf

        try:
            shapeless = [unknown_tensor(t.dtype.base_dtype) for t in inputs]
            self.create(node, shapeless)
        except (ValueError, TypeError, tf.errors.OpError):
            return False
        return True

    def _with_short_chain(
        self, tensor: SymbolicTensor, inputs: list[SymbolicTensor]
    ) -> SymbolicTensor:
        import tensorflow as tf

        lengths = [self._chain_lengths.get(id(each), 0) for each in inputs]
        length = 1 + max(lengths, default=0)
        is_number = tensor.dtype.is_numeric or tensor.dtype.is_bool
        if length > _LONGEST_CHAIN and is_number:
            if (value := self.value(tensor)) is not None:
                return tf.constant(value, tensor.dtype)
            if self.shape(tensor) == ():  # a vector may be partly known
                return unknown_tensor(tensor.dtype, ())
        self._chain_lengths[id(tensor)] = length
        return tensor

    def outputs_of(
        self, node: Node, inputs: list[SymbolicTensor]
    ) -> list[SymbolicTensor]:
        """As create(), but the outputs may be those of an earlier op."""
        values = node.attr
        attrs = frozenset(
            (name, values[name].SerializeToString())
            for name in values
            if not name.startswith("_") and name not in _NAMING_ATTRS
        )
        key = (node.op, attrs, *map(id, inputs))
        if key in self._outputs:
            return self._outputs[key]

        outputs = self.create(node, inputs)
        if op_def(node.op).is_stateful or any(map(self.is_data, inputs)):
            outputs = [self.as_data(output) for output in outputs]
            if all(map(self.is_data, outputs)) or node.op == "VarHandleOp":
                self._outputs[key] = outputs
            return outputs
        outputs = [self._with_short_chain(each, inputs) for each in outputs]
        from_constants = self._constants.issuperset(map(id, inputs))
        if node.op == "Const" or (inputs and from_constants):
            self._constants.update(map(id, outputs))
            self._outputs[key] = outputs
        return outputs


# The values of the ops that compute on shapes, where those are known.
#
# Without them TensorFlow's shape functions lose track of a backward pass.

Integers = tuple[int, ...]

LARGEST_INT32 = 2**31 - 1


def _broadcast_axes(first: Integers, second: Integers) -> list[Integers]:
    """For each of two shapes, the axes that its gradient is summed over."""
    if first == second:
        return [(), ()]
    rank = max(len(first), len(second))
    padded = [(1,) * (rank - len(shape)) + shape for shape in (first, second)]
    return [
        tuple(axis for axis, size in enumerate(shape) if size == 1)
        for shape in padded
    ]


def of_op(
    node: Node, inputs: list[SymbolicTensor], value_of: ValueOf
) -> list[Integers]:
    """The value of each output; nothing if it is not known, or no such op."""
    if node.op in ("Shape", "ShapeN"):
        shapes = [known_shape(tensor) for tensor in inputs]
        known = [shape for shape in shapes if shape is not None]
        return known if len(known) == len(shapes) else []
    if node.op == "BroadcastGradientArgs":
        first, second = map(value_of, data_inputs(node))
        if first is not None and second is not None:
            return _broadcast_axes(tuple(first), tuple(second))
    return []


def overflows(
    node: Node, inputs: list[SymbolicTensor], value_of: ValueOf
) -> bool:
    """Does it compute a size that its int32 cannot hold? For one dimension,
    that is an error, since nothing after it could be right."""
    if node.op not in ("Shape", "ShapeN", "Size", "Prod", "Mul"):
        return False
    if output_dtypes(node)[0] != tensor_types.INT32:
        return False
    shapes = [known_shape(tensor) or () for tensor in inputs]
    if node.op == "Size":
        return math.prod(shapes[0]) > LARGEST_INT32
    if node.op.startswith("Shape"):
        largest = max(itertools.chain(*shapes), default=0)
        if largest > LARGEST_INT32:
            raise UserError(
                f"{node.name} holds sizes in an int32, and {largest:,} is too "
                "large for that. TensorFlow could not run it."
            )
        return False
    first, second = map(value_of, data_inputs(node))
    if first is None or second is None:
        return False
    wide = first.astype(float)
    exact = wide.prod() if node.op == "Prod" else wide * second
    return bool((exact > LARGEST_INT32).any())
