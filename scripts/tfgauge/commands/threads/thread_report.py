"""What thread_bench found, and its report: a table, and the lines to paste."""

import shlex
from typing import cast

from tfgauge.base import tables
from tfgauge.base.tables import Cell, show_known_size, show_ms
from tfgauge.core.result_keys import (
    SettingRow,
    ThreadsResult,
    conditions_label,
    setting_label,
)
from tfgauge.core.results import Completeness

# What thread_bench found, in the sentences of its report and of its page.

NO_WINNER = (
    "There is no reliable winner: other work kept the machine busy. Measure "
    "again when it is quiet, or on free cores with --cpus."
)


def label_of(row: SettingRow, result: ThreadsResult) -> str:
    if "runtime" not in result:
        return setting_label(row)
    # An interpreter has only the one pool.
    words = [f"threads {row['intra_op_threads'] or 'default'}"]
    return ", ".join(filter(None, [*words, conditions_label(row)]))


def _compared_rows(result: ThreadsResult) -> list[SettingRow]:
    """The rows that the best was chosen from: those of the search, if tuning
    ended before its final comparison."""
    rows = result["results"]
    return [row for row in rows if not row.get("searched")] or rows


def has_no_winner(result: ThreadsResult) -> bool:
    """Was there something to decide, and the machine too busy for it?"""
    had_choice = len(result["results"]) > 1 or result.get("max_p99_ms")
    return bool(result["busy"] and had_choice)


def misses_limit(row: SettingRow, result: ThreadsResult) -> bool:
    limit = result.get("max_p99_ms")
    return bool(limit and (row.get("p99_ms") or 0) > limit)


def _what_tuning_found(result: ThreadsResult) -> str:
    if result.get("cut_short"):
        return (
            "The budget ended the search early, so a larger batch or other "
            "threads may be much faster. Raise --budget."
        )
    if gain := result.get("gain_over_default"):
        return f"Measured again, it is {gain:.2f} times as fast as the default."
    default = _compared_rows(result)[-1]
    if default.get("searched"):
        return "Tuning ended before it could compare this with the default."
    if default.get("error"):
        return "The default setting failed to run."
    if misses_limit(default, result):
        return "The default setting misses the limit."
    return "Measured again, nothing beat the default by more than noise."


def _why_none(result: ThreadsResult) -> str:
    tails = [row["p99_ms"] for row in result["results"] if row["p99_ms"]]
    if not tails or not result["max_p99_ms"]:
        return "Every setting failed to run."
    return (
        f"No setting has a p99 within {result['max_p99_ms']:g} ms. The nearest "
        f"needed {show_ms(min(tails))}."
    )


def _about_ties(result: ThreadsResult, ties: list[SettingRow]) -> str:
    if result["objective"] == "throughput":
        fastest = max(ties, key=lambda row: row["throughput"] or 0)
        speed = f"{fastest['throughput']:,.1f} samples a second"
    else:
        fastest = min(ties, key=lambda row: row["median_ms"] or 0)
        speed = show_ms(fastest["median_ms"] or 0)
    sentence = (
        f"It is a tie among {len(ties)} settings; this one has the fewest "
        "threads."
    )
    if fastest != result["best"]:
        sentence += f" The fastest gave {speed} ({label_of(fastest, result)})."
    return sentence


def _about_the_others(result: ThreadsResult) -> list[str]:
    rows = _compared_rows(result)
    sentences = []
    if ties := [row for row in rows if row["tie"]]:
        sentences.append(_about_ties(result, ties))
    if close := sum(row["undecided"] for row in rows):
        sentences.append(
            f"{close} other setting(s) came too close to it to call."
        )
    if failed := sum(bool(row["error"]) for row in rows):
        sentences.append(f"{failed} setting(s) failed to run.")
    if too_slow := sum(misses_limit(row, result) for row in rows):
        sentences.append(f"{too_slow} setting(s) missed the limit.")
    return sentences


def caveats(result: ThreadsResult) -> list[str]:
    if Completeness.of(result).time:
        return []
    return ["The figures are partial: stand-ins ran for some layers."]


def recommends(result: ThreadsResult) -> bool:
    """Was one setting chosen over others?"""
    had_choice = len(result["results"]) > 1 or result["tuned"]
    return bool(had_choice and result["best"] and not result["busy"])


def findings(result: ThreadsResult) -> list[str]:
    best = result["best"]
    if has_no_winner(result):
        return [NO_WINNER]
    if best is None:
        return [_why_none(result)]
    if not recommends(result):
        only_one = (
            f"Load {best['load_ms']:.0f} ms, first run "
            f"{best['first_run_ms']:.1f} ms, peak RSS "
            f"{show_known_size(best['peak_rss_bytes'])}."
        )
        return [only_one]
    title = "Best of those tried" if result.get("cut_short") else "Best"
    sentences = [
        f"{title} for {result['objective']}: {label_of(best, result)}."
    ]
    sentences += _about_the_others(result)
    if result["tuned"]:
        sentences.append(_what_tuning_found(result))
    return sentences


# thread_bench's result as text: the original's lines, a table, and advice.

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
        blocks += caveats(result)
        blocks.append("\n".join(findings(result)))
        if result["best"] and recommends(result):
            lines = _lines_to_paste(result["best"], is_lite="runtime" in result)
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
