"""Tell from their names which files make up a checkpoint or a model.

A checkpoint goes by its prefix: the name that its files share.
"""

import os
import re
from collections import defaultdict

from tfgauge.base import files
from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.readers.file_kinds import ends_like_a_table, read_json

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
MODEL_SUFFIXES = (".meta", ".pb", ".pbtxt", ".keras", ".h5", ".hdf5")
BACKUP_SUFFIX = ".bkp"  # of the last state but one, from BackupAndRestore

_WEIGHT_SUFFIXES = (
    *(".keras", ".h5", ".hdf5", ".npz", ".weights.json"),
    *(".safetensors", ".safetensors.index.json"),
)
_SAFETENSORS_SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}\.safetensors$")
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
    """In upper or lower case."""
    paths = files.list_dir(folder)
    return [path for path in paths if path.lower().endswith(suffixes)]


def by_number(path: str) -> list[str]:
    """A sort key under which ckpt-9 comes before ckpt-10."""
    return [part.zfill(24) for part in re.split(r"(\d+)", path)]


def checkpoints_in(folder: str) -> list[str]:
    """The checkpoint prefixes in a folder."""
    paths = files_ending(folder, (".index",))
    if not paths:
        paths = [path for path in files.list_dir(folder) if _is_table(path)]
    return sorted({prefix_of(path) for path in paths})


def shard_path(index_path: str, written: str) -> str:
    """A shard that an index names. It must be in the index's own folder."""
    parts = [part for part in re.split(r"[\\/]", written) if part]
    if files.has_scheme(written) or os.path.isabs(written) or ".." in parts:
        parts = parts[-1:]
    return os.path.join(os.path.dirname(index_path), *parts)


def shards_in_index(index_path: str) -> list[str]:
    """The files that a .weights.json or a .safetensors.index.json names."""
    names: set[str] = set()
    for entry in read_json(index_path)["weight_map"].values():
        if isinstance(entry, str):
            names.add(entry)
        else:
            names.update(entry)
    return [shard_path(index_path, name) for name in sorted(names)]


def whole_of(path: str) -> str:
    """The index of a shard of weights. Any other path is unchanged."""
    index = _KERAS_SHARD_SUFFIX.sub(".weights.json", path)
    index = _SAFETENSORS_SHARD_SUFFIX.sub(".safetensors.index.json", index)
    if index == path or not files.is_file(index):
        return path
    try:
        return index if path in shards_in_index(index) else path
    except (UserError, LookupError, TypeError, AttributeError):
        return index  # whose damage is then reported


def missing_index_of(path: str) -> str | None:
    """Keras writes the index of sharded weights last. Whole files may be named
    like shards too, so this takes a folder whose other saves have an index."""
    index = _SAFETENSORS_SHARD_SUFFIX.sub(".safetensors.index.json", path)
    if index != path and not path.endswith("-of-00001.safetensors"):
        return None if files.is_file(index) else index
    index = _KERAS_SHARD_SUFFIX.sub(".weights.json", path)
    if index == path or files.is_file(index):
        return None
    others = files_ending(os.path.dirname(path), (".weights.json",))
    return index if others else None


def array_files_in(folder: str) -> list[str]:
    """A folder's Keras and numpy files."""
    backups = tuple(suffix + BACKUP_SUFFIX for suffix in _WEIGHT_SUFFIXES)
    paths = files_ending(folder, _WEIGHT_SUFFIXES + backups)
    return sorted({whole_of(path) for path in paths})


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
    for subfolder in sorted(subfolders, key=by_number, reverse=True):
        if found := saved_model_in(subfolder, depth - 1):
            return found
    return None


def only_file(folder: str, suffixes: tuple[str, ...], what: str) -> str:
    """The folder's one file with such a suffix. `what` is for the error."""
    paths = files_ending(folder, suffixes)
    if not paths and suffixes == MODEL_SUFFIXES:
        # These come last: one is converted from the others, and one not read.
        paths = files_ending(folder, (".tflite", ".cpb"))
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
    folder = os.path.dirname(graph_path)
    usual = os.path.join(folder, "variables", "variables")
    flattened = os.path.join(folder, "variables")  # as by a download
    return next(filter(is_checkpoint, [usual, flattened]), None)


def model_folder(weights: str, given: str) -> str | None:
    """The SavedModel's or unzipped .keras file's folder that holds these
    weights. None if `given` names only the weights, and not the whole model."""
    folder, name = os.path.split(weights)
    if name in SAVED_MODEL_NAMES:
        return folder
    if name in ("model.weights.h5", "model.weights.json") and is_folder(given):
        has_config = files.is_file(os.path.join(folder, "config.json"))
        return folder if has_config else None
    if name != "variables":
        return None
    for place in folder, os.path.dirname(folder):
        graphs = [os.path.join(place, each) for each in SAVED_MODEL_NAMES]
        names_only_weights = given.startswith(os.path.join(place, "variables"))
        if any(map(files.is_file, graphs)) and not names_only_weights:
            return place
    return None


# The step or the epoch that a checkpoint's name gives.

_SUFFIX = re.compile(
    r"(\.weights)?\.(keras|h5|hdf5|npz|json|tflite|safetensors)$", re.I
)
_DATE = re.compile(
    r"(?<!\d)20\d\d[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])"
    r"([-_T ]?\d\d([-_:]?\d\d){1,2})?(?!\d)"
)
_THOUSANDS = re.compile(r"(?<=\d)[kK](?![a-zA-Z])")
# In 10.0.33, as in Keras's own examples, the numbers are 10 and 0.33.
_NUMBER = re.compile(r"(?:0|[1-9]\d*)\.\d+(?!\.?\d)|\d+")
_LABELLED = [
    re.compile(rf"(?:{word})[-_=.]?(\d+)", re.IGNORECASE)
    for word in ("step|iter", "epoch")
]
_LAST_NUMBER = re.compile(r"(?:^|[-_/]|(?<!\d)\.|ckpt)(\d+)(?:\.ckpt)?$")


def _stem(path: str, folder: str) -> str:
    name = _SUFFIX.sub("", path.removeprefix(folder).lstrip("/"))
    return _THOUSANDS.sub("000", _DATE.sub("", name))


def series_of(path: str, folder: str) -> str:
    """The name with # for each number, as one callback's files share it."""
    return _NUMBER.sub("#", _stem(path, folder))


def _matches(pattern: re.Pattern[str], stems: list[str]) -> list[str]:
    """The pattern's group in each stem that it matches."""
    return [match[1] for stem in stems if (match := pattern.search(stem))]


def _steps_of_series(stems: list[str]) -> list[int] | None:
    """The number that follows the word step or epoch; or else the first whole
    number in which they differ, as 12 in w.12-0.35; or else the last."""
    candidates = [_matches(pattern, stems) for pattern in _LABELLED]
    for column in zip(*map(_NUMBER.findall, stems), strict=True):
        if len(set(column)) > 1 and all(map(str.isdecimal, column)):
            candidates.append(list(column))
            break
    candidates.append(_matches(_LAST_NUMBER, stems))
    for numbers in candidates:
        if len(set(numbers)) == len(stems):
            return [int(number) for number in numbers]
    return None


def steps_by_name(folder: str, paths: list[str]) -> dict[str, int]:
    """The step of each path in a folder whose name gives one."""
    series = defaultdict(list)
    for path in paths:
        series[series_of(path, folder)].append(path)
    found: dict[str, int] = {}
    for alike in series.values():
        if numbers := _steps_of_series([_stem(path, folder) for path in alike]):
            found.update(zip(alike, numbers, strict=True))
    return found
