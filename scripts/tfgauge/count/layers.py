"""Roll the table up by layer."""

import re
from collections import defaultdict

from tfgauge.count.records import Record, Table
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import is_control, node_of
from tfgauge.results.profile_keys import LayerRow

# Scopes that TensorFlow's own functions open inside a layer.
_INNER_SCOPE = re.compile(
    r"(batchnorm|moments|Tensordot|einsum|convolution|depthwise|Gelu|MatMul"
    r"|BiasAdd|Conv[123]D|(lstm|gru|simple_rnn)_cell|embedding_lookup)(_\d+)?"
)
_CONTROL_FLOW_SCOPE = re.compile(r"(while|cond)(_\d+)?")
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


def _output_bytes(records: list[Record]) -> int:
    """What a layer hands on is the result of its last op that does work."""
    working = [record for record in records if record.flops]
    if not working:
        working = [record for record in records if record.inputs]
    return working[-1].output_bytes if working else 0


def roll_up(table: Table, layers: dict[str, str]) -> list[LayerRow]:
    """A row for each layer that has any cost, in the order of the graph."""
    members: dict[str, list[Record]] = defaultdict(list)
    for record in table.needed:
        members[layers[record.name]].append(record)
    rows = []
    for name, records in members.items():
        row: LayerRow = {
            "name": name,
            "params": sum(record.params for record in records),
            "macs": sum(record.macs for record in records),
            "flops": sum(record.flops for record in records),
            "output_bytes": _output_bytes(records),
        }
        if usages := [record.usage for record in records if record.usage]:
            row["time_us"] = sum(usage.time_us for usage in usages)
        if row["params"] or row["flops"] or row.get("time_us"):
            rows.append(row)
    return rows
