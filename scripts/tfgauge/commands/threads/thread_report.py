"""thread_bench's report: the answer, the original's lines, a table, and the
lines to paste."""

import shlex
from typing import cast

from tfgauge.base import tables
from tfgauge.base.errors import how_many
from tfgauge.base.tables import Cell, show_known_size
from tfgauge.commands.threads import thread_findings
from tfgauge.core.agreement import show_error, show_top1
from tfgauge.core.result_keys import (
    SavedModel,
    SettingRow,
    ThreadsResult,
    Variant,
)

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
_COLUMNS_OF_VARIANTS = {
    "CPU ms/sample": "cpu_ms_per_sample",
    "File bytes": "file_bytes",
    "Output error": "output_error",
    "Top-1 agreement": "top1_agreement",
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
    if excluded := row.get("excluded"):
        words.append(excluded)
    words += [f"{name}={value}" for name, value in row["env"].items()]
    return ", ".join(words)


def _table(result: ThreadsResult, form: str) -> str:
    """A row for each setting."""
    has_variants = thread_findings.has_variants(result)
    columns = {"Variant": "variant"} if has_variants else {}
    columns |= _COLUMNS
    if form != "text":
        columns |= _COLUMNS_TOO_WIDE_FOR_TEXT
        columns |= _COLUMNS_OF_VARIANTS if has_variants else {}
    rows = []
    for row in result["results"]:
        figures = {key: cast(Cell, row.get(key)) for key in columns.values()}
        if form == "markdown" and has_variants and not row["error"]:
            figures["output_error"] = show_error(row["output_error"])
        rows.append([*figures.values(), _note(row, result)])
    left = [0, len(columns)] if has_variants else [len(columns)]
    return tables.render([*columns, "Note"], rows, form, left)


def _variants_table(result: ThreadsResult) -> str:
    """What is too wide for the first table, at each variant's fastest."""
    header = ["Variant", "Median ms", "CPU ms/sample", "Load ms", "Peak RSS"]
    header += ["File", "Error", "Same top-1"]
    fastest = [thread_findings.fastest_of(each, result) for each in Variant]
    rows: list[list[Cell]] = []
    for row in filter(None, fastest):
        share = row["top1_agreement"]
        rows.append(
            [
                row["variant"],
                row["median_ms"],
                row["cpu_ms_per_sample"],
                round(row["load_ms"]),
                show_known_size(row["peak_rss_bytes"]),
                show_known_size(row["file_bytes"]),
                show_error(row["output_error"]),
                None if share is None else show_top1(share),
            ]
        )
    return tables.render(header, rows, "text")


def _lines_for_interpreter(best: SettingRow) -> list[str]:
    threads = best["intra_op_threads"] or 1
    return [
        "# In Python, with an interpreter for each client:",
        f"Interpreter(model_path, num_threads={threads})",
        "# In C++:",
        f"builder.SetNumThreads({threads});",
    ]


def _set_threads(best: SettingRow) -> list[str]:
    call = "tf.config.threading.set_{0}_op_parallelism_threads({1})"
    return [
        call.format("inter", best["inter_op_threads"]),
        call.format("intra", best["intra_op_threads"]),
    ]


def _lines_for_tensorflow(best: SettingRow) -> list[str]:
    inter = best["inter_op_threads"]
    intra = best["intra_op_threads"]
    env = {
        "TF_NUM_INTEROP_THREADS": str(inter),
        "TF_NUM_INTRAOP_THREADS": str(intra),
        **best["env"],
    }
    serving = [
        f"--tensorflow_inter_op_parallelism={inter}",
        f"--tensorflow_intra_op_parallelism={intra}",
    ]
    if best["xla"]:
        serving.append("--xla_cpu_compilation_enabled=true")
    return [
        "# In Python, before TensorFlow runs anything:",
        *_set_threads(best),
        "# In the environment:",
        *(f"export {name}={shlex.quote(value)}" for name, value in env.items()),
        "# For TensorFlow Serving:",
        " ".join(serving),
    ]


def _program(saved: SavedModel, row: SettingRow, is_lite: bool) -> list[str]:
    """One that loads what was saved, and calls it."""
    lines = []
    if row["env"]:
        lines += ["import os", f"os.environ.update({row['env']!r})"]
    lines += ["import numpy as np", "import tensorflow as tf"]
    path = ascii(saved["path"])
    if is_lite:
        threads = row["intra_op_threads"] or 1
        lines += [
            f"interpreter = tf.lite.Interpreter({path}, num_threads={threads})",
            "serve = interpreter.get_signature_runner()  # for one client",
        ]
    else:
        lines += [
            *_set_threads(row),
            f"model = tf.saved_model.load({path})",
            "serve = model.signatures['serving_default']",
        ]
    sizes = "any batch size" if saved["has_free_batch"] else "just these shapes"
    lines.append(f"outputs = serve(  # with your own inputs, of {sizes}")
    for name, spec in saved["inputs"].items():
        shape = tuple(spec["shape"] or ())
        example = f"np.zeros({shape}, {spec['dtype']!r})"
        if spec["dtype"] == "object":
            example = f"np.full({shape}, b'1')"
        lines.append(f"    {name}={example},")
    return [*lines, ")"]


def _lines_to_paste(result: ThreadsResult) -> list[str]:
    saved = result.get("saved")
    row = result["results"][saved["row"]] if saved else result["best"]
    if row is None or not (saved or thread_findings.recommends(result)):
        return []
    clients = how_many(row["clients"], "client")
    lines = [f"# Measured with batches of {row['batch_size']}, from {clients}."]
    is_lite = thread_findings.is_lite(row, result)
    if saved:
        return lines + _program(saved, row, is_lite)
    if thread_findings.has_variants(result) and row["variant"] != "graph":
        lines.append(f"# --save_best PATH writes the {row['variant']} model.")
    if is_lite:
        return lines + _lines_for_interpreter(row)
    return lines + _lines_for_tensorflow(row)


def report(heading: str, result: ThreadsResult, form: str) -> str:
    if form == "csv":
        return _table(result, form)
    answer = thread_findings.findings(result) + thread_findings.caveats(result)
    blocks = [tables.paragraph(answer, form)]
    if form == "text":
        blocks += [heading, _original_lines(result)]
    blocks.append(_table(result, form))
    if form == "text" and thread_findings.has_variants(result):
        blocks.append(_variants_table(result))
    blocks.append(tables.paragraph(thread_findings.failures(result), form))
    blocks.append("\n".join(f"    {line}" for line in _lines_to_paste(result)))
    return "\n\n".join(filter(None, blocks))
