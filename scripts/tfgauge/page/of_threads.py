"""The section for a result of thread_bench."""

from tfgauge.page.section import Item, Section, figure, new_section, show_ms
from tfgauge.results import threads_keys
from tfgauge.results.completeness import Completeness
from tfgauge.results.threads_keys import (
    SettingRow,
    ThreadsResult,
    conditions_label,
    misses_limit,
    setting_label,
)


def _conditions(row: SettingRow) -> str:
    """Always with the batch size, which a throughput depends on."""
    words = [conditions_label(row)]
    if row["batch_size"] in (None, 1):
        words.insert(0, "batch 1")
    return ", ".join(filter(None, words))


def _label(row: SettingRow, result: ThreadsResult) -> str:
    if "runtime" not in result:
        return setting_label(row)
    # An interpreter has only the one pool.
    words = [f"threads {row['intra_op_threads'] or 'default'}"]
    return ", ".join(filter(None, [*words, conditions_label(row)]))


def _item(row: SettingRow, result: ThreadsResult) -> Item:
    is_ranked = not threads_keys.has_no_winner(result)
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
        "tie": is_ranked and row.get("tie"),
        "error": row.get("error"),
        "best": is_ranked and row == result["best"],
        "tooSlow": misses_limit(row, result),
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
        f"It ties with {len(ties) - 1} other(s), and has the fewest threads of "
        "them."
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
    compared = threads_keys.compared_rows(result)
    ran = [row for row in compared if not row.get("error")]
    rivals = [row for row in ran if not misses_limit(row, result)]
    if failed := len(compared) - len(ran):
        sentences.append(f"{failed} setting(s) failed to run.")
    if too_slow := len(ran) - len(rivals):
        sentences.append(f"{too_slow} setting(s) missed the limit.")
    ties = [row for row in compared if row.get("tie")]
    undecided = threads_keys.what_is_undecided(result)
    if ties:
        sentences += [_about_ties(result, best, ties), *undecided]
    elif undecided:
        sentences += undecided
    elif len(rivals) > 1:
        sentences.append("It beat the rest by more than the noise.")
    elif len(compared) > 1:
        sentences.append("It is the only one left.")
    elif not result.get("tuned"):
        sentences.append("It was the only one tried.")
    return sentences


def of_threads(result: ThreadsResult) -> Section:
    section = new_section(result, "threads", "Thread settings")
    section["answer"] = [_goal(result)]
    if threads_keys.has_no_winner(result):
        section["answer"].append(threads_keys.NO_WINNER)
        section["figures"] = [
            figure("Best threads", "unknown", threads_keys.NO_WINNER)
        ]
    elif best := result["best"]:
        section["answer"] += _why_it_won(result, best)
        if result.get("tuned"):
            section["answer"].append(threads_keys.what_tuning_found(result))
        if not Completeness.of(result).time:
            section["answer"].append(
                "These times are partial: the real model is slower."
            )
        intra = best["intra_op_threads"] or "default"
        threads = (
            f"inter {best['inter_op_threads'] or 'default'}, intra {intra}"
        )
        if "runtime" in result:  # an interpreter has only the one pool
            threads = str(intra)
        at_most = "" if Completeness.of(result).time else "at most "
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
