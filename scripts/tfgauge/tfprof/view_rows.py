"""The rows of a view, and the trees that they are arranged in.

Nothing here recurses, since a graph can be as deep as it is large.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import NamedTuple

from tfgauge.core.table import Frame, Record
from tfgauge.graphdef.names import node_of

ROOT_NAME = "_TFProfRoot"


class Amounts(NamedTuple):
    """All but the last two are named as tfprof's options name them."""

    params: int = 0
    float_ops: int = 0
    bytes: int = 0
    peak_bytes: int = 0
    residual_bytes: int = 0
    output_bytes: int = 0
    micros: int = 0
    accelerator_micros: int = 0
    cpu_micros: int = 0
    runs: int = 0
    nodes: int = 0

    def of(self, name: str) -> int:
        amount: int = getattr(self, name)
        return amount


@dataclasses.dataclass(slots=True, eq=False)
class ViewRow:
    name: str
    records: list[Record] = field(default_factory=list)
    children: list[ViewRow] = field(default_factory=list)
    accounted: bool = False  # its own amounts count under the view's options
    own: Amounts = Amounts()
    total: Amounts = Amounts()  # with all that is under it


def amounts_of(record: Record) -> Amounts:
    usage = record.usage
    if usage is None:
        return Amounts(record.params, record.flops, nodes=1)
    cpu_micros = round(usage.cpu_us)
    accelerator_micros = round(usage.accelerator_us)
    return Amounts(
        params=record.params,
        float_ops=record.flops,
        bytes=usage.requested_bytes,
        peak_bytes=usage.peak_bytes,
        residual_bytes=usage.residual_bytes,
        output_bytes=usage.output_bytes,
        micros=cpu_micros + accelerator_micros,
        accelerator_micros=accelerator_micros,
        cpu_micros=cpu_micros,
        runs=usage.runs,
        nodes=1,
    )


def add_up(many: Iterable[Amounts]) -> Amounts:
    return Amounts(*(sum(column) for column in zip(*many, strict=True)))


def types_of(record: Record) -> list[str]:
    """What account_type_regexes is matched against."""
    types = {record.type, *record.more_types}
    if record.trainable:
        types.add("_trainable_variables")
    if record.usage and record.device:
        types.add(record.device)
    return sorted(types)


# Going through a tree.


def top_down(root: ViewRow) -> Iterator[tuple[ViewRow, int]]:
    """Each row before its children, with its depth; the root's is 0."""
    todo = [(root, 0)]
    while todo:
        row, depth = todo.pop()
        yield row, depth
        todo += [(child, depth + 1) for child in reversed(row.children)]


def bottom_up(root: ViewRow) -> list[ViewRow]:
    """Each row after its children."""
    rows = [row for row, _ in top_down(root)]
    rows.reverse()
    return rows


def keep_rows(root: ViewRow, keep: Callable[[ViewRow], bool]) -> None:
    """Remove the others. Their children move up to the nearest that stays."""
    todo = [(root, child) for child in reversed(root.children)]
    root.children = []
    while todo:
        parent, row = todo.pop()
        children = row.children
        row.children = []
        if keep(row):
            parent.children.append(row)
            parent = row
        todo += [(parent, child) for child in reversed(children)]


# The trees of the scope, graph and code views.


def by_scope(records: list[Record]) -> ViewRow:
    """Each op under its name scope, which gets a row if it is no op."""
    root = ViewRow(ROOT_NAME)
    rows = {record.name: ViewRow(record.name, [record]) for record in records}
    for name in list(rows):
        while "/" in name:
            name = name.rpartition("/")[0]
            if name in rows:
                break
            rows[name] = ViewRow(name, [Record(name, "_TFScopeParent", [])])
    for name in sorted(rows):
        parent = rows[name.rpartition("/")[0]] if "/" in name else root
        parent.children.append(rows[name])
    return root


def by_data_flow(records: list[Record]) -> ViewRow:
    """Each op under the first op that is found to use it."""
    root = ViewRow(ROOT_NAME)
    unplaced = {record.name: record for record in records}
    used = {node_of(tensor) for record in records for tensor in record.inputs}
    ends = sorted(unplaced.keys() - used)
    todo = [(root, name) for name in reversed(ends)]
    while todo:
        parent, name = todo.pop()
        record = unplaced.pop(name, None)
        if record is not None:
            row = ViewRow(name, [record])
            parent.children.append(row)
            todo += [(row, node_of(t)) for t in reversed(record.inputs)]
    return root


def _frame_name(frame: Frame) -> str:
    if not frame.file:
        return "(no stack)"
    return f"{os.path.basename(frame.file)}:{frame.line}:{frame.function}"


def by_stack(records: list[Record]) -> ViewRow:
    """Each op under the Python frames that made it."""
    root = ViewRow(ROOT_NAME)
    children: dict[tuple[ViewRow, str], ViewRow] = {}  # by parent and name
    for record in records:
        row = root
        for frame in record.stack or [Frame("", 0, "")]:
            name = _frame_name(frame)
            if (row, name) not in children:
                children[row, name] = ViewRow(name)
                row.children.append(children[row, name])
            row = children[row, name]
        row.records.append(record)
    return root
