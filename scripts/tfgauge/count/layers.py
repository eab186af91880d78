"""Roll the table up by layer, and charge a timed run to its ops."""

import re
from collections import defaultdict
from typing import Any

from tfgauge.count.records import Record, Table
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.names import node_of, split_tensor
from tfgauge.run.traces import Usage

# Scopes that TensorFlow's own functions open inside a layer.
_INNER_SCOPE = re.compile(
    r"(batchnorm|moments|Tensordot|einsum|convolution|depthwise|Gelu|MatMul"
    r"|BiasAdd|Conv[123]D|(lstm|gru|simple_rnn)_cell|embedding_lookup)(_\d+)?"
)
_REWRITE_PREFIX = re.compile(
    r"(ArithmeticOptimizer/[A-Za-z]+_((Leaf|Internal)_\d+_|Add_|Mul_)?"
    r"|ConstantFolding\w*/)"
)


def _scope(name: str) -> str:
    scopes = name.split("/")[:-1]
    flow = (
        i
        for i, s in enumerate(scopes)
        if i and re.fullmatch(r"(while|cond)(_\d+)?", s)
    )
    scopes = scopes[: next(flow, None)]
    while len(scopes) > 1 and _INNER_SCOPE.fullmatch(scopes[-1]):
        scopes.pop()
    return "/".join(scopes) or name


def assign(table: Table) -> dict[str, str]:
    """An op's layer is its scope; a weight's is that of the op that uses it."""
    passive = op_types.ALIASES | op_types.MERGES | {"ReadVariableOp", "Cast"}
    idle: set[str] = set()  # weights and constants, and what merely reads them
    for record in table.needed:
        source = node_of("".join(record.inputs[:1]))
        read = record.type in passive and source in idle
        if read or record.type == "Const" or record.type in op_types.VARIABLES:
            idle.add(record.name)
    layers: dict[str, str] = {}
    for record in reversed(table.needed):  # so the first use is the last word
        unused = record.name in idle and record.name not in layers
        layer = layers.setdefault(record.name, _scope(record.name))
        for name, slot in map(split_tensor, record.inputs):
            if name in idle and slot >= 0 and not (unused and name in layers):
                layers[name] = layer
    return layers


def roll_up(table: Table) -> list[dict[str, Any]]:
    """One entry for each layer that has any cost, in the order of the graph."""
    groups: dict[str, list[Record]] = defaultdict(list)
    names = assign(table)
    for record in table.needed:
        groups[names[record.name]].append(record)
    found = []
    for name, records in groups.items():
        # What a layer hands on is the result of its last op that does work.
        working = [r for r in records if r.flops] or [
            r for r in records if r.inputs
        ]
        layer: dict[str, Any] = {"name": name}
        for key in "params", "macs", "flops":
            layer[key] = sum(getattr(record, key) for record in records)
        layer["output_bytes"] = working[-1].output_bytes if working else 0
        if any(record.usage for record in records):
            layer["time_us"] = sum(r.usage.time_us for r in records if r.usage)
        if layer["params"] or layer["flops"] or layer.get("time_us"):
            found.append(layer)
    return found


def owner(
    records: dict[str, Record], name: str, ran_as: str, ran: Any
) -> Record | None:
    """The op that did the work of a node of the rewritten graph.

    Rewrites derive names from the old ones, and a fused op has the name of
    its last part. `ran` holds the names of all the rewritten graph's nodes.
    """
    if name not in records:
        name = _REWRITE_PREFIX.sub("", name)
    while name and name not in records:
        name = re.sub(r"[/_-]?[^/_-]*$", "", name, count=1)
    if not name or not re.search("Conv|MatMul", ran_as):
        return records.get(name)

    def absorbed(part: str) -> list[str]:
        inputs = [] if records[part].macs else records[part].inputs
        sources = [node_of(t) for t in inputs if not t.startswith("^")]
        return [s for s in sources if s in records and s not in ran]

    parts = [name, *sorted(walk.reach([name], absorbed))]
    return max(
        (records[part] for part in parts), key=lambda record: record.macs
    )


def charge(table: Table, usages: dict[str, Usage]) -> None:
    """Give each record its share of a run that Grappler may have rewritten."""
    for record in table.needed:
        record.usage = Usage()
    added: dict[str, Record] = {}
    for name, used in usages.items():
        found = owner(table.records, name, used.type, usages)
        if found is None:
            found = added[name] = Record(
                name, used.type or "?", [], runs=used.runs
            )
        found.usage, found.device = (
            used.plus(found.usage or Usage()),
            used.device,
        )
    table.records |= added
