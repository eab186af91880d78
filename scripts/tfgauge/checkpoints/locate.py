"""From whatever path a person gives, find the weights.

A checkpoint goes by its prefix: the name that its files share. A function that
takes `notes` adds a warning to that list if it had to guess.
"""

import codecs
import os
import re

from tfgauge.base import files
from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.checkpoints import steps
from tfgauge.checkpoints.file_kinds import (
    FileKind,
    ends_like_a_table,
    kind_of,
    read_json,
)

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
MODEL_SUFFIXES = (".meta", ".pb", ".pbtxt", ".keras", ".h5", ".hdf5")

_WEIGHT_SUFFIXES = (".keras", ".h5", ".hdf5", ".npz", ".weights.json")
_KERAS_SHARD_SUFFIX = re.compile(r"_\d{5}\.weights\.h5$")
_SHARD_SUFFIX = r"-\d{5}-of-\d{5}$"
_CHECKPOINT_SUFFIX = re.compile(
    rf"(\.index|\.meta|\.data{_SHARD_SUFFIX}|{_SHARD_SUFFIX})$"
)


def prefix_of(path: str) -> str:
    """The prefix of a checkpoint's file. Any other path stays as it is."""
    return _CHECKPOINT_SUFFIX.sub("", path)


def shards_of(stem: str) -> list[str]:
    """The files STEM-00000-of-00002 and so on that are there."""
    pattern = re.compile(re.escape(os.path.basename(stem)) + _SHARD_SUFFIX)
    beside = files.list_dir(os.path.dirname(stem))
    return [path for path in beside if pattern.match(os.path.basename(path))]


def _is_table(path: str) -> bool:
    return files.is_file(path) and ends_like_a_table(path)


def is_checkpoint(prefix: str) -> bool:
    if files.is_file(prefix + ".index"):
        return True
    return _is_table(prefix) or bool(shards_of(prefix))  # V1


def is_folder(path: str) -> bool:
    """A checkpoint's prefix wins over a folder of the same name."""
    return files.is_dir(path) and not files.is_file(path + ".index")


def files_ending(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    return [path for path in files.list_dir(folder) if path.endswith(suffixes)]


def _by_number(path: str) -> list[str]:
    """A sort key under which ckpt-9 comes before ckpt-10."""
    return [part.zfill(24) for part in re.split(r"(\d+)", path)]


def _by_step(folder: str, paths: set[str]) -> list[str]:
    ordered = sorted(paths, key=_by_number)
    named = steps.by_name(folder, ordered)
    if len(named) == len(ordered):
        ordered.sort(key=lambda path: named[path])
    return ordered


def checkpoints_in(folder: str) -> list[str]:
    """The checkpoint prefixes in a folder, by rising step."""
    paths = files_ending(folder, (".index",))
    if not paths:
        paths = [path for path in files.list_dir(folder) if _is_table(path)]
    return _by_step(folder, {prefix_of(path) for path in paths})


def shard_path(index_path: str, written: str) -> str:
    """A shard that an index names. It must be in the index's own folder."""
    parts = [part for part in re.split(r"[\\/]", written) if part]
    if files.has_scheme(written) or os.path.isabs(written) or ".." in parts:
        parts = parts[-1:]
    return os.path.join(os.path.dirname(index_path), *parts)


def keras_shards(index_path: str) -> list[str]:
    """The files that a .weights.json names."""
    names: set[str] = set()
    for entry in read_json(index_path)["weight_map"].values():
        if isinstance(entry, str):
            names.add(entry)
        else:
            names.update(entry)
    return [shard_path(index_path, name) for name in sorted(names)]


def _whole_of(path: str) -> str:
    """The index of a shard of Keras weights. Any other path is unchanged."""
    index = _KERAS_SHARD_SUFFIX.sub(".weights.json", path)
    if index == path or not files.is_file(index):
        return path
    try:
        return index if path in keras_shards(index) else path
    except (UserError, LookupError, TypeError, AttributeError):
        return index  # whose damage is then reported


def array_files_in(folder: str) -> list[str]:
    """A folder's Keras and numpy files, by rising number."""
    paths = {_whole_of(path) for path in files_ending(folder, _WEIGHT_SUFFIXES)}
    return _by_step(folder, paths)


def weight_files_in(folder: str) -> list[str]:
    """A folder's checkpoints or else its weight files, by rising number."""
    return checkpoints_in(folder) or array_files_in(folder)


def _unescape(quoted: str) -> str:
    """A path as a state file quotes it. People who edit that file leave a
    Windows path's backslashes single, and then none is an escape."""
    raw = quoted.encode()
    has_bare_backslash = re.search(rb"\\[^\\0-7'\"]", raw.replace(b"\\\\", b""))
    if not has_bare_backslash:
        raw = codecs.escape_decode(raw)[0]
    return os.fsdecode(raw)


def _named_by_state(state: str) -> str | None:
    """The state file's checkpoint, sought here before where it was written."""
    text = files.decode(files.read(state))
    match = re.search(r'^\s*model_checkpoint_path\s*:\s*"(.*)"', text, re.M)
    if not match:
        return None
    written = _unescape(match[1])
    folder = os.path.dirname(state)
    beside = os.path.join(folder, re.split(r"[\\/]", written)[-1])
    if files.has_scheme(written):  # a file must not send us to a network
        places = [beside]
    elif os.path.isabs(written):
        places = [beside, written]
    else:
        places = [os.path.join(folder, written), beside]
    return next(filter(is_checkpoint, places), None)


def latest_checkpoint(
    folder: str, notes: list[str], state: str = ""
) -> str | None:
    """The one that the state file names, or else that of the highest step."""
    state = state or os.path.join(folder, "checkpoint")
    has_state = files.is_file(state)
    if has_state and (prefix := _named_by_state(state)):
        return prefix
    prefixes = checkpoints_in(folder)
    if not prefixes:
        return None
    if has_state:
        notes.append(
            f"{state} names a checkpoint that is not there; using "
            f"{prefixes[-1]}."
        )
    return prefixes[-1]


def saved_model_in(folder: str, depth: int = 4) -> str | None:
    """saved_model.pb here, in the newest version folder, or in the only one."""
    paths = files.list_dir(folder)
    for path in paths:
        if os.path.basename(path) in SAVED_MODEL_NAMES:
            return path
    if depth == 0 or checkpoints_in(folder):
        return None
    subfolders = [path for path in paths if files.is_dir(path)]
    if len(subfolders) > 1:
        subfolders = [
            path for path in subfolders if os.path.basename(path).isdigit()
        ]
    for subfolder in sorted(subfolders, key=_by_number, reverse=True):
        if found := saved_model_in(subfolder, depth - 1):
            return found
    return None


def only_file(folder: str, suffixes: tuple[str, ...], what: str) -> str:
    """The folder's one file with such a suffix. `what` is for the error."""
    paths = files_ending(folder, suffixes)
    if not paths and suffixes == MODEL_SUFFIXES:
        # A .tflite file comes last: it is converted from one of the others.
        paths = files_ending(folder, (".tflite",))
    if len(paths) > 1:
        names = name_a_few(os.path.basename(path) for path in paths)
        raise UserError(f"{folder} holds {names}. Pass one of them.")
    if not paths:
        empty = "" if files.list_dir(folder) else " It is empty."
        raise UserError(f"There is no {what} in {folder or '.'}.{empty}")
    return paths[0]


def not_found(path: str) -> UserError:
    hint = did_you_mean(path, files.list_dir(os.path.dirname(path)))
    return UserError(f"{path}: no such file, folder or checkpoint.{hint}")


def saved_model_weights(graph_path: str) -> str | None:
    """The checkpoint of a saved_model.pb, if it has one."""
    prefix = os.path.join(os.path.dirname(graph_path), "variables", "variables")
    return prefix if is_checkpoint(prefix) else None


def weights_beside(graph_path: str, notes: list[str]) -> str | None:
    """The checkpoint that belongs to a .meta or a GraphDef, if there is one."""
    prefix = os.path.splitext(graph_path)[0]
    if is_checkpoint(prefix):
        return prefix
    return latest_checkpoint(os.path.dirname(graph_path), notes)


def _pick_from_folder(folder: str, notes: list[str]) -> str:
    if found := saved_model_in(folder) or latest_checkpoint(folder, notes):
        return found
    paths = weight_files_in(folder)
    if not paths and not files_ending(folder, (*MODEL_SUFFIXES, ".tflite")):
        inner = filter(files.is_dir, files.list_dir(folder))
        below = {path for each in inner for path in weight_files_in(each)}
        paths = _by_step(folder, below)
    if not paths:
        return only_file(folder, MODEL_SUFFIXES, "checkpoint")
    if len(paths) > 1:
        notes.append(f"{folder} holds several files; using {paths[-1]}.")
    return paths[-1]


def find_weights(path: str, notes: list[str]) -> str:
    """A checkpoint's prefix, or else the one file that holds the tensors."""
    is_picked = is_folder(path)
    if is_picked:
        path = _pick_from_folder(path, notes)
    prefix = prefix_of(path)
    if is_checkpoint(prefix):
        return prefix
    if shards_of(prefix + ".data"):
        raise UserError(
            f"{prefix}.index is missing; the data is useless alone."
        )
    if not files.is_file(path):
        raise not_found(path)
    # A folder's newest file may be cut off. That is for its reader to report.
    if not is_picked and kind_of(path) is FileKind.STATE:
        if found := latest_checkpoint(os.path.dirname(path), notes, path):
            return found
        raise UserError(f"{path} names a checkpoint that is not there.")
    if os.path.basename(path) in SAVED_MODEL_NAMES:
        return saved_model_weights(path) or path
    return _whole_of(path)


def model_folder(weights: str, given: str) -> str | None:
    """The SavedModel's or unzipped .keras file's folder that holds these
    weights. None if `given` names only the weights, and not the whole model."""
    folder, name = os.path.split(weights)
    if name in SAVED_MODEL_NAMES:
        return folder
    if name == "model.weights.h5" and is_folder(given):
        has_config = files.is_file(os.path.join(folder, "config.json"))
        return folder if has_config else None
    is_inside = given.startswith(folder)
    if name != "variables" or is_inside:
        return None
    folder = os.path.dirname(folder)
    graphs = [os.path.join(folder, each) for each in SAVED_MODEL_NAMES]
    return folder if any(map(files.is_file, graphs)) else None
