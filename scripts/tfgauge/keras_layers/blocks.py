"""A Block is one layer of a file, in a form that can be called on tensors.

Keras is never asked to rebuild a file's model: it would import and run what
the file names, and it refuses most files of other versions.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.keras_files.network import Call, LayerSpec
from tfgauge.keras_layers.keras_private import mask_of, with_mask
from tfgauge.keras_layers.recorder import Recorder

MOST_CALLS = 50_000  # of layers in one model, each of which takes milliseconds


class Unreadable(Exception):
    """A layer cannot be made. The message says why, as in 'it is a Lambda'."""


@dataclasses.dataclass
class Context:
    """What all the calls of one trace share."""

    recorder: Recorder
    training: bool = False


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
