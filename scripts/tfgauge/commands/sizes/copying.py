"""--save_inference: choose what to drop, write a copy, and check it."""

import itertools
import os
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from tfgauge.base import files, outputs, tensor_types
from tfgauge.base.errors import (
    Damaged,
    UserError,
    first_line,
    how_many,
    name_a_few,
)
from tfgauge.base.tables import show_share, show_size
from tfgauge.base.tensor_types import NUMERIC, Array
from tfgauge.commands.sizes import writers
from tfgauge.core.result_keys import SavedCopy
from tfgauge.readers import locate, presets
from tfgauge.readers.checkpoints import archives, roles
from tfgauge.readers.checkpoints.archives import Settings
from tfgauge.readers.checkpoints.bundle import BundleStore
from tfgauge.readers.checkpoints.hdf5 import group_names, hdf5_files
from tfgauge.readers.checkpoints.opening import open_store
from tfgauge.readers.checkpoints.store import OTHER_SLOT, Store, Tensor
from tfgauge.readers.file_kinds import KERAS_KINDS, FileKind, kind_of

# Which tensors inference can surely do without.
#
# A role is only a good guess. Nothing is dropped unless the file's structure
# shows it to be training state, or, where a file has only names, it has both an
# optimizer's suffix and its variable's shape, and no graph says otherwise.

_KERAS_OPTIMIZER = re.compile(
    r"(n?adam(w|ax)?|ada(delta|factor|grad)|ftrl|lamb|lion|muon|rmsprop|sgd"
    r"|lossscaleoptimizer)\d*"
)
_SAMPLE = 256  # elements, by which a slot is compared with a weight


class Dropping(NamedTuple):
    """Tensors by their keys."""

    dropped: set[str]
    averages: set[str]
    in_doubt: set[str]  # they look like training state, and are kept


def _slots_by_name(store: Store) -> set[str]:
    variables = {}  # the variable of each slot
    for name, tensor in store.tensors.items():
        variable = roles.variable_of(name, store.tensors)
        has_suffix = roles.SLOT_SUFFIX.fullmatch(name.rpartition("/")[2])
        is_slot = has_suffix and tensor.role == "optimizer"
        if is_slot and variable and variable.shape == tensor.shape:
            variables[name] = variable.name
    return variables.keys() - variables.values()  # those are trained themselves


def _is_keras_optimizer(
    store: Store, group: str, name: str, tensors: list[Tensor]
) -> bool:
    """A layer may count its steps too, and may be held as `optimizer`."""
    if group == "optimizer_weights":
        return True
    counter = store.tensors.get(f"{group}/vars/0")
    if not counter or counter.shape or not roles.is_integer(counter):
        return False
    if _KERAS_OPTIMIZER.fullmatch(name.lower().replace("_", "")):
        return True
    if group.rpartition("/")[2] == "optimizer":
        rate = store.tensors.get(f"{group}/vars/1")
        return not name or (rate is not None and not rate.shape)
    # Under any other name, it must have two slots for each of several weights.
    kinds = Counter(tensor.slot_kind for tensor in tensors if tensor.shape)
    return len(kinds) > 1 and "" not in kinds and min(kinds.values()) > 1


def _sample(store: Store, tensor: Tensor) -> Array:
    return next(store.pieces(tensor.name))[:_SAMPLE].astype(np.float64)


def _is_a_matrix(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and tensor.size > 0 and tensor.dtype in NUMERIC


class _Likeness:
    """Keras only numbers its slots, but an average resembles its weight."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._weights = defaultdict(list)
        for tensor in filter(_is_a_matrix, store.tensors.values()):
            if tensor.role == "weights":
                self._weights[tensor.shape].append(_sample(store, tensor))

    def _beside_weights(self, slot: Tensor) -> Iterator[tuple[Array, Array]]:
        if _is_a_matrix(slot):
            sample = _sample(self._store, slot)
            for weight in self._weights[slot.shape]:
                yield sample, weight

    def is_close(self, slot: Tensor) -> bool:
        return any(
            norm(own - weight) < norm(weight) / 2
            for own, weight in self._beside_weights(slot)
        )

    def has_the_scale(self, slot: Tensor) -> bool:
        """Could it be an average that lags far behind its weight?"""
        return any(
            norm(weight) / 8 < norm(own) < 8 * norm(weight) and own.min() < 0
            for own, weight in self._beside_weights(slot)
        )


def _sort_slots(
    tensors: list[Tensor], likeness: _Likeness, settings: Settings
) -> Dropping:
    """Decide which variables of one Keras optimizer can be dropped."""
    every = {tensor.name for tensor in tensors}
    if settings and not settings.get("use_ema"):
        return Dropping(every, set(), set())
    candidates = defaultdict(list)  # by kind, which is "" if it is not known
    for slot in tensors:
        kind = slot.slot_kind.rpartition("/")[2]
        if slot.shape and (not kind or kind.startswith(OTHER_SLOT)):
            candidates[kind].append(slot)
    averages: set[str] = set()
    in_doubt: set[str] = set()
    for kind, slots in candidates.items():
        names = {slot.name for slot in slots}
        is_close = any(map(likeness.is_close, slots))
        may_lag_behind = kind and any(map(likeness.has_the_scale, slots))
        # Settings that get this far have use_ema, so one kind is the averages.
        is_the_only_candidate = bool(settings) and len(candidates) == 1
        if kind and (is_close or is_the_only_candidate):
            averages |= names
        elif is_close or settings or may_lag_behind:
            in_doubt |= names
    if averages:  # it has only one kind of them
        in_doubt = set()
    return Dropping(every - averages - in_doubt, averages, in_doubt)


def _in_keras_file(store: Store, averages: set[str]) -> set[str]:
    """The training state. The averages that it finds are added to that set."""
    groups = defaultdict(list)
    for tensor in store.tensors.values():
        if tensor.optimizer and tensor.name not in averages:
            groups[tensor.optimizer].append(tensor)
    names = group_names(store)
    config = archives.config_of_store(store)
    likeness = _Likeness(store)
    state = set()
    for group, tensors in groups.items():
        if _is_keras_optimizer(store, group, names.get(group, ""), tensors):
            settings = archives.optimizer_in_config(config, group)
            with np.errstate(all="ignore"):
                own = _sort_slots(tensors, likeness, settings)
            state |= own.dropped
            averages |= own.averages
    return state


def choose_what_to_drop(store: Store) -> Dropping:
    tensors = store.tensors.values()
    averages = {t.name for t in tensors if t.role == "moving_averages"}
    if hdf5_files(store):
        state = _in_keras_file(store, averages)
    elif roles.OBJECT_GRAPH in store.tensors:
        try:
            state = roles.sure_training_state(store)
        except (Damaged, ValueError):
            raise UserError(
                f"{store.path} has a damaged object graph."
            ) from None
    else:
        state = _slots_by_name(store)
    likely = {t.name for t in tensors if t.role in ("optimizer", "iterator")}
    return Dropping(state, averages, likely - state - averages)


# Write the copy, read it back, and only then give it its name.

_KERAS_SUFFIXES = (".weights.h5", ".keras", ".h5")
_KERAS_KINDS = (*KERAS_KINDS, FileKind.KERAS_SHARDS)


def _paths_of(source: str, target: str) -> list[str]:
    if locate.is_checkpoint(source):
        return [target + suffix for suffix in writers.SUFFIXES]
    return [target]


def _suffix(path: str) -> str:
    path = path.lower().removesuffix(locate.BACKUP_SUFFIX)
    path = path.replace(".hdf5", ".h5")
    return next(filter(path.endswith, _KERAS_SUFFIXES), "")


def _suffix_of_copy(source: str) -> str:
    """Keras tells a file's format by its name. Shards become one file."""
    return _suffix(source.replace(".weights.json", ".weights.h5"))


def check_target(
    source: str, given: str, target: str, json_path: str | None
) -> None:
    """Refuse, before any data is read, what cannot or must not be written."""
    if locate.is_folder(given) and presets.in_folder(given):
        raise UserError(f"{given} is a KerasHub preset, which is not copied.")
    if locate.model_folder(source, given) is not None:
        raise UserError(
            f"{given} is a model's folder, whose graph needs all its "
            "variables. Export the model again, without its optimizer."
        )
    is_v2 = files.is_file(source + ".index")
    is_checkpoint = locate.is_checkpoint(source)
    is_keras = not is_checkpoint and kind_of(source) in _KERAS_KINDS
    if not is_v2 and not is_keras:
        raise UserError(
            "--save_inference copies V2 checkpoints, .keras, .h5 and "
            f".weights.h5 files, and {source} is none of those."
        )
    if target in ("", "-"):
        raise UserError("--save_inference needs the path of a new file.")
    if is_v2 and locate.prefix_of(target) != target:
        raise UserError(
            f"Name the copy by its prefix: {locate.prefix_of(target)}."
        )
    paths = _paths_of(source, target)
    taken = [target, *paths]
    if is_v2 and not files.has_scheme(target):
        taken += [target + ".meta", *locate.shards_of(target + ".data")]
    for path in taken:
        if os.path.lexists(path):
            raise UserError(f"{path} exists, and will not be overwritten.")
    needed = _suffix_of_copy(source) if is_keras else ""
    if needed and _suffix(target) != needed:
        raise UserError(
            f"The copy has the format of {source}, so Keras could not load it "
            f"as {target}. Give it a name that ends in {needed}."
        )
    outputs.check_new(target)
    outputs.check_apart([*paths, json_path])


def _content(store: Store, name: str) -> Iterable[object]:
    """A tensor in pieces that compare bit for bit."""
    if isinstance(store, BundleStore):
        return writers.stored_bytes(store, name)
    if store.tensors[name].dtype in tensor_types.OPAQUE:
        return (repr(piece.tolist()) for piece in store.pieces(name))
    return (run.values.tobytes() for run in store.runs(name))


def _checksums_of_assets(archive: zipfile.ZipFile) -> dict[str, int]:
    """Of the members that are copied unchanged, by name."""
    changed = (archives.CONFIG, archives.WEIGHTS)
    return {
        member.filename: member.CRC
        for member in archive.infolist()
        if member.filename not in changed
    }


def _check_members(source: str, copy: str, is_uncompiled: bool) -> None:
    """The copy's checksums must be the source's, and true of its data."""
    with (
        files.open_binary(source) as file,
        zipfile.ZipFile(file) as old,
        zipfile.ZipFile(copy) as new,
    ):
        config = old.read(archives.CONFIG)
        if is_uncompiled:
            config = writers.uncompiled(config)
        is_same_config = config == new.read(archives.CONFIG)
        has_same_assets = _checksums_of_assets(old) == _checksums_of_assets(new)
        if not is_same_config or not has_same_assets or new.testzip():
            raise Damaged("its config or its assets differ")


def _check_copy(source: Store, dropped: set[str], path: str) -> None:
    copy = open_store(path)
    if copy.tensors.keys() != source.tensors.keys() - dropped:
        raise Damaged("it has other tensors")
    for name, tensor in copy.tensors.items():
        original = source.tensors[name]
        if (tensor.dtype, tensor.shape) != (original.dtype, original.shape):
            raise Damaged(f"{name} has another shape")
        if name == roles.OBJECT_GRAPH and dropped:
            expected = writers.object_graph_without(source.text(name), dropped)
            is_same = copy.text(name) == expected
        else:
            pairs = itertools.zip_longest(
                _content(source, name), _content(copy, name)
            )
            is_same = all(old == new for old, new in pairs)
        if not is_same:
            raise Damaged(f"{name} differs")
    if source.format == "Keras archive":
        _check_members(source.path, path, is_uncompiled=bool(dropped))


def _write(store: Store, dropped: set[str], path: str, target: str) -> None:
    if isinstance(store, BundleStore):
        writers.write_bundle(store, dropped, path)
    elif store.format == "V2 checkpoint":
        raise UserError(
            f"{store.path} is of a kind that only TensorFlow can read."
        )
    else:
        writers.write_keras_file(store, dropped, path, target)


def save(store: Store, target: str) -> SavedCopy:
    """Write the copy. The caller has checked the store's data for damage."""
    paths = _paths_of(store.path, target)
    try:
        with (
            archives.errors_as_damage(),
            outputs.all_or_none(paths) as folder,
            store.watch,
        ):
            choice = choose_what_to_drop(store)
            staged = os.path.join(folder, os.path.basename(target))
            _write(store, choice.dropped, staged, target)
            _check_copy(store, choice.dropped, staged)
    except (Damaged, OSError) as error:
        why = getattr(error, "strerror", None) or first_line(error)
        raise UserError(f"{target} was not written: {why}.") from None
    size = sum(map(os.path.getsize, paths))
    return {
        "path": target,
        "disk_bytes": size,
        "saved_bytes": store.disk_bytes - size,
        "dropped": sorted(choice.dropped),
        "kept_in_doubt": sorted(choice.in_doubt),
        "kept_averages": sorted(choice.averages),
    }


# What --save_inference did, in words.

_USUAL_NAMES = 3


def _summary(store: Store, keys: list[str], top: int | None) -> str:
    """How many they are, their size, and the largest ones' names."""
    tensors = sorted(
        (store.tensors[key] for key in keys), key=lambda t: -t.bytes
    )
    size = show_size(sum(tensor.bytes for tensor in tensors))
    names = (tensor.label or tensor.name for tensor in tensors)
    largest = name_a_few(names, top or _USUAL_NAMES)
    return f"{how_many(len(keys), 'tensor')}, {size}: {largest}"


def _how_to_load(store: Store) -> list[str]:
    is_v2 = store.format == "V2 checkpoint"
    if is_v2 and roles.OBJECT_GRAPH not in store.tensors:
        return [
            "It has no .meta. Restore it with a Saver of a graph that has no "
            "optimizer."
        ]
    return ["It loads without an optimizer, so training cannot go on from it."]


def report_lines(store: Store, saved: SavedCopy, top: int | None) -> list[str]:
    saved_bytes = saved["saved_bytes"]
    first = f"Wrote {saved['path']}: {show_size(saved['disk_bytes'])}"
    if saved_bytes > 0:
        share = show_share(saved_bytes, store.disk_bytes)
        first += f", which saves {show_size(saved_bytes)} ({share})"
    else:
        first += ", which is no smaller"
    found = [first]
    if saved["dropped"]:
        dropped = _summary(store, saved["dropped"], top)
        found.append(f"Dropped as training state: {dropped}")
    else:
        found.append("Nothing was dropped: no tensor is surely training state.")
    if saved["kept_averages"]:
        averages = _summary(store, saved["kept_averages"], top)
        found.append(f"Kept as moving averages: {averages}")
        if store.tensors[saved["kept_averages"][0]].optimizer:
            found.append(
                "Keras will not load those. To infer with them, call the "
                "optimizer's finalize_variable_values() before saving."
            )
    if saved["kept_in_doubt"]:
        in_doubt = _summary(store, saved["kept_in_doubt"], top)
        found.append(f"Kept in doubt: {in_doubt}")
    count = len(store.tensors) - len(saved["dropped"])
    found.append(
        f"The copy was read back, and is intact: {how_many(count, 'tensor')}."
    )
    if saved["dropped"] and not saved["kept_in_doubt"]:
        found += _how_to_load(store)
    return found
