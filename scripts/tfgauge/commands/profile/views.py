"""tfprof's four views of a table, as trees of rows."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import NamedTuple

from tfgauge.commands.profile.view_options import ONE_OP_A_ROW, Options
from tfgauge.core.table import Frame, Record, Stack, Table
from tfgauge.graph.running import traces
from tfgauge.readers.protos.nodes import node_of

# The rows of a view, and the trees that they are arranged in.
#
# Nothing here recurses, since a graph can be as deep as it is large.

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


def by_stack(
    records: list[Record], stack_of: Callable[[Record], Stack]
) -> ViewRow:
    """Each op under the Python frames that made it."""
    root = ViewRow(ROOT_NAME)
    children: dict[tuple[ViewRow, str], ViewRow] = {}  # by parent and name
    for record in records:
        row = root
        for frame in stack_of(record) or [Frame("", 0, "")]:
            name = _frame_name(frame)
            if (row, name) not in children:
                children[row, name] = ViewRow(name)
                row.children.append(children[row, name])
            row = children[row, name]
        row.records.append(record)
    return root


# tfprof's four views of the table: which rows show, and their totals.


def _matcher(regexes: list[str], flags: int = 0) -> Callable[[str], bool]:
    compiled = [re.compile(regex, flags) for regex in regexes]
    return lambda text: any(regex.fullmatch(text) for regex in compiled)


def _total_with_children(row: ViewRow) -> Amounts:
    return add_up([row.own, *(child.total for child in row.children)])


def _total_along(chain: list[ViewRow]) -> None:
    """In the op view, each row's total includes all the rows after it."""
    total = Amounts()
    for row in reversed(chain):
        total = add_up([row.own, total])
        row.total = total


class _View:
    def __init__(self, kind: str, options: Options) -> None:
        self.kind = kind
        self.options = options
        self.is_start = _matcher(options.start_name_regexes)
        self.is_trimmed = _matcher(options.trim_name_regexes)
        self.is_shown = _matcher(options.show_name_regexes)
        self.is_hidden = _matcher(options.hide_name_regexes)
        self.is_accounted_type = _matcher(options.account_type_regexes)
        self.is_accounted_device = _matcher(options.device_regexes, re.I)

    def accounts(self, record: Record) -> bool:
        if not self.is_accounted_device(record.device):
            return False
        return any(self.is_accounted_type(name) for name in types_of(record))

    def measure(self, row: ViewRow, name: str) -> int:
        """What a min_ option is compared with."""
        if self.kind in ONE_OP_A_ROW:
            if name == "occurrence":
                return row.own.runs
            if name in ("params", "float_ops"):
                return row.own.of(name)
        elif name == "occurrence":
            return row.own.nodes if self.kind == "op" else row.total.nodes
        return row.total.of(name)

    def shows(self, row: ViewRow, depth: int) -> bool:
        for name, least in self.options.minimums.items():
            if self.measure(row, name) < least:
                return False
        if depth > self.options.max_depth:
            return False
        return self.is_shown(row.name) and not self.is_hidden(row.name)

    def in_order(self, rows: list[ViewRow]) -> list[ViewRow]:
        order = self.options.order_by
        if order == "occurrence" and self.kind not in ONE_OP_A_ROW:
            order = "nodes"
        if order in ("name", "occurrence"):
            return sorted(rows, key=lambda row: row.name)
        return sorted(rows, key=lambda row: -row.total.of(order))

    # The scope, graph and code views.

    def account(self, root: ViewRow) -> None:
        """Drop the rows whose ops do not count, and add up the rest."""
        for row in bottom_up(root):
            counted = [
                record for record in row.records if self.accounts(record)
            ]
            is_a_frame = self.kind == "code" and row is not root
            row.accounted = bool(counted) or is_a_frame
            if self.kind == "scope":
                # As in tfprof, an op that is a scope too keeps its own amounts.
                row.records = [
                    record
                    for record in row.records
                    if self.is_accounted_device(record.device)
                ]
            else:
                row.records = counted
            row.own = add_up(amounts_of(record) for record in row.records)
            row.children = [
                child
                for child in row.children
                if child.children or (child.accounted and child.records)
            ]
            row.total = _total_with_children(row)
        if self.kind == "graph":
            keep_rows(root, lambda row: row.accounted)

    def start_rows(self, root: ViewRow) -> list[ViewRow]:
        """The topmost rows that match start_name_regexes."""
        starts = []
        todo = list(reversed(root.children))
        while todo:
            row = todo.pop()
            if self.is_start(row.name):
                starts.append(row)
            else:
                todo += reversed(row.children)
        return starts

    def hide_and_trim(self, root: ViewRow) -> None:
        shown = set()
        for row, levels_down in top_down(root):
            depth = levels_down + 1  # tfprof gives the root depth 1
            if self.shows(row, depth):
                shown.add(row)
            if self.is_trimmed(row.name) or depth > self.options.max_depth:
                row.children = []
        keep_rows(root, lambda row: row in shown)

    def filter_tree(self, root: ViewRow) -> ViewRow:
        self.account(root)
        root.children = self.start_rows(root)
        self.hide_and_trim(root)
        root.own = Amounts(nodes=1)  # tfprof counts it as a node
        for row in bottom_up(root):
            if self.options.account_displayed_op_only:
                row.total = _total_with_children(row)
            row.children = self.in_order(row.children)
        return root

    # The op view, which is a chain: each row is the only child of the last.

    def type_rows(self, records: list[Record]) -> list[ViewRow]:
        by_type = defaultdict(list)
        for record in sorted(records, key=lambda r: (r.type, r.name)):
            if self.accounts(record):
                by_type[record.type].append(record)
        rows = []
        for name, members in by_type.items():
            own = add_up(amounts_of(record) for record in members)
            rows.append(
                ViewRow(name, members, accounted=True, own=own, total=own)
            )
        return self.in_order(rows)

    def chain_by_type(self, records: list[Record]) -> ViewRow:
        root = ViewRow(ROOT_NAME)
        rows = self.type_rows(records)
        _total_along([root, *rows])
        started = itertools.dropwhile(lambda r: not self.is_start(r.name), rows)
        shown = [root]
        for depth, row in enumerate(started):
            if self.is_trimmed(row.name):
                break
            if self.shows(row, depth):
                shown[-1].children = [row]
                shown.append(row)
        if self.options.account_displayed_op_only:
            _total_along(shown)
        return root


def build(table: Table, kind: str, options: Options) -> ViewRow:
    """The root of a view."""
    # tfprof's views have no row for a copy between devices.
    records = [r for r in table.records.values() if r.type != traces.COPY]
    view = _View(kind, options)
    if kind == "op":
        return view.chain_by_type(records)
    if kind == "scope":
        return view.filter_tree(by_scope(records))
    if kind == "graph":
        return view.filter_tree(by_data_flow(records))
    return view.filter_tree(by_stack(records, table.stack))
