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

from absl import flags

try:
    from tfgauge.base import cli, console, outputs
    from tfgauge.base.errors import UserError, name_a_few
    from tfgauge.base.tables import show_size
    from tfgauge.commands.page.subjects import (
        ResultFile,
        Subject,
        section_of,
        subjects_of,
    )
    from tfgauge.core import results
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

# They become one script, which the last one starts.
PAGE_SCRIPTS = [
    "elements.js",
    "keyboard.js",
    "tables.js",
    "bars.js",
    "icicle.js",
    "captions.js",
    "plots.js",
    "roofline.js",
    "memory.js",
    "profile_section.js",
    "sizes_section.js",
    "cost_section.js",
    "threads_section.js",
    "series_sections.js",
    "side_by_side.js",
    "page.js",
]

FLAGS = flags.FlagValues()
outputs.define(
    FLAGS,
    "output",
    outputs.PAGE,
    "The page to write.",
    default="report.html",
    short_name="o",
)
flags.DEFINE_string(
    "title", None, "Its title (the models' names).", flag_values=FLAGS
)


def read_entry(path: str) -> ResultFile:
    result = results.load_result(path, may_be_several=True)
    with results.reading(path):
        return ResultFile(path, result, section_of(result))


def page_file(name: str) -> str:
    try:
        content = pkgutil.get_data("tfgauge.commands.page", f"static/{name}")
    except OSError:
        content = None
    if content is None:
        raise UserError(
            f"tfgauge/commands/page/static/{name} is missing. Copy it too."
        )
    return content.decode()


def make_page(title: str, subjects: list[Subject]) -> str:
    """page.html, with each {{slot}} filled in."""
    data = json.dumps(subjects, separators=(",", ":"))
    slots = {
        "title": html.escape(title),
        # No "<" is left, so that no name can end the script element.
        "data": data.replace("<", "\\u003c"),
        "style": page_file("page.css"),
        "script": "".join(page_file(name) for name in PAGE_SCRIPTS),
    }
    template = page_file("page.html")
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: slots[slot[1]], template)


def write_page(paths: list[str]) -> int:
    if not paths:
        raise UserError("Pass one or more RESULT.json files. See --help.")
    entries = [read_entry(path) for path in paths]
    named = ", ".join(entry.section["model"] for entry in entries)
    models = dict.fromkeys(named.split(", "))  # a table names several
    page = make_page(FLAGS.title or name_a_few(models, 3), subjects_of(entries))
    if FLAGS.output == "-":
        console.write(page + "\n")
    else:
        outputs.write(FLAGS.output, outputs.PAGE, page)
        console.say(f"Wrote {FLAGS.output} ({show_size(len(page))}).")
    return cli.DONE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return cli.run(write_page, FLAGS, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
