"""Write the copy, read it back, and only then give it its name."""

import itertools
import os
import zipfile
from collections.abc import Iterable

from tfgauge.base import data_types, files, new_files, outputs
from tfgauge.base.errors import Damaged, UserError, first_line
from tfgauge.checkpoints import archives, locate, structured_roles
from tfgauge.checkpoints.bundle_store import BundleStore
from tfgauge.checkpoints.file_kinds import KERAS_KINDS, FileKind, kind_of
from tfgauge.checkpoints.opening import open_store
from tfgauge.checkpoints.store import Store
from tfgauge.results.sizes_keys import SavedCopy
from tfgauge.shrink import (
    bundle_writer,
    keras_writer,
    object_graph,
    training_state,
)

_KERAS_SUFFIXES = (".weights.h5", ".keras", ".h5")
_KERAS_KINDS = (*KERAS_KINDS, FileKind.KERAS_SHARDS)


def _paths_of(source: str, target: str) -> list[str]:
    if locate.is_checkpoint(source):
        return [target + suffix for suffix in bundle_writer.SUFFIXES]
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
        return bundle_writer.stored_bytes(store, name)
    if store.tensors[name].dtype in data_types.OPAQUE:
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
            config = keras_writer.uncompiled(config)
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
        if name == structured_roles.OBJECT_GRAPH and dropped:
            expected = object_graph.object_graph_without(
                source.text(name), dropped
            )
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
        bundle_writer.write_bundle(store, dropped, path)
    elif store.format == "V2 checkpoint":
        raise UserError(
            f"{store.path} is of a kind that only TensorFlow can read."
        )
    else:
        keras_writer.write_keras_file(store, dropped, path, target)


def save(store: Store, target: str) -> SavedCopy:
    """Write the copy. The caller has checked the store's data for damage."""
    paths = _paths_of(store.path, target)
    try:
        with (
            archives.errors_as_damage(),
            new_files.all_or_none(paths) as folder,
            store.watch,
        ):
            choice = training_state.choose_what_to_drop(store)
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
