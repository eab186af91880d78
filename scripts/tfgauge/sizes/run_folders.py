"""The checkpoints of a training run: finding them in a folder, in order."""

import os
import re
from collections import defaultdict

from tfgauge.base import files
from tfgauge.checkpoints import locate

_NUMBER = re.compile(r"\d+\.\d+|\d+")
_SUFFIX = re.compile(r"(\.weights)?\.(keras|h5|hdf5|npz|json|tflite)$")
_LAST_NUMBER = re.compile(r"(?:^|[-_./]|epoch|step|ckpt)(\d+)(?:\.ckpt)?$")


def _in_subfolder(folder: str) -> list[str]:
    names = map(os.path.basename, files.list_dir(folder))
    if not set(locate.SAVED_MODEL_NAMES).isdisjoint(names):
        return [folder]
    return locate.checkpoints_in(folder) + locate.array_files_in(folder)


def members(folder: str) -> list[str]:
    """Its checkpoints, and those one folder down, such as SavedModels."""
    found = _in_subfolder(folder)
    if found != [folder]:
        for path in filter(files.is_dir, files.list_dir(folder)):
            found += _in_subfolder(path)
    return found


def unfinished(folder: str) -> list[str]:
    """The prefixes that have data and no index, which is written last."""
    shards = [path for path in files.list_dir(folder) if ".data-" in path]
    prefixes = {locate.prefix_of(path) for path in shards}.difference(shards)
    return sorted(p for p in prefixes if not files.is_file(p + ".index"))


def _step_among_like_names(names: list[str]) -> dict[str, int]:
    """The first whole number in which they differ: 12 in w.12-0.35."""
    numbers = [_NUMBER.findall(name) for name in names]
    for column in zip(*numbers, strict=True):
        if len(set(column)) > 1 and all(map(str.isdecimal, column)):
            return dict(zip(names, map(int, column), strict=True))
    return {
        name: int(match[1])
        for name in names
        if (match := _LAST_NUMBER.search(name))
    }


def steps_by_name(folder: str, paths: list[str]) -> dict[str, int]:
    """The step or epoch of each path whose name has one."""
    stems = {
        path: _SUFFIX.sub("", os.path.relpath(path, folder or "."))
        for path in paths
    }
    alike = defaultdict(list)
    for stem in stems.values():
        alike[_NUMBER.sub("#", stem)].append(stem)
    steps: dict[str, int] = {}
    for names in alike.values():
        steps |= _step_among_like_names(names)
    return {path: steps[stem] for path, stem in stems.items() if stem in steps}


def others_beside(source: str, given: str) -> tuple[str, int]:
    """The folder that --all would list, and how many more checkpoints it
    has."""
    if locate.is_folder(given):
        return given, max(0, len(members(given)) - 1)
    folder = os.path.dirname(source)
    if files.is_file(source + ".index"):
        alike = locate.files_ending(folder, (".index",))
    elif locate.is_checkpoint(source):
        alike = locate.checkpoints_in(folder)
    else:
        alike = locate.array_files_in(folder)
        alike = alike if source in alike else []
    return folder or ".", max(0, len(alike) - 1)
