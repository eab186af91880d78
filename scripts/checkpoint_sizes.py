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
  checkpoint_sizes.py ckpt-1000 --diff ckpt-2000
"""

import dataclasses
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence

from absl import flags

try:
    from tfgauge.base import cli, files, shared_flags, tf_logs
    from tfgauge.base.errors import UserError, name_a_few
    from tfgauge.checkpoints import locate, roles
    from tfgauge.checkpoints.opening import open_store
    from tfgauge.checkpoints.store import Store, Tensor
    from tfgauge.results import json_files
    from tfgauge.results.common_keys import new_result
    from tfgauge.results.sizes_keys import (
        CheckedFile,
        ScopeRow,
        SizesResult,
        TensorRow,
    )
    from tfgauge.sizes import (
        large_constants,
        sizes_report,
        tensor_diff,
        tensor_stats,
    )
    from tfgauge.sizes.sizes_report import title_of
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

MOST_PROBLEMS_AS_WARNINGS = 20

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
flags.DEFINE_integer(
    "depth",
    None,
    "Add up by scope, to this depth.",
    lower_bound=1,
    flag_values=FLAGS,
)
flags.DEFINE_integer(
    "top", None, "Show only the largest rows.", lower_bound=1, flag_values=FLAGS
)
flags.DEFINE_multi_string(
    "include", [], "Only names that contain this regex.", flag_values=FLAGS
)
flags.DEFINE_multi_string(
    "exclude", [], "No names that contain this regex.", flag_values=FLAGS
)
shared_flags.define_format(FLAGS, ["text", "markdown", "csv"])
shared_flags.define_json(FLAGS)
shared_flags.define_tf_logs(FLAGS)


@dataclasses.dataclass
class Listing:
    """The selected tensors of one file, largest first."""

    store: Store
    rows: list[TensorRow]


def matches(tensor: Tensor, regexes: list[str]) -> bool:
    names = [tensor.name, tensor.label] if tensor.label else [tensor.name]
    try:
        return any(
            re.search(regex, name) for regex in regexes for name in names
        )
    except re.error as error:
        raise UserError(f"{error.pattern!r} is no regex: {error}.") from None


def select(store: Store) -> list[Tensor]:
    """The tensors that --include and --exclude leave, largest first."""
    tensors = list(store.tensors.values())
    if include := FLAGS.include:
        tensors = [tensor for tensor in tensors if matches(tensor, include)]
    if exclude := FLAGS.exclude:
        tensors = [tensor for tensor in tensors if not matches(tensor, exclude)]
    return sorted(tensors, key=lambda tensor: (-tensor.bytes, tensor.name))


def row_of(tensor: Tensor) -> TensorRow:
    return {
        "name": tensor.name,
        "variable": tensor.label or None,
        "dtype": tensor.dtype,
        "shape": list(tensor.shape),
        "bytes": tensor.bytes,
        "role": tensor.role,
    }


def list_tensors(path: str) -> Listing:
    """Open a file, and read its data too if the flags ask for that."""
    store = open_store(path)
    tensors = select(store)
    if store.tensors and not tensors:
        raise UserError(f"--include and --exclude match none of {store.path}.")
    rows = [row_of(tensor) for tensor in tensors]
    if FLAGS.stats or FLAGS.check:
        if store.why_absent:
            raise UserError(f"Cannot read the data: {store.why_absent}.")
        readings = tensor_stats.read_all(store, tensors)
        for row, reading in zip(rows, readings, strict=True):
            row["stats"] = reading.stats
            if reading.damage is not None:
                row["damage"] = reading.damage
    return Listing(store, rows)


def problems_in(listing: Listing) -> list[str]:
    problems = []
    for row in listing.rows:
        stats = row.get("stats")
        if "damage" in row:
            problems.append(f"{title_of(row)} is damaged: {row['damage']}")
        elif stats and (stats["nan"] or stats["inf"]):
            problems.append(
                f"{title_of(row)} has {stats['nan']} NaN and {stats['inf']} Inf"
            )
    return problems


def check_folder(folder: str, newest: str) -> tuple[Listing, list[CheckedFile]]:
    """Check a folder's checkpoints from the newest back to the last clean one.

    The listing is of the newest. If that can't be opened, as when a save was
    cut short, it is of the clean one.
    """
    paths = locate.weight_files_in(folder)
    older = paths[: paths.index(newest)] if newest in paths else []
    checked: list[CheckedFile] = []
    shown = None
    for path in [newest, *reversed(older)]:
        try:
            listing = list_tensors(path)
        except UserError as error:
            checked.append({"path": path, "problems": [str(error).rstrip(".")]})
            continue
        problems = problems_in(listing)
        checked.append({"path": path, "problems": problems})
        if shown is None and (path == newest or not problems):
            shown = listing
        if not problems:
            break
    if shown is None:
        raise UserError(checked[0]["problems"][0] + ".")
    return shown, checked


def warnings_about(store: Store) -> list[str]:
    found = list(store.warnings)
    if store.why_absent:
        found.append(f"Only the index was read: {store.why_absent}.")
    if store.cut_off:
        names = name_a_few(sorted(store.cut_off))
        found.append(f"The data is cut off, in {names}.")
    return found + large_constants.bloat_warnings(store.path + ".meta")


def sum_by_scope(rows: list[TensorRow], depth: int) -> list[ScopeRow]:
    scopes: dict[str, ScopeRow] = {}
    for row in rows:
        path = row["name"].partition("/.ATTRIBUTES")[0]
        if row["variable"] and re.fullmatch(r"\w*variables/\d+", path):
            path = row["variable"]  # the key is only a place in a list
        name = "/".join(path.split("/")[:depth])
        if name not in scopes:
            scopes[name] = {"name": name, "bytes": 0, "tensors": 0}
        scopes[name]["bytes"] += row["bytes"]
        scopes[name]["tensors"] += 1
    return sorted(scopes.values(), key=lambda scope: -scope["bytes"])


def make_result(listing: Listing, notes: list[str]) -> SizesResult:
    """The sums by role and dtype are always of the whole file."""
    store = listing.store
    by_role: dict[str, int] = dict.fromkeys(roles.ROLES, 0)
    by_dtype: Counter[str] = Counter()
    for tensor in store.tensors.values():
        by_role[tensor.role] += tensor.bytes
        by_dtype[tensor.dtype] += tensor.bytes
    is_whole = not store.why_absent and not store.cut_off
    by_role["overhead"] = store.disk_bytes - by_dtype.total() if is_whole else 0

    result: SizesResult = {
        **new_result(
            "checkpoint_sizes", store.path, notes + warnings_about(store)
        ),
        "model_format": store.format,
        "tensor_count": len(store.tensors),
        "total_bytes": sum(row["bytes"] for row in listing.rows),
        "disk_bytes": store.disk_bytes if is_whole else None,
        "inference_bytes": by_role["weights"],
        "roles_from": store.roles_from,
        "bytes_by_role": by_role,
        "bytes_by_dtype": dict(by_dtype.most_common()),
        "tensors": listing.rows,
    }
    if store.other_parts:
        result["overhead_by_kind"] = store.other_parts
    if FLAGS.depth:
        result["scopes"] = sum_by_scope(listing.rows, FLAGS.depth)[: FLAGS.top]
    else:
        result["tensors"] = listing.rows[: FLAGS.top]
    return result


def add_diff(result: SizesResult, old: Store, new: Store) -> None:
    if old.tensors.keys().isdisjoint(new.tensors):
        result["warnings"].append(
            "The two have no name in common. Formats name their tensors "
            "differently, so compare files of one format."
        )
    names = [tensor.name for tensor in select(old) + select(new)]
    result["other"] = new.path
    result["diff"] = tensor_diff.diff(old, new, dict.fromkeys(names))


def the_one_path(paths: list[str]) -> str:
    if FLAGS.name:
        paths = [*paths, files.tidy(FLAGS.name)]
    if len(paths) != 1 or not paths[0]:
        raise UserError("Pass one checkpoint, as PATH or -n PATH. See --help.")
    return paths[0]


def explain_checkpoint(paths: list[str]) -> int:
    path = the_one_path(paths)
    if not FLAGS.tf_logs:
        tf_logs.silence()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we thread by piece

    notes: list[str] = []
    source = locate.find_weights(path, notes)
    inputs = locate.companions(source)
    other = None
    if FLAGS.diff:
        other = locate.find_weights(files.tidy(FLAGS.diff), notes)
        inputs += locate.companions(other)
    files.check_outputs([FLAGS.json], inputs)

    if FLAGS.check and files.is_dir(path):
        listing, checked = check_folder(path, source)
    else:
        listing = list_tensors(source)
        checked = [{"path": source, "problems": problems_in(listing)}]
    problems = checked[0]["problems"]
    notes += [f"{text}." for text in problems[:MOST_PROBLEMS_AS_WARNINGS]]

    result = make_result(listing, notes)
    if FLAGS.check:
        result["checked"] = checked
    if other:
        add_diff(result, listing.store, open_store(other))
    report = ""
    if FLAGS.json != "-":  # which takes its place; a long one is slow to make
        report = sizes_report.report(result, FLAGS.format, FLAGS.stats)
    json_files.emit(result, report, FLAGS.json)

    if FLAGS.check:
        return cli.CHECK_FAILED if problems else cli.DONE
    is_damaged = any("damage" in row for row in listing.rows)
    return cli.BAD_INPUT if is_damaged else cli.DONE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return cli.run(explain_checkpoint, FLAGS, __doc__, argv, guard=True)


if __name__ == "__main__":
    sys.exit(main())
