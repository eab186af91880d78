"""The sections for checkpoint_sizes's results: one checkpoint, or a run."""

import os

from tfgauge.base.errors import how_many
from tfgauge.base.tables import show_size
from tfgauge.commands.page.section import (
    Item,
    Section,
    as_sentences,
    figure,
    measure,
    new_section,
    pick,
)
from tfgauge.commands.sizes import sizes_findings
from tfgauge.core.result_keys import (
    RunResult,
    SizesResult,
    TensorChange,
    TensorRow,
    has_failed,
)

_PARTLY_CHECKED = "Not all tensors were checked."


def _own_name(row: TensorRow | TensorChange) -> str:
    """The user's name for it, unless that alone would not tell which it is."""
    variable = row.get("variable") or ""
    if "/" in variable:
        return variable
    return row["name"].partition("/.ATTRIBUTES")[0]


def _fault_of(row: TensorRow) -> str | None:
    if damage := row.get("damage"):
        return damage
    stats = row.get("stats")
    if stats and (stats.get("nan") or stats.get("inf")):
        return f"{stats['nan']} NaN, {stats['inf']} Inf"
    return None


def _is_narrowed(result: SizesResult) -> bool:
    """By --top, --include or --exclude."""
    return len(result["tensors"]) < result.get("tensor_count", 0)


def _is_filtered(result: SizesResult) -> bool:
    """--top narrows only the rows. A filter narrows a check or a diff too."""
    whole = sum(result["bytes_by_dtype"].values())
    return result.get("total_bytes", whole) < whole


def _lacks_data(result: SizesResult) -> bool:
    return result.get("disk_bytes", 0) is None


def _verdict(result: SizesResult) -> tuple[str, str]:
    """In a word, and in a sentence."""
    rows = result["tensors"]
    faults = sum(bool(_fault_of(row)) for row in rows)
    checked = result.get("checked")
    if checked and checked[0]["problems"]:
        lines = sizes_findings.of_check(checked, top=1)
        if checked[0]["path"] != result["model"]:
            lines.append(f"The figures here are of {result['model']}")
        if _is_filtered(result):
            lines.append(_PARTLY_CHECKED)
        return sizes_findings.outcome(checked[0]), " ".join(as_sentences(lines))
    if faults:
        return (
            "failed",
            f"There is NaN, Inf or damage in {how_many(faults, 'tensor')}.",
        )
    if _lacks_data(result):
        return "", "Its data is absent or cut off, so sizes are from its index."
    if not checked and not any("stats" in row for row in rows):
        return "", "It was not checked for NaN or damage; --check does that."
    if not checked and _is_narrowed(result):
        return "", "Only some tensors are listed; --check judges them all."
    if _is_filtered(result) or (checked and checked[0].get("not_checked")):
        return "partial", f"{_PARTLY_CHECKED} None of those checked is broken."
    where = f" in {result['model']}" if "diff" in result else ""
    return "clean", f"No tensor is broken{where}."


def _changes(result: SizesResult) -> list[Item]:
    return [
        {
            "name": _own_name(change),
            "kind": kind,
            "relative": None
            if "non_finite" in change
            else change.get("relative"),
            "role": change.get("role", "weights"),
            "broken": "non_finite" in change,
        }
        for kind, changes in result.get("diff", {}).items()
        if kind != "unchanged"
        for change in changes
    ]


def _diff_answer(result: SizesResult, changes: list[Item]) -> list[str]:
    sentences = as_sentences(sizes_findings.of_diff(result))
    if _is_filtered(result) and changes:
        sentences.append("Only those that the filter leaves were compared.")
    return sentences


def of_checkpoint(result: SizesResult) -> Section:
    section = new_section(result, "sizes", "What the checkpoint holds")
    by_role = result["bytes_by_role"]
    whole = sum(by_role.values())
    needed = result.get("inference_bytes", by_role.get("weights", 0))
    word, sentence = _verdict(result)
    changes = _changes(result)
    of_diff = _diff_answer(result, changes) if "diff" in result else []
    of_sizes = sizes_findings.of_sizes(result)
    diff_is_broken = any(change["broken"] for change in changes)
    section["has_failed"] = word == "failed" or diff_is_broken
    if word == "failed" or ("checked" in result and not diff_is_broken):
        section["answer"] = [sentence, *of_diff, *of_sizes]
    else:
        section["answer"] = [*of_diff, *of_sizes, sentence]
    title = "Size on disk"
    meaning = f"All its files. Inference needs {show_size(needed)} of that."
    if _lacks_data(result):
        title = "Size in the index"
        meaning = "What its tensors would take. The data is absent or cut off."
    elif result.get("model_format") == "TFLite":
        meaning = "The whole file."
    section["figures"] = [figure(title, show_size(whole), meaning)]
    if word:
        section["figures"].append(
            figure("Check", word, sentence, word == "failed")
        )
    if diff_is_broken:
        section["figures"].append(
            figure("Diff", "NaN or Inf", of_diff[0], True)
        )
    section["measures"] = [measure(title, whole, "bytes")]

    shown = "all"
    if _is_narrowed(result):
        shown = f"{len(result['tensors'])} of {result['tensor_count']} tensors"
        section["answer"].append(f"The picture by scope has only {shown}.")
    rows = [
        {**row, "name": _own_name(row), "broken": _fault_of(row)}
        for row in result["tensors"]
    ]
    problems = [p for c in result.get("checked", [])[:1] for p in c["problems"]]
    is_listed = len(problems) <= sum(bool(row["broken"]) for row in rows)
    section["data"] = {
        "tensors": pick(rows, ["name", "role", "bytes", "broken"]),
        "shown": shown,
        "roles": by_role,
        "dtypes": result["bytes_by_dtype"],
        "problems": [] if is_listed else problems,
        "changes": changes,
    }
    return section


def _verdict_of_run(result: RunResult) -> tuple[str, list[str]]:
    """In a word, and in sentences. A warning names any checkpoint that could
    not even be listed."""
    rows = result["checkpoints"]
    if not all("problems" in row for row in rows):
        return "", ["Their data was not read; --check does that."]
    sentences = as_sentences(sizes_findings.of_check_of_run(result, top=1))
    is_partial = any(row["problems"] or "not_checked" in row for row in rows)
    if result.get("is_filtered"):
        is_partial = True
        sentences.append(
            "The checks, norms and movement are only of the tensors that the "
            "filter leaves."
        )
    if any(map(has_failed, rows)):
        return "failed", sentences
    return "partial" if is_partial else "clean", sentences


def of_run(result: RunResult) -> Section:
    section = new_section(result, "run", "The checkpoints of a run")
    word, verdict = _verdict_of_run(result)
    sizes = sizes_findings.of_sizes_in_run(result)
    section["answer"] = verdict + sizes if word else sizes + verdict
    section["has_failed"] = word == "failed"
    count = how_many(len(result["checkpoints"]), "checkpoint")
    section["figures"] = [
        figure(
            "Size of the folder",
            show_size(result["disk_bytes"]),
            f"{count}, and any other files.",
        )
    ]
    if word:
        section["figures"].append(
            figure(
                "Check of the run",
                word,
                " ".join(verdict),
                section["has_failed"],
            )
        )
    section["data"] = {
        "rows": [
            {
                "name": os.path.relpath(row["path"], result["model"]),
                "step": row["step"],
                "bytes": row["disk_bytes"],
                "roles": row["bytes_by_role"],
                "norm": row.get("weight_norm"),
                "moved": row.get("moved"),
                "fault": row["problems"][0] if has_failed(row) else "",
            }
            for row in result["checkpoints"]
        ]
    }
    return section
