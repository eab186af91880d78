"""Roll the table up by layer."""

import re
from collections import defaultdict

from tfgauge.count.records import Record, Table
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import is_control, node_of
from tfgauge.graphdef.op_types import any_of
from tfgauge.results.profile_keys import LayerRow

# Scopes that TensorFlow's own functions open inside a layer.
_INNER_SCOPE = re.compile(
    r"(batchnorm|moments|Tensordot|einsum|convolution|depthwise|Gelu|MatMul"
    r"|BiasAdd|Conv[123]D|(lstm|gru|simple_rnn)_cell|embedding_lookup)(_\d+)?"
)
_CONTROL_FLOW_SCOPE = re.compile(r"(while|cond)(_\d+)?")
# Free ops that make a new tensor, and may be all that a layer is.
_COPYING_OP = any_of(r"""
    \w*Gather\w* (Mirror)?Pad(V2)? Concat(V2)? Tile Transpose OneHot
    ResizeNearestNeighbor DepthToSpace SpaceToDepth Extract\w+Patches
""")
_READS = {*op_types.ALIASES, *op_types.MERGES, "ReadVariableOp", "Cast"}


def _layer_scope(name: str) -> str:
    """An op's scope, short of the loops and functions inside its layer."""
    scopes: list[str] = []
    for scope in name.split("/")[:-1]:
        if scopes and _CONTROL_FLOW_SCOPE.fullmatch(scope):
            break
        scopes.append(scope)
    while len(scopes) > 1 and _INNER_SCOPE.fullmatch(scopes[-1]):
        scopes.pop()
    return "/".join(scopes) or name


def _stored_values(records: list[Record]) -> set[str]:
    """Weights and constants, and the ops that merely read them."""
    stored = set()
    for record in records:
        if record.type == "Const" or record.type in op_types.VARIABLES:
            stored.add(record.name)
        elif record.type in _READS and record.inputs:
            source = node_of(record.inputs[0])
            if source in stored:
                stored.add(record.name)
    return stored


def layer_names(table: Table) -> dict[str, str]:
    """Each op's layer: its scope, or for a weight that of its first use."""
    records = table.needed
    stored = _stored_values(records)
    layers: dict[str, str] = {}
    for record in reversed(records):  # so that the first use has the last word
        is_unused_read = record.name in stored and record.name not in layers
        layer = layers.setdefault(record.name, _layer_scope(record.name))
        for tensor in record.inputs:
            source = node_of(tensor)
            if is_control(tensor) or source not in stored:
                continue
            if source not in layers or not is_unused_read:
                layers[source] = layer
    return layers


def _working_ops(records: list[Record], stored: set[str]) -> list[Record]:
    """Those that do arithmetic; in a layer that does none, those that copy."""
    if computing := [record for record in records if record.flops]:
        return computing
    return [
        record
        for record in records
        if _COPYING_OP.fullmatch(record.type)
        and record.name not in stored
        and record.output_bytes
        and len(record.output_shapes[0] or ()) > 1  # no arithmetic on shapes
    ]


def roll_up(table: Table, layers: dict[str, str]) -> list[LayerRow]:
    """A row for each layer that has any cost, from inputs to outputs."""
    needed = table.needed
    stored = _stored_values(needed)
    members: dict[str, list[Record]] = defaultdict(list)
    # A layer takes its place by its first op that works on data. A file lists
    # variables, and arithmetic on them alone, in any order.
    on_data: set[str] = set()
    for record in needed:
        sources = [node_of(t) for t in record.inputs if not is_control(t)]
        if record.type in op_types.PLACEHOLDERS or not on_data.isdisjoint(
            sources
        ):
            on_data.add(record.name)
            members.setdefault(layers[record.name], [])
    for record in needed:
        members[layers[record.name]].append(record)

    rows = []
    for name, records in members.items():
        working = _working_ops(records, stored)
        row: LayerRow = {
            "name": name,
            "params": sum(record.params for record in records),
            "macs": sum(record.macs for record in records),
            "flops": sum(record.flops for record in records),
            "output_bytes": working[-1].output_bytes if working else 0,
        }
        if usages := [record.usage for record in records if record.usage]:
            row["time_us"] = sum(usage.time_us for usage in usages)
        if row["params"] or working or row.get("time_us"):
            rows.append(row)
    return rows
