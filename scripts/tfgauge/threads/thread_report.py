"""thread_bench's result as text: the original's lines, a table, and advice."""

import shlex

from tfgauge.base import tables
from tfgauge.base.units import show_size
from tfgauge.results.common_keys import Result
from tfgauge.results.threads_keys import setting_label
from tfgauge.threads.sweeps import AXES

COLUMNS = {
    "Mean ms": "mean_ms", "Median ms": "median_ms", "p90 ms": "p90_ms",
    "p99 ms": "p99_ms", "Spread ms": "spread_ms", "Samples/s": "throughput",
    "CPU/wall": "cpu_per_wall",
}  # fmt: skip


def verdict(result: Result) -> list[str]:
    best, rows = (
        result["best"],
        [r for r in result["results"] if not r.get("searched")],
    )
    if best is None:
        return (
            [f"No setting has a p99 within {result['max_p99_ms']:g} ms."]
            if result["max_p99_ms"]
            else []
        )
    if len(rows) == 1 and not result["tuned"]:
        return [
            f"Load {best['load_ms']:.0f} ms, first run "
            f"{best['first_run_ms']:.1f} ms, "
            f"peak RSS {show_size(best['peak_rss_bytes'] or 0)}."
        ]
    lines = [f"Best for {result['objective']}: {setting_label(best)}."]
    if ties := sum(row["tie"] for row in rows):
        lines.append(
            f"It is a tie among {ties} settings; this one has the fewest "
            "threads."
        )
    if gain := result.get("gain_over_default"):
        lines.append(
            f"Measured again, it is {gain:.2f} times as fast as TensorFlow's "
            "default."
        )
    elif result["tuned"]:
        lines.append(
            "Measured again, nothing beat TensorFlow's default by more than "
            "noise."
        )
    inter, intra = best["inter_op_threads"], best["intra_op_threads"]
    env = {
        "TF_NUM_INTEROP_THREADS": inter,
        "TF_NUM_INTRAOP_THREADS": intra,
    } | best["env"]
    env |= (
        {"TF_XLA_FLAGS": "--tf_xla_auto_jit=1 --tf_xla_cpu_global_jit"}
        if best["xla"]
        else {}
    )
    return [
        *lines,
        "\n    # In Python, before TensorFlow runs anything:",
        f"    tf.config.threading.set_inter_op_parallelism_threads({inter})",
        f"    tf.config.threading.set_intra_op_parallelism_threads({intra})",
        "    # In the environment:",
        *(
            f"    export {name}={shlex.quote(str(value))}"
            for name, value in env.items()
        ),
        "    # For TensorFlow Serving:",
        f"    --tensorflow_inter_op_parallelism={inter} "
        f"--tensorflow_intra_op_parallelism={intra}",
    ]


def table(result: Result, form: str) -> str:
    rows, columns = result["results"], dict(COLUMNS)
    if form != "text":
        columns |= {
            "Load ms": "load_ms",
            "First run ms": "first_run_ms",
            "Peak RSS": "peak_rss_bytes",
        }
    cells = []
    for row in rows:
        notes = ["best"] * (row is result["best"] and len(rows) > 1)
        notes += [word for word in ("tie", "searched") if row.get(word)]
        notes += ["failed"] * bool(row["error"]) + ["XLA"] * row["xla"]
        notes += [f"{name}={value}" for name, value in row["env"].items()]
        cells.append(
            [
                *(row.get(key) for key in (*AXES, *columns.values())),
                ", ".join(notes),
            ]
        )
    header = ["Inter", "Intra", "Batch", "Clients", *columns, "Note"]
    return tables.render(header, cells, form, left=[len(header) - 1])


def text(heading: str, result: Result, form: str) -> str:
    if form == "csv":
        return table(result, form)
    parts = [table(result, form), "\n".join(verdict(result))]
    if form == "text":
        lines = [f"cpu_num:  {result['cpu_num']}"]
        if best := result["best"]:
            lines += [f"{axis}:  {best[axis]}" for axis in AXES[:2]]
            lines.append(f"AVG Time:  {best['mean_ms']:.3f}  ms")
        parts = [heading, "\n".join(lines), *parts]
    return "\n\n".join(filter(None, parts))
