"""model_prof's summary as text, Markdown, LaTeX or CSV."""

from tfgauge.base import tables
from tfgauge.base.shapes import show_shape
from tfgauge.base.tables import Cell
from tfgauge.base.units import show_count
from tfgauge.results.common_keys import Timing
from tfgauge.results.profile_keys import LayerRow, ProfileResult, UncountedOp

_CONVENTION = [
    "MACs are the multiply-adds of matrix products and convolutions.",
    "FLOPs are 2 x MACs plus all other floating-point arithmetic.",
]
_LAYERS_IN_TEXT = 15  # the other formats have them all
_MOST_UNCOUNTED = 10


def _total_line(label: str, number: int, width: int, note: str) -> str:
    notes = []
    if number >= 1000:
        notes.append(show_count(number))
    if note:
        notes.append(note)
    line = f"{label:10}{number:>{width},}"
    return f"{line}  ({'; '.join(notes)})" if notes else line


def _latency_line(latency: Timing, tracing_overhead: float) -> str:
    return (
        f"Latency:  {latency['median']:.3f} ms median, "
        f"{latency['spread']:.3f} ms spread, {len(latency['samples_ms'])} "
        f"runs; tracing overhead {max(0, tracing_overhead):.0%}"
    )


def _uncounted_table(ops: list[UncountedOp]) -> str:
    header = [f"Uncounted ({len(ops)})", "Type", "Reason"]
    rows = [[op["name"], op["type"], op["reason"]] for op in ops]
    return tables.render(header, rows[:_MOST_UNCOUNTED], left=(0, 1, 2))


def _totals(result: ProfileResult) -> str:
    totals = result["totals"]
    largest = max(totals["macs"], totals["flops"], totals["params"])
    width = len(f"{largest:,}")
    partial = "partial: at least this" if result["uncounted"] else ""
    stand_ins = result.get("stand_ins", [])
    if any(layer["shape_is_guessed"] for layer in stand_ins):
        partial = "partial, and on an assumed shape"
    trainable = f"{totals['trainable_params']:,} trainable"
    if result.get("params_partial"):
        trainable += "; partial: at least this"
    lines = [
        _total_line("MACs:", totals["macs"], width, partial),
        _total_line("FLOPs:", totals["flops"], width, partial),
        _total_line("Params:", totals["params"], width, trainable),
    ]
    if "latency_ms" in result:
        overhead = result["tracing_overhead"]
        lines.append(_latency_line(result["latency_ms"], overhead))
        if stand_ins:
            lines[-1] += " (partial: with stand-ins)"
    lines.append(f"Counted from {result['counted_from']}.")
    lines += _CONVENTION
    if result["uncounted"]:
        lines += ["", _uncounted_table(result["uncounted"])]
    return "\n".join(lines)


def _summed_row(name: str, layers: list[LayerRow], timed: bool) -> list[Cell]:
    flops = sum(layer["flops"] for layer in layers)
    cells: list[Cell] = [
        name,
        sum(layer["params"] for layer in layers),
        sum(layer["macs"] for layer in layers),
        flops,
        sum(layer["output_bytes"] for layer in layers),
    ]
    if timed:
        micros = sum(layer["time_us"] for layer in layers)
        cells.append(micros / 1000)
        cells.append(flops / micros / 1000 if micros else None)
    return cells


def _cost_of(layer: LayerRow) -> tuple[float, int, int]:
    return layer.get("time_us", 0), layer["flops"], layer["params"]


def _descriptions(layers: list[LayerRow], form: str) -> dict[str, list[Cell]]:
    """The columns that only some formats of model can fill, by their titles."""
    columns: dict[str, list[Cell]] = {}
    if any("type" in layer for layer in layers):
        columns["Type"] = [layer["type"] for layer in layers]
    if any("output_shape" in layer for layer in layers):
        shapes = [layer["output_shape"] for layer in layers]
        columns["Output shape"] = [
            None if shape is None else show_shape(shape) for shape in shapes
        ]
    is_shared = any(layer.get("calls", 1) > 1 for layer in layers)
    if is_shared or ("Type" in columns and form == "csv"):
        columns["Calls"] = [layer["calls"] for layer in layers]
    return columns


def _layer_table(result: ProfileResult, form: str, top: int | None) -> str:
    """The `top` costliest layers, the rest as one row, and the total."""
    layers = result["layers"]
    is_keras = any("type" in layer for layer in layers)
    if top is None and form == "text" and not is_keras:
        top = _LAYERS_IN_TEXT
    if top:
        layers = sorted(layers, key=_cost_of, reverse=True)
    else:
        top = len(layers)

    header: list[str] = ["Layer", "Params", "MACs", "FLOPs", "Output bytes"]
    timed = any("time_us" in layer for layer in layers)
    if timed:
        header += ["Time (ms)", "GFLOP/s"]
    rows = [
        _summed_row(layer["name"], [layer], timed) for layer in layers[:top]
    ]
    if rest := layers[top:]:
        rows.append(_summed_row(f"({len(rest)} more)", rest, timed))
    total = "Total (partial)" if result["uncounted"] else "Total"
    rows.append(_summed_row(total, layers, timed))

    # They follow the name; in CSV they come last, so no figure changes place.
    place = len(header) if form == "csv" else 1
    columns = _descriptions(layers[:top], form)
    header[place:place] = columns
    for number, row in enumerate(rows):
        row[place:place] = [
            cells[number] if number < len(cells) else ""
            for cells in columns.values()
        ]
    words = ("Layer", "Type", "Output shape")
    left = [header.index(title) for title in words if title in header]
    return tables.render(header, rows, form, left)


def summary(
    heading: str, result: ProfileResult, form: str, top: int | None
) -> str:
    table = _layer_table(result, form, top)
    if form == "csv":
        return table
    lines = f"{heading}\n\n{_totals(result)}".splitlines()
    if form == "latex":  # as comments
        return "\n".join([*(f"% {line}" for line in lines), table])
    if form == "markdown":  # as a block of code
        lines = [f"    {line}".rstrip() for line in lines]
    return "\n".join([*lines, "", table])
