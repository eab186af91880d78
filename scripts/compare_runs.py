#!/usr/bin/env python3
"""What changed between two results, and whether it is over budget.

Usage: compare_runs.py OLD.json NEW.json [flags]

The files come from --json in model_prof, checkpoint_sizes, cost_analysis or
thread_bench. The exit status is 1 if a budget is broken or can't be judged
fairly.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  compare_runs.py main.json branch.json
  compare_runs.py main.json branch.json --format markdown \\
      --max_increase macs=5% params=0 bytes=1MiB latency=10%
"""

import math
import re
import statistics
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from absl import flags

try:
    from tfgauge.base import cli, files, tables
    from tfgauge.base.console import printable
    from tfgauge.base.errors import UserError, did_you_mean
    from tfgauge.base.statistics import estimate_ratio
    from tfgauge.base.units import parse_size
    from tfgauge.compare import matching
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import Result, new_result
    from tfgauge.results.threads_keys import setting_label
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

METRICS = ("macs", "flops", "params", "trainable_params", "bytes", "latency")
# What separate processes differ by however long each is timed. The probe
# corrects less of it in a model of under STEADY_MS.
BIAS, SHORT_BIAS, STEADY_MS = 1.08, 1.2, 20
BLOCKS = 5
Row = dict[str, Any]

FLAGS = flags.FlagValues()
on: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_multi_string(
    "max_increase",
    [],
    "Budgets, as in macs=5% params=0 bytes=1MiB latency=2ms. For "
    f"{', '.join(METRICS)}.",
    **on,
)
flags.DEFINE_enum(
    "format", "text", ["text", "markdown"], "The report's format.", **on
)
flags.DEFINE_integer(
    "top", 10, "How many changed layers or tensors to list.", 0, **on
)
flags.DEFINE_string(
    "json",
    None,
    "Write the comparison as JSON too; - prints it in place of the text.",
    **on,
)


def allowance(metric: str, text: str, old: float) -> Fraction:
    """How much a metric may grow, in its own unit."""
    if metric == "bytes" and not text.endswith("%"):
        return Fraction(parse_size(text))
    units = (
        {"ms": 1, "s": 1000}
        if metric == "latency"
        else {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}
    )
    match = re.fullmatch(r"\+?(\d+\.?\d*|\.\d+) *(\w*|%)", text)
    if not match or (match[2] not in (*units, "%") and float(match[1])):
        raise UserError(
            f"--max_increase {metric}={text}: write it as 5% or "
            f"2{list(units)[-1]}."
        )
    scale = Fraction(old) / 100 if match[2] == "%" else units.get(match[2], 1)
    return Fraction(match[1]) * scale


def budgets() -> dict[str, str]:
    found = {}
    for spec in (
        s
        for text in FLAGS.max_increase
        for s in re.split(r"[, ]+(?=\w+=)", text)
    ):
        metric, equals, text = (part.strip() for part in spec.partition("="))
        if metric not in METRICS or not equals:
            raise UserError(
                f"--max_increase {spec}: write NAME=LIMIT, where NAME is one "
                f"of {', '.join(METRICS)}.{did_you_mean(metric, METRICS)}"
            )
        allowance(metric, text, 1)
        found[metric] = text
    return found


def counts(result: Result) -> dict[str, int]:
    """The exact figures of a result, by metric."""
    found = {}
    if result["tool"] == "model_prof":
        found = {key: result["totals"][key] for key in METRICS[:4]}
        found["bytes"] = result.get("weight_bytes")
    elif result["tool"] == "cost_analysis":
        found["flops"] = result.get("rewrite", {}).get("after", {}).get("flops")
        found["bytes"] = result.get("peak_bytes")
    elif result["tool"] == "checkpoint_sizes":
        rows = result["tensors"]
        found["bytes"] = sum(
            n
            for role, n in result["bytes_by_role"].items()
            if role != "overhead"
        )
        if len(rows) >= result.get("tensor_count", 0):  # not narrowed
            found["bytes"] = sum(row["bytes"] for row in rows)
            found["params"] = sum(
                math.prod(r["shape"]) for r in rows if r["role"] == "weights"
            )
    return {key: value for key, value in found.items() if value is not None}


def timings(result: Result) -> dict[str, Row]:
    """The raw samples of a result, by what they are of."""
    if result["tool"] != "thread_bench":
        return (
            {"latency": result["latency_ms"]}
            if result.get("latency_ms")
            else {}
        )
    return {
        f"latency ({setting_label(row)})": row
        for row in result["results"]
        if row.get("samples_ms") and not row.get("searched")
    }


def parts(result: Result) -> tuple[list[str], list[Row]]:
    """The figures that a result's layers, ops or tensors have, and those
    rows."""
    if result["tool"] == "model_prof":
        return ["macs", "flops", "params"], result.get("layers") or result[
            "ops"
        ]
    if result["tool"] == "cost_analysis":
        return ["flops", "bytes"], result.get("ops", [])
    return ["bytes"], result.get("tensors", [])


def unfair(old: Result, new: Result) -> list[str]:
    found = [
        f"The {side} result is partial."
        for side, result in (("old", old), ("new", new))
        if result.get("uncounted")
        or result.get("partial")
        or result.get("unsized")
    ]
    a, b = old.get("inputs", {}), new.get("inputs", {})
    skip = int(old["tool"] == "thread_bench")  # there, batches are settings
    x, y = (
        {k: str(shape[skip:]) for k, shape in side.items()} for side in (a, b)
    )
    renamed = x.keys() != y.keys() and sorted(x.values()) == sorted(y.values())
    if x != y and not renamed:
        found.append(f"The input shapes differ: {a} against {b}.")
    return found


def elsewhere(old: Result, new: Result) -> str:
    """Why the timings can't be gated, if they can't."""
    hardware = [
        {
            k: v
            for k, v in r["machine"].items()
            if k not in ("python", "tensorflow")
        }
        for r in (old, new)
    ]
    if hardware[0] != hardware[1]:
        return "different machines"
    return (
        "different thread settings"
        if old.get("threads") != new.get("threads")
        else ""
    )


def steady(timing: Row) -> list[float]:
    """Samples over their probes, as the medians of a few stretches of time."""
    pairs = zip(timing["samples_ms"], timing["probe_ms"], strict=True)
    ratios = [sample / probe for sample, probe in pairs]
    count = min(BLOCKS, len(ratios))
    edges = [len(ratios) * i // count for i in range(count + 1)]
    return [
        statistics.median(ratios[a:b])
        for a, b in zip(edges, edges[1:], strict=False)
    ]


def judge_count(metric: str, old: int, new: int, budget: str | None) -> Row:
    row = {
        "metric": metric,
        "old": old,
        "new": new,
        "budget": budget,
        "verdict": "",
    }
    row["change"] = new / old - 1 if old else None
    if budget is not None:
        row["verdict"] = (
            "over budget"
            if new - old > allowance(metric, budget, old)
            else "ok"
        )
    return row


def judge_timing(
    metric: str, old: Row, new: Row, budget: str | None, why_not: str
) -> Row:
    before, after = (
        float(statistics.median(side["samples_ms"])) for side in (old, new)
    )
    row = {
        "metric": metric,
        "old": before,
        "new": after,
        "budget": budget,
        "verdict": "",
    }
    if why_not:
        return row | {
            "change": after / before - 1,
            "verdict": f"not gated: {why_not}",
        }
    factor, noise = estimate_ratio(steady(new), steady(old), confidence=0.95)
    noise = max(noise, BIAS if before >= STEADY_MS else SHORT_BIAS)
    if budget is not None:
        limit = 1 + allowance("latency", budget, before) / Fraction(before)
        row["verdict"] = "ok" if factor <= limit else "inconclusive"
        if factor / noise > limit:
            row["verdict"] = "over budget"
    return row | {"change": factor - 1, "noise": noise - 1}


def causes(old: Result, new: Result) -> list[Row]:
    """The layers or tensors that differ, largest change first."""
    (keys, before), (_, after) = parts(old), parts(new)
    found = []
    for a, b in matching.pair(before, after, keys):
        changes = {key: b.get(key, 0) - a.get(key, 0) for key in keys}
        if any(changes.values()):
            kind = "changed" if a and b else "added" if b else "removed"
            found.append(
                {
                    "name": (b or a)["name"],
                    "old_name": a.get("name"),
                    "kind": kind,
                    **changes,
                }
            )
    return sorted(found, key=lambda row: [-abs(row[key]) for key in keys])


def compare(old: Result, new: Result, limits: dict[str, str]) -> Result:
    (a, b), (x, y) = map(counts, (old, new)), map(timings, (old, new))
    rows = [judge_count(k, a[k], b[k], limits.get(k)) for k in a if k in b]
    why_not = elsewhere(old, new)
    rows += [
        judge_timing(k, x[k], y[k], limits.get("latency"), why_not)
        for k in x
        if k in y
    ]
    if absent := limits.keys() - {row["metric"].split()[0] for row in rows}:
        raise UserError(
            f"There is a budget for {min(absent)}, which these {new['tool']} "
            "results "
            "do not both have. (Latency needs --print-timing in model_prof, "
            "and "
            "the same settings in thread_bench; bytes need --memory_report in "
            "cost_analysis.)"
        )
    reasons = unfair(old, new)
    for row in rows if reasons else ():
        row["verdict"] = row["verdict"] and "not comparable"
    notes = [f"Not a fair comparison. {reason}" for reason in reasons]
    if len(old.get("outputs", [])) != len(new.get("outputs", [])):
        notes.append("The two results compute a different number of outputs.")
    failed = any(
        row["verdict"] in ("over budget", "not comparable")
        and row["budget"] is not None
        for row in rows
    )
    return {
        **new_result("compare_runs", new["model"], notes),
        "old_model": old["model"],
        "passed": not failed,
        "metrics": rows,
        "changes": causes(old, new),
    }


def report(result: Result) -> str:
    rows = []
    for row in result["metrics"]:
        change = "-" if row["change"] is None else f"{row['change']:+.2%}"
        if "noise" in row:
            change += (
                f" (noise {row['noise']:.0%})"
                if row["noise"] < 10
                else " (too few runs)"
            )
        unit = " ms" if row["metric"].startswith("latency") else ""
        rows.append(
            [
                row["metric"] + unit,
                row["old"],
                row["new"],
                change,
                row["budget"] or "",
                row["verdict"],
            ]
        )
    header = ["Metric", "Old", "New", "Change", "Budget", "Verdict"]
    escape = tables.escape_markdown if FLAGS.format == "markdown" else printable
    blocks = [escape(f"{result['old_model']} to {result['model']}")]
    blocks += map(escape, result["warnings"])
    blocks.append(tables.render(header, rows, FLAGS.format, left=(0, 5)))
    if changes := result["changes"][: FLAGS.top or None]:
        keys = list(changes[0])[3:]
        cells = [
            [c["name"], c["kind"], *(f"{c[k]:+,}" for k in keys)]
            for c in changes
        ]
        title = f"Cause ({len(changes)} of {len(result['changes'])})"
        blocks.append(
            tables.render([title, "How", *keys], cells, FLAGS.format, (0, 1))
        )
    if FLAGS.max_increase:
        unsure = any(
            r["verdict"] != "ok" and r["budget"] for r in result["metrics"]
        )
        passed = (
            "No budget is shown to be broken." if unsure else "Within budget."
        )
        blocks.append(passed if result["passed"] else "Failed.")
    return "\n\n".join(blocks)


def gate(paths: list[str]) -> int:
    if len(paths) != 2:
        raise UserError("Pass two results: OLD.json NEW.json. See --help.")
    limits = budgets()
    files.check_outputs([FLAGS.json], paths)
    old, new = map(json_files.load_result, paths)
    if old["tool"] != new["tool"]:
        raise UserError(
            f"{paths[0]} is from {old['tool']} and {paths[1]} from "
            f"{new['tool']}. Compare results of one tool."
        )
    with json_files.reading(" or ".join(paths)):
        result = compare(old, new, limits)
        text = report(result)
    json_files.emit(result, text, FLAGS.json)
    return int(not result["passed"])


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(gate, FLAGS, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
