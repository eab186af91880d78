"""Say what was assumed about the layers whose code cannot be seen."""

import re
from typing import NamedTuple

from tfgauge.base.errors import UserError, did_you_mean, name_a_few, worded
from tfgauge.base.tensor_types import show_shape
from tfgauge.core.request import ParsedRequest
from tfgauge.from_keras import assembly, inputs
from tfgauge.from_keras.binding import Binding
from tfgauge.from_keras.layers.blocks import Block, ShapeSource, StandIn
from tfgauge.graph.job import GraphModel, Layer
from tfgauge.readers.keras.network import KerasShape
from tfgauge.readers.protos import walk
from tfgauge.readers.protos.nodes import by_name, node_of
from tfgauge.readers.protos.walk import reach

_BATCH_WORDS = ("batch", "b", "n")


class _OutputKey(NamedTuple):
    layer: str
    call: int | None  # None is each call
    output: int


def _parse_key(key: str) -> _OutputKey:
    """NAME@CALL:OUTPUT. By default it is each call, and the first output."""
    match = re.fullmatch(r"(.*?)(?:@([0-9]+))?(?::([0-9]+))?", key, re.DOTALL)
    if match is None:
        return _OutputKey(key, call=None, output=0)
    call = None if match[2] is None else int(match[2])
    return _OutputKey(match[1], call, output=int(match[3] or 0))


def _parse_output(name: str, text: str, batch: int | None) -> KerasShape:
    """A first size of 1, or of --batch_size, follows the batch."""
    first, comma, rest = text.lstrip("([").partition(",")
    if first.strip().lower() in _BATCH_WORDS:
        text = f"None{comma}{rest}".rstrip(")]")
    try:
        shape = inputs.parse_keras_shape(text)
    except UserError:
        raise UserError(
            worded(
                "{--layer_output} {name}={text}: write a shape with its batch "
                "size first, as in 1,125,80.",
                name=name,
                text=text,
            )
        ) from None
    if 0 in shape:
        raise UserError(
            worded(
                "{--layer_output} {name}={text} has a size of 0.",
                name=name,
                text=text,
            )
        )
    if shape and shape[0] in (1, batch):
        return (None, *shape[1:])
    return shape


def give_outputs(root: Block, asked: ParsedRequest) -> list[str]:
    """Hand each --layer_output to its stand-in, and return warnings."""
    blocks = assembly.listed_blocks(root) + list(root.walk())
    warnings = []
    for key, text in asked.layer_outputs.items():
        name, call, output = _parse_key(key)
        named = [block for block in blocks if block.path == name]
        named = named or [block for block in blocks if block.spec.name == name]
        if not named and not asked.is_for_several:
            stand_ins = [b.path for b in blocks if isinstance(b, StandIn)]
            hint = did_you_mean(name, stand_ins)
            if stand_ins and not hint:
                names = name_a_few(dict.fromkeys(stand_ins))
                hint = f" The stand-ins are {names}."
            raise UserError(
                worded(
                    "{--layer_output}: there is no layer {key}.{hint}",
                    key=key,
                    hint=hint,
                )
            )
        shape = _parse_output(key, text, asked.batch_size)
        for block in named:
            if isinstance(block, StandIn):
                block.given[call, output] = shape
        if not any(isinstance(block, StandIn) for block in named):
            warnings.append(
                worded(
                    "{--layer_output} {key} is not used: it names no stand-in.",
                    key=key,
                )
            )
    return warnings


class LayerFlow:
    """Which layers come after which."""

    def __init__(self, model: GraphModel, layers: dict[Block, Layer]) -> None:
        self.layers = layers
        self.users = walk.find_users(by_name(model.graph))

    def row_of(self, block: Block) -> Layer:
        return next(
            row
            for listed, row in self.layers.items()
            if listed is block or block in listed.walk()
        )

    def after(self, block: Block) -> list[Block]:
        """The blocks that the shape of this one's output reaches. A stand-in
        whose own shape is known hides it from those that follow."""
        of_known_stand_ins = {
            name
            for listed, row in self.layers.items()
            if isinstance(listed, StandIn)
            and listed.shape_source is not ShapeSource.GUESS
            for name in row.nodes
        }

        def users_of(name: str) -> list[str]:
            users = [use.node.name for use in self.users.get(name, [])]
            return [user for user in users if user not in of_known_stand_ins]

        later = reach(map(node_of, self.row_of(block).outputs), users_of)
        return [
            inner
            for listed, row in self.layers.items()
            if not row.is_model and not later.isdisjoint(row.nodes)
            for inner in listed.walk()
        ]


def _shape_note(block: StandIn, flow: LayerFlow, binding: Binding) -> str:
    shape = show_shape(flow.row_of(block).shape)
    if block.shape_source is ShapeSource.FILE:
        return f"gives {shape}, as the file records"
    if block.shape_source is ShapeSource.FLAG:
        return worded("gives {shape}, from {--layer_output}", shape=shape)
    is_checked = any(
        id(weight) in binding.arrays
        for later in flow.after(block)
        for weight in later.weights()
    )
    check = "no weights confirm that"
    if is_checked:
        check = "the weights that follow allow that"
    return f"is assumed to keep its shape and give {shape}; {check}"


def describe(flow: LayerFlow, binding: Binding, has_weights: bool) -> None:
    """Mark the rows that are not counted, or not all of them."""
    for listed, row in flow.layers.items():
        inside = [listed] if row.is_model else listed.walk()
        for block in inside:
            if not block.left_out or not block.is_called:
                continue
            row.left_out = block.left_out
            if block is not listed:
                row.left_out = f"in {block.spec.name}, {block.left_out}"
            if isinstance(block, StandIn):
                row.assumption = _shape_note(block, flow, binding)
                row.shape_is_guessed |= block.shape_source is ShapeSource.GUESS
                row.lacks_weights |= block.may_have_weights and not has_weights
