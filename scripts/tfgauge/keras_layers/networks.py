"""Call the layers of a Functional or Sequential model, each on its inputs."""

from typing import Any

from tfgauge.base.errors import UserError
from tfgauge.keras_files.network import (
    Call,
    LayerSpec,
    Network,
    Ref,
    refs_in,
    replace_refs,
)
from tfgauge.keras_layers.blocks import MOST_CALLS, Block, Context, scope_name
from tfgauge.keras_layers.keras_private import with_mask

_Step = tuple[str, int]  # a layer's name, and which of its calls


class LayerFailed(Exception):
    """A block could not take its inputs. The cause says why."""

    def __init__(self, block: Block, shapes: list[Any]) -> None:
        super().__init__(block.path)
        self.block = block
        self.shapes = shapes


def _steps_in_order(name: str, network: Network) -> list[_Step]:
    """The calls that the outputs need, each after those that feed it."""
    specs = {spec.name: spec for spec in network.layers}
    # A dict serves as a set that keeps its order.
    done = dict.fromkeys((ref.layer, 0) for ref in refs_in(network.inputs))
    under_way = set()
    todo = [(ref.layer, ref.call) for ref in refs_in(network.outputs)][::-1]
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


class NetworkBlock(Block):
    def __init__(
        self, spec: LayerSpec, network: Network, blocks: dict[str, Block]
    ) -> None:
        super().__init__(spec)
        self.network = network
        self.blocks = blocks  # by name, in the config's order
        self.steps = _steps_in_order(spec.name, network)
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
        if self.spec.era < 3 and call.kwargs.get("training") is not None:
            context = Context(context.recorder, call.kwargs["training"])

        def tensor_of(ref: Ref) -> Any:
            return made[ref.layer, ref.call][ref.output]

        with tf.name_scope(scope_name(self.spec.name)):
            for name, number in self.steps:
                block = self.blocks[name]
                block.call_number = number
                arguments = replace_refs(specs[name].calls[number], tensor_of)
                result = self._call_layer(block, arguments, context)
                made[name, number] = tf.nest.flatten(result)
        outputs = replace_refs(self.network.outputs, tensor_of)
        is_list_of_one = isinstance(outputs, list) and len(outputs) == 1
        return outputs[0] if is_list_of_one else outputs
