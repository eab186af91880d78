"""From whatever path a person gives, find the graph and the weights."""

import codecs
import os
import re
import zipfile

from tfgauge.base import files
from tfgauge.base.errors import UserError, did_you_mean, name_a_few

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends V1 and .index files
SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
MODEL_SUFFIXES = (".meta", ".pb", ".pbtxt", ".keras", ".h5", ".hdf5")
_SHARD = r"-\d{5}-of-\d{5}$"
_PART = rf"(\.index|\.meta|\.data{_SHARD}|{_SHARD})$"
_PICKLE = "is a Python pickle, which can run code and is never opened"


def is_lfs_pointer(path: str) -> bool:
    return files.read(path, 23) == b"version https://git-lfs"


def _zip_kind(path: str) -> str:
    try:
        with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise UserError(f"{path} is a cut-off or damaged archive.") from None
    if "config.json" in names:
        return "keras"
    if all(name.endswith(".npy") for name in names):
        return "npz"
    if any(name.endswith(".pkl") for name in names):
        raise UserError(f"{path} {_PICKLE}.")
    raise UserError(f"{path} is a zip archive. Unpack it, and pass the model.")


def kind_of(path: str) -> str:
    """By content: keras, npz, h5, table, state, or else proto."""
    head, size = files.read(path, 256), files.size(path)
    if not head:
        raise UserError(f"{path} is empty.")
    if is_lfs_pointer(path):
        raise UserError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")
    if head.startswith(b"PK"):
        return _zip_kind(path)
    if head.startswith(b"\x89HDF"):
        return "h5"
    if size >= 48 and files.read(path, 8, size - 8) == TABLE_MAGIC:
        return "table"
    if re.match(rb"\x80[\x02-\x05]|\([dl]p\d+\n", head):
        raise UserError(f"{path} {_PICKLE}.")
    if head[4:8] == b"TFL3":
        raise UserError(
            f"{path} is a TFLite model. Pass what it was made from."
        )
    if head.startswith(b"\x1f\x8b"):
        raise UserError(f"{path} is a gzip archive. Unpack it first.")
    if "model_checkpoint_path" in files.decode(head):
        return "state"
    return "proto"


def shards(prefix: str, infix: str = "") -> list[str]:
    pattern = re.escape(os.path.basename(prefix) + infix) + _SHARD
    beside = files.list_dir(os.path.dirname(prefix))
    return [p for p in beside if re.match(pattern, os.path.basename(p))]


def _is_table(path: str) -> bool:
    try:
        return files.is_file(path) and kind_of(path) == "table"
    except UserError:
        return False


def is_checkpoint(prefix: str) -> bool:
    return (
        files.is_file(prefix + ".index")
        or _is_table(prefix)
        or bool(shards(prefix))
    )


def _natural(path: str) -> list[str]:
    """A sort key under which ckpt-9 comes before ckpt-10."""
    return [part.zfill(24) for part in re.split(r"(\d+)", path)]


def checkpoints_in(folder: str) -> list[str]:
    """The checkpoint prefixes in a folder, by rising step."""
    paths = files.list_dir(folder)
    found = [p for p in paths if p.endswith(".index")]
    found = found or [p for p in paths if _is_table(p)]
    return sorted({re.sub(_PART, "", p) for p in found}, key=_natural)


def weight_files_in(folder: str) -> list[str]:
    """A folder's checkpoints or else its weight files, by rising number."""
    suffixes = (".keras", ".h5", ".hdf5", ".npz")
    others = [p for p in files.list_dir(folder) if p.endswith(suffixes)]
    return checkpoints_in(folder) or sorted(others, key=_natural)


def _named_by_state(state: str) -> str | None:
    """The state file's checkpoint, sought here before where it was written."""
    text = files.decode(files.read(state))
    match = re.search(r'^\s*model_checkpoint_path\s*:\s*"(.*)"', text, re.M)
    if not match:
        return None
    raw = match[1].encode()
    if not re.search(rb"\\[^\\0-7'\"]", raw.replace(b"\\\\", b"")):
        raw = codecs.escape_decode(raw)[0]
    written, folder = os.fsdecode(raw), os.path.dirname(state)
    places = [os.path.join(folder, re.split(r"[\\/]", written)[-1])]
    if not files.has_scheme(written):  # a file must not send us to a network
        where = len(places) if os.path.isabs(written) else 0
        places.insert(where, os.path.join(folder, written))
    return next(filter(is_checkpoint, places), None)


def latest(folder: str, notes: list[str], state: str = "") -> str | None:
    """The folder's newest checkpoint."""
    state = state or os.path.join(folder, "checkpoint")
    stated = files.is_file(state)
    if stated and (prefix := _named_by_state(state)):
        return prefix
    found = checkpoints_in(folder)
    if found and stated:
        notes.append(
            f"{state} names a checkpoint that is not there; using {found[-1]}."
        )
    return found[-1] if found else None


def _saved_model_in(folder: str, depth: int = 4) -> str | None:
    """saved_model.pb here, in the newest version folder, or in the only one."""
    paths = files.list_dir(folder)
    for path in paths:
        if os.path.basename(path) in SAVED_MODEL_NAMES:
            return path
    inner = [p for p in paths if files.is_dir(p)]
    versions = [p for p in inner if os.path.basename(p).isdigit()]
    if not depth or checkpoints_in(folder) or (len(inner) > 1 and not versions):
        return None
    for path in sorted(versions or inner, key=_natural, reverse=True):
        if found := _saved_model_in(path, depth - 1):
            return found
    return None


def _only(folder: str, suffixes: tuple[str, ...], what: str) -> str:
    found = [p for p in files.list_dir(folder) if p.endswith(suffixes)]
    if len(found) > 1:
        names = name_a_few(os.path.basename(p) for p in found)
        raise UserError(f"{folder} holds {names}. Pass one of them.")
    if not found:
        empty = "" if files.list_dir(folder) else " It is empty."
        raise UserError(f"There is no {what} in {folder or '.'}.{empty}")
    return found[0]


def _is_folder(path: str) -> bool:
    """A checkpoint's prefix wins over a folder of the same name."""
    return files.is_dir(path) and not files.is_file(path + ".index")


def _missing(path: str) -> UserError:
    hint = did_you_mean(path, files.list_dir(os.path.dirname(path)))
    return UserError(f"{path}: no such file, folder or checkpoint.{hint}")


def find_graph(path: str, notes: list[str]) -> tuple[str, str | None]:
    """The file with the graph, and the checkpoint if the path names one."""
    prefix: str | None = re.sub(_PART, "", path)
    folder = os.path.dirname(path)
    if _is_folder(path):
        if found := _saved_model_in(path):
            return found, None
        folder, prefix = path, latest(path, notes)
    elif not files.is_file(path):
        if not is_checkpoint(path) and not files.is_file(path + ".meta"):
            raise _missing(path)
    elif path.endswith(".meta"):
        return path, None
    elif prefix == path:
        kind = kind_of(path)
        if kind == "state":
            prefix = latest(folder, notes, path)
        elif kind != "table":
            return path, None
    if not prefix:
        return _only(folder, MODEL_SUFFIXES, "model"), None
    if files.is_file(prefix + ".meta"):
        return prefix + ".meta", prefix if is_checkpoint(prefix) else None
    for suffixes in (".meta",), (".pbtxt", ".pb"):
        if any(p.endswith(suffixes) for p in files.list_dir(folder)):
            return _only(folder, suffixes, "graph"), prefix
    raise UserError(
        f"{path} holds weights but no graph. Pass the .meta, SavedModel or "
        "Keras file, and these weights as --model; checkpoint_sizes lists them."
    )


def weights_beside(
    graph: str, saved_model: bool, notes: list[str]
) -> str | None:
    """The checkpoint that belongs to a graph file, if there is one."""
    folder = os.path.dirname(graph)
    if saved_model:
        prefix = os.path.join(folder, "variables", "variables")
        return prefix if is_checkpoint(prefix) else None
    prefix = os.path.splitext(graph)[0]
    return prefix if is_checkpoint(prefix) else latest(folder, notes)


def find_weights(path: str, notes: list[str]) -> str:
    """A checkpoint's prefix, or else the one file that holds the tensors."""
    if _is_folder(path):
        found = _saved_model_in(path) or latest(path, notes)
        if not found and (others := weight_files_in(path)):
            found = others[-1]
            if len(others) > 1:
                notes.append(f"{path} holds several files; using {found}.")
        path = found or _only(path, MODEL_SUFFIXES, "checkpoint")
    prefix = re.sub(_PART, "", path)
    if is_checkpoint(prefix) and (files.is_file(path) or prefix == path):
        return prefix
    if shards(prefix, ".data") and not is_checkpoint(prefix):
        raise UserError(
            f"{prefix}.index is missing; the data is useless alone."
        )
    if not files.is_file(path):
        if is_checkpoint(prefix):
            return prefix
        raise _missing(path)
    if kind_of(path) == "state":
        if found := latest(os.path.dirname(path), notes, path):
            return found
        raise UserError(f"{path} names a checkpoint that is not there.")
    if os.path.basename(path) in SAVED_MODEL_NAMES:
        return weights_beside(path, True, notes) or path
    return path


def companions(path: str) -> list[str]:
    """Every file of the checkpoint or model at this path: none is an output."""
    folder, prefix = os.path.dirname(path), re.sub(_PART, "", path)
    if os.path.basename(folder) == "variables":
        folder = os.path.dirname(folder)
    found = [path, prefix, *files.list_dir(os.path.join(folder, "variables"))]
    found += files.list_dir(os.path.join(folder, "assets"))
    names = [
        *SAVED_MODEL_NAMES,
        "checkpoint",
        "fingerprint.pb",
        "keras_metadata.pb",
    ]
    return found + [
        other
        for other in files.list_dir(folder)
        if re.search(_PART, other) or os.path.basename(other) in names
    ]
