#!/usr/bin/env python3
"""What a checkpoint holds: why it is so big, is it broken, what changed.

Usage: checkpoint_sizes.py PATH [flags]

PATH is a checkpoint (any of its files, or its folder), a SavedModel, a frozen
graph, a Keras file, a TFLite file or an .npz. It is only ever read. "Mb" means
MiB.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  checkpoint_sizes.py -n model.ckpt -stats 1
  checkpoint_sizes.py model.keras --depth 2 --top 10
  checkpoint_sizes.py train_dir/ --check
  checkpoint_sizes.py train_dir/ --all --check -stats 1
  checkpoint_sizes.py ckpt-1000 --diff ckpt-2000
  checkpoint_sizes.py model.keras --save_inference small.keras
"""

import os
import sys
from collections.abc import Sequence

from absl import flags

try:
    from tfgauge.base import cli, console, files, tables, tf_logs
    from tfgauge.base.errors import UserError
    from tfgauge.commands.sizes import listing, sizes_report, sizes_result
    from tfgauge.commands.sizes.listing import Listing, Selection
    from tfgauge.core import results
    from tfgauge.core.result_keys import (
        CheckedFile,
        CheckpointRow,
        SizesResult,
        has_failed,
    )
    from tfgauge.readers import locate, run_folders
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

# The code for --all, --diff and --save_inference is imported where it is used,
# since a plain listing spends most of its time on imports.


FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "name",
    None,
    "The checkpoint, in place of PATH.",
    short_name="n",
    flag_values=FLAGS,
)
flags.DEFINE_bool(
    "stats", False, "Read the data, and show its statistics.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "check",
    False,
    "Exit with 1 on NaN, Inf or damage. In a folder, find the last clean "
    "checkpoint.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "diff", None, "Say what changed from PATH to this one.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "all", False, "A row for each checkpoint of the folder.", flag_values=FLAGS
)
flags.DEFINE_string(
    "save_inference",
    None,
    "Write a copy here, without the optimizer's state.",
    flag_values=FLAGS,
)
flags.DEFINE_integer(
    "depth",
    None,
    "Add up by scope, to this depth.",
    lower_bound=1,
    flag_values=FLAGS,
)
flags.DEFINE_integer(
    "top",
    None,
    "Show only so many of each list.",
    lower_bound=1,
    flag_values=FLAGS,
)
flags.DEFINE_multi_string(
    "include", [], "Only names that contain this regex.", flag_values=FLAGS
)
flags.DEFINE_multi_string(
    "exclude", [], "No names that contain this regex.", flag_values=FLAGS
)
cli.define_format(FLAGS, ["text", "markdown", "csv"])
cli.define_json(FLAGS)
cli.define_tf_logs(FLAGS)


def selection() -> Selection:
    return Selection(FLAGS.include, FLAGS.exclude)


def list_tensors(source: str, given: str) -> Listing:
    """Open a checkpoint, and read its data too if the flags ask for that."""
    store = listing.open_whole(source, given)
    reads_data = FLAGS.stats or FLAGS.check or bool(FLAGS.save_inference)
    return listing.list_tensors(store, selection(), reads_data)


def make_result(
    listed: Listing, given: str, notes: list[str], problems: list[str]
) -> SizesResult:
    notes = notes + sizes_result.as_warnings(problems, FLAGS.top)
    view = sizes_result.View(FLAGS.depth, FLAGS.top, FLAGS.stats or FLAGS.check)
    return sizes_result.make_result(listed, given, notes, view)


def status_of_check(checked: Sequence[CheckedFile | CheckpointRow]) -> int:
    if any(map(has_failed, checked)):
        return cli.CHECK_FAILED
    is_unknown = any("not_read" in each for each in checked)
    return cli.BAD_INPUT if is_unknown else cli.DONE


def examine(path: str) -> tuple[SizesResult, int]:
    """The result for one checkpoint, and the exit status."""
    notes: list[str] = []
    other = None
    if FLAGS.diff:
        other = run_folders.find_weights(files.tidy(FLAGS.diff), notes)

    checked: list[CheckedFile] = []
    if FLAGS.check and locate.is_folder(path):
        from tfgauge.commands.sizes import whole_run

        listed, checked = whole_run.check_folder(path, selection())
    else:
        listed = list_tensors(run_folders.find_weights(path, notes), path)
        if FLAGS.check or FLAGS.stats:
            checked = [listing.check(listed)]
    problems = checked[0]["problems"] if checked else []

    result = make_result(listed, path, notes, problems)
    if FLAGS.check:
        result["checked"] = checked
    if other:
        new = listing.open_whole(other, files.tidy(FLAGS.diff))
        sizes_result.add_diff(result, listed.store, new, selection())
    if FLAGS.check:
        return result, status_of_check(checked[:1])
    return result, cli.BAD_INPUT if listing.damage_in(listed) else cli.DONE


def explain_checkpoint(path: str) -> int:
    result, status = examine(path)
    report = ""
    # With --json -, the report is not printed, and a long one is slow to make.
    if FLAGS.json != "-":
        report = sizes_report.report(
            result, FLAGS.format, FLAGS.stats, FLAGS.top
        )
        if FLAGS.format == "csv" and locate.is_folder(path):
            console.note(
                "\n".join(sizes_report.source_lines(result)), keep="\n"
            )
    results.emit(result, report, FLAGS.json)
    return status


def refuse_beside(flag: str, others: list[str]) -> None:
    for other in others:
        if FLAGS[other].value:
            raise UserError(f"--{flag} does not go with --{other}.")


def explain_run(path: str) -> int:
    from tfgauge.commands.sizes import run_report, whole_run

    refuse_beside("all", ["diff", "depth", "save_inference"])
    folder = path
    if not locate.is_folder(path):
        folder = os.path.dirname(run_folders.find_weights(path, [])) or "."
    result = whole_run.make_result(
        folder, selection(), FLAGS.check, FLAGS.stats
    )
    report = run_report.report(result, FLAGS.format, FLAGS.top, FLAGS.check)
    results.emit(result, report, FLAGS.json)
    rows = result["checkpoints"]
    if FLAGS.check:
        return status_of_check(rows)
    is_unread = any(row["is_damaged"] or "not_read" in row for row in rows)
    return cli.BAD_INPUT if is_unread else cli.DONE


def save_inference(path: str) -> int:
    from tfgauge.commands.sizes import copying

    refuse_beside(
        "save_inference",
        ["diff", "include", "exclude", "check", "stats", "depth"],
    )
    target = files.tidy(FLAGS.save_inference)
    notes: list[str] = []
    if locate.is_folder(path):  # no older checkpoint may stand in for this one
        run_folders.find_weights(run_folders.undisputed_newest(path), [])
    source = run_folders.find_weights(path, notes)
    copying.check_target(source, path, target, FLAGS.json)
    listed = list_tensors(source, path)
    problems = listing.check(listed)["problems"]
    if damage := listing.damage_in(listed):
        raise UserError(f"{source} was not copied: {damage[0]}.")
    result = make_result(listed, path, notes, problems)
    result["saved"] = copying.save(listed.store, target)
    lines = copying.report_lines(listed.store, result["saved"], FLAGS.top)
    lines += sizes_report.source_lines(result)
    results.emit(result, tables.paragraph(lines, FLAGS.format), FLAGS.json)
    return cli.DONE


def explain(paths: list[str]) -> int:
    if FLAGS.name:
        paths = [*paths, files.tidy(FLAGS.name)]
    if len(paths) != 1 or not paths[0]:
        raise UserError("Pass one checkpoint, as PATH or -n PATH. See --help.")
    if not FLAGS.tf_logs:
        tf_logs.silence()
    # Tensors are read on all cores already, so numpy needs no threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if FLAGS.all:
        return explain_run(paths[0])
    if FLAGS.save_inference is not None:
        return save_inference(paths[0])
    return explain_checkpoint(paths[0])


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return cli.run(explain, FLAGS, __doc__, argv, guard=True)


if __name__ == "__main__":
    sys.exit(main())
