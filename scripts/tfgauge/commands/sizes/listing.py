"""Open one checkpoint, choose among its tensors, and add them up."""

import dataclasses
import math
import os
import re
from collections import Counter
from collections.abc import Sequence

from tfgauge.base import files, tensor_types
from tfgauge.base.errors import NotRead, UserError, name_a_few
from tfgauge.commands.sizes import saved_graph, unfinished
from tfgauge.core.result_keys import CheckedFile, ScopeRow, TensorRow, title_of
from tfgauge.readers import locate, presets, run_folders
from tfgauge.readers.checkpoints import roles
from tfgauge.readers.checkpoints.opening import open_store
from tfgauge.readers.checkpoints.store import (
    LARGE_BYTES,
    Attachment,
    JoinedStore,
    Store,
    Tensor,
)

# What a SavedModel or a .keras file holds besides its tensors.


def _sort_in(store: Store, sizes: dict[str, int]) -> None:
    """`sizes` has the model's files that hold none of its tensors, by name."""
    others: Counter[str] = Counter()
    for name, size in sizes.items():
        if name.replace("\\", "/").startswith(("assets/", "assets.extra/")):
            store.attachments.append(Attachment(name, "assets", size))
        elif name == "config.json" and size >= LARGE_BYTES:  # it holds data
            store.attachments.append(Attachment(name, "graph_constants", size))
        elif name in ("config.json", "keras_metadata.pb", "metadata.json"):
            others["config"] += size
        elif name.startswith("saved_model."):
            others["graph"] += size
        else:
            others["other files"] += size
    store.other_parts |= others


def add_folder(store: Store, folder: str) -> None:
    """Add the other files of a SavedModel or an unzipped .keras file."""
    store.model_folder = folder
    own = {os.path.normpath(path) for path in store.own_files}
    sizes = {
        os.path.relpath(path, folder or "."): files.size(path)
        for path in files.all_under(folder)
        if os.path.normpath(path) not in own
    }
    store.disk_bytes += sum(sizes.values())
    store.watch.add(os.path.join(folder, name) for name in sizes)
    if "saved_model.pb" in sizes:
        graph = os.path.join(folder, "saved_model.pb")
        for size, name in saved_graph.large_constants(graph):
            store.attachments.append(Attachment(name, "graph_constants", size))
            sizes["saved_model.pb"] -= size
    _sort_in(store, sizes)


def add_members(store: Store) -> None:
    """Add the other members of a .keras file, at their compressed sizes."""
    from tfgauge.readers.checkpoints import archives

    sizes = {
        name: member.compress_size
        for name, member in archives.members(store.path).items()
        if member.compress_size and name != archives.WEIGHTS
    }
    _sort_in(store, sizes)


KERAS_FORMATS = ("Keras archive", "HDF5", "sharded HDF5")


class BadSelection(UserError):
    """The fault is in --include or --exclude, and not in the checkpoint."""


def open_whole(source: str, given: str) -> Store:
    """Open a store, with its layers' names and its model's other files.

    `source` is what find_weights made of the path that was `given`.
    """
    store = open_store(source)
    preset = presets.in_folder(given) if locate.is_folder(given) else None
    if preset and preset.task_weights:
        parts = {"": source, "task/": preset.task_weights}
        opened = {key: open_whole(path, path) for key, path in parts.items()}
        store = JoinedStore("KerasHub preset", opened)
    with store.watch:
        _add_surroundings(store, source, given)
    store.watch.check(seems_damaged=bool(store.damage or store.cut_off))
    return store


def open_path(path: str) -> Store:
    return open_whole(run_folders.find_weights(path, []), given=path)


def _add_surroundings(store: Store, source: str, given: str) -> None:
    if store.format in KERAS_FORMATS:
        from tfgauge.commands.sizes import keras_names

        keras_names.add_labels(store)
    if store.roles_from == "names" and locate.is_checkpoint(source):
        saved_graph.correct_slots(store)
    if store.format == "Keras archive":
        add_members(store)
    elif (folder := locate.model_folder(source, given)) is not None:
        add_folder(store, folder)


@dataclasses.dataclass
class Selection:
    """What --include and --exclude say."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def of(self, store: Store) -> list[Tensor]:
        """The tensors that they leave, largest first."""
        tensors = list(store.tensors.values())
        if self.include:
            included = _matching(store, self.include)
            tensors = [tensor for tensor in tensors if tensor.name in included]
        excluded = _matching(store, self.exclude)
        tensors = [tensor for tensor in tensors if tensor.name not in excluded]
        return sorted(tensors, key=lambda tensor: (-tensor.bytes, tensor.name))


def _matching(store: Store, regexes: Sequence[str]) -> set[str]:
    """In a Keras file, keys count only for a regex that matches no name: they
    have the layers' classes, so `dense` would match every Dense layer."""
    found = set()
    for regex in regexes:
        try:
            search = re.compile(regex).search
        except re.error as error:
            raise BadSelection(f"{regex!r} is no regex: {error}.") from None
        tensors = store.tensors.values()
        named = {t.name for t in tensors if t.label and search(t.label)}
        found |= named
        if not named or store.format not in KERAS_FORMATS:
            found |= set(filter(search, store.tensors))
    return found


@dataclasses.dataclass
class Listing:
    """The selected tensors of one file, largest first."""

    store: Store
    rows: list[TensorRow]
    other_damage: list[str] = dataclasses.field(default_factory=list)


def _row_of(tensor: Tensor) -> TensorRow:
    return {
        "name": tensor.name,
        "variable": tensor.label or None,
        "dtype": tensor.dtype,
        "shape": list(tensor.shape),
        "bytes": tensor.bytes,
        "role": tensor.role,
    }


def list_tensors(
    store: Store, selection: Selection, reads_data: bool
) -> Listing:
    tensors = selection.of(store)
    if store.tensors and not tensors:
        raise BadSelection(
            f"--include and --exclude match none of {store.path}."
        )
    rows = [_row_of(tensor) for tensor in tensors]
    if not reads_data:
        return Listing(store, rows)
    if store.why_absent:
        raise UserError(f"Cannot read the data: {store.why_absent}.")
    with store.watch:
        _add_readings(store, tensors, rows)
        other_damage = store.find_damage() or unfinished.signs(store)
        listed = Listing(store, rows, other_damage)
    store.watch.check(seems_damaged=bool(damage_in(listed)))
    return listed


def _add_readings(
    store: Store, tensors: list[Tensor], rows: list[TensorRow]
) -> None:
    from tfgauge.commands.sizes import tensor_stats

    rows_by_name = {row["name"]: row for row in rows}
    for name, reading in tensor_stats.read_all(store, tensors):
        row = rows_by_name[name]
        tensor = store.tensors[name]
        row["stats"] = reading.stats
        if reading.stats and tensor.size:
            row["zero_share"] = reading.stats["zeros"] / tensor.size
        if reading.damage is not None:
            row["damage"] = reading.damage


def is_broken(row: TensorRow) -> bool:
    stats = row.get("stats")
    return "damage" in row or bool(stats and (stats["nan"] or stats["inf"]))


def _problem(row: TensorRow) -> str:
    stats = row["stats"]
    if stats is None:
        return f"{title_of(row)} is damaged: {row['damage']}"
    return f"{title_of(row)} has {stats['nan']} NaN and {stats['inf']} Inf"


def damage_in(listing: Listing) -> list[str]:
    """The problems that are more than NaN or Inf."""
    damage = [_problem(row) for row in listing.rows if "damage" in row]
    return damage + listing.other_damage


def check(listing: Listing) -> CheckedFile:
    """The problems of a listing whose data has been read, damage first."""
    problems = damage_in(listing)
    problems += [
        _problem(row) for row in listing.rows if row["stats"] and is_broken(row)
    ]
    checked: CheckedFile = {"path": listing.store.path, "problems": problems}
    unknown = [
        title_of(row)
        for row in listing.rows
        if row["dtype"] not in tensor_types.WIDTHS
    ]
    unknown += sorted(listing.store.not_decoded.difference(unknown))
    if unknown:
        checked["not_checked"] = unknown
    return checked


def unopened(path: str, error: UserError | OSError) -> CheckedFile:
    """The check of a checkpoint that ended in this error."""
    if isinstance(error, OSError):
        problem = f"{path} could not be read: {error.strerror or error}"
    else:
        problem = error.cause.rstrip(".")
    checked: CheckedFile = {"path": path, "problems": [problem]}
    if isinstance(error, NotRead | OSError):
        checked["not_read"] = True
    return checked


def warnings_about(store: Store) -> list[str]:
    found = store.warnings + [f"{problem}." for problem in store.damage]
    if store.why_absent:
        found.append(f"Only the index was read: {store.why_absent}.")
    if store.cut_off:
        names = name_a_few(sorted(store.cut_off))
        found.append(f"The data is cut off, in {names}.")
    return found + saved_graph.bloat_warnings(store.path + ".meta")


# Sums.


def is_whole(store: Store) -> bool:
    return not store.why_absent and not store.cut_off


def bytes_by_role(store: Store) -> dict[str, int]:
    """Of the whole file. Where that is all there, they add up to its size."""
    by_role = Counter(dict.fromkeys(roles.ROLES, 0))
    for tensor in store.tensors.values():
        by_role[tensor.role] += tensor.bytes
    for attachment in store.attachments:
        by_role[attachment.role] += attachment.bytes
    rest = store.disk_bytes - by_role.total() if is_whole(store) else 0
    return {**by_role, "overhead": rest}


def inference_bytes(by_role: dict[str, int]) -> int:
    return sum(by_role.get(role, 0) for role in roles.FOR_INFERENCE)


def overhead_by_kind(store: Store, overhead: int) -> dict[str, int]:
    kinds = dict(store.other_parts)
    if rest := overhead - sum(kinds.values()):
        kinds["index and headers"] = rest
    return kinds


def zero_share(rows: list[TensorRow]) -> float | None:
    """Of all the numbers in these tensors."""
    zeros = 0
    elements = 0
    for row in rows:
        if stats := row.get("stats"):
            zeros += stats["zeros"]
            elements += math.prod(row["shape"])
    return zeros / elements if elements else None


def sum_by_scope(listing: Listing, depth: int) -> list[ScopeRow]:
    scopes: dict[str, ScopeRow] = {}
    is_of_keras = listing.store.format in KERAS_FORMATS
    for row in listing.rows:
        path = row["name"].partition("/.ATTRIBUTES")[0]
        is_only_a_place = is_of_keras or re.fullmatch(r"\w*variables/\d+", path)
        if row["variable"] and is_only_a_place:
            path = row["variable"]
        name = "/".join(path.split("/")[:depth])
        if name not in scopes:
            scopes[name] = {"name": name, "bytes": 0, "tensors": 0}
        scopes[name]["bytes"] += row["bytes"]
        scopes[name]["tensors"] += 1
    return sorted(scopes.values(), key=lambda scope: -scope["bytes"])
