"""From whatever path a person gives, find the file that holds the graph."""

import os
import re
from typing import NamedTuple

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError, name_a_few, worded
from tfgauge.readers import locate, presets, run_folders
from tfgauge.readers.file_kinds import FileKind, kind_of
from tfgauge.readers.locate import MODEL_SUFFIXES

_NAMES_AN_OBJECT = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):([A-Za-z_][\w.]*)")


class Location(NamedTuple):
    graph: str
    weights: str | None = None  # a checkpoint, if the path named one


def names_an_object(path: str) -> bool:
    """Is this FILE.py:NAME or MODULE:NAME, and no file's name?"""
    if files.has_scheme(path) or not _NAMES_AN_OBJECT.fullmatch(path):
        return False
    return not os.path.exists(path) and not locate.is_checkpoint(path)


def _is_architecture(path: str) -> bool:
    try:
        return kind_of(path) is FileKind.KERAS_JSON
    except UserError:
        return False


def _holds_a_model(path: str) -> bool:
    """Does this .h5 file hold a model, and not only weights?"""
    from tfgauge.readers.checkpoints import hdf5

    try:
        return "model_config" in hdf5.read_contents(path).groups[""]
    except Damaged:
        return False


def _only_architecture(folder: str) -> str | None:
    """The JSON of an unzipped .keras file, of TF.js, or of model.to_json(), in
    a folder that has no other model."""
    paths = locate.files_ending(folder, (".json",))
    of_tfjs = os.path.join(folder, "model.json")
    if of_tfjs in paths and not locate.files_ending(folder, MODEL_SUFFIXES):
        return of_tfjs  # if it is of another kind, the error names that
    architectures = list(filter(_is_architecture, paths))
    if locate.files_ending(folder, (".meta", ".pb", ".pbtxt", ".keras")):
        return None
    hdf5_files = locate.files_ending(folder, (".h5", ".hdf5"))
    has_one_hdf5_file = len(hdf5_files) == 1
    if architectures and has_one_hdf5_file and _holds_a_model(hdf5_files[0]):
        return None
    if len(architectures) > 1:
        names = name_a_few(os.path.basename(path) for path in architectures)
        raise UserError(f"{folder} holds {names}. Pass one of them.")
    return architectures[0] if architectures else None


def _graph_of_checkpoint(
    given: str, folder: str, prefix: str | None
) -> Location:
    """The checkpoint's own .meta, or else the one graph in its folder."""
    if not prefix:
        if architecture := _only_architecture(folder):
            return Location(architecture)
        return Location(locate.only_file(folder, MODEL_SUFFIXES, "model"))
    if files.is_file(prefix + ".meta"):
        weights = prefix if locate.is_checkpoint(prefix) else None
        return Location(prefix + ".meta", weights)
    for suffixes in [(".meta",), (".pbtxt", ".pb")]:
        if locate.files_ending(folder, suffixes):
            return Location(locate.only_file(folder, suffixes, "graph"), prefix)
    raise UserError(
        worded(
            "{given} holds weights but no graph. Pass the .meta, "
            "SavedModel or Keras file, and these weights as {--model}; "
            "checkpoint_sizes lists them.",
            given=given,
        )
    )


def find_graph(path: str, notes: list[str]) -> Location:
    """A warning is added to `notes` if a checkpoint had to be guessed."""
    if locate.is_folder(path):
        if saved_model := locate.saved_model_in(path):
            return Location(saved_model)
        if preset := presets.in_folder(path):
            return Location(preset.config)
        latest = run_folders.latest_checkpoint(path, notes)
        return _graph_of_checkpoint(path, path, latest)

    folder = os.path.dirname(path)
    prefix = locate.prefix_of(path)
    if not files.is_file(path):
        if not locate.is_checkpoint(path) and not files.is_file(path + ".meta"):
            raise locate.not_found(path)
    elif path.endswith(".py"):
        raise UserError(
            f"Name the model in {path}, or a function that returns one, as in "
            f"{path}:build_model."
        )
    elif path.endswith(".meta"):
        return Location(path)
    elif prefix == path:  # its name is not that of a checkpoint's file
        kind = kind_of(path)
        if kind is FileKind.STATE:
            latest = run_folders.latest_checkpoint(folder, notes, state=path)
            return _graph_of_checkpoint(path, folder, latest)
        if kind is not FileKind.TABLE:
            return Location(path)
    return _graph_of_checkpoint(path, folder, prefix)


def kind_of_model(path: str) -> FileKind | None:
    """None if the path has a fault, which is left for loading to report."""
    try:
        return kind_of(find_graph(files.tidy(path), notes=[]).graph)
    except UserError:
        return None
