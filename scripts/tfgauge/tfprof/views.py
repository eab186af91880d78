"""tfprof's four views of the table: which rows show, and their totals."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable

from tfgauge.core.table import Record, Table
from tfgauge.run import traces
from tfgauge.tfprof import view_rows
from tfgauge.tfprof.view_options import ONE_OP_A_ROW, Options
from tfgauge.tfprof.view_rows import (
    Amounts,
    ViewRow,
    add_up,
    amounts_of,
    types_of,
)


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
        for row in view_rows.bottom_up(root):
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
            view_rows.keep_rows(root, lambda row: row.accounted)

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
        for row, levels_down in view_rows.top_down(root):
            depth = levels_down + 1  # tfprof gives the root depth 1
            if self.shows(row, depth):
                shown.add(row)
            if self.is_trimmed(row.name) or depth > self.options.max_depth:
                row.children = []
        view_rows.keep_rows(root, lambda row: row in shown)

    def filter_tree(self, root: ViewRow) -> ViewRow:
        self.account(root)
        root.children = self.start_rows(root)
        self.hide_and_trim(root)
        root.own = Amounts(nodes=1)  # tfprof counts it as a node
        for row in view_rows.bottom_up(root):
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
        root = ViewRow(view_rows.ROOT_NAME)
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
        return view.filter_tree(view_rows.by_scope(records))
    if kind == "graph":
        return view.filter_tree(view_rows.by_data_flow(records))
    return view.filter_tree(view_rows.by_stack(records))
