"""What checkpoint_sizes found, in the lines that open its report and page."""

from tfgauge.base import tables
from tfgauge.base.errors import how_many, name_a_few
from tfgauge.base.tables import show_share, show_size
from tfgauge.core.result_keys import (
    CheckedFile,
    CheckpointRow,
    RunResult,
    SizesResult,
    TensorChange,
    has_failed,
    title_of,
)

_USUAL_LINES = 5  # of a list in a verdict, unless --top says
_RULE = "=" * 49


def indented(items: list[str], top: int | None) -> list[str]:
    most = top or _USUAL_LINES
    lines = [f"  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"  and {len(items) - most:,} more, which --json lists")
    return lines


def framed(lines: list[str], form: str) -> str:
    if form == "markdown":
        first, *others = map(tables.escape_markdown, lines)
        return "  \n".join([f"**{first}**", *others])
    return "\n".join([_RULE, *lines, _RULE])


def outcome(entry: CheckedFile) -> str:
    if entry["problems"]:
        return "failed" if has_failed(entry) else "not read"
    if "not_checked" in entry:
        return "no fault, but not all checked"
    return "clean"


def of_check(checked: list[CheckedFile], top: int | None) -> list[str]:
    """`checked` has the newest checkpoint first."""
    newest, *older = checked
    lines = [f"Check of {newest['path']}: {outcome(newest)}"]
    lines += indented(newest["problems"], top)
    if unknown := newest.get("not_checked"):
        names = name_a_few(unknown, min(top or 3, 3))
        lines.append(
            f"  Not checked, since their values cannot be decoded: {names}"
        )
    if failed := [entry for entry in older if has_failed(entry)]:
        lines.append(
            f"{how_many(len(failed), 'earlier checkpoint')} failed too, back "
            f"to {failed[-1]['path']}"
        )
    if older:
        last_clean = "none" if older[-1]["problems"] else older[-1]["path"]
        lines.append(f"Last clean checkpoint: {last_clean}")
    return lines


def describe_change(change: TensorChange) -> str:
    if "old" in change:
        return f"{change['old']} -> {change['new']}"
    if change.get("max_abs") is None:
        return change.get("why", "")
    text = f"by up to {change['max_abs']:.4g}"
    if change["relative"]:
        text += f", {change['relative']:.3%} of its norm"
    if "non_finite" in change:
        return f"{change['non_finite']} to or from NaN or Inf; the rest {text}"
    return text


def furthest_first(changes: list[TensorChange]) -> list[TensorChange]:
    """Weights come before slots and counters, which always move far."""

    def distance(change: TensorChange) -> tuple[bool, bool, float]:
        is_weight = "role" not in change
        return "non_finite" in change, is_weight, change.get("relative") or 0

    return sorted(changes, key=distance, reverse=True)


def _which_is_broken(result: SizesResult) -> str:
    """A diff does not tell, but a check of the first file may."""
    checked = result.get("checked")
    if checked and outcome(checked[0]) == "clean":
        return f"{result['other']} has"
    return "One of the two has"


def of_diff(result: SizesResult) -> list[str]:
    diff = result["diff"]
    counts = [f"{len(each):,} {kind}" for kind, each in diff.items() if each]
    lines = [
        f"From {result['model']} to {result['other']}: {', '.join(counts)}"
    ]
    if not any(each for kind, each in diff.items() if kind != "unchanged"):
        lines.append("They are the same, bit for bit.")
        if len(diff["unchanged"]) < result["tensor_count"]:
            lines.append("That is of the selected tensors only.")
    if broken := [each for each in diff["changed"] if "non_finite" in each]:
        names = name_a_few(map(title_of, furthest_first(broken)), 3)
        lines.insert(0, f"{_which_is_broken(result)} NaN or Inf in {names}")
    if finite := [each for each in diff["changed"] if "non_finite" not in each]:
        furthest = furthest_first(finite)[0]
        how = describe_change(furthest)
        lines.append(f"Most changed: {title_of(furthest)} {how}".rstrip())
    return lines


def of_sizes(result: SizesResult) -> list[str]:
    """How large it is, and why."""
    by_role = result["bytes_by_role"]
    whole = sum(by_role.values())
    size = f"{show_size(whole)} on disk"
    if result.get("disk_bytes", whole) is None:
        size = f"{show_size(whole)} by its index"
    if result.get("model_format") == "TFLite":
        share = show_share(by_role.get("weights", 0), whole)
        return [
            f"Size: {show_size(whole)} of flash or disk, all of it for "
            f"inference. Weights are {share} of that."
        ]
    needed = result.get("inference_bytes", by_role.get("weights", 0))
    lines = [
        f"Size: {size}. For inference alone: {show_size(needed)} "
        f"({show_share(needed, whole)})."
    ]
    if state := by_role.get("optimizer"):
        lines.append(f"Optimizer state is {show_share(state, whole)} of it.")
    if by_role.get("copies"):
        lines.append(
            "Each weight is stored twice, as some versions of Keras export it."
        )
    return lines


def of_sizes_in_run(result: RunResult) -> list[str]:
    whole = result["disk_bytes"]
    rest = whole - result["total_bytes"]
    line = f"The folder {result['model']} holds {show_size(whole)}"
    if rest > 0:
        line += f", of which {show_size(rest)} is in other files"
    lines = [f"{line}."]
    if state := result["bytes_by_role"].get("optimizer"):
        lines.append(
            f"Optimizer state is {show_share(state, whole)} of it. "
            "--save_inference copies a checkpoint without that."
        )
    return lines


def _with_step(row: CheckpointRow) -> str:
    step = row["step"]
    return row["path"] if step is None else f"{row['path']} (step {step})"


def of_check_of_run(result: RunResult, top: int | None) -> list[str]:
    rows = result["checkpoints"]
    failed = list(filter(has_failed, rows))
    unread = [row["problems"][0] for row in rows if "not_read" in row]
    title = f"Check of {how_many(len(rows), 'checkpoint')}"
    if not failed and (unread or any("not_checked" in row for row in rows)):
        return [
            f"{title}: no fault, but not all checked",
            *indented(unread, top),
        ]
    if not failed:
        return [f"{title}: clean"]
    first = failed[0]
    clean = [row for row in rows[: rows.index(first)] if not row["problems"]]
    return [
        f"{title}: {len(failed)} failed",
        f"It began in {_with_step(first)}:",
        *indented(first["problems"], top),
        "Last clean checkpoint before it: "
        + (_with_step(clean[-1]) if clean else "none"),
    ]
