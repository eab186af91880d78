"""Charge a timed run, which Grappler may have rewritten, to the table's ops."""

import re
from collections.abc import Container

from tfgauge.count.records import Record, Table
from tfgauge.graphdef import walk
from tfgauge.graphdef.names import is_control, node_of
from tfgauge.run.traces import Usage

# What rewrites put before the name of the node that they replace.
_REWRITE_PREFIX = re.compile(
    r"(ArithmeticOptimizer/[A-Za-z]+_((Leaf|Internal)_\d+_|Add_|Mul_)?"
    r"|ConstantFolding\w*/)"
)
_LAST_WORD = re.compile(r"[/_-]?[^/_-]*$")


def _named_after(records: dict[str, Record], name: str) -> Record | None:
    """The op whose name a node of the rewritten graph is derived from."""
    if name not in records:
        name = _REWRITE_PREFIX.sub("", name)
    while name and name not in records:
        name = _LAST_WORD.sub("", name, count=1)
    return records.get(name)


def _product_fused_into(
    records: dict[str, Record], last: Record, ran: Container[str]
) -> Record:
    """A fused op has the name of its last part, but its product does the work.

    `ran` holds the names of all the rewritten graph's nodes.
    """

    def absorbed_by(name: str) -> list[str]:
        if records[name].macs:
            return []
        inputs = records[name].inputs
        sources = [node_of(t) for t in inputs if not is_control(t)]
        return [s for s in sources if s in records and s not in ran]

    names = sorted(walk.reach([last.name], absorbed_by))
    parts = [last, *(records[name] for name in names)]
    return max(parts, key=lambda record: record.macs)


def charge(table: Table, usages: dict[str, Usage]) -> None:
    """Set each record's usage. What no op accounts for gets a new record."""
    for record in table.needed:
        record.usage = Usage()
    added = {}
    for name, usage in usages.items():
        owner = _named_after(table.records, name)
        if owner is None:
            owner = Record(name, usage.type or "?", [], runs=usage.runs)
            added[name] = owner
        elif "Conv" in usage.type or "MatMul" in usage.type:
            owner = _product_fused_into(table.records, owner, usages)
        owner.usage = usage.plus(owner.usage or Usage())
        owner.device = usage.device
    table.records |= added
