#!/usr/bin/env python3
"""What a checkpoint holds: why it is so big, is it broken, what changed.

Usage: checkpoint_sizes.py PATH [flags]

PATH is a checkpoint (any of its files, or its folder), a SavedModel, a frozen
graph, a Keras file or an .npz. It is only ever read. "Mb" means MiB.

To copy it by hand, take this script, common.py and the tfgauge/ folder.

Examples:
  checkpoint_sizes.py -n model.ckpt -stats 1
  checkpoint_sizes.py model.keras --depth 2 --top 10
  checkpoint_sizes.py train_dir/ --check
  checkpoint_sizes.py ckpt-1000 --diff ckpt-2000
"""

import contextlib
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

try:
    from tfgauge.base import cli, console, files, tables, tf_logs
    from tfgauge.base.console import printable
    from tfgauge.base.errors import UserError, name_a_few
    from tfgauge.base.units import show_share, show_size
    from tfgauge.checkpoints import archives, bundle, locate, roles
    from tfgauge.checkpoints.store import Store, Tensor
    from tfgauge.results import json_files as results
    from tfgauge.sizes import tensor_stats
except ImportError as missing:
    if __name__ != "__main__":
        raise
    print(
        f"error: {missing}. Copy common.py and the whole tfgauge/ folder "
        "beside this script.",
        file=sys.stderr,
    )
    sys.exit(2)

MIB = 2**20
BLOAT = 2**17  # bytes from which a constant in a .meta gets a warning
STATS = ("min", "mean", "max", "std", "zeros", "nan", "inf")
Row = dict[str, Any]

FLAGS = flags.FlagValues()
on: dict[str, Any] = {"flag_values": FLAGS}
flags.DEFINE_string(
    "name", None, "The checkpoint, in place of PATH.", short_name="n", **on
)
flags.DEFINE_bool(
    "stats", False, "Read the data, and show its statistics.", **on
)
flags.DEFINE_bool(
    "check",
    False,
    "Exit with 1 on NaN, Inf or damage. In a folder, find the last clean "
    "checkpoint.",
    **on,
)
flags.DEFINE_string(
    "diff", None, "Say what changed from PATH to this one.", **on
)
flags.DEFINE_integer("depth", None, "Add up by scope, to this depth.", 1, **on)
flags.DEFINE_integer("top", None, "Show only the largest rows.", 1, **on)
flags.DEFINE_multi_string(
    "include", [], "Only names that contain this regex.", **on
)
flags.DEFINE_multi_string(
    "exclude", [], "No names that contain this regex.", **on
)
flags.DEFINE_enum(
    "format", "text", ["text", "markdown", "csv"], "The report's format.", **on
)
flags.DEFINE_string(
    "json",
    None,
    "Write the result as JSON too; - prints it in place of the text.",
    **on,
)
flags.DEFINE_bool("tf_logs", False, "Show TensorFlow's own log.", **on)


def selected(store: Store) -> list[Tensor]:
    """The tensors that --include and --exclude leave, largest first."""

    def matches(regexes: list[str], t: Tensor) -> bool:
        return any(
            re.search(r, t.name) or (t.label and re.search(r, t.label))
            for r in regexes
        )

    found = list(store.tensors.values())
    try:
        if include := FLAGS.include:
            found = [t for t in found if matches(include, t)]
        if exclude := FLAGS.exclude:
            found = [t for t in found if not matches(exclude, t)]
    except re.error as error:
        raise UserError(f"{error.pattern!r} is no regex: {error}.") from None
    return sorted(found, key=lambda t: (-t.bytes, t.name))


def describe(store: Store) -> list[Row]:
    """A row for each selected tensor; with its statistics, if they are
    wanted."""
    tensors = selected(store)
    if not tensors:
        raise UserError(f"--include and --exclude match none of {store.path}.")
    rows: list[Row] = [
        {
            "name": t.name,
            "variable": t.label or None,
            "dtype": t.dtype,
            "shape": list(t.shape),
            "bytes": t.bytes,
            "role": t.role,
        }
        for t in tensors
    ]
    if FLAGS.stats or FLAGS.check:
        if store.absent:
            raise UserError(f"Cannot read the data: {store.absent}.")
        with console.progress(
            "Reading", sum(t.bytes for t in tensors)
        ) as advance:
            scanned = tensor_stats.scan(store, tensors, advance)
        rows = [row | scanned[row["name"]] for row in rows]
    return rows


def problems(rows: list[Row]) -> list[str]:
    found = []
    for row in rows:
        stats = row.get("stats") or {}
        if "damage" in row:
            found.append(f"{title(row)} is damaged: {row['damage']}")
        elif stats.get("nan") or stats.get("inf"):
            found.append(
                f"{title(row)} has {stats['nan']} NaN and {stats['inf']} Inf"
            )
    return found


def check_older(folder: str, newest: str) -> list[dict[str, Any]]:
    """Check a folder's earlier checkpoints, back to the last clean one."""
    paths, checked = locate.weight_files_in(folder), []
    for path in reversed(
        paths[: paths.index(newest)] if newest in paths else []
    ):
        try:
            found = problems(describe(archives.open_store(path)))
        except UserError as error:
            found = [str(error).rstrip(".")]
        checked.append({"path": path, "problems": found})
        if not found:
            break
    return checked


def large_constants(meta: bytes) -> Iterator[tuple[int, str]]:
    """The bytes and the name of each large constant in a MetaGraphDef."""

    def field(data: bytes, number: int) -> list[bytes]:
        return [
            v
            for n, v in bundle.fields(data)
            if n == number and isinstance(v, bytes)
        ]

    for graph in field(meta, 2):
        functions = [
            f for library in field(graph, 2) for f in field(library, 1)
        ]
        for node in field(graph, 1) + [
            n for f in functions for n in field(f, 3)
        ]:
            if len(node) >= BLOAT and field(node, 2) == [b"Const"]:
                yield (
                    len(node),
                    b"".join(field(node, 1)).decode(errors="replace"),
                )


def cautions(store: Store) -> list[str]:
    found = list(store.warnings)
    if store.absent:
        found.append(f"Only the index was read: {store.absent}.")
    if cut_off := sorted(getattr(store, "cut_off", ())):
        found.append(f"The data is cut off, in {name_a_few(cut_off)}.")
    meta = store.path + ".meta"
    if files.is_file(meta) and files.size(meta) >= BLOAT:
        with contextlib.suppress(bundle.Damaged):
            for size, name in sorted(large_constants(files.read(meta)))[:-6:-1]:
                found.append(
                    f"{meta} is bloated by the constant {name} "
                    f"({show_size(size)}). "
                    "Feed such a value, or load it from a checkpoint."
                )
    return found


def explain(store: Store, rows: list[Row], notes: list[str]) -> results.Result:
    """The result. The sums by role and dtype are always of the whole file."""
    by_role: dict[str, int] = dict.fromkeys(roles.ROLES, 0)
    by_dtype: Counter[str] = Counter()
    for tensor in store.tensors.values():
        by_role[tensor.role] += tensor.bytes
        by_dtype[tensor.dtype] += tensor.bytes
    whole = not store.absent and not getattr(store, "cut_off", ())
    overhead = store.disk_bytes - by_dtype.total() if whole else 0
    return {
        **results.new("checkpoint_sizes", store.path, notes + cautions(store)),
        "model_format": store.format,
        "tensor_count": len(store.tensors),
        "total_bytes": sum(row["bytes"] for row in rows),
        "disk_bytes": store.disk_bytes if whole else None,
        "inference_bytes": by_role["weights"],
        "bytes_by_role": by_role | {"overhead": overhead},
        "bytes_by_dtype": dict(by_dtype.most_common()),
        "tensors": rows if FLAGS.depth else rows[: FLAGS.top],
    }


def by_scope(rows: list[Row], depth: int) -> list[Row]:
    scopes: dict[str, Row] = {}
    for row in rows:
        path = row["name"].split("/.ATTRIBUTES")[0]
        if row["variable"] and re.fullmatch(r"\w*variables/\d+", path):
            path = row["variable"]  # the key is only a place in a list
        name = "/".join(path.split("/")[:depth])
        scope = scopes.setdefault(
            name, {"name": name, "bytes": 0, "tensors": 0}
        )
        scope["bytes"] += row["bytes"]
        scope["tensors"] += 1
    return sorted(scopes.values(), key=lambda scope: -scope["bytes"])


def title(row: Row) -> str:
    own = row.get("variable")
    return printable(f"{row['name']} ({own})" if own else row["name"])


def original_lines(result: results.Result) -> list[str]:
    """The report of the tool that this one replaces."""
    lines, total = [], 0
    for row in result.get("scopes") or result["tensors"]:
        total += row["bytes"]
        shape = (
            str(row["shape"])
            if "shape" in row
            else f"{row['tensors']} tensor(s)"
        )
        lines.append(
            f"{row['bytes'] / MIB:7.2f} Mb {shape:>20} {total / MIB:12.2f} Mb "
            f"\t {title(row)}"
        )
    lines.append(f"Total size: {result['total_bytes'] / MIB:.2f} Mb")
    if FLAGS.stats:
        lines += ["-" * 49, "Statistics:"]
        for row in result["tensors"]:
            values = [(row["stats"] or {}).get(key) for key in STATS[:3]]
            cells = [
                "-" if v is None else f"{v:.6{'f' if abs(v) < 1e15 else 'e'}}"
                for v in values
            ]
            lines.append(
                f"{cells[0]:>36} {cells[1]:>11} {cells[2]:>11} \t {title(row)}"
            )
    return lines


def row_table(
    result: results.Result, stats: Sequence[str], keys: Sequence[str]
) -> str:
    rows = (
        (result.get("scopes") or result["tensors"])
        if keys
        else result["tensors"]
    )
    keys = [key for key in keys if key in rows[0]]
    stats = stats if "stats" in rows[0] else ()
    cells = []
    for row in rows:
        values = [(row["stats"] or {}).get(key) for key in stats]
        if FLAGS.format != "csv":
            values = [f"{v:.6g}" if isinstance(v, float) else v for v in values]
        own = [str(row[key]) if key == "shape" else row[key] for key in keys]
        cells.append([row["name"] if keys else title(row), *own, *values])
    words = [
        0,
        *(
            i + 1
            for i, key in enumerate(keys)
            if key not in ("bytes", "tensors")
        ),
    ]
    return tables.render(["name", *keys, *stats], cells, FLAGS.format, words)


def breakdown(result: results.Result) -> list[str]:
    by_role = result["bytes_by_role"]
    whole = sum(by_role.values())
    last = "size on disk" if result["disk_bytes"] else "listed in the index"
    by_dtype = result["bytes_by_dtype"] | {"overhead": by_role["overhead"]}
    parts = []
    for heading, sums in ("By role", by_role), ("By dtype", by_dtype):
        rows = [
            [
                key.replace("moving_", "moving "),
                size,
                show_size(size),
                show_share(size, whole),
            ]
            for key, size in [*sums.items(), (last, whole)]
            if size
        ]
        parts.append(
            tables.render(
                [heading, "Bytes", "Size", "Share"], rows, FLAGS.format
            )
        )
    needed = result["inference_bytes"]
    return [
        *parts,
        f"For inference alone: {show_size(needed)} "
        f"({show_share(needed, whole)})",
    ]


def diff_text(result: results.Result) -> str:
    found, rows = result["diff"], []
    for kind, entries in found.items():
        for e in sorted(entries, key=lambda e: -(e.get("relative") or 0)):
            how = (
                f"{e['old']} -> {e['new']}" if "old" in e else e.get("why", "")
            )
            if e.get("max_abs") is not None:
                how = f"by up to {e['max_abs']:.4g}"
                how += (
                    f", {e['relative']:.3%} of its norm"
                    if e["relative"]
                    else ""
                )
            if "non_finite" in e:
                how += f"; {e['non_finite']} to or from NaN or Inf"
            rows.append([kind, e["name"], how])
    table = tables.render(
        ["change", "name", "how"], rows, FLAGS.format, (0, 1, 2)
    )
    counts = ", ".join(f"{len(v)} {k}" for k, v in found.items() if v)
    intro = f"From {result['model']} to {result['other']}: {counts}\n\n"
    return table if FLAGS.format == "csv" else intro + table


def check_text(checked: list[dict[str, Any]]) -> str:
    lines = []
    for entry in checked:
        lines.append(
            f"Check of {entry['path']}: "
            f"{'failed' if entry['problems'] else 'clean'}"
        )
        lines += [f"  {problem}" for problem in entry["problems"]]
    if checked[0]["problems"] and len(checked) > 1:
        last = "none" if checked[-1]["problems"] else checked[-1]["path"]
        lines.append(f"Last clean checkpoint: {last}")
    return "\n".join(lines)


def report(result: results.Result) -> str:
    keys = ("variable", "dtype", "shape", "role", "tensors", "bytes")
    if FLAGS.format == "csv":
        return (
            diff_text(result) if FLAGS.diff else row_table(result, STATS, keys)
        )
    if FLAGS.format == "markdown":
        parts = [row_table(result, STATS, keys)]
    else:
        parts = ["\n".join(original_lines(result))]
        parts += [row_table(result, STATS[3:], ())] if FLAGS.stats else []
    if (shown := len(result["tensors"])) < result["tensor_count"]:
        parts.append(
            f"That is {shown} of {result['tensor_count']} tensors. In all:"
        )
    parts += breakdown(result)
    parts += [diff_text(result)] if FLAGS.diff else []
    parts += [check_text(result["checked"])] if FLAGS.check else []
    return "\n\n".join(parts)


def inspect(paths: list[str]) -> int:
    paths += [files.tidy(FLAGS.name)] if FLAGS.name else []
    if len(paths) != 1:
        raise UserError("Pass one checkpoint, as PATH or -n PATH. See --help.")
    if not FLAGS.tf_logs:
        tf_logs.silence()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we thread by piece
    notes: list[str] = []
    sources = [
        locate.find_weights(files.tidy(p), notes)
        for p in [*paths, FLAGS.diff]
        if p
    ]
    if FLAGS.json:
        files.check_outputs(
            [FLAGS.json], [f for s in sources for f in locate.companions(s)]
        )
    searching = FLAGS.check and files.is_dir(paths[0])
    older: list[dict[str, Any]] = []
    try:
        store = archives.open_store(sources[0])
        rows = describe(store)
        found = problems(rows)
    except UserError as error:  # a save that was cut short, perhaps
        older = check_older(paths[0], sources[0]) if searching else []
        if not older or older[-1]["problems"]:
            raise
        store, found = (
            archives.open_store(older[-1]["path"]),
            [str(error).rstrip(".")],
        )
        rows = describe(store)
    if searching and found and not older:
        older = check_older(paths[0], sources[0])

    result = explain(store, rows, notes + [f"{text}." for text in found[:20]])
    if FLAGS.depth:
        result["scopes"] = by_scope(rows, FLAGS.depth)[: FLAGS.top]
    if FLAGS.check:
        result["checked"] = [{"path": sources[0], "problems": found}, *older]
    if FLAGS.diff:
        other = archives.open_store(sources[1])
        if not store.tensors.keys() & other.tensors.keys():
            result["warnings"].append(
                "The two have no name in common. Formats name their tensors "
                "differently, so compare files of one format."
            )
        names = dict.fromkeys(t.name for t in selected(store) + selected(other))
        result |= {
            "other": other.path,
            "diff": tensor_stats.diff(store, other, names),
        }
    results.emit(
        result, "" if FLAGS.json == "-" else report(result), FLAGS.json
    )
    if FLAGS.check:
        return int(bool(found))
    return 2 if any("damage" in row for row in rows) else 0


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(inspect, FLAGS, __doc__, argv, guard=True)


if __name__ == "__main__":
    sys.exit(main())
