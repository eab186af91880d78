#!/usr/bin/env python3
"""One page of pictures from JSON results. It opens offline and can be mailed.

Usage: html_report.py RESULT.json... -o report.html

The files come from --json in model_prof, checkpoint_sizes, cost_analysis or
thread_bench.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  html_report.py prof.json -o report.html
  html_report.py prof.json sizes.json cost.json threads.json --title ResNet-50
"""

import html
import json
import pkgutil
import re
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

try:
    from tfgauge import page
    from tfgauge.base import cli, console, files
    from tfgauge.base.errors import UserError
    from tfgauge.base.units import show_count, show_size
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import Result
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

Row = dict[str, Any]

FLAGS = flags.FlagValues()
on: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string(
    "output", "report.html", "The page to write.", short_name="o", **on
)
flags.DEFINE_string(
    "title", None, "Its title (the first result's model).", **on
)


def pick(rows: list[Row], keys: str) -> list[Row]:
    """Only what the page draws, which keeps it small."""
    return [
        {key: row[key] for key in keys.split() if row.get(key)} for row in rows
    ]


def model_prof(result: Result) -> Row:
    totals, least = (
        result["totals"],
        "at least " * bool(result.get("uncounted")),
    )
    figures = {
        "MACs": least + show_count(totals["macs"]),
        "FLOPs": least + show_count(totals["flops"]),
        "Params": show_count(totals["params"]),
    }
    if latency := result.get("latency_ms"):
        figures["Latency"] = f"{latency['median']:.2f} ms"
    keys = "name macs flops params output_bytes time_us"
    ops = pick(result["ops"], f"{keys} layer type")
    return {
        "figures": figures,
        "ops": ops,
        "layers": pick(result.get("layers") or ops, keys),
    }


def checkpoint_sizes(result: Result) -> Row:
    by_role, tensors = (
        result["bytes_by_role"],
        pick(result["tensors"], "name variable role bytes"),
    )
    for tensor, row in zip(tensors, result["tensors"], strict=True):
        stats = row.get("stats") or {}
        if stats.get("nan") or stats.get("inf"):
            tensor["broken"] = f"{stats['nan']} NaN, {stats['inf']} Inf"
        if row.get("damage"):
            tensor["broken"] = row["damage"]
    figures = {
        "Checkpoint": show_size(sum(by_role.values())),
        "For inference": show_size(by_role.get("weights", 0)),
    }
    if broken := sum("broken" in tensor for tensor in tensors):
        figures["Broken tensors"] = str(broken)
    checked = any("stats" in row for row in result["tensors"])
    return {
        "figures": figures,
        "tensors": tensors,
        "roles": by_role,
        "checked": checked,
    }


def cost_analysis(result: Result) -> Row:
    least = "at least " * bool(result.get("partial"))
    figures = {"Predicted": f"{least}{result['predicted_ms']:.2f} ms"}
    if result["measured_ms"] is not None:
        figures["Measured"] = f"{result['measured_ms']:.2f} ms"
    if "peak_bytes" in result:
        figures["Peak memory"] = "at least " * bool(
            result.get("unsized")
        ) + show_size(result["peak_bytes"])
    if "max_batch_size" in result:
        figures["Largest batch"] = f"{result['max_batch_size']:,}"
    working = [
        op for op in result.get("ops", []) if op["flops"] and op["bytes"]
    ]
    return {
        "figures": figures,
        "ops": pick(
            working, "name type flops bytes time_us predicted_us bound"
        ),
        "measured": result["measured_ms"] is not None,
        "roofline": result.get("roofline"),
        "memory": [
            [s["op"], s["bytes"]] for s in result.get("memory_timeline", [])
        ],
        "weights": result.get("peak_by_kind", {}).get("weights", 0),
    }


def thread_bench(result: Result) -> Row:
    best, figures, rows = result["best"], {}, []
    if best:
        figures["Best threads"] = (
            f"inter {best['inter_op_threads']}, intra "
            f"{best['intra_op_threads']}"
        )
        figures["Throughput"] = f"{best['throughput']:,.1f} /s"
    for row in result["results"]:
        label = setting_label(row)
        rows.append(
            {
                **{
                    key: row.get(key)
                    for key in (
                        "median_ms",
                        "p99_ms",
                        "throughput",
                        "tie",
                        "error",
                    )
                },
                "inter": row["inter_op_threads"],
                "intra": row["intra_op_threads"],
                "label": label,
                "group": ", ".join(label.split(", ")[2:]),
                "best": row == best,
            }
        )
    return {"figures": figures, "rows": rows}


def section(path: str) -> Row:
    """What the page needs of one result."""
    result = json_files.load_result(path)
    digest = {
        f.__name__: f
        for f in (model_prof, checkpoint_sizes, cost_analysis, thread_bench)
    }
    with json_files.reading(path):
        facts = [
            f"{name} {shape}"
            for name, shape in result.get("inputs", {}).items()
        ][:4]
        facts.append(
            f"{result['machine'].get('cpu')}, "
            f"{result['machine'].get('cores')} cores"
        )
        about = {
            "tool": result["tool"],
            "model": str(result["model"]),
            "facts": facts,
        }
        about["warnings"] = [str(warning) for warning in result["warnings"]]
        return about | digest[result["tool"]](result)


def page_file(name: str) -> str:
    try:
        return (pkgutil.get_data(page.__name__, name) or b"").decode()
    except OSError:
        raise UserError(
            f"tfgauge/page/{name} is missing. Copy it too."
        ) from None


def write_page(paths: list[str]) -> int:
    if not paths:
        raise UserError("Pass one or more RESULT.json files. See --help.")
    files.check_outputs([FLAGS.output], paths)
    sections = [section(path) for path in paths]
    pieces = {
        "title": html.escape(FLAGS.title or sections[0]["model"]),
        # No "<" is left, so that no name can end the script element.
        "data": json.dumps(sections, separators=(",", ":")).replace(
            "<", "\\u003c"
        ),
        "style": page_file("page.css"),
        "script": page_file("charts.js") + page_file("page.js"),
    }
    text = re.sub(
        r"\{\{(\w+)\}\}", lambda slot: pieces[slot[1]], page_file("page.html")
    )
    if FLAGS.output == "-":
        print(text)
    else:
        files.write(FLAGS.output, text)
        console.say(f"Wrote {FLAGS.output} ({show_size(len(text))}).")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(write_page, FLAGS, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
