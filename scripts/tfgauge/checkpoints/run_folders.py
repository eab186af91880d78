"""The checkpoints of a training run: finding them in a folder."""

import os

from tfgauge.base import files
from tfgauge.checkpoints import locate


def _in_subfolder(folder: str) -> list[str]:
    names = map(os.path.basename, files.list_dir(folder))
    if not set(locate.SAVED_MODEL_NAMES).isdisjoint(names):
        return [folder]
    return locate.checkpoints_in(folder) + locate.array_files_in(folder)


def _is_link(path: str, folder: str) -> bool:
    parent = os.path.dirname(path)
    return os.path.islink(path) or (parent != folder and os.path.islink(parent))


def members(folder: str) -> list[str]:
    """Its checkpoints, and those one folder down, such as SavedModels."""
    found = _in_subfolder(folder)
    if found != [folder]:
        for path in filter(files.is_dir, files.list_dir(folder)):
            found += _in_subfolder(path)
    own = {os.path.realpath(p) for p in found if not _is_link(p, folder)}
    return [  # less a link such as `latest` to one of the others
        path
        for path in found
        if not _is_link(path, folder) or os.path.realpath(path) not in own
    ]


def unfinished(folder: str) -> list[str]:
    """The prefixes that have data and no index, which is written last."""
    shards = [path for path in files.list_dir(folder) if ".data-" in path]
    prefixes = {locate.prefix_of(path) for path in shards}.difference(shards)
    return sorted(p for p in prefixes if not files.is_file(p + ".index"))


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
        if source not in alike:
            alike = []
    return folder or ".", max(0, len(alike) - 1)
