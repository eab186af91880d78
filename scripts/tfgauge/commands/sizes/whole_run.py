"""A folder of checkpoints: a row for each, and the last clean one."""

import contextlib
import functools
import math
import os
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tfgauge.base import files, processes
from tfgauge.base.errors import BeingWritten, Damaged, NotRead, UserError
from tfgauge.commands.sizes import listing, tensor_diff
from tfgauge.commands.sizes.listing import Listing, Selection
from tfgauge.core.result_keys import (
    CheckedFile,
    CheckpointRow,
    RunResult,
    TensorRow,
    has_failed,
    title_of,
)
from tfgauge.core.results import new_result
from tfgauge.readers import locate, run_folders

# --all: a row for each checkpoint of a folder, in the order of their steps.

# Tensors of these types hold ids or masks, and are left out of the norms.
_NO_WEIGHT_TYPES = ("int32", "int64", "uint32", "uint64", "bool")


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
    pairs = tensor_diff.pair_up(old.store, new.store, old_keys, new_keys)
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


def _size_of(paths: Iterable[str]) -> int:
    """A file that has several names counts once, and one that has just been
    deleted not at all."""
    total = 0
    for path in {os.path.realpath(path): path for path in paths}.values():
        with contextlib.suppress(FileNotFoundError):
            total += files.size(path)
    return total


def _new_row(path: str, step: int | None) -> CheckpointRow:
    return {
        "path": path,
        "step": step,
        "tensor_count": None,
        "disk_bytes": None,
        "bytes_by_role": {},
        "inference_bytes": None,
        "is_damaged": False,
    }


def _add_failure(row: CheckpointRow, failure: CheckedFile) -> None:
    row["problems"] = failure["problems"]
    row["is_damaged"] = has_failed(failure)
    if not row["is_damaged"]:
        row["not_read"] = True
    if row["disk_bytes"] is None:
        path = row["path"]
        alike = [path, path + ".index", *locate.shards_of(path + ".data")]
        own_files = [*filter(files.is_file, alike), *files.all_under(path)]
        row["disk_bytes"] = _size_of(own_files)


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
        if not locate.steps_by_name(self.folder, [row["path"]]):
            return ""  # names such as `best` and `final` say nothing
        return locate.series_of(row["path"], self.folder)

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
        store = listing.open_path(row["path"])
        row["tensor_count"] = len(store.tensors)
        row["disk_bytes"] = store.disk_bytes
        row["bytes_by_role"] = listing.bytes_by_role(store)
        row["inference_bytes"] = listing.inference_bytes(row["bytes_by_role"])
        if not self.check and not self.stats:
            store.refuse_damage()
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
        row = _new_row(path, step)
        try:
            self._fill(row)
        except listing.BadSelection:
            raise
        except (UserError, OSError) as error:
            _add_failure(row, listing.unopened(path, error))
            self._last.pop(self._series(row), None)
        return row


def _rows(
    lister: _Lister, step_of: dict[str, int | None]
) -> list[CheckpointRow]:
    """They are read in a child process, so that a crash costs only one row."""
    cases = list(step_of.items())
    tasks = [functools.partial(lister.row_of, *case) for case in cases]
    outcomes = processes.run_each_isolated(tasks, run_folders.PATIENCE_SECONDS)
    rows = []
    for (path, step), outcome in zip(cases, outcomes, strict=True):
        if isinstance(outcome, processes.Crash):
            error = NotRead if outcome.was_killed else UserError
            crashed = error(f"The reader of {path} {outcome.verb}.")
            rows.append(_new_row(path, step))
            _add_failure(rows[-1], listing.unopened(path, crashed))
        else:
            rows.append(outcome)
    return rows


def make_result(
    folder: str, selection: Selection, check: bool, stats: bool
) -> RunResult:
    paths = run_folders.members(folder)
    if not paths:
        raise UserError(f"There is no checkpoint in {folder}.")
    lister = _Lister(folder, selection, check, stats)
    rows = _rows(lister, run_folders.in_order(folder, paths))
    # Training may have deleted its oldest checkpoints meanwhile.
    deleted = set(paths).difference(run_folders.members(folder))
    rows = [row for row in rows if row["path"] not in deleted] or rows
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
    warnings += [f"{row['problems'][0]}." for row in rows if "not_read" in row]
    return {
        **new_result("checkpoint_sizes", folder, warnings),
        "checkpoints": rows,
        "is_filtered": bool(selection.include or selection.exclude),
        "bytes_by_role": dict(by_role),
        "total_bytes": sum(row["disk_bytes"] or 0 for row in rows),
        "disk_bytes": _size_of(files.all_under(folder)),
    }


# --check of a folder: its newest checkpoint, and its last clean one.


class _Outcome(NamedTuple):
    checked: CheckedFile
    listed: Listing | None = None  # unless it ended in an error
    error: Exception | None = None

    @property
    def is_clean(self) -> bool:
        return not self.checked["problems"]


def _check(path: str, selection: Selection) -> _Outcome:
    try:
        store = listing.open_path(path)
        listed = listing.list_tensors(store, selection, reads_data=True)
    except listing.BadSelection:
        raise
    except (UserError, OSError) as error:
        return _Outcome(listing.unopened(path, error), error=error)
    return _Outcome(listing.check(listed), listed)


def _where_it_stands(
    folder: str, selection: Selection
) -> tuple[_Outcome, list[str]]:
    """The check that decides, and the checkpoints to fall back on."""
    newest = run_folders.newest(folder)
    if os.path.basename(newest) in locate.SAVED_MODEL_NAMES:
        newest = os.path.dirname(newest)
    elif os.path.basename(newest).startswith("model.weights."):
        newest = folder if locate.model_folder(newest, folder) else newest
    members = run_folders.members(folder)
    if newest not in members:
        return _check(newest, selection), []
    ordered = list(run_folders.in_order(folder, members))
    outcome = _check(newest, selection)
    if outcome.is_clean:
        for rival in run_folders.rivals(folder, newest, ordered):
            try:
                other = _check(rival, selection)
            except listing.BadSelection:  # it has none of those tensors
                continue
            is_busy = isinstance(other.error, BeingWritten)
            if has_failed(other.checked) or is_busy:
                place = ordered.index(rival)
                return other, ordered[place + 1 :] + ordered[:place]
    return outcome, ordered[: ordered.index(newest)]


def check_folder(
    folder: str, selection: Selection
) -> tuple[Listing, list[CheckedFile]]:
    """Check from the newest back to the last clean one.

    The listing is of the newest. If that can't be opened, as when a save was
    cut short, it is of the last one that was checked.
    """
    first, older = _where_it_stands(folder, selection)
    checked = [first.checked]
    shown = first.listed
    while older and checked[-1]["problems"]:
        earlier = _check(older.pop(), selection)
        checked.append(earlier.checked)
        if first.listed is None:
            shown = earlier.listed or shown
    if shown is None:
        raise first.error or UserError(f"{folder} cannot be read.")
    return shown, checked
