"""The layers of a traced model, as model.summary() lists them, and which ops
each one made. The layers of a nested model are listed as OUTER/INNER."""

from collections import Counter
from typing import Any

from tfgauge.base.shapes import Shape, shape_of
from tfgauge.formats.model import Layer
from tfgauge.keras_layers.blocks import Block
from tfgauge.keras_layers.keras_blocks import KerasBlock
from tfgauge.keras_layers.networks import NetworkBlock
from tfgauge.keras_layers.recorder import RecordedCall
from tfgauge.keras_models.tracing import Trace


def _inside(block: Block, opened: bool) -> list[Block]:
    return block.parts() if opened else block.members()


def _listed_members(model: Block, is_nested: bool, opened: bool) -> list[Block]:
    is_sequential = isinstance(model, NetworkBlock) and (
        model.network.is_sequential
    )
    lists_inputs = not is_nested and not is_sequential
    return [
        member
        for member in _inside(model, opened)
        if lists_inputs or member.spec.kind != "InputLayer"
    ]


def _key(block: Block) -> int:
    return id(block.layer if isinstance(block, KerasBlock) else block)


def _add_rows(
    model: Block, prefix: str, rows: dict[int, Block], opened: bool
) -> None:
    for member in _listed_members(model, bool(prefix), opened):
        if _key(member) in rows:  # another model has this layer too
            continue
        member.path = prefix + member.spec.name
        if _inside(member, opened):
            _add_rows(member, f"{member.path}/", rows, opened)
        rows[_key(member)] = member


def listed_blocks(root: Block, opened: bool = False) -> list[Block]:
    """Each model comes after its layers, for what it does or holds itself."""
    rows: dict[int, Block] = {}
    _add_rows(root, "", rows, opened)
    blocks = [*rows.values(), root]
    seen: Counter[str] = Counter()  # a subclassed model's may have one name
    root.path = root.spec.name
    for block in blocks:
        seen[block.path] += 1
        if seen[block.path] > 1:
            block.path += f" ({seen[block.path]})"
    return blocks


def _static_shape(tensor: Any) -> Shape:
    return shape_of(tensor.shape.as_proto())


class _NodeOwners:
    """Gives each op to the innermost listed layer that was being called."""

    def __init__(self, graph: Any, rows: dict[Block, Layer]) -> None:
        self.graph = graph
        self.ops = graph.get_operations()
        self.rows = {_key(block): row for block, row in rows.items()}
        row_of_root = list(rows.values())[-1]
        self.owners = [row_of_root] * len(self.ops)  # by the op's place

    def _note_outputs(self, row: Layer, outputs: list[Any]) -> None:
        if not row.calls:
            row.shape = _static_shape(outputs[0])
        row.calls += 1
        for tensor in outputs:
            tensor = getattr(tensor, "values", tensor)  # sparse or ragged
            if getattr(tensor, "graph", None) is self.graph:  # not a loop's
                row.outputs.append(tensor.name)

    def add(self, call: RecordedCall, outer: Layer | None = None) -> None:
        layer = call.layer
        key = _key(layer) if isinstance(layer, Block) else id(layer)
        row = self.rows.get(key)
        if row is not None and row is not outer:
            self._note_outputs(row, call.outputs)
            for place in call.ops:
                self.owners[place] = row
        if row is None or row.is_model:
            for inner in call.inner:
                self.add(inner, row or outer)

    def add_inputs(self) -> None:
        rows = [row for row in self.rows.values() if row.type == "InputLayer"]
        by_name = {row.name.lower(): row for row in rows}
        for place, op in enumerate(self.ops):
            if op.type == "Placeholder" and op.name.lower() in by_name:
                self.owners[place] = by_name[op.name.lower()]
                self._note_outputs(self.owners[place], op.outputs)


def make_rows(trace: Trace, opened: bool = False) -> dict[Block, Layer]:
    """If `opened`, the layers inside the user's own layers get rows too."""
    rows = {
        block: Layer(
            block.path, block.spec.type, is_model=bool(_inside(block, opened))
        )
        for block in listed_blocks(trace.root, opened)
    }
    owners = _NodeOwners(trace.function.graph, rows)
    owners.add(trace.calls)
    owners.add_inputs()
    for op, row in zip(owners.ops, owners.owners, strict=True):
        row.nodes.append(op.name)
    return rows
