"""cost_analysis's result as the text of TensorFlow's cost analyzer."""

from collections.abc import Sequence
from typing import Any

from tfgauge.base import tables
from tfgauge.base.console import printable
from tfgauge.base.units import show_share, show_size
from tfgauge.cost.grappler import CPU
from tfgauge.graph.job import Job
from tfgauge.graphdef.nodes import dtype_of
from tfgauge.results.common_keys import Result


def _ns(micros: float | None) -> str:
    return "-" if micros is None else str(round(1000 * micros))


def _share(part: float | None, whole: float | None) -> str:
    return show_share(part or 0, whole or 0)


def _line(cells: Sequence[Any], widths: Sequence[int], last: str) -> str:
    padded = (
        f"{printable(str(c)):>{w}}," for c, w in zip(cells, widths, strict=True)
    )
    return "".join(padded) + last


def totals(result: Result) -> str:
    measured = result["measured_ms"]
    rows = {
        "Total time measured in ns (serialized):": result["serialized_ms"],
        "Total time measured in ns (actual):": measured,
        "Total time analytical in ns (upper bound):": result["upper_bound_ms"],
        "Total time analytical in ns (lower bound):": result["lower_bound_ms"],
    }
    cells = {
        k: _ns(None if ms is None else 1000 * ms) for k, ms in rows.items()
    }
    for side in "upper", "lower":
        ratio = (
            f"{result[f'{side}_bound_ms'] / measured:.6g}" if measured else "-"
        )
        cells[f"Overall efficiency (analytical {side}/actual):"] = ratio
    lines = [f"{label:50}{cell:>20}" for label, cell in cells.items()]
    line = f"Predicted latency: {result['predicted_ms']:.3f} ms"
    line += " (partial: at least this)" if result["partial"] else ""
    if measured:
        line += (
            f"; measured {measured:.3f} ms "
            f"({result['predicted_ms'] / measured - 1:+.0%})"
        )
    return "\n".join([*lines, "", line, f"Estimated by {result['estimator']}."])


def by_type(result: Result, top: int | None) -> str:
    widths = 35, 15, 20, 16, 16, 20, 20, 16, 16, 16
    titles = [
        "Op",
        "Count",
        "Measured time (ns)",
        "Time percent",
        "Acc percent",
    ]
    titles += ["Analytical upper", "Analytical lower"]
    effs = "".join(
        f"{kind + ' eff':>17}" for kind in ("Overall", "Compute", "Memory")
    )
    lines = [_line(titles, widths[:7], effs + "    Bound")]
    key = "predicted_us" if result["measured_ms"] is None else "time_us"
    whole, so_far = sum(row[key] for row in result["op_types"]), 0
    for row in result["op_types"][:top]:
        m, c, b = row["time_us"], row["compute_us"], row["memory_us"]
        so_far += row[key]
        cells = [row["type"], row["count"], _ns(m), _share(row[key], whole)]
        cells += [_share(so_far, whole), _ns(c + b), _ns(row["lower_us"])]
        cells += [_share(part, m) for part in (c + b, c, b)]
        lines.append(_line(cells, widths, f"    {row['bound']}"))
    return "\n".join(lines)


def by_node(result: Result) -> str:
    widths = 35, 20, 20, 20, 16, 16
    titles = [
        "Op",
        "Measured time (ns)",
        "Compute time (ns)",
        "Memory time (ns)",
    ]
    lines = ["Below is the per-node report summary:"]
    lines.append(
        _line(
            [*titles, "Compute eff", "Memory eff"],
            widths,
            "    Inputs,    Bound,    Name",
        )
    )
    for op in result["ops"]:
        m, c, b = op["time_us"], op["compute_us"], op["memory_us"]
        shapes = [
            "?" if s is None else f"({', '.join(map(str, s))})"
            for s in op["input_shapes"]
        ]
        last = (
            f"    [{', '.join(shapes)}],    {op['bound']},    "
            f"{printable(op['name'])}"
        )
        cells = [op["type"], _ns(m), _ns(c), _ns(b), _share(c, m), _share(b, m)]
        lines.append(_line(cells, widths, last))
    return "\n".join(lines)


def by_node_verbose(result: Result, job: Job) -> str:
    """An OpPerformanceList, as text."""
    from tensorflow.core.grappler.costs.op_performance_data_pb2 import (
        OpPerformanceList,
    )

    listing = OpPerformanceList()
    for op in result["ops"]:
        node, m = job.nodes[op["name"]], op["time_us"] or 0
        entry = listing.op_performance.add(
            node=node.name, compute_cost=round(1000 * m)
        )
        entry.compute_time = round(1000 * op["compute_us"])
        entry.memory_time = round(1000 * op["memory_us"])
        entry.compute_efficiency = m and op["compute_us"] / m
        entry.memory_efficiency = m and op["memory_us"] / m
        entry.op.op = node.op
        for key in sorted(node.attr.keys() - {"value", "_output_shapes"}):
            entry.op.attr[key].CopyFrom(node.attr[key])
        for tensor, shape in zip(node.input, op["input_shapes"], strict=False):
            described = entry.op.inputs.add(dtype=dtype_of(job.nodes, tensor))
            described.shape.unknown_rank = shape is None
            for size in shape or ():
                described.shape.dim.add(size=size)
    return f"Below is the full per-node report:\n{listing}".rstrip()


def rewrite(result: Result) -> str:
    sides = result["rewrite"]["before"], result["rewrite"]["after"]
    rows = [
        [title, *(side[key] for side in sides)]
        for title, key in (
            ("Nodes", "nodes"),
            ("FLOPs", "flops"),
            ("Latency (ms)", "latency_ms"),
        )
    ]
    return tables.render(["Grappler's rewrite", "Before", "After"], rows)


def peak(result: Result, top: int | None) -> str:
    lines = [f"Peak usage for device {CPU}: {result['peak_bytes']} bytes"]
    lines += [
        f"  {printable(t['name'])} uses {t['bytes']} bytes"
        for t in result["live_at_peak"][:top]
    ]
    kinds = ", ".join(
        f"{k} {show_size(n)}" for k, n in result["peak_by_kind"].items()
    )
    partial = " (partial: at least this)" if result["unsized"] else ""
    lines += [
        "",
        f"The peak is {show_size(result['peak_bytes'])}{partial}: {kinds}.",
    ]
    if (seen := result["allocator_peak_bytes"]) is not None:
        lines.append(
            f"The allocator saw {show_size(seen)} of activations and "
            "scratch space."
        )
    return "\n".join(lines)


def largest_batch(result: Result) -> str:
    fit = result["batch_search"]
    lines = [
        "Largest batch whose tensors fit in "
        f"{show_size(fit['limit_bytes'])}: {result['max_batch_size']}",
        f"  {show_size(fit['fixed_bytes'])} fixed, and "
        f"{show_size(fit['bytes_per_sample'])} a sample.",
    ]
    if run := fit["confirmation"]:
        lines.append(
            f"  A run at that batch held {show_size(run['tensor_bytes'])} "
            "of tensors and scratch space, "
            f"in a process of {show_size(run['peak_rss_bytes'] or 0)} (RSS)."
        )
    elif fit["not_confirmed"]:
        lines.append(f"  Not confirmed by a run: {fit['not_confirmed']}.")
    return "\n".join([*lines, "  The limit bounds tensors, not the process."])


def wins(result: Result) -> str:
    rows = [
        [
            w["name"],
            w["type"],
            w["bound"],
            w["time_us"] / 1000,
            w["gain_us"] / 1000,
            w["advice"],
        ]
        for w in result["wins"]
    ]
    header = [
        "Most time to be won",
        "Op",
        "Bound",
        "Now (ms)",
        "To win (ms)",
        "How",
    ]
    return tables.render(header, rows, left=(0, 1, 2, 5))
