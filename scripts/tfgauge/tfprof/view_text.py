"""A view as tfprof's text, and as tfprof's protos."""

from collections import Counter
from typing import Any

from tfgauge.base.console import printable
from tfgauge.base.shapes import Shape
from tfgauge.count.records import Record
from tfgauge.tfprof import views
from tfgauge.tfprof.view_options import AMOUNTS, Options
from tfgauge.tfprof.views import AT, Row

MAX_INDENT = 40  # levels; deeper rows give their depth as a number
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


def _amount(key: str, number: int) -> str:
    units = ["", "k", "m", "b"]
    if key.endswith("bytes"):
        units = ["B", "KB", "MB"]
    elif key.endswith("micros"):
        units = ["us", "ms", "sec"]
    power = min((len(str(number)) - 1) // 3, len(units) - 1)
    return f"{number / 1000**power:.{2 if power else 0}f}{units[power]}"


def _dims(shape: Shape) -> str:
    return "unknown" if shape is None else "x".join(map(str, shape or (1,)))


def _inputs(record: Record, between: str) -> str:
    return between.join(
        f"{i}:{_dims(s)}" for i, s in enumerate(record.input_shapes)
    )


def _words(row: Row, key: str) -> str:
    """The columns that are not amounts."""
    if key == "device":
        return "|".join(sorted({r.device for r in row.records} - {""}))
    if key == "op_types":
        return "|".join(
            sorted({t for r in row.records for t in views.types(r)})
        )
    return _inputs(row.records[0], "|") if len(row.records) == 1 else ""


def _tree_line(row: Row, columns: list[str]) -> str:
    def pair(key: str) -> str:
        own = _amount(key, row.own[AT[key]]) if row.accounted else "--"
        return f"{own}/{_amount(key, row.total[AT[key]])}"

    cells = []
    if "params" in columns and len(row.records) == 1 and row.records[0].params:
        cells.append(_dims(row.records[0].shape))
    for key in columns:
        if key in AMOUNTS:
            cells.append(
                pair(key)
                + {"params": " params", "float_ops": " flops"}.get(key, "")
            )
        elif key == "occurrence":
            cells.append(f"{pair('runs')}|{pair('nodes')}")
        else:
            cells.append(_words(row, key))
    return f"{printable(row.name)} ({', '.join(filter(None, cells))})"


def _op_line(row: Row, root: Row, columns: list[str]) -> str:
    cells = []
    for key in columns:
        if key in AMOUNTS:
            own, whole = row.own[AT[key]], root.total[AT[key]] or 1
            unit = f" {key}" if key in ("params", "float_ops") else ""
            shares = f"({row.total[AT[key]] / whole:.2%}, {own / whole:.2%})"
            cells.append(f"{_amount(key, own)}{unit} {shares}".rjust(30))
        elif key == "occurrence":
            cells.append(
                f"{row.own[AT['runs']]}|{row.own[AT['nodes']]}".rjust(10)
            )
        elif key != "input_shapes":
            cells.append(_words(row, key))
    lines = [f"{printable(row.name):24} {', '.join(cells)}"]
    if "input_shapes" in columns:
        kinds = Counter(_inputs(record, ",\t") for record in row.records)
        lines += [
            f"  input_type: {k}\t(defined*{n})" for k, n in kinds.most_common()
        ]
    return "\n".join(lines)


def text(root: Row, kind: str, options: Options) -> str:
    chosen = set(options["select"])
    if "micros" in chosen:
        chosen |= {"accelerator_micros", "cpu_micros"}
    columns = [key for key in _TITLES if key in chosen]
    if kind == "op":  # which has memory and time first
        columns.sort(key=lambda key: not key.endswith(("bytes", "micros")))
    lines = [" | ".join(["node name", *(_TITLES[key] for key in columns)])]
    for row, depth in views.walk(root):
        if kind != "op":
            mark = f"[{depth}] " if depth > MAX_INDENT else ""
            lines.append(
                "  " * min(depth, MAX_INDENT) + mark + _tree_line(row, columns)
            )
        elif depth:
            lines.append(_op_line(row, root, columns))
    return "\n".join(lines)


def _fill(message: Any, row: Row, single: bool) -> None:
    message.name = row.name
    names = AMOUNTS | (
        {"runs": "run_count", "nodes": "definition_count"} if single else {}
    )
    for key, name in names.items():
        if row.own[AT[key]] and key != "nodes":
            setattr(message, name, row.own[AT[key]])
        if row.total[AT[key]]:
            setattr(message, "total_" + name, row.total[AT[key]])
    for record in row.records:
        if not single:
            own = views.amounts(record)
            inner = Row(record.name, [record], own=own, total=own)
            _fill(message.graph_nodes.add(), inner, single=True)
            continue
        message.devices.extend(filter(None, [record.device]))
        for index, shape in enumerate(record.input_shapes):
            message.input_shapes[index].unknown_rank = shape is None
            for size in () if shape is None else shape or (1,):
                message.input_shapes[index].dim.add(size=size)


def proto(root: Row, kind: str) -> Any:
    """Built in place: protobuf refuses to parse or copy a deep message."""
    from tensorflow.core.profiler import tfprof_output_pb2 as protos

    single = kind in ("scope", "graph")
    path = [protos.GraphNodeProto() if single else protos.MultiGraphNodeProto()]
    for row, depth in views.walk(root):
        if depth:
            path[depth:] = [path[depth - 1].children.add()]
        _fill(path[depth], row, single)
    return path[0]
