"""What --list_io shows: a model's signatures, inputs and likely outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfgauge.base.console import printable
from tfgauge.base.tensor_types import show_shape
from tfgauge.core.backend import Backend, TensorGroups
from tfgauge.core.results import Result, new_result

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class IoResult(Result):
    """It has one of the two."""

    signatures: NotRequired[dict[str, TensorGroups]]
    graph: NotRequired[TensorGroups]


def make_result(model: Backend) -> IoResult:
    result: IoResult = {**new_result("model_prof", model.path, model.warnings)}
    by_signature = model.list_io()
    if "" in by_signature:
        result["graph"] = by_signature[""]
    else:
        result["signatures"] = by_signature
    return result


def _group_lines(groups: TensorGroups) -> list[str]:
    lines = []
    for title, entries in groups.items():
        if entries:
            lines.append(f"  {title.replace('_', ' ')}:")
        for entry in entries:
            line = f"    {entry['name']}"
            if entry["dtype"] != "unknown":
                line += f"  {entry['dtype']} {show_shape(entry['shape'])}"
            if entry["tensor"] != entry["name"]:
                line += f"  ({entry['tensor']})"
            lines.append(line)
    return lines


def report(result: IoResult) -> str:
    lines = []
    if "graph" in result:
        lines += ["Graph", *_group_lines(result["graph"])]
    for key, groups in result.get("signatures", {}).items():
        lines += [f"Signature {key}", *_group_lines(groups)]
    return "\n".join(printable(line) for line in lines)
