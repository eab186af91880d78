"""thread_bench's result as text: the original's lines, a table, and advice."""

import shlex
from typing import cast

from tfgauge.base import tables
from tfgauge.base.tables import Cell
from tfgauge.results.threads_keys import (
    SettingRow,
    ThreadsResult,
)
from tfgauge.threads import thread_findings

# The key in a row for each column.
_COLUMNS = {
    "Inter": "inter_op_threads",
    "Intra": "intra_op_threads",
    "Batch": "batch_size",
    "Clients": "clients",
    "Mean ms": "mean_ms",
    "Median ms": "median_ms",
    "p90 ms": "p90_ms",
    "p99 ms": "p99_ms",
    "Spread ms": "spread_ms",
    "Samples/s": "throughput",
    "CPU/wall": "cpu_per_wall",
}
_COLUMNS_TOO_WIDE_FOR_TEXT = {
    "Load ms": "load_ms",
    "First run ms": "first_run_ms",
    "Peak RSS": "peak_rss_bytes",
}


def _original_lines(result: ThreadsResult) -> str:
    lines = [f"cpu_num:  {result['cpu_num']}"]
    if best := result["best"]:
        lines.append(f"inter_op_threads:  {best['inter_op_threads']}")
        lines.append(f"intra_op_threads:  {best['intra_op_threads']}")
        lines.append(f"AVG Time:  {best['mean_ms']:.3f}  ms")
    return "\n".join(lines)


def _note(row: SettingRow, result: ThreadsResult) -> str:
    words = []
    if len(result["results"]) > 1 and not result["busy"]:
        if row is result["best"]:
            words.append("best")
        if row["tie"]:
            words.append("tie")
        if row["undecided"]:
            words.append("undecided")
    if row.get("searched"):
        words.append("searched")
    if row["error"]:
        words.append("failed")
    if row["xla"]:
        words.append("XLA")
    words += [f"{name}={value}" for name, value in row["env"].items()]
    return ", ".join(words)


def _table(result: ThreadsResult, form: str) -> str:
    columns = _COLUMNS
    if form != "text":
        columns = _COLUMNS | _COLUMNS_TOO_WIDE_FOR_TEXT
    rows = []
    for row in result["results"]:
        figures = [cast(Cell, row.get(key)) for key in columns.values()]
        rows.append([*figures, _note(row, result)])
    return tables.render([*columns, "Note"], rows, form, left=[len(columns)])


def _lines_for_interpreter(best: SettingRow) -> list[str]:
    threads = best["intra_op_threads"] or 1
    return [
        "# In Python, with an interpreter for each client:",
        f"Interpreter(model_path, num_threads={threads})",
        "# In C++:",
        f"builder.SetNumThreads({threads});",
    ]


def _lines_for_tensorflow(best: SettingRow) -> list[str]:
    inter = best["inter_op_threads"]
    intra = best["intra_op_threads"]
    env = {
        "TF_NUM_INTEROP_THREADS": str(inter),
        "TF_NUM_INTRAOP_THREADS": str(intra),
        **best["env"],
    }
    if best["xla"]:
        env["TF_XLA_FLAGS"] = "--tf_xla_auto_jit=1 --tf_xla_cpu_global_jit"
    serving = [
        f"--tensorflow_inter_op_parallelism={inter}",
        f"--tensorflow_intra_op_parallelism={intra}",
    ]
    if best["xla"]:
        serving.append("--xla_cpu_compilation_enabled=true")
    return [
        "# In Python, before TensorFlow runs anything:",
        f"tf.config.threading.set_inter_op_parallelism_threads({inter})",
        f"tf.config.threading.set_intra_op_parallelism_threads({intra})",
        "# In the environment:",
        *(f"export {name}={shlex.quote(value)}" for name, value in env.items()),
        "# For TensorFlow Serving:",
        " ".join(serving),
    ]


def _lines_to_paste(best: SettingRow, is_lite: bool) -> list[str]:
    lines = [
        f"# Measured with batches of {best['batch_size']}, from "
        f"{best['clients']} client(s) at once."
    ]
    if is_lite:
        lines += _lines_for_interpreter(best)
    else:
        lines += _lines_for_tensorflow(best)
    return [f"    {line}" for line in lines]


def report(heading: str, result: ThreadsResult, form: str) -> str:
    blocks = []
    if form == "text":
        blocks += [heading, _original_lines(result)]
    blocks.append(_table(result, form))
    if form != "csv":
        blocks += thread_findings.caveats(result)
        blocks.append("\n".join(thread_findings.findings(result)))
        if result["best"] and thread_findings.recommends(result):
            lines = _lines_to_paste(result["best"], is_lite="runtime" in result)
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
