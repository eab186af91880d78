"""A view as tfprof gave it: as text, and as a proto."""

import itertools
from collections import Counter
from typing import Any

from tfgauge.base.console import printable
from tfgauge.base.errors import how_many
from tfgauge.base.tensor_types import Shape
from tfgauge.commands.profile import view_options, views
from tfgauge.commands.profile.view_options import ONE_OP_A_ROW, Options
from tfgauge.commands.profile.views import ViewRow, amounts_of, types_of
from tfgauge.core.table import Record, Table

# A view as tfprof's text.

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
    if kind == "code" and not any(map(table.stack, table.records.values())):
        notes.append(
            "This graph has no Python stacks. The code view takes them from "
            "a live graph or an op log (--op_log)."
        )
    if uncounted := table.uncounted:
        notes.append(
            "The float_ops are partial: they leave out "
            f"{how_many(len(uncounted), 'op')}."
        )
    return notes


def as_text(table: Table, root: ViewRow, kind: str, options: Options) -> str:
    """The view that views.build() made of this table."""
    columns = _columns(kind, options)
    titles = [_TITLES[column] for column in columns]
    lines = [" | ".join(["node name", *titles])]
    for row, depth in views.top_down(root):
        if kind != "op":
            lines.append(_tree_line(row, depth, columns))
        elif row is not root:
            lines += _op_lines(row, root, columns)
    return "\n".join(lines + _notes(table, kind))


# A view as tfprof's GraphNodeProto or MultiGraphNodeProto.

ViewProto = Any

# The field of each amount. Another, with total_ before it, has its total.
_FIELDS = {
    "params": "parameters",
    "float_ops": "float_ops",
    "bytes": "requested_bytes",
    "peak_bytes": "peak_bytes",
    "residual_bytes": "residual_bytes",
    "output_bytes": "output_bytes",
    "micros": "exec_micros",
    "accelerator_micros": "accelerator_exec_micros",
    "cpu_micros": "cpu_exec_micros",
}


def _set_amounts(message: ViewProto, row: ViewRow) -> None:
    message.name = row.name
    for name, proto_field in _FIELDS.items():
        if own := row.own.of(name):
            setattr(message, proto_field, own)
        if total := row.total.of(name):
            setattr(message, f"total_{proto_field}", total)


def _fill_graph_node(message: ViewProto, row: ViewRow) -> None:
    _set_amounts(message, row)
    message.run_count = row.own.runs
    message.total_run_count = row.total.runs
    message.total_definition_count = row.total.nodes
    for record in row.records:
        if record.device:
            message.devices.append(record.device)
        for index, shape in enumerate(record.input_shapes):
            proto = message.input_shapes[index]
            proto.unknown_rank = shape is None
            if shape is not None:
                for size in shape or (1,):  # tfprof gives a scalar size 1
                    proto.dim.add(size=size)


def _fill_multi_graph_node(message: ViewProto, row: ViewRow) -> None:
    _set_amounts(message, row)
    for record in row.records:
        own = amounts_of(record)
        member = ViewRow(record.name, [record], own=own, total=own)
        _fill_graph_node(message.graph_nodes.add(), member)


def as_proto(root: ViewRow, kind: str) -> ViewProto:
    """Built in place: protobuf refuses to parse or copy a deep message."""
    from tensorflow.core.profiler import tfprof_output_pb2

    if kind in ONE_OP_A_ROW:
        top = tfprof_output_pb2.GraphNodeProto()
        fill = _fill_graph_node
    else:
        top = tfprof_output_pb2.MultiGraphNodeProto()
        fill = _fill_multi_graph_node
    path = [top]  # the message of each row on the way down
    for row, depth in views.top_down(root):
        if row is not root:
            del path[depth:]
            path.append(path[-1].children.add())
        fill(path[-1], row)
    return top
