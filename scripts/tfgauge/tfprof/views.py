"""tfprof's four views of the table: which rows show, and their totals.

Nothing here recurses, since a graph can be as deep as it is large.
"""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import field

from tfgauge.count.records import Record, Table
from tfgauge.graphdef.names import node_of
from tfgauge.run.traces import Usage
from tfgauge.tfprof.view_options import AMOUNTS, Options

KEYS = (*AMOUNTS, "runs", "nodes")  # what a row's amounts are, in order
AT = {key: index for index, key in enumerate(KEYS)}
_NOTHING = (0,) * len(KEYS)
_UNTIMED = Usage()
Amounts = tuple[int, ...]


@dataclasses.dataclass(slots=True, eq=False)
class Row:
    name: str
    records: list[Record] = field(default_factory=list)
    children: list["Row"] = field(default_factory=list)
    accounted: bool = False
    own: Amounts = _NOTHING
    total: Amounts = _NOTHING


def amounts(record: Record) -> Amounts:
    used = record.usage or _UNTIMED
    cpu, accelerator = round(used.cpu_us), round(used.accelerator_us)
    memory = used.requested_bytes, used.peak_bytes, used.residual_bytes
    times = cpu + accelerator, accelerator, cpu
    return (
        record.params,
        record.flops,
        *memory,
        used.output_bytes,
        *times,
        used.runs,
        1,
    )


def types(record: Record) -> list[str]:
    """What account_type_regexes is matched against."""
    more = ["_trainable_variables"] * record.trainable
    more += [record.device] if record.usage and record.device else []
    return sorted({record.type, *more, *record.more_types})


def _sum(rows: list[Amounts]) -> Amounts:
    return tuple(map(sum, zip(_NOTHING, *rows, strict=True)))


def walk(root: Row) -> Iterator[tuple[Row, int]]:
    """Each row before its children, with its depth; the root's is 0."""
    todo = [(root, 0)]
    while todo:
        row, depth = todo.pop()
        yield row, depth
        todo += [(child, depth + 1) for child in reversed(row.children)]


def _upward(root: Row) -> list[Row]:
    return [row for row, _ in walk(root)][::-1]


def _matcher(regexes: list[str], flags: int = 0) -> Callable[[str], bool]:
    compiled = [re.compile(regex, flags) for regex in regexes]
    return lambda text: any(regex.fullmatch(text) for regex in compiled)


def _by_scope(root: Row, records: list[Record]) -> None:
    rows = {record.name: Row(record.name, [record]) for record in records}
    for name in list(rows):
        while "/" in name and (name := name.rpartition("/")[0]) not in rows:
            rows[name] = Row(name, [Record(name, "_TFScopeParent", [])])
    for name in sorted(rows):
        parent = rows[name.rpartition("/")[0]] if "/" in name else root
        parent.children.append(rows[name])


def _by_data_flow(root: Row, records: list[Record]) -> None:
    """Each op under the first op that is found to use it."""
    left = {record.name: record for record in records}
    used = {node_of(t) for record in records for t in record.inputs}
    todo = [(root, name) for name in sorted(left.keys() - used, reverse=True)]
    while todo:
        parent, name = todo.pop()
        if record := left.pop(name, None):
            parent.children.append(row := Row(name, [record]))
            todo += [(row, node_of(t)) for t in reversed(record.inputs)]


def _by_stack(root: Row, records: list[Record]) -> None:
    rows: dict[tuple[int, str], Row] = {}
    for record in records:
        row = root
        for file, line, function in record.stack or [("", 0, "")]:
            name = (
                f"{os.path.basename(file)}:{line}:{function}"
                if file
                else "(no stack)"
            )
            if (id(row), name) not in rows:
                rows[id(row), name] = Row(name)
                row.children.append(rows[id(row), name])
            row = rows[id(row), name]
        row.records.append(record)


class _View:
    def __init__(self, kind: str, options: Options) -> None:
        self.kind, self.options = kind, options
        self.start, self.trim, self.show, self.hide, self.typed = (
            _matcher(options[f"{key}_regexes"])
            for key in (
                "start_name",
                "trim_name",
                "show_name",
                "hide_name",
                "account_type",
            )
        )
        self.placed = _matcher(options["device_regexes"], re.IGNORECASE)
        self.least = {
            k: n for k in (*AMOUNTS, "occurrence") if (n := options[f"min_{k}"])
        }

    def accounts(self, record: Record) -> bool:
        return self.placed(record.device) and any(
            map(self.typed, types(record))
        )

    def passes(self, row: Row, depth: int) -> bool:
        """Scope and graph rows must have params, FLOPs and runs of their
        own."""
        single = self.kind in ("scope", "graph")
        for key, least in self.least.items():
            if key == "occurrence":
                have = (
                    row.own[AT["runs"]]
                    if single
                    else (row.own if self.kind == "op" else row.total)[
                        AT["nodes"]
                    ]
                )
            else:
                own = single and key in ("params", "float_ops")
                have = (row.own if own else row.total)[AT[key]]
            if have < least:
                return False
        shown = self.show(row.name) and not self.hide(row.name)
        return shown and depth <= self.options["max_depth"]

    def sort(self, rows: list[Row]) -> list[Row]:
        order = self.options["order_by"]
        if order == "occurrence" and self.kind in ("op", "code"):
            order = "nodes"
        if order not in AT:
            return sorted(rows, key=lambda row: row.name)
        return sorted(rows, key=lambda row: -row.total[AT[order]])

    def account(self, root: Row) -> None:
        """Drop the rows whose ops do not count, and add up the rest."""
        for row in _upward(root):
            counted = [r for r in row.records if self.accounts(r)]
            row.accounted = bool(counted) or (
                self.kind == "code" and row is not root
            )
            # As in tfprof, an op that is a scope too keeps its own amounts.
            stay = [r for r in row.records if self.placed(r.device)]
            row.records = stay if self.kind == "scope" else counted
            row.own = _sum([amounts(record) for record in row.records])
            row.children = [
                c
                for c in row.children
                if c.children or (c.accounted and c.records)
            ]
            row.total = _sum(
                [row.own, *(child.total for child in row.children)]
            )
        if self.kind == "graph":
            _lift(root, lambda row: row.accounted)

    def tree(self, root: Row) -> None:
        self.account(root)
        starts, todo = [], root.children[::-1]
        while todo:
            row = todo.pop()
            if self.start(row.name):
                starts.append(row)
            else:
                todo += row.children[::-1]
        root.children, shown = starts, set()
        for row, depth in walk(root):  # tfprof gives the root depth 1
            if self.passes(row, depth + 1):
                shown.add(row)
            if self.trim(row.name) or depth + 1 > self.options["max_depth"]:
                row.children = []
        _lift(root, shown.__contains__)
        root.own = amounts(
            Record(root.name, "", [])
        )  # tfprof counts it as a node
        for row in _upward(root):
            if self.options["account_displayed_op_only"]:
                row.total = _sum([row.own, *(c.total for c in row.children)])
            row.children = self.sort(row.children)

    def by_type(self, root: Row, records: list[Record]) -> None:
        """A chain of op types. Each one's total includes all after it."""
        rows: dict[str, Row] = {}
        for record in sorted(
            filter(self.accounts, records), key=lambda r: (r.type, r.name)
        ):
            rows.setdefault(record.type, Row(record.type)).records.append(
                record
            )
        for row in rows.values():
            row.accounted = True
            row.total = row.own = _sum([amounts(r) for r in row.records])
        chain = self.sort(list(rows.values()))
        _accumulate([root, *chain])
        first = next(
            (i for i, r in enumerate(chain) if self.start(r.name)), len(chain)
        )
        shown = [root]
        for depth, row in enumerate(chain[first:]):
            if self.trim(row.name):
                break
            if self.passes(row, depth):
                shown[-1].children = [row]
                shown.append(row)
        if self.options["account_displayed_op_only"]:
            _accumulate(shown)


def _accumulate(chain: list[Row]) -> None:
    total: Amounts = _NOTHING
    for row in reversed(chain):
        row.total = total = _sum([row.own, total])


def _lift(root: Row, keep: Callable[[Row], bool]) -> None:
    """Remove rows; their children move up to the nearest row that stays."""
    todo = [(root, child) for child in reversed(root.children)]
    root.children = []
    while todo:
        parent, row = todo.pop()
        children, row.children = row.children, []
        if keep(row):
            parent.children.append(row)
            parent = row
        todo += [(parent, child) for child in reversed(children)]


def build(table: Table, kind: str, options: Options) -> Row:
    """The root of a view, given options that are complete."""
    root, records = Row("_TFProfRoot"), list(table.records.values())
    if kind == "op":
        _View(kind, options).by_type(root, records)
    else:
        grow = {"scope": _by_scope, "graph": _by_data_flow, "code": _by_stack}
        grow[kind](root, records)
        _View(kind, options).tree(root)
    return root
