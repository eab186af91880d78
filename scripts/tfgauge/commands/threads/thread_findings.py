"""What thread_bench found, in the sentences of its report and of its page."""

import math

from tfgauge.base.errors import how_many, without_advice
from tfgauge.base.tables import show_known_size, show_ms
from tfgauge.core.agreement import show_error, show_top1
from tfgauge.core.result_keys import (
    SettingRow,
    ThreadsResult,
    Variant,
    conditions_label,
    cost_of,
    setting_label,
    variant_of,
)
from tfgauge.core.results import Completeness

NO_WINNER = (
    "There is no reliable winner: other work kept the machine busy. Measure "
    "again when it is quiet, or on free cores with --cpus."
)
_WRONG = 0.5  # an error that nobody should be told to admit
_LEAST_GAIN = 1.1  # for which a loss is worth a mention


def has_variants(result: ThreadsResult) -> bool:
    return "max_error" in result


def is_lite(row: SettingRow, result: ThreadsResult) -> bool:
    return "runtime" in result or variant_of(row).is_lite


def label_of(row: SettingRow, result: ThreadsResult) -> str:
    name = ""
    if has_variants(result):
        name = row["variant"]
        row = {**row, "xla": False}  # which its name says
    words = [setting_label(row)]
    if is_lite(row, result):  # an interpreter has only the one pool
        threads = row["intra_op_threads"] or "default"
        words = [f"threads {threads}", conditions_label(row)]
    return ", ".join(filter(None, [name, *words]))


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
    if factor := result.get("gain_over_default"):
        return (
            f"Measured again, it is {factor:.2f} times as fast as the default."
        )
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
    why = (
        "is the simplest" if has_variants(result) else "has the fewest threads"
    )
    sentence = f"It is a tie among {len(ties)} settings; this one {why}."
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
            f"{how_many(close, 'other setting')} came too close to it to call."
        )
    failed = [row for row in rows if row["error"]]
    if count := sum(variant_of(row) is Variant.GRAPH for row in failed):
        sentences.append(f"{how_many(count, 'setting')} failed to run.")
    if too_slow := sum(misses_limit(row, result) for row in rows):
        sentences.append(f"{how_many(too_slow, 'setting')} missed the limit.")
    return sentences


def fastest_of(
    variant: Variant, result: ThreadsResult, like: SettingRow | None = None
) -> SettingRow | None:
    """The variant's fastest row, of those with the same work as `like`."""
    rows = [
        row
        for row in result["results"]
        if variant_of(row) is variant and row["median_ms"]
    ]
    if like:
        work = like["batch_size"], like["clients"]
        rows = [r for r in rows if (r["batch_size"], r["clients"]) == work]
    compared = [row for row in rows if not row.get("searched")]
    return min(
        compared or rows, key=lambda row: _cost(row, result), default=None
    )


def _cost(row: SettingRow, result: ThreadsResult) -> float:
    return cost_of(row, by_throughput=result["objective"] == "throughput")


def gain(row: SettingRow, over: SettingRow, result: ThreadsResult) -> float:
    return _cost(over, result) / _cost(row, result)


def show_gain(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.2g}"


def _about_speed(best: SettingRow, result: ThreadsResult) -> str:
    speed = f"It takes {show_ms(best['median_ms'] or 0)}"
    if result["objective"] == "throughput":
        speed = f"It does {best['throughput']:,.1f} samples a second"
    gains = []
    for variant, name in (
        (Variant.GRAPH, "the graph"),
        (Variant.PREDICT, "predict"),
    ):
        other = fastest_of(variant, result, like=best)
        if other and variant is not variant_of(best):
            factor = show_gain(gain(best, other, result))
            gains.append(f"{factor} times as fast as {name}")
    return f"{speed}: {', and '.join(gains)}." if gains else f"{speed}."


def _evidence(row: SettingRow, result: ThreadsResult) -> str:
    """Such as 'an error of 0.01 on 64 samples, and the same top-1 on 98%'."""
    inputs = how_many(row.get("judged_samples", 1), "sample")
    if not result["samples"]:
        inputs = "made-up inputs"
    words = f"an error of {show_error(row['output_error'])} on {inputs}"
    if (share := row["top1_agreement"]) is not None:
        words += f", and the same top-1 on {show_top1(share)}"
    return words


def _rounded_up(error: float) -> str:
    step = 10.0 ** (math.floor(math.log10(error)) - 1)
    return show_error(step * (math.floor(error / step) + 1))


def _about_a_faster_one(
    row: SettingRow, best: SettingRow, result: ThreadsResult
) -> str:
    factor = show_gain(gain(row, best, result))
    start = f"{row['variant']} would be {factor} times as fast as that"
    error = row["output_error"]
    if error is None:
        return f"{start}, but {row['output_problem']}."
    advice = (
        "It is lossy, so only varied --samples, on real weights, can admit it."
    )
    if error >= _WRONG:
        advice = "Those are other answers."
    elif row["excluded"] == "differs":
        advice = f"--max_error {_rounded_up(error)} admits it."
    return f"{start}, with {_evidence(row, result)}. {advice}"


def _about_variants(best: SettingRow, result: ThreadsResult) -> list[str]:
    sentences = [_about_speed(best, result)]
    if best["output_error"] is None:
        sentences.append(f"No variant can be judged: {best['output_problem']}.")
        return sentences
    if variant_of(best) is not Variant.GRAPH:
        sentences.append(f"Against the graph it has {_evidence(best, result)}.")
    for variant in Variant:
        row = fastest_of(variant, result, like=best)
        if row and "excluded" in row and gain(row, best, result) >= _LEAST_GAIN:
            sentences.append(_about_a_faster_one(row, best, result))
    return sentences


def _about_saving(result: ThreadsResult) -> list[str]:
    if "saved" not in result:
        return []
    saved = result["saved"]
    row = result["results"][saved["row"]]
    kind = "a TFLite file" if is_lite(row, result) else "a SavedModel"
    return [
        f"Wrote {row['variant']} to {saved['path']}, {kind}. Read back, it has "
        f"an error of {show_error(saved['output_error'])}."
    ]


def failures(result: ThreadsResult) -> list[str]:
    """Why each variant but the graph has rows without figures."""
    sentences = [
        f"{row['variant']} failed: {without_advice(row['error']).rstrip('.')}."
        for row in result["results"]
        if row["error"] and has_variants(result) and row["variant"] != "graph"
    ]
    return list(dict.fromkeys(sentences))


def caveats(result: ThreadsResult) -> list[str]:
    if Completeness.of(result).time:
        return []
    return ["The figures are partial: stand-ins ran for some layers."]


def recommends(result: ThreadsResult) -> bool:
    """Was one setting chosen over others?"""
    had_choice = len(result["results"]) > 1 or result["tuned"]
    return bool(had_choice and result["best"] and not result["busy"])


def _about_the_best(result: ThreadsResult) -> list[str]:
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
    if has_variants(result):
        sentences += _about_variants(best, result)
    sentences += _about_the_others(result)
    if result["tuned"]:
        sentences.append(_what_tuning_found(result))
    return sentences


def findings(result: ThreadsResult) -> list[str]:
    return _about_the_best(result) + _about_saving(result)
