"""model_prof's summary as text, Markdown, LaTeX or CSV."""

from tfgauge.base import tables
from tfgauge.base.errors import Say, how_many, worded
from tfgauge.base.tables import (
    Cell,
    show_count,
    show_duration,
    show_ms,
    show_share,
)
from tfgauge.base.tensor_types import show_shape
from tfgauge.commands.profile import profile_result
from tfgauge.core.result_keys import (
    LayerRow,
    Phases,
    ProfileResult,
    Totals,
    UncountedOp,
)
from tfgauge.core.results import Completeness, latency_line
from tfgauge.core.table import summed

CONVENTION = [
    "MACs are the multiply-adds of matrix products and convolutions.",
    "FLOPs are 2 x MACs plus all other floating-point arithmetic.",
]
AT_LEAST = "partial: at least this"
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


def _latency_line(result: ProfileResult) -> str:
    line = latency_line(result["latency_ms"])
    if "tracing_overhead" in result:
        line += f"; tracing overhead {max(0, result['tracing_overhead']):.0%}"
    else:
        line += "; the interpreter gives no times by op or layer"
    if not Completeness.of(result).time:
        line += " (partial: with stand-ins)"
    return line


def _input_lines(result: ProfileResult) -> list[str]:
    if "input_ms" not in result:
        return []
    step = show_ms(result["latency_ms"]["median"])
    bound = "the input pipeline" if result["input_bound"] else "the model"
    return [
        f"Input:    {show_ms(result['input_ms'])} to make a batch, and {step} "
        f"for a step: {bound} bounds the run"
    ]


def _epoch_lines(result: ProfileResult) -> list[str]:
    if "epoch_steps" not in result:
        return []
    if not (steps := result["epoch_steps"]):
        return ["Epoch:    not known: the dataset does not tell its length"]
    parts = [
        how_many(steps, "step"),
        f"{show_count(result['epoch_flops'])} FLOPs",
    ]
    if seconds := result.get("epoch_seconds"):
        parts.insert(0, show_duration(seconds))
    is_complete = Completeness.of(result).work
    return [
        f"Epoch:    {', '.join(parts)}{'' if is_complete else ' (partial)'}"
    ]


def _dtype_table(macs_by_dtype: dict[str, int]) -> str:
    whole = sum(macs_by_dtype.values())
    rows: list[list[Cell]] = [
        [dtype, macs, show_share(macs, whole)]
        for dtype, macs in macs_by_dtype.items()
    ]
    return tables.render(["Dtype (data x weights)", "MACs", "Share"], rows)


def _uncounted_table(ops: list[UncountedOp]) -> str:
    header = [f"Uncounted ({len(ops)})", "Type", "Reason"]
    rows = [[op["name"], op["type"], op["reason"]] for op in ops]
    return tables.render(header, rows[:_MOST_UNCOUNTED], left=(0, 1, 2))


def _nonzero_line(totals: Totals) -> str:
    macs = totals["nonzero_macs"]
    params = totals["nonzero_params"]
    return (
        f"Non-zero: {macs:,} MACs ({show_share(macs, totals['macs'])}), "
        f"{params:,} params ({show_share(params, totals['params'])})"
    )


def _phase_table(phases: Phases) -> str:
    header = ["One training step", "MACs", "FLOPs", "% of FLOPs"]
    is_timed = any("time_us" in work for work in phases.values())
    if is_timed:
        header.append("Time (ms)")
    flops = sum(work["flops"] for work in phases.values())
    rows: list[list[Cell]] = []
    for phase, work in phases.items():
        share = show_share(work["flops"], flops)
        rows.append([phase.title(), work["macs"], work["flops"], share])
        if is_timed:
            rows[-1].append(work["time_us"] / 1000)
    return tables.render(header, rows)


def partial_note(complete: Completeness) -> str:
    """What stands beside the MACs and FLOPs; empty if they are complete."""
    if complete.rests_on_a_guess:
        return "partial, and on an assumed shape"
    return "" if complete.macs else AT_LEAST


def about_the_epoch(result: ProfileResult) -> list[str]:
    return _epoch_lines(result) + _input_lines(result)


def _answer(result: ProfileResult) -> list[str]:
    """An epoch or a time was asked for, and so comes before the counts."""
    totals = result["totals"]
    largest = max(totals["macs"], totals["flops"], totals["params"])
    width = len(f"{largest:,}")
    complete = Completeness.of(result)
    partial = partial_note(complete)
    trainable = f"{totals['trainable_params']:,} trainable"
    if not complete.params:
        trainable += f"; {AT_LEAST}"
    lines = about_the_epoch(result)
    if "latency_ms" in result:
        lines.append(_latency_line(result))
    lines += [
        _total_line("MACs:", totals["macs"], width, partial),
        _total_line("FLOPs:", totals["flops"], width, partial),
        _total_line("Params:", totals["params"], width, trainable),
    ]
    if "nonzero_macs" in totals:
        lines.append(_nonzero_line(totals))
    return lines


def _costs(row: LayerRow) -> dict[str, Cell]:
    """A row's figures, by the titles of their columns."""
    cells: dict[str, Cell] = {
        "Params": row["params"],
        "MACs": row["macs"],
        "FLOPs": row["flops"],
        "Output bytes": row["output_bytes"],
    }
    if "time_us" in row:
        micros = row["time_us"]
        cells["Time (ms)"] = micros / 1000
        cells["GFLOP/s"] = row["flops"] / micros / 1000 if micros else None
    return cells


def percent_cell(share: float | None, form: str) -> Cell:
    """Rounded, except in CSV."""
    if share is None or form == "csv":
        return share
    return f"{share:.1f}"


def _further_costs(
    row: LayerRow, whole: LayerRow, with_shares: bool, form: str
) -> dict[str, Cell]:
    """The columns that --sparsity, --train, --depth and --group add."""
    cells: dict[str, Cell] = {}
    if "nonzero_macs" in row:
        cells["Non-zero params"] = row["nonzero_params"]
        cells["Non-zero MACs"] = row["nonzero_macs"]
    for phase, work in row.get("phases", {}).items():
        if form == "csv":
            cells[f"{phase.title()} MACs"] = work["macs"]
        cells[f"{phase.title()} FLOPs"] = work["flops"]
    if not with_shares:
        return cells
    shares = {
        "% of params": profile_result.percent(row["params"], whole["params"]),
        "% of MACs": profile_result.percent(row["macs"], whole["macs"]),
        "% of FLOPs": profile_result.percent(row["flops"], whole["flops"]),
    }
    if "time_us" in row:
        shares["% of time"] = profile_result.percent(
            row["time_us"], whole["time_us"]
        )
    for title, share in shares.items():
        cells[title] = percent_cell(share, form)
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


def _total_row(result: ProfileResult) -> LayerRow:
    name = "Total" if Completeness.of(result).counts else "Total (partial)"
    return summed(name, result["layers"])


def _layer_table(result: ProfileResult, form: str, top: int | None) -> str:
    """The `top` costliest layers, the rest as one row, and the total."""
    layers = result["layers"]
    is_keras = any("type" in layer for layer in layers)
    if top is None and form in ("text", "html") and not is_keras:
        top = _LAYERS_IN_TEXT
    if top:
        layers = sorted(layers, key=_cost_of, reverse=True)
    else:
        top = len(layers)
    shown = layers[:top]
    if rest := layers[top:]:
        shown.append(summed(f"({len(rest)} more)", rest))
    whole = _total_row(result)
    shown.append(whole)

    descriptions = _descriptions(layers[:top], form)
    rows = []
    for number, layer in enumerate(shown):
        described = {
            title: cells[number] if number < len(cells) else ""
            for title, cells in descriptions.items()
        }
        cells: dict[str, Cell] = {"Layer": layer["name"]}
        # In CSV the figures come first, so that their columns never move.
        if form == "csv":
            cells |= _costs(layer) | described
        else:
            cells |= described | _costs(layer)
        cells |= _further_costs(layer, whole, "depth" in result, form)
        rows.append(cells)
    return tables.render_dicts(
        rows, form, left=("Layer", "Type", "Output shape")
    )


def _group_table(result: ProfileResult, form: str) -> str:
    whole = _total_row(result)
    counts = [len(group["layers"]) for group in result["groups"]]
    rows = []
    for group, count in zip(
        [*result["groups"], whole], [*counts, sum(counts)], strict=True
    ):
        cells: dict[str, Cell] = {"Group": group["name"], "Layers": count}
        cells |= _costs(group) | _further_costs(group, whole, True, form)
        del cells["Output bytes"]
        rows.append(cells)
    return tables.render_dicts(rows, form, left=("Group",))


def table_of(result: ProfileResult, form: str, top: int | None) -> str:
    """The groups if there are any, and else the layers."""
    if "groups" in result:
        return _group_table(result, form)
    return _layer_table(result, form, top)


def preamble(heading: str, result: ProfileResult, say: Say = str) -> str:
    """What stands before that table: the answer, and what it assumes."""
    basis = [heading, f"Counted from {result['counted_from']}.", *CONVENTION]
    blocks = ["\n".join(_answer(result)), "\n".join(basis)]
    if result.get("macs_by_dtype"):
        blocks.append(_dtype_table(result["macs_by_dtype"]))
    if "phases" in result:
        blocks.append(_phase_table(result["phases"]))
    if result["uncounted"]:
        blocks.append(_uncounted_table(result["uncounted"]))
    text = "\n\n".join(blocks)
    if result.get("has_inner_layers") and "groups" not in result:
        hint = "Some layers have layers inside them, which {--depth N} lists."
        text += "\n" + say(worded(hint))
    return text


def with_preamble(text: str, table: str, form: str) -> str:
    if form == "csv":
        return table
    lines = text.splitlines()
    if form == "latex":  # as comments
        return "\n".join([*(f"% {line}" for line in lines), table])
    if form == "markdown":  # as a block of code
        lines = [f"    {line}".rstrip() for line in lines]
    return "\n".join([*lines, "", table])
