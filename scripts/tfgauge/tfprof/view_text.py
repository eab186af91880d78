"""A view as tfprof's text."""

import itertools
from collections import Counter

from tfgauge.base.console import printable
from tfgauge.base.shapes import Shape
from tfgauge.core.table import Record, Table
from tfgauge.tfprof import view_options, view_rows
from tfgauge.tfprof.view_options import Options
from tfgauge.tfprof.view_rows import ViewRow, types_of

_DEEPEST_INDENT = 40  # levels; deeper rows give their depth as a number
_TITLES = {
    "params": "# parameters",
    "float_ops": "# float_ops",
    "bytes": "requested bytes",
    "peak_bytes": "peak bytes",
    "residual_bytes": "residual bytes",
    "output_bytes": "output bytes",
    "micros": "total execution time",
    "accelerator_micros": "accelerator execution time",
    "cpu_micros": "cpu execution time",
    "device": "assigned devices",
    "op_types": "op types",
    "occurrence": "op count (run|defined)",
    "input_shapes": "input shapes",
}
_TREE_UNITS = {"params": " params", "float_ops": " flops"}
_OP_UNITS = {"params": " params", "float_ops": " float_ops"}


def _show_amount(column: str, number: int) -> str:
    if column in view_options.SIZES:
        units = ["B", "KB", "MB"]
    elif column in view_options.TIMES:
        units = ["us", "ms", "sec"]
    else:
        units = ["", "k", "m", "b"]
    thousands = (len(str(number)) - 1) // 3
    power = min(thousands, len(units) - 1)
    if power == 0:
        return f"{number}{units[0]}"
    return f"{number / 1000**power:.2f}{units[power]}"


def _show_dims(shape: Shape) -> str:
    if shape is None:
        return "unknown"
    return "x".join(str(size) for size in shape) or "1"


def _input_shapes(record: Record) -> list[str]:
    shapes = enumerate(record.input_shapes)
    return [f"{index}:{_show_dims(shape)}" for index, shape in shapes]


def _word_cell(row: ViewRow, column: str) -> str:
    """A cell of one of the columns that hold no amount."""
    words: list[str] = []
    if column == "device":
        words = sorted({record.device for record in row.records} - {""})
    elif column == "op_types":
        types = [types_of(record) for record in row.records]
        words = sorted(set(itertools.chain(*types)))
    elif len(row.records) == 1:
        words = _input_shapes(row.records[0])
    return "|".join(words)


def _own_and_total(row: ViewRow, name: str) -> str:
    own = _show_amount(name, row.own.of(name)) if row.accounted else "--"
    return f"{own}/{_show_amount(name, row.total.of(name))}"


def _tree_line(row: ViewRow, depth: int, columns: list[str]) -> str:
    cells = []
    if "params" in columns and len(row.records) == 1 and row.records[0].params:
        cells.append(_show_dims(row.records[0].shape))
    for column in columns:
        if column in view_options.AMOUNTS:
            unit = _TREE_UNITS.get(column, "")
            cells.append(_own_and_total(row, column) + unit)
        elif column == "occurrence":
            runs = _own_and_total(row, "runs")
            cells.append(f"{runs}|{_own_and_total(row, 'nodes')}")
        elif cell := _word_cell(row, column):
            cells.append(cell)
    indent = "  " * min(depth, _DEEPEST_INDENT)
    if depth > _DEEPEST_INDENT:
        indent += f"[{depth}] "
    return f"{indent}{printable(row.name)} ({', '.join(cells)})"


def _amount_with_shares(row: ViewRow, root: ViewRow, column: str) -> str:
    """The shares are of this row with all later ones, and of it alone."""
    own = row.own.of(column)
    whole = root.total.of(column) or 1
    shares = f"({row.total.of(column) / whole:.2%}, {own / whole:.2%})"
    return f"{_show_amount(column, own)}{_OP_UNITS.get(column, '')} {shares}"


def _op_lines(row: ViewRow, root: ViewRow, columns: list[str]) -> list[str]:
    cells = []
    for column in columns:
        if column in view_options.AMOUNTS:
            cells.append(_amount_with_shares(row, root, column).rjust(30))
        elif column == "occurrence":
            cells.append(f"{row.own.runs}|{row.own.nodes}".rjust(10))
        elif column != "input_shapes":
            cells.append(_word_cell(row, column))
    lines = [f"{printable(row.name):24} {', '.join(cells)}"]
    if "input_shapes" in columns:
        kinds = Counter(
            ",\t".join(_input_shapes(record)) for record in row.records
        )
        for shapes, count in kinds.most_common():
            lines.append(f"  input_type: {shapes}\t(defined*{count})")
    return lines


def _columns(kind: str, options: Options) -> list[str]:
    selected = set(options.select)
    if "micros" in selected:
        selected.update(view_options.TIMES)
    columns = [column for column in _TITLES if column in selected]
    if kind == "op":  # which has memory and time first
        leading = (*view_options.SIZES, *view_options.TIMES)
        first = [column for column in columns if column in leading]
        rest = [column for column in columns if column not in leading]
        return first + rest
    return columns


def _notes(table: Table, kind: str) -> list[str]:
    notes = []
    has_stacks = any(record.stack for record in table.records.values())
    if kind == "code" and not has_stacks:
        notes.append(
            "This graph has no Python stacks. The code view takes them from "
            "a live graph or an op log (--op_log)."
        )
    if uncounted := table.uncounted:
        notes.append(
            f"The float_ops are partial: {len(uncounted)} op(s) are uncounted."
        )
    return notes


def as_text(table: Table, root: ViewRow, kind: str, options: Options) -> str:
    """The view that views.build() made of this table."""
    columns = _columns(kind, options)
    titles = [_TITLES[column] for column in columns]
    lines = [" | ".join(["node name", *titles])]
    for row, depth in view_rows.top_down(root):
        if kind != "op":
            lines.append(_tree_line(row, depth, columns))
        elif row is not root:
            lines += _op_lines(row, root, columns)
    return "\n".join(lines + _notes(table, kind))
