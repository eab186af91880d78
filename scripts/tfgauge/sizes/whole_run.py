"""--all: a row for each checkpoint of a folder, in the order of their steps."""

import contextlib
import math
import os
import re
from collections import Counter

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError, without_advice
from tfgauge.checkpoints import locate, roles, run_folders, steps
from tfgauge.checkpoints.store import Store
from tfgauge.results.common_keys import new_result
from tfgauge.results.sizes_keys import (
    CheckpointRow,
    RunResult,
    TensorRow,
    title_of,
)
from tfgauge.sizes import listing, pairing, tensor_diff
from tfgauge.sizes.listing import Listing, Selection

_STEP_COUNTER = re.compile(
    r"(.*/)?(global_step|_?iter(ations?)?|step)(:0|/\.ATTRIBUTES/.*)?"
)
# Tensors of these types hold ids or masks, and are left out of the norms.
_NO_WEIGHT_TYPES = ("int32", "int64", "uint32", "uint64", "bool")


def _stored_step(store: Store) -> int | None:
    for tensor in store.tensors.values():
        if tensor.shape or not roles.is_integer(tensor):
            continue
        if any(map(_STEP_COUNTER.fullmatch, [tensor.name, tensor.label])):
            with contextlib.suppress(Damaged):
                return int(store.array(tensor.name))
    return None


def _open(path: str) -> Store:
    return listing.open_whole(locate.find_weights(path, []), given=path)


def _in_order(folder: str, paths: list[str]) -> dict[str, int | None]:
    """The paths in order, with their steps. Those with no step in their name
    come last, by the step that they store and then by their age."""
    named = steps.by_name(folder, paths)
    stored: dict[str, int | None] = {}
    for path in set(paths) - named.keys():
        stored[path] = None
        with contextlib.suppress(UserError):
            stored[path] = _stored_step(_open(path))

    def order(path: str) -> tuple[bool, float, float, str]:
        if path in named:
            return False, named[path], 0, path
        step = stored[path]
        there = list(filter(os.path.exists, [path + ".index", path]))
        age = os.path.getmtime(there[0]) if there else 0
        return True, math.inf if step is None else step, age, path

    every = {**stored, **named}
    return {path: every[path] for path in sorted(paths, key=order)}


def _weights(listed: Listing) -> list[TensorRow]:
    return [
        row
        for row in listed.rows
        if row["role"] == "weights"
        and (row["stats"] or "damage" in row)
        and row["dtype"] not in _NO_WEIGHT_TYPES
    ]


def _norm(weights: list[TensorRow]) -> float | None:
    """None if any of them is broken."""
    norm = 0.0
    for row in weights:
        stats = row["stats"]
        if stats is None or listing.is_broken(row):
            return None
        root_mean_square = math.hypot(stats["mean"] or 0, stats["std"] or 0)
        own_norm = root_mean_square * math.sqrt(math.prod(row["shape"]))
        norm = math.hypot(norm, own_norm)
    return norm


def _distance(old: Listing, new: Listing) -> float | None:
    """None unless they have the same weights, and those can be compared."""
    old_keys = [row["name"] for row in _weights(old)]
    new_keys = [row["name"] for row in _weights(new)]
    pairs = pairing.pair_up(old.store, new.store, old_keys, new_keys)
    distance = 0.0
    for before, after in pairs:
        if before is None or after is None or before.shape != after.shape:
            return None
        try:
            moved = tensor_diff.movement(old.store, new.store, before, after)
        except Damaged:  # such as a huge tensor of one repeated value
            return None
        distance = math.hypot(distance, moved.step_norm)
    return distance


def _files_named(path: str) -> list[str]:
    """The files of a checkpoint, found without opening it."""
    alike = [path, path + ".index", *locate.shards_of(path + ".data")]
    return [*filter(files.is_file, alike), *files.all_under(path)]


class _Lister:
    def __init__(
        self, folder: str, selection: Selection, check: bool, stats: bool
    ) -> None:
        self.folder = folder
        self.selection = selection
        self.check = check
        self.stats = stats
        # The last one with its norm, by series: a GAN's folder has two.
        self._last: dict[str, tuple[Listing, float | None]] = {}

    def _series(self, row: CheckpointRow) -> str:
        if not steps.by_name(self.folder, [row["path"]]):
            return ""  # names such as `best` and `final` say nothing
        return steps.series_of(row["path"], self.folder)

    def _add_statistics(self, row: CheckpointRow, listed: Listing) -> None:
        weights = _weights(listed)
        norm = _norm(weights)
        row["weight_norm"] = norm
        row["zero_share"] = listing.zero_share(weights)
        row["moved"] = None
        row["moved_relative"] = None
        series = self._series(row)
        if series in self._last:
            last, last_norm = self._last[series]
            if norm is not None and last_norm is not None:
                row["moved"] = _distance(last, listed)
            if row["moved"] is not None and last_norm:
                row["moved_relative"] = row["moved"] / last_norm
        self._last[series] = (listed, norm)

    def _fill(self, row: CheckpointRow) -> None:
        store = _open(row["path"])
        row["tensor_count"] = len(store.tensors)
        row["disk_bytes"] = store.disk_bytes
        row["bytes_by_role"] = listing.bytes_by_role(store)
        row["inference_bytes"] = listing.inference_bytes(row["bytes_by_role"])
        if not self.check and not self.stats:
            if not listing.is_whole(store):
                raise UserError(store.why_absent or "its data is cut off")
            return
        listed = listing.list_tensors(store, self.selection, reads_data=True)
        checked = listing.check(listed)
        row["problems"] = checked["problems"]
        row["broken"] = [
            title_of(r) for r in listed.rows if listing.is_broken(r)
        ]
        if "not_checked" in checked:
            row["not_checked"] = checked["not_checked"]
        row["is_damaged"] = bool(listing.damage_in(listed))
        if self.stats:
            self._add_statistics(row, listed)

    def row_of(self, path: str, step: int | None) -> CheckpointRow:
        row: CheckpointRow = {
            "path": path,
            "step": step,
            "tensor_count": None,
            "disk_bytes": None,
            "bytes_by_role": {},
            "inference_bytes": None,
            "is_damaged": False,
        }
        try:
            self._fill(row)
        except listing.BadSelection:
            raise
        except UserError as error:
            row["is_damaged"] = True
            row["problems"] = [without_advice(error)]
            if row["disk_bytes"] is None:
                row["disk_bytes"] = sum(map(files.size, _files_named(path)))
            self._last.pop(self._series(row), None)
        return row


def _size_of_folder(folder: str) -> int:
    """A file that has several names counts once."""
    paths = {os.path.realpath(path): path for path in files.all_under(folder)}
    return sum(map(files.size, paths.values()))


def make_result(
    folder: str, selection: Selection, check: bool, stats: bool
) -> RunResult:
    paths = run_folders.members(folder) + run_folders.unfinished(folder)
    if not paths:
        raise UserError(f"There is no checkpoint in {folder}.")
    lister = _Lister(folder, selection, check, stats)
    step_of = _in_order(folder, paths)
    rows = [lister.row_of(path, step) for path, step in step_of.items()]
    by_role: Counter[str] = Counter()
    for row in rows:
        is_whole = row["disk_bytes"] == sum(row["bytes_by_role"].values())
        if is_whole:
            by_role.update(row["bytes_by_role"])
    warnings = [
        f"{row['path']} is damaged: {row['problems'][0]}."
        for row in rows
        if row["is_damaged"] and not check
    ]
    return {
        **new_result("checkpoint_sizes", folder, warnings),
        "checkpoints": rows,
        "is_filtered": bool(selection.include or selection.exclude),
        "bytes_by_role": dict(by_role),
        "total_bytes": sum(row["disk_bytes"] or 0 for row in rows),
        "disk_bytes": _size_of_folder(folder),
    }
