"""cost_analysis's result as the text of TensorFlow's cost analyzer."""

from collections.abc import Iterable
from typing import Any

from tfgauge.base import machine, tables
from tfgauge.base.console import printable
from tfgauge.base.tables import Cell, show_known_size, show_share, show_size
from tfgauge.base.tensor_types import Shape
from tfgauge.commands.cost.cost_findings import best_known_us
from tfgauge.core.result_keys import (
    BatchSearch,
    CostResult,
    LiveTensor,
    OpCost,
    PeakMemory,
)
from tfgauge.readers.protos.nodes import Nodes, dtype_of

# The original's columns, with their widths.
_TYPE_COLUMNS = {
    "Op": 35,
    "Count": 15,
    "Measured time (ns)": 20,
    "Time percent": 16,
    "Acc percent": 16,
    "Analytical upper": 20,
    "Analytical lower": 20,
}
_EFFICIENCY_COLUMNS = {"Overall eff": 16, "Compute eff": 16, "Memory eff": 16}
_NODE_COLUMNS = {
    "Op": 35,
    "Measured time (ns)": 20,
    "Compute time (ns)": 20,
    "Memory time (ns)": 20,
    "Compute eff": 16,
    "Memory eff": 16,
}


def _ns(micros: float | None) -> str:
    return "-" if micros is None else str(round(1000 * micros))


def _ns_of_ms(millis: float | None) -> str:
    return "-" if millis is None else _ns(1000 * millis)


def _padded(cells: Iterable[str], columns: dict[str, int]) -> str:
    """Each cell at the right of its column, and a comma after it."""
    return "".join(
        f"{printable(cell):>{width}},"
        for cell, width in zip(cells, columns.values(), strict=True)
    )


def totals(result: CostResult) -> str:
    measured = result["measured_ms"]
    upper = result["upper_bound_ms"]
    lower = result["lower_bound_ms"]

    def over_measured(bound: float) -> str:
        return f"{bound / measured:.6g}" if measured else "-"

    cells = {
        "Total time measured in ns (serialized):": _ns_of_ms(
            result["serialized_ms"]
        ),
        "Total time measured in ns (actual):": _ns_of_ms(measured),
        "Total time analytical in ns (upper bound):": _ns_of_ms(upper),
        "Total time analytical in ns (lower bound):": _ns_of_ms(lower),
        "Overall efficiency (analytical upper/actual):": over_measured(upper),
        "Overall efficiency (analytical lower/actual):": over_measured(lower),
    }
    return "\n".join(f"{label:50}{cell:>20}" for label, cell in cells.items())


def by_type(result: CostResult, top: int | None) -> str:
    # The original has no commas between its last three titles.
    header = _padded(_TYPE_COLUMNS, _TYPE_COLUMNS)
    header += "".join(f"{title:>17}" for title in _EFFICIENCY_COLUMNS)
    lines = [header + "    Bound"]
    whole_us = sum(best_known_us(row) for row in result["op_types"])
    so_far_us = 0.0
    for row in result["op_types"][:top]:
        so_far_us += best_known_us(row)
        measured = row["time_us"] or 0
        upper = row["compute_us"] + row["memory_us"]
        cells = [
            row["type"],
            str(row["count"]),
            _ns(row["time_us"]),
            show_share(best_known_us(row), whole_us),
            show_share(so_far_us, whole_us),
            _ns(upper),
            _ns(row["lower_us"]),
            show_share(upper, measured),
            show_share(row["compute_us"], measured),
            show_share(row["memory_us"], measured),
        ]
        line = _padded(cells, _TYPE_COLUMNS | _EFFICIENCY_COLUMNS)
        lines.append(f"{line}    {row['bound']}")
    return "\n".join(lines)


def _show_input(shape: Shape) -> str:
    return "?" if shape is None else f"({', '.join(map(str, shape))})"


def by_node(result: CostResult) -> str:
    lines = [
        "Below is the per-node report summary:",
        _padded(_NODE_COLUMNS, _NODE_COLUMNS) + "    Inputs,    Bound,    Name",
    ]
    for op in result["ops"]:
        measured = op["time_us"] or 0
        cells = [
            op["type"],
            _ns(op["time_us"]),
            _ns(op["compute_us"]),
            _ns(op["memory_us"]),
            show_share(op["compute_us"], measured),
            show_share(op["memory_us"], measured),
        ]
        shapes = ", ".join(_show_input(shape) for shape in op["input_shapes"])
        lines.append(
            f"{_padded(cells, _NODE_COLUMNS)}    [{shapes}],    {op['bound']},"
            f"    {printable(op['name'])}"
        )
    return "\n".join(lines)


def _fill_op_performance(entry: Any, op: OpCost, nodes: Nodes) -> None:
    node = nodes[op["name"]]
    entry.node = node.name
    entry.compute_time = round(1000 * op["compute_us"])
    entry.memory_time = round(1000 * op["memory_us"])
    if measured := op["time_us"]:
        entry.compute_cost = round(1000 * measured)
        entry.compute_efficiency = op["compute_us"] / measured
        entry.memory_efficiency = op["memory_us"] / measured
    entry.op.op = node.op
    for key in sorted(node.attr.keys() - {"value", "_output_shapes"}):
        entry.op.attr[key].CopyFrom(node.attr[key])
    for tensor, shape in zip(node.input, op["input_shapes"], strict=False):
        described = entry.op.inputs.add(dtype=dtype_of(nodes, tensor))
        described.shape.unknown_rank = shape is None
        if shape is not None:
            for size in shape:
                described.shape.dim.add(size=size)


def by_node_verbose(result: CostResult, nodes: Nodes) -> str:
    """An OpPerformanceList, as text."""
    from tensorflow.core.grappler.costs import op_performance_data_pb2

    listing = op_performance_data_pb2.OpPerformanceList()
    for op in result["ops"]:
        _fill_op_performance(listing.op_performance.add(), op, nodes)
    return f"Below is the full per-node report:\n{listing}".rstrip()


def rewrite(result: CostResult) -> str:
    before = result["rewrite"]["before"]
    after = result["rewrite"]["after"]
    is_partial = before.get("partial") or after.get("partial")
    flops = "FLOPs (partial)" if is_partial else "FLOPs"
    rows: list[list[Cell]] = [
        ["Nodes", before["nodes"], after["nodes"]],
        [flops, before["flops"], after["flops"]],
        ["Latency (ms)", before["latency_ms"], after["latency_ms"]],
    ]
    return tables.render(["Grappler's rewrite", "Before", "After"], rows)


def _tensor_lines(alive: list[LiveTensor]) -> list[str]:
    return [
        f"  {printable(tensor['name'])} uses {tensor['bytes']} bytes"
        + (" of state" if tensor["kind"] == "state" else "")
        for tensor in alive
    ]


def live_tensors(found: PeakMemory, top: int | None) -> str:
    title = printable(f"Live at the peak, in {found['peak_op']}:")
    return "\n".join([title, *_tensor_lines(found["live_at_peak"][:top])])


def peak(result: CostResult, top: int | None) -> str:
    """The same under the original's title, and what the allocator saw."""
    device = machine.full_device_name(result["machine"]["device"])
    lines = [
        f"Peak usage for device {device}: {result['peak_bytes']} bytes",
        *_tensor_lines(result["live_at_peak"][:top]),
    ]
    allocated = result["allocator_peak_bytes"]
    made = "activations"
    if "training" in result:
        made = "gradients, activations"
        lines.append(
            "Each gradient is freed once it is used, so few may be alive at "
            "the peak."
        )
    if allocated is not None:
        lines.append(
            f"The allocator saw {show_size(allocated)} of {made} and "
            "scratch space."
        )
    by_device = result.get("allocator_peak_by_device", {})
    if len(by_device) > 1:
        sizes = [
            f"{name} {show_size(size)}" for name, size in by_device.items()
        ]
        lines.append(f"By device: {', '.join(sizes)}.")
    return "\n".join(lines)


def batch_details(search: BatchSearch) -> str:
    lines = []
    if search["fixed_bytes"] < 0:
        lines.append("  Memory grows faster than the batch size.")
    else:
        lines.append(
            f"  {show_size(search['fixed_bytes'])} fixed, and "
            f"{show_size(search['bytes_per_sample'])} a sample."
        )
    if batches := search.get("measured_batches"):
        lines.append(
            "  That is by what the allocator held, scratch space included, at "
            f"batches up to {batches[-1]}. The answer leaves a margin."
        )
    if run := search["confirmation"]:
        lines.append(
            f"  A run at that batch held {show_size(run['tensor_bytes'])} of "
            "tensors and scratch space, in a process of "
            f"{show_known_size(run['peak_rss_bytes'])} (RSS)."
        )
    elif search["not_confirmed"]:
        lines.append(f"  Not confirmed by a run: {search['not_confirmed']}.")
    lines.append("  The limit bounds tensors, not the process.")
    if search["purpose"] == "inference" and "most_in_place" not in search:
        lines.append("  Training needs much more; --train finds its batch.")
    return "\n".join(lines)
