"""The section for a result of thread_bench."""

from tfgauge.page.section import Item, Section, figure, new_section, show_ms
from tfgauge.results.threads_keys import (
    SettingRow,
    ThreadsResult,
    conditions_label,
    setting_label,
)


def _conditions(row: SettingRow) -> str:
    """Always with the batch size, which a throughput depends on."""
    words = [conditions_label(row)]
    if row["batch_size"] in (None, 1):
        words.insert(0, "batch 1")
    return ", ".join(filter(None, words))


def _item(row: SettingRow, result: ThreadsResult) -> Item:
    limit = result.get("max_p99_ms")
    return {
        "inter": row["inter_op_threads"],
        "intra": row["intra_op_threads"],
        "label": setting_label(row),
        # Settings that differ only in threads share a heat map.
        "group": _conditions(row)
        + (", searched" if row.get("searched") else ""),
        "median_ms": row.get("median_ms"),
        "p99_ms": row.get("p99_ms"),
        "throughput": row.get("throughput"),
        "tie": row.get("tie"),
        "error": row.get("error"),
        "best": row == result["best"],
        "tooSlow": bool(limit and (row.get("p99_ms") or 0) > limit),
    }


def _goal(result: ThreadsResult) -> str:
    goal = "the lowest latency"
    if result.get("objective") == "throughput":
        goal = "the most samples a second"
    if limit := result.get("max_p99_ms"):
        goal += f", with 99% of runs within {limit:g} ms"
    return f"The goal was {goal}."


def _why_none(result: ThreadsResult) -> str:
    tails = [row["p99_ms"] for row in result["results"] if row.get("p99_ms")]
    if not tails:
        return "Every setting failed to run."
    best = min(filter(None, tails))
    return f"No setting met that limit. The nearest took {show_ms(best)}."


def _why_it_won(result: ThreadsResult, best: SettingRow) -> list[str]:
    compared = [row for row in result["results"] if not row.get("searched")]
    sentences = [
        f"The starred setting gives {best['throughput']:,.1f} samples a "
        f"second at {show_ms(best['median_ms'] or 0)} a batch, measured in a "
        "process of its own."
    ]
    if ties := [row for row in compared if row.get("tie")]:
        sentences.append(
            f"It ties with {len(ties) - 1} other(s) within the noise, and has "
            "the fewest threads of them."
        )
    elif len(compared) > 1:
        sentences.append("It beat each of the others by more than the noise.")
    elif not result.get("tuned"):
        sentences.append("It was the only one tried.")
    if gain := result.get("gain_over_default"):
        sentences.append(f"Tuning made it {gain:.2f} times as fast as default.")
    elif result.get("tuned"):
        sentences.append("Tuning found nothing faster than the default.")
    return sentences


def of_threads(result: ThreadsResult) -> Section:
    section = new_section(result, "threads", "Thread settings")
    section["answer"] = [_goal(result)]
    if best := result["best"]:
        section["answer"] += _why_it_won(result, best)
        intra = best["intra_op_threads"] or "default"
        threads = (
            f"inter {best['inter_op_threads'] or 'default'}, intra {intra}"
        )
        if "runtime" in result:  # an interpreter has only the one pool
            threads = str(intra)
        at_most = "at most " if result.get("stand_ins") else ""
        objective = result.get("objective", "latency")
        meaning = (
            f"For {objective}, at {_conditions(best)}: "
            f"{at_most}{best['throughput']:,.1f} samples a second."
        )
        section["figures"] = [figure("Best threads", threads, meaning)]
    else:
        section["answer"].append(_why_none(result))
        section["figures"] = [figure("Best threads", "none", _why_none(result))]
    section["data"] = {
        "rows": [_item(row, result) for row in result["results"]],
        "byThroughput": result.get("objective") == "throughput",
    }
    return section
