"""The section for a result of thread_bench."""

from tfgauge.commands.page.section import (
    Figure,
    Item,
    Section,
    figure,
    new_section,
)
from tfgauge.commands.threads import thread_report
from tfgauge.core.result_keys import SettingRow, ThreadsResult, conditions_label
from tfgauge.core.results import Completeness


def _conditions(row: SettingRow) -> str:
    """Always with the batch size, which a throughput depends on."""
    words = [conditions_label(row)]
    if row["batch_size"] in (None, 1):
        words.insert(0, "batch 1")
    return ", ".join(filter(None, words))


def _item(row: SettingRow, result: ThreadsResult) -> Item:
    is_ranked = not thread_report.has_no_winner(result)
    return {
        "inter": row["inter_op_threads"],
        "intra": row["intra_op_threads"],
        "label": thread_report.label_of(row, result),
        # Settings that differ only in threads share a heat map.
        "group": _conditions(row)
        + (", searched" if row.get("searched") else ""),
        "median_ms": row.get("median_ms"),
        "p99_ms": row.get("p99_ms"),
        "throughput": row.get("throughput"),
        "tie": is_ranked and row.get("tie"),
        "error": row.get("error"),
        "best": is_ranked and row == result["best"],
        "tooSlow": thread_report.misses_limit(row, result),
    }


def _goal(result: ThreadsResult) -> str:
    goal = "the lowest latency"
    if result.get("objective") == "throughput":
        goal = "the most samples a second"
    if limit := result.get("max_p99_ms"):
        goal += f", with 99% of runs within {limit:g} ms"
    return f"The goal was {goal}."


def _headline(result: ThreadsResult, sentences: list[str]) -> Figure:
    best = result["best"]
    if thread_report.has_no_winner(result):
        return figure("Best threads", "unknown", sentences[0])
    if best is None:
        return figure("Best threads", "none", sentences[0])
    intra = best["intra_op_threads"] or "default"
    threads = f"inter {best['inter_op_threads'] or 'default'}, intra {intra}"
    if "runtime" in result:  # an interpreter has only the one pool
        threads = str(intra)
    at_most = "" if Completeness.of(result).time else "at most "
    meaning = (
        f"For {result['objective']}, at {_conditions(best)}: "
        f"{at_most}{best['throughput']:,.1f} samples a second."
    )
    title = "Threads tried" if len(result["results"]) == 1 else "Best threads"
    return figure(title, threads, meaning)


def of_threads(result: ThreadsResult) -> Section:
    section = new_section(result, "threads", "Thread settings")
    found = thread_report.findings(result)
    section["answer"] = [
        _goal(result),
        *found,
        *thread_report.caveats(result),
    ]
    section["figures"] = [_headline(result, found)]
    section["data"] = {
        "rows": [_item(row, result) for row in result["results"]],
        "byThroughput": result["objective"] == "throughput",
        "hasOnePool": "runtime" in result,
    }
    return section
