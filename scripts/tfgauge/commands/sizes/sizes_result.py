"""checkpoint_sizes's result for one checkpoint."""

from collections import Counter
from typing import NamedTuple

from tfgauge.base.errors import UserError
from tfgauge.commands.sizes import listing
from tfgauge.commands.sizes.listing import Listing, Selection
from tfgauge.core.result_keys import SizesResult
from tfgauge.core.results import new_result
from tfgauge.readers import run_folders
from tfgauge.readers.checkpoints.store import Store

MOST_PROBLEMS_AS_WARNINGS = 5


class View(NamedTuple):
    """What the result shows of the tensors."""

    depth: int | None
    top: int | None
    has_zero_shares: bool


def make_result(
    listed: Listing, given: str, notes: list[str], view: View
) -> SizesResult:
    """The sums by role and dtype are always of the whole file."""
    store = listed.store
    by_role = listing.bytes_by_role(store)
    by_dtype: Counter[str] = Counter()
    for tensor in store.tensors.values():
        by_dtype[tensor.dtype] += tensor.bytes
    warnings = notes + listing.warnings_about(store)
    result: SizesResult = {
        **new_result("checkpoint_sizes", store.path, warnings),
        "model_format": store.format,
        "tensor_count": len(store.tensors),
        "total_bytes": sum(row["bytes"] for row in listed.rows),
        "disk_bytes": store.disk_bytes if listing.is_whole(store) else None,
        "inference_bytes": listing.inference_bytes(by_role),
        "roles_from": store.roles_from,
        "bytes_by_role": by_role,
        "bytes_by_dtype": dict(by_dtype.most_common()),
        "tensors": listed.rows,
    }
    if store.other_parts and listing.is_whole(store):
        result["overhead_by_kind"] = listing.overhead_by_kind(
            store, by_role["overhead"]
        )
    if store.attachments:
        largest_first = sorted(store.attachments, key=lambda each: -each.bytes)
        result["attachments"] = [
            {"name": name, "role": role, "bytes": size}
            for name, role, size in largest_first
        ]
    folder, others = run_folders.others_beside(store.path, given)
    if others:
        result["folder"] = folder
        result["others_in_folder"] = others
    if view.has_zero_shares:
        weights = [row for row in listed.rows if row["role"] == "weights"]
        result["zero_share"] = listing.zero_share(listed.rows)
        result["weights_zero_share"] = listing.zero_share(weights)
    if view.depth:
        scopes = listing.sum_by_scope(listed, view.depth)
        result["scopes"] = scopes[: view.top]
    else:
        result["tensors"] = listed.rows[: view.top]
    return result


def add_diff(
    result: SizesResult, old: Store, new: Store, selection: Selection
) -> None:
    from tfgauge.commands.sizes import tensor_diff

    old_keys = [tensor.name for tensor in selection.of(old)]
    new_keys = [tensor.name for tensor in selection.of(new)]
    pairs = tensor_diff.pair_up(old, new, old_keys, new_keys)
    if not any(before and after for before, after in pairs):
        result["warnings"].append(
            "The two have no name in common. Formats name their tensors "
            "differently, so compare files of one format."
        )
    result["other"] = new.path
    with old.watch, new.watch:
        for store in old, new:
            if damage := store.find_damage():
                raise UserError(f"In {store.path}: {damage[0]}.")
        result["diff"] = tensor_diff.diff(old, new, pairs)


def as_warnings(problems: list[str], top: int | None) -> list[str]:
    most = MOST_PROBLEMS_AS_WARNINGS
    if top:
        most = min(most, top)
    warnings = [f"{text}." for text in problems[:most]]
    if len(problems) > most:
        warnings.append(f"{len(problems) - most:,} more tensors are broken.")
    return warnings
