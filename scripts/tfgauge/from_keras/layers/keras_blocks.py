"""The blocks that call a real Keras layer."""

from __future__ import annotations

import dataclasses
import inspect
from collections import Counter
from typing import Any

from tfgauge.base import patches
from tfgauge.base.errors import UserError
from tfgauge.from_keras import keras_private
from tfgauge.from_keras.keras_private import mask_of, with_mask
from tfgauge.from_keras.layers.blocks import (
    MOST_CALLS,
    Block,
    Context,
    is_keras_3,
    scope_name,
)
from tfgauge.from_keras.user_code import is_keras_module
from tfgauge.readers.keras.network import (
    Call,
    LayerSpec,
    Network,
    Ref,
    refs_in,
    replace_refs,
)
from tfgauge.readers.keras.stored_weights import SECOND_BIAS


def _swap_time_and_batch(tensor: Any) -> Any:
    import tensorflow as tf

    return tf.transpose(tensor, [1, 0, *range(2, tensor.shape.rank)])


def _half_built(top: Any) -> int:
    """The number of variables in the Keras 3 layers that are not yet built."""
    return sum(
        len(keras_private.own_variables(layer))
        for layer in keras_private.all_layers(top)
        if not layer.built
    )


class KerasBlock(Block):
    """A layer of the installed Keras, or of the user's own class."""

    def __init__(self, spec: LayerSpec, layer: Any) -> None:
        super().__init__(spec)
        self.layer = layer
        self._members: dict[int, Block] = {}

    def _listed(self, attribute: str) -> list[Any]:
        """An operation has no weights, Keras 2 lists a vocabulary among them,
        and it refuses to list those of a model that was never called."""
        try:
            weights = getattr(self.layer, attribute, [])
        except ValueError:
            return [w for member in self.members() for w in member.weights()]
        return [weight for weight in weights if hasattr(weight, "handle")]

    def weights(self) -> list[Any]:
        return self._listed("weights")

    def trainable_weights(self) -> list[Any]:
        return self._listed("trainable_weights") if self.spec.trainable else []

    def members(self) -> list[Block]:
        if not hasattr(self.layer, "fit"):
            return []
        return self._blocks_of(keras_private.operations_of(self.layer))

    def parts(self) -> list[Block]:
        is_of_keras = is_keras_module(type(self.layer).__module__)
        has_layers = keras_private.is_layer(self.layer)
        if is_of_keras or hasattr(self.layer, "fit") or not has_layers:
            return self.members()
        return self._blocks_of(keras_private.layers_inside(self.layer))

    def _blocks_of(self, layers: list[Any]) -> list[Block]:
        for layer in layers:  # a model may make more of them when it is built
            if id(layer) not in self._members:
                self._members[id(layer)] = of_layer(layer)
        return [self._members[id(layer)] for layer in layers]

    def _keywords(self, call: Call, context: Context) -> dict[str, Any]:
        taken = inspect.signature(self.layer.call).parameters
        kwargs = {
            key: value
            for key, value in call.kwargs.items()
            if key in taken or not (value is None or key.endswith("mask"))
        }
        default = taken["training"].default if "training" in taken else None
        if not self.spec.is_pinned(kwargs.get("training"), default):
            kwargs["training"] = context.training
        elif self.spec.era >= 3:
            context.training = kwargs["training"]
        return kwargs

    def _build(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Build outside the graph, as Keras 2 does by itself. Or else what
        build() computes once, such as a table of positions, would count as
        the work of each run."""
        import keras
        import tensorflow as tf

        def symbolic(value: Any) -> Any:
            if not isinstance(value, tf.Tensor):
                return value
            return keras.KerasTensor(tuple(value.shape), value.dtype.name)

        is_of_keras_3 = is_keras_3() and isinstance(self.layer, keras.Layer)
        if self.layer.built or not is_of_keras_3:
            return
        before = _half_built(self.layer)
        try:
            # A tf.function that is traced now would keep the initializers' ops.
            with tf.init_scope(), patches.functions_run_eagerly(True):
                args, kwargs = tf.nest.map_structure(symbolic, (args, kwargs))
                self.layer(*args, **kwargs)
        except Exception:
            # The real call may still work. But it would run a build() that
            # failed once more, and so add its weights twice.
            if _half_built(self.layer) > before:
                raise

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        self._build(list(args), kwargs)
        return self.layer(*args, **kwargs)

    def call(self, call: Call, context: Context) -> Any:
        return self._run(*call.args, **self._keywords(call, context))


def of_layer(layer: Any) -> KerasBlock:
    """The block of a layer or a model that exists already."""
    kind = type(layer).__name__
    block = KerasBlock(LayerSpec(layer.name, kind, kind, {}, era=3), layer)
    block.is_called = True
    return block


class RecurrentBlock(KerasBlock):
    """An RNN, with what Keras 3 dropped: time_major, states as inputs, and the
    second bias of a CuDNNLSTM, which counts though it is added to the first."""

    def __init__(self, spec: LayerSpec, layer: Any) -> None:
        import tensorflow as tf

        super().__init__(spec, layer)
        inner = spec.settings.get("layer")  # of a Bidirectional
        if inner:
            self.settings = inner["config"]
            class_name = inner["class_name"]
            directions = 2
        else:
            self.settings = spec.settings
            class_name = spec.type
            directions = 1
        self.second_biases = []
        if class_name == "CuDNNLSTM":
            zeros = tf.zeros([4 * self.settings["units"]])
            self.second_biases = [
                tf.Variable(zeros, name=SECOND_BIAS) for _ in range(directions)
            ]

    def weights(self) -> list[Any]:
        return super().weights() + self.second_biases

    def trainable_weights(self) -> list[Any]:
        trainable = super().trainable_weights()
        return trainable + self.second_biases if trainable else []

    def call(self, call: Call, context: Context) -> Any:
        kwargs = self._keywords(call, context)
        sequence, *more = call.args
        if isinstance(sequence, list | tuple):
            sequence, *states = sequence
            kwargs["initial_state"] = states
        # Keras 3 overlooks the mask when there are states too.
        if self.spec.era < 3 and kwargs.get("mask") is None:
            kwargs["mask"] = mask_of(sequence)
        if not self.settings.get("time_major"):
            return self._run(sequence, *more, **kwargs)

        result = self._run(_swap_time_and_batch(sequence), *more, **kwargs)
        if not self.settings.get("return_sequences"):
            return result
        if isinstance(result, list | tuple):
            return [_swap_time_and_batch(result[0]), *result[1:]]
        return _swap_time_and_batch(result)


class ChannelsFirstBlock(KerasBlock):
    """A convolution whose bias is added here. Some versions of Keras 3 add it
    along the last axis, if that is as long as the channels are many."""

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        layer = self.layer
        self._build(call.args, {})
        sizes = layer.compute_output_shape(tuple(call.args[0].shape))
        if sizes[1] != sizes[-1]:
            return super().call(call, context)
        with (
            patches.replaced(layer, "use_bias", False),
            patches.replaced(layer, "activation", None),
        ):
            result = super().call(call, context)
        bias = tf.cast(layer.bias, result.dtype)
        by_channel = tf.reshape(bias, [-1, *[1] * layer.rank])
        return layer.activation(result + by_channel)


class NormalizationBlock(KerasBlock):
    """The layer copies its variables when it is built, before they have their
    values. Here it reads them in the graph instead."""

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        if not self.layer.built:
            with tf.init_scope():
                self.layer.build(tuple(call.args[0].shape))
            self.layer.built = True
        with tf.name_scope(f"{self.layer.name}_statistics"):
            self.layer.finalize_state()
        return super().call(call, context)


# Call the layers of a Functional or Sequential model, each on its inputs.

_Step = tuple[str, int]  # a layer's name, and which of its calls


class LayerFailed(Exception):
    """A block could not take its inputs. The cause says why."""

    def __init__(self, block: Block, shapes: list[Any]) -> None:
        super().__init__(block.path)
        self.block = block
        self.shapes = shapes


def _steps_in_order(name: str, network: Network, ends: Any) -> list[_Step]:
    """The calls that these Refs need, each after those that feed it."""
    specs = {spec.name: spec for spec in network.layers}
    # A dict serves as a set that keeps its order.
    done = dict.fromkeys((ref.layer, 0) for ref in refs_in(network.inputs))
    under_way = set()
    todo = [(ref.layer, ref.call) for ref in refs_in(ends)][::-1]
    while todo:
        step = todo[-1]
        layer, number = step
        if step in done:
            todo.pop()
            continue
        if number not in range(len(specs[layer].calls)):
            raise UserError(f"The config of {name} never feeds {layer}.")
        taken = refs_in(specs[layer].calls[number])
        waiting = [(ref.layer, ref.call) for ref in taken]
        waiting = [other for other in waiting if other not in done]
        if not waiting:
            done[step] = None
        elif step in under_way:
            raise UserError(f"In the config of {name}, {layer} feeds itself.")
        under_way.add(step)
        todo += reversed(waiting)
    return [(layer, number) for layer, number in done if specs[layer].calls]


def _by_depth(steps: list[_Step], network: Network) -> list[_Step]:
    """Keras's own order, with the calls furthest from the outputs first."""
    specs = {spec.name: spec for spec in network.layers}
    depths: Counter[_Step] = Counter()
    for layer, number in reversed(steps):
        for ref in refs_in(specs[layer].calls[number]):
            source = ref.layer, ref.call
            depths[source] = max(depths[source], depths[layer, number] + 1)
    return sorted(steps, key=lambda step: -depths[step])


class NetworkBlock(Block):
    def __init__(
        self, spec: LayerSpec, network: Network, blocks: dict[str, Block]
    ) -> None:
        super().__init__(spec)
        self.network = network
        self.blocks = blocks  # by name, in the config's order
        self.steps = _steps_in_order(spec.name, network, network.outputs)
        losses = [Ref(s.name) for s in network.layers if s.kind == "AddLoss"]
        self.steps_with_losses = _steps_in_order(
            spec.name, network, [network.outputs, losses]
        )
        if spec.era >= 3 and spec.pins_a_mode:  # so that the order matters
            self.steps = self.steps_with_losses = _by_depth(self.steps, network)
        # Models that each call the next one twice make few entries many calls.
        self.call_count = sum(blocks[name].call_count for name, _ in self.steps)
        if self.call_count > MOST_CALLS:
            raise UserError(
                f"{spec.name} calls its layers {self.call_count:,} times, and "
                f"the limit is {MOST_CALLS:,}."
            )

    def inner_blocks(self) -> list[Block]:
        return list(self.blocks.values())

    def members(self) -> list[Block]:
        return self.inner_blocks()

    def trainable_weights(self) -> list[Any]:
        """In Keras 3, a frozen model's unfrozen layers train when it is part of
        another. In Keras 2 they do not."""
        if self.spec.era < 3:
            return super().trainable_weights()
        blocks = self.inner_blocks()
        return [w for block in blocks for w in block.trainable_weights()]

    def _take_inputs(self, call: Call) -> dict[_Step, list[Any]]:
        import tensorflow as tf

        refs = list(refs_in(self.network.inputs))
        given = call.args[0] if call.args else call.kwargs["inputs"]
        if isinstance(given, dict) and all(ref.layer in given for ref in refs):
            given = [given[ref.layer] for ref in refs]
        tensors = tf.nest.flatten(given)
        masks = tf.nest.flatten(call.kwargs.get("mask"))
        for tensor, mask in zip(tensors, masks, strict=False):
            with_mask(tensor, mask)
        made = {}
        for ref, tensor in zip(refs, tensors, strict=True):
            self.blocks[ref.layer].is_called = True
            made[ref.layer, 0] = [tensor]
        return made

    def _call_layer(self, block: Block, call: Call, context: Context) -> Any:
        import tensorflow as tf

        block.is_called = True
        try:
            return context.recorder.call(
                block, lambda: block.call(call, context)
            )
        except (LayerFailed, UserError):
            raise
        except Exception as error:  # Keras raises every kind
            tensors = filter(tf.is_tensor, tf.nest.flatten(call.args))
            shapes = [tensor.shape for tensor in tensors]
            raise LayerFailed(block, shapes) from error

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        specs = {spec.name: spec for spec in self.network.layers}
        made = self._take_inputs(call)
        steps = self.steps_with_losses if context.training else self.steps
        if self.spec.is_pinned(mode := call.kwargs.get("training")):
            if self.spec.era < 3:
                context = dataclasses.replace(context)
            context.training = bool(mode)

        def tensor_of(ref: Ref) -> Any:
            return made[ref.layer, ref.call][ref.output]

        with tf.name_scope(scope_name(self.spec.name)):
            for name, number in steps:
                block = self.blocks[name]
                block.call_number = number
                arguments = replace_refs(specs[name].calls[number], tensor_of)
                result = self._call_layer(block, arguments, context)
                made[name, number] = tf.nest.flatten(result)
                if block.spec.kind == "AddLoss":
                    context.added_losses.append(result)
        outputs = replace_refs(self.network.outputs, tensor_of)
        is_list_of_one = isinstance(outputs, list) and len(outputs) == 1
        return outputs[0] if is_list_of_one else outputs
