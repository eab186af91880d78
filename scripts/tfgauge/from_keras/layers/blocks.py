"""A block is one layer of a model as it is traced, or a stand-in for one."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

from tfgauge.base.errors import UserError
from tfgauge.from_keras.keras_private import mask_of, with_mask
from tfgauge.readers.keras import network
from tfgauge.readers.keras.network import (
    Call,
    KerasShape,
    LayerSpec,
    TensorType,
)

# Note which layer makes which ops, while a model is traced.
#
# Scopes cannot tell: TensorFlow renames them, and a layer may be called
# `einsum` or `while`.

_MOST_UNROLLED_STEPS = 10_000
# The names of the graphs in which Keras calls a layer to learn its shapes.
_SCRATCH_GRAPH = re.compile("scratch_graph|^build_graph")


@dataclasses.dataclass
class RecordedCall:
    layer: object  # a Block or a Keras layer
    ops: range = range(0)  # their places in the graph's list of operations
    outputs: list[Any] = field(default_factory=list)  # tensors
    inner: list[RecordedCall] = field(default_factory=list)


def _steps_to_unroll(layer: Any, args: tuple[Any, ...]) -> int:
    """Keras 3 unrolls a TimeDistributed too, if its length is fixed."""
    is_of_keras_3 = hasattr(layer, "stateless_call")
    is_distributed = is_of_keras_3 and type(layer).__name__ == "TimeDistributed"
    if not is_distributed and getattr(layer, "unroll", False) is not True:
        return 0
    shape: Any = getattr(args[0], "shape", None) if args else None
    rank = getattr(shape, "rank", None) or 0  # a KerasTensor's shape has none
    return (shape[1] or 0) if rank > 2 else 0


class Recorder:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.top = RecordedCall(None)
        self.is_paused = False
        self._under_way = [self.top]
        self._unrolled_steps = 0
        self._refusal: UserError | None = None

    @property
    def is_in_a_layer(self) -> bool:
        return len(self._under_way) > 1

    def _is_in_scratch_graph(self) -> bool:
        """Do new ops go elsewhere than to the traced graph or its functions?"""
        import tensorflow as tf

        graph = tf.compat.v1.get_default_graph()
        while graph is not None and graph is not self.graph:
            if _SCRATCH_GRAPH.search(getattr(graph, "name", "")):
                return True
            graph = getattr(graph, "outer_graph", None)
        return graph is None

    def call(self, layer: object, function: Callable[[], Any]) -> Any:
        """Return what `function` does, which is to call this layer."""
        import tensorflow as tf

        is_noted = self._under_way[-1].layer is layer
        if is_noted or self.is_paused or self._is_in_scratch_graph():
            return function()
        recorded = RecordedCall(layer)
        first = self.graph.num_operations()
        self._under_way.append(recorded)
        try:
            result = function()
        finally:
            self._under_way.pop()
        recorded.ops = range(first, self.graph.num_operations())
        returned = tf.nest.flatten(result)
        real = (tf.Tensor, tf.SparseTensor, tf.RaggedTensor)  # no KerasTensor
        recorded.outputs = [item for item in returned if isinstance(item, real)]
        if recorded.outputs:
            self._under_way[-1].inner.append(recorded)
        return result

    def _limit_unrolling(self, layer: Any, args: tuple[Any, ...]) -> None:
        """Before the call, since each step takes Keras tens of milliseconds."""
        steps = self._unrolled_steps + _steps_to_unroll(layer, args)
        if steps > _MOST_UNROLLED_STEPS:
            self._refusal = UserError(
                f"With {layer.name}, Keras would unroll {steps:,} steps of "
                f"this model, and the limit is {_MOST_UNROLLED_STEPS:,}."
            )
            raise self._refusal
        if steps > self._unrolled_steps and not self._is_in_scratch_graph():
            self._unrolled_steps = steps

    @contextlib.contextmanager
    def watching(self, base_class: Any) -> Iterator[None]:
        """Record the calls of every instance of a class of Keras."""
        original = base_class.__call__

        # With Keras's module as its own, AutoGraph leaves it alone.
        @functools.wraps(original)
        def watched(layer: Any, *args: Any, **kwargs: Any) -> Any:
            self._limit_unrolling(layer, args)
            function = functools.partial(original, layer, *args, **kwargs)
            return self.call(layer, function)

        base_class.__call__ = watched
        try:
            yield
        finally:
            base_class.__call__ = original
            if self._refusal:  # as it was before Keras added to its message
                raise self._refusal


# A Block is one layer of a file, in a form that can be called on tensors.
#
# Keras is never asked to rebuild a file's model: it would import and run what
# the file names, and it refuses most files of other versions.

MOST_CALLS = 50_000  # of layers in one model, each of which takes milliseconds


class Unreadable(Exception):
    """A layer cannot be made. The message says why, as in 'it is a Lambda'."""


@dataclasses.dataclass
class Context:
    """What all the calls of one trace share."""

    recorder: Recorder
    # In Keras 2, a pinned mode holds for that one call. In Keras 3 it goes on
    # holding for every later layer, until another is pinned.
    training: bool = False
    # Keras 2 stores what a model's add_loss() was given as a layer.
    added_losses: list[Any] = field(default_factory=list)


def is_keras_3() -> bool:
    import keras

    return not keras.__version__.startswith("2.")


class Block:
    """The base class hands its input on unchanged, as an input layer does."""

    def __init__(self, spec: LayerSpec) -> None:
        self.spec = spec
        self.path = spec.name  # OUTER/INNER, inside a nested model
        self.left_out = ""  # why some or all of its work is not counted
        self.call_number = 0  # of the call under way, in its own network
        self.is_called = False
        self.declared_inputs: Any = None  # specs, if not those of its layer
        self.call_count = 1  # of the layers in it, in one call of its own

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        with tf.name_scope(scope_name(self.spec.name)):
            return tf.nest.map_structure(tf.identity, call.args[0])

    def inner_blocks(self) -> list[Block]:
        """The blocks that it calls."""
        return []

    def members(self) -> list[Block]:
        """If it is a model, its layers."""
        return []

    def parts(self) -> list[Block]:
        """Its members; or if it is a layer of the user's, the layers in it."""
        return self.members()

    def weights(self) -> list[Any]:
        """Its variables, which exist once it has been called."""
        return [w for block in self.inner_blocks() for w in block.weights()]

    def trainable_weights(self) -> list[Any]:
        if not self.spec.trainable:
            return []
        blocks = self.inner_blocks()
        return [w for block in blocks for w in block.trainable_weights()]

    def walk(self) -> Iterator[Block]:
        yield self
        for block in self.inner_blocks():
            yield from block.walk()


def trained_weights(root: Block) -> list[Any]:
    """Those that a step of the whole model trains, each once."""
    weights = root.trainable_weights() if root.spec.trainable else []
    return list({id(weight): weight for weight in weights}.values())


def scope_name(name: str) -> str:
    """A layer's name as TensorFlow takes it. Keras took any."""
    plain = "".join(
        char if (char.isascii() and char.isalnum()) or char in ".-" else "_"
        for char in name
    )
    return plain if plain[:1].isalnum() else f"layer{plain}"


class FunctionBlock(Block):
    """A layer without weights that is one function of its arguments."""

    def __init__(self, spec: LayerSpec, function: Callable[..., Any]) -> None:
        super().__init__(spec)
        self.function = function

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        kwargs = dict(call.kwargs)
        kwargs.pop("name", None)
        with tf.name_scope(scope_name(self.spec.name)):
            return self.function(*call.args, **kwargs)


class TimeDistributedBlock(Block):
    """Any block on each step of a sequence, with the steps as one batch."""

    def __init__(self, spec: LayerSpec, inner: Block) -> None:
        super().__init__(spec)
        self.inner = inner
        self.call_count = inner.call_count

    def inner_blocks(self) -> list[Block]:
        return [self.inner]

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        first = tf.nest.flatten(call.args[0])[0]

        def fold(sequence: Any) -> Any:
            return tf.reshape(sequence, [-1, *sizes_of(sequence)[2:]])

        def unfold(steps: Any) -> Any:
            sizes = [*sizes_of(first)[:2], *sizes_of(steps)[1:]]
            return with_mask(tf.reshape(steps, sizes), mask_of(first))

        with tf.name_scope(scope_name(self.spec.name)):
            folded = tf.nest.map_structure(fold, call.args[0])
            self.inner.is_called = True
            result = self.inner.call(Call([folded]), context)
            return tf.nest.map_structure(unfold, result)


def sizes_of(tensor: Any) -> list[Any]:
    """Each size as a number if it is known, and else as a tensor."""
    import tensorflow as tf

    return [
        tf.shape(tensor)[axis] if size is None else size
        for axis, size in enumerate(tensor.shape)
    ]


# What takes the place of a layer whose code cannot be seen.
#
# It takes the layer's inputs, so that all work before it is still needed, and
# gives a tensor of the layer's shape for the work after it. It does no
# arithmetic.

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
        if isinstance(declared, list) and network.as_shape(declared[0]):
            declared = declared[number]
        shape = network.as_shape(declared)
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
