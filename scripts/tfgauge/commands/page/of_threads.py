"""The section for a result of thread_bench."""

from tfgauge.commands.page.section import (
    Figure,
    Item,
    Section,
    figure,
    new_section,
)
from tfgauge.commands.threads import thread_findings
from tfgauge.core.result_keys import (
    SettingRow,
    ThreadsResult,
    Variant,
    conditions_label,
)
from tfgauge.core.results import Completeness


def _conditions(row: SettingRow, result: ThreadsResult) -> str:
    """Always with the batch size, which a throughput depends on."""
    words = [conditions_label(row)]
    if thread_findings.has_variants(result):
        words = [conditions_label({**row, "xla": False}), row["variant"]]
    if row["batch_size"] in (None, 1):
        words.insert(0, "batch 1")
    return ", ".join(filter(None, words))


def _item(row: SettingRow, result: ThreadsResult) -> Item:
    is_ranked = not thread_findings.has_no_winner(result)
    return {
        "inter": row["inter_op_threads"],
        "intra": row["intra_op_threads"],
        "label": thread_findings.label_of(row, result),
        # Settings that differ only in threads share a heat map.
        "group": _conditions(row, result)
        + (", searched" if row.get("searched") else ""),
        "median_ms": row.get("median_ms"),
        "p99_ms": row.get("p99_ms"),
        "throughput": row.get("throughput"),
        "tie": is_ranked and row.get("tie"),
        "hasOnePool": thread_findings.is_lite(row, result),
        "error": row.get("error"),
        "best": is_ranked and row == result["best"],
        "tooSlow": thread_findings.misses_limit(row, result),
    }


def _variant_items(result: ThreadsResult) -> list[Item]:
    """Each one's fastest row, on the work that the best one does."""
    best = result["best"]
    graph = thread_findings.fastest_of(Variant.GRAPH, result, like=best)
    if graph is None or not thread_findings.has_variants(result):
        return []
    rows = [thread_findings.fastest_of(each, result, graph) for each in Variant]
    return [
        {
            "name": row["variant"],
            "gain": thread_findings.gain(row, graph, result),
            "median_ms": row["median_ms"],
            "error": row["output_error"],
            "top1": row["top1_agreement"],
            "file_bytes": row["file_bytes"],
            "excluded": row.get("excluded"),
            "best": best is not None
            and row["variant"] == best["variant"]
            and not thread_findings.has_no_winner(result),
        }
        for row in filter(None, rows)
    ]


def _goal(result: ThreadsResult) -> str:
    goal = "the lowest latency"
    if result.get("objective") == "throughput":
        goal = "the most samples a second"
    if limit := result.get("max_p99_ms"):
        goal += f", with 99% of runs within {limit:g} ms"
    return f"The goal was {goal}."


def _headline(result: ThreadsResult, sentences: list[str]) -> Figure:
    best = result["best"]
    if thread_findings.has_no_winner(result):
        return figure("Best threads", "unknown", sentences[0])
    if best is None:
        return figure("Best threads", "none", sentences[0])
    intra = best["intra_op_threads"] or "default"
    threads = f"inter {best['inter_op_threads'] or 'default'}, intra {intra}"
    if thread_findings.is_lite(
        best, result
    ):  # an interpreter has only the one pool
        threads = str(intra)
    at_most = "" if Completeness.of(result).time else "at most "
    meaning = (
        f"For {result['objective']}, at {_conditions(best, result)}: "
        f"{at_most}{best['throughput']:,.1f} samples a second."
    )
    title = "Threads tried" if len(result["results"]) == 1 else "Best threads"
    if thread_findings.has_variants(result):
        return figure(
            "Best way to serve",
            best["variant"],
            f"Threads: {threads}. {meaning}",
        )
    return figure(title, threads, meaning)


def of_threads(result: ThreadsResult) -> Section:
    has_variants = thread_findings.has_variants(result)
    title = "Ways to serve it" if has_variants else "Thread settings"
    section = new_section(result, "threads", title)
    found = thread_findings.findings(result)
    section["answer"] = [
        *found,
        _goal(result),
        *thread_findings.caveats(result),
    ]
    section["figures"] = [_headline(result, found)]
    section["data"] = {
        "rows": [_item(row, result) for row in result["results"]],
        "byThroughput": result["objective"] == "throughput",
        "variants": _variant_items(result),
        "maxError": result.get("max_error"),
    }
    return section
