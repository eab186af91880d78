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


def _is_too_slow(row: SettingRow, result: ThreadsResult) -> bool:
    limit = result.get("max_p99_ms")
    return bool(limit and (row.get("p99_ms") or 0) > limit)


def _label(row: SettingRow, result: ThreadsResult) -> str:
    if "runtime" not in result:
        return setting_label(row)
    # An interpreter has only the one pool.
    words = [f"threads {row['intra_op_threads'] or 'default'}"]
    return ", ".join(filter(None, [*words, conditions_label(row)]))


def _item(row: SettingRow, result: ThreadsResult) -> Item:
    return {
        "inter": row["inter_op_threads"],
        "intra": row["intra_op_threads"],
        "label": _label(row, result),
        # Settings that differ only in threads share a heat map.
        "group": _conditions(row)
        + (", searched" if row.get("searched") else ""),
        "median_ms": row.get("median_ms"),
        "p99_ms": row.get("p99_ms"),
        "throughput": row.get("throughput"),
        "tie": row.get("tie"),
        "error": row.get("error"),
        "best": row == result["best"],
        "tooSlow": _is_too_slow(row, result),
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
    nearest = show_ms(min(filter(None, tails)))
    return (
        f"No setting kept 99% of runs within {result['max_p99_ms']:g} ms. "
        f"The nearest needed {nearest}."
    )


def _compared(result: ThreadsResult) -> list[SettingRow]:
    """The rows that the best was chosen from: those of the search, if tuning
    ended before its final comparison."""
    rows = result["results"]
    return [row for row in rows if not row.get("searched")] or rows


def _about_ties(
    result: ThreadsResult, best: SettingRow, ties: list[SettingRow]
) -> str:
    if result.get("objective") == "throughput":
        fastest = max(ties, key=lambda row: row["throughput"] or 0)
        speed = f"{fastest['throughput']:,.1f} samples a second"
    else:
        fastest = min(ties, key=lambda row: row["median_ms"] or 0)
        speed = show_ms(fastest["median_ms"] or 0)
    sentence = (
        f"It ties with {len(ties) - 1} other(s) within the noise, and has the "
        "fewest threads of them."
    )
    if fastest != best:
        sentence += f" The fastest gave {speed} ({_label(fastest, result)})."
    return sentence


def _why_it_won(result: ThreadsResult, best: SettingRow) -> list[str]:
    sentences = [
        f"The starred setting gives {best['throughput']:,.1f} samples a "
        f"second at {show_ms(best['median_ms'] or 0)} a batch, measured in a "
        "process of its own."
    ]
    compared = _compared(result)
    ran = [row for row in compared if not row.get("error")]
    rivals = [row for row in ran if not _is_too_slow(row, result)]
    if failed := len(compared) - len(ran):
        sentences.append(f"{failed} setting(s) failed to run.")
    if too_slow := len(ran) - len(rivals):
        sentences.append(f"{too_slow} setting(s) missed the limit.")
    if ties := [row for row in compared if row.get("tie")]:
        sentences.append(_about_ties(result, best, ties))
    elif len(rivals) > 1:
        sentences.append("It beat the rest by more than the noise.")
    elif len(compared) > 1:
        sentences.append("It is the only one left.")
    elif not result.get("tuned"):
        sentences.append("It was the only one tried.")
    return sentences


def _what_tuning_found(result: ThreadsResult) -> str:
    if gain := result.get("gain_over_default"):
        return f"Tuning made it {gain:.2f} times as fast as the default."
    compared = _compared(result)
    if compared[0].get("searched"):
        return "Tuning ended before it could compare this with the default."
    default = compared[-1]
    if default.get("error"):
        return "The default setting failed to run."
    if _is_too_slow(default, result):
        return "The default setting misses the limit."
    return "Tuning found nothing that beats the default by more than the noise."


def of_threads(result: ThreadsResult) -> Section:
    section = new_section(result, "threads", "Thread settings")
    section["answer"] = [_goal(result)]
    if best := result["best"]:
        section["answer"] += _why_it_won(result, best)
        if result.get("tuned"):
            section["answer"].append(_what_tuning_found(result))
        if result.get("stand_ins"):
            section["answer"].append(
                "These times are partial: the real model is slower."
            )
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
        title = "Best threads"
        if len(result["results"]) == 1:
            title = "Threads tried"
        section["figures"] = [figure(title, threads, meaning)]
    else:
        section["answer"].append(_why_none(result))
        section["figures"] = [figure("Best threads", "none", _why_none(result))]
    section["data"] = {
        "rows": [_item(row, result) for row in result["results"]],
        "byThroughput": result.get("objective") == "throughput",
        "hasOnePool": "runtime" in result,
    }
    return section
