"""The checkpoints of a training run: their order, and which is the newest.

Every command goes by this order. A function that takes `notes` adds a warning
to that list if it had to choose.
"""

import codecs
import contextlib
import functools
import math
import os
import re
from collections.abc import Container

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError
from tfgauge.base.files import Watch
from tfgauge.readers import locate, presets
from tfgauge.readers.checkpoints import roles
from tfgauge.readers.checkpoints.store import Tensor
from tfgauge.readers.file_kinds import FileKind, kind_of
from tfgauge.readers.locate import BACKUP_SUFFIX, MODEL_SUFFIXES

PATIENCE_SECONDS = 60  # for one call of native code, which may read gigabytes

_STEP_COUNTER = re.compile(
    r"(.*/)?(global_step|_?iter(ations?)?|step)(:0|/\.ATTRIBUTES/.*)?"
)
_SAVERS_OWN_FOLDER = re.compile(r".*_temp(_[0-9a-f]{32})?")


# The state file, `checkpoint`, in which TensorFlow names the newest.


def _unescape(quoted: str) -> str:
    """A path as a state file quotes it. People who edit that file leave a
    Windows path's backslashes single, and then none is an escape."""
    raw = quoted.encode()
    has_bare_backslash = re.search(rb"\\[^\\0-7'\"]", raw.replace(b"\\\\", b""))
    if not has_bare_backslash:
        raw = codecs.escape_decode(raw)[0]
    return os.fsdecode(raw)


def _named_by_state(folder: str, state: str = "") -> str | None:
    """It is sought here before where it was written, and may be missing."""
    state = state or os.path.join(folder, "checkpoint")
    if not files.is_file(state):
        return None
    text = files.decode(files.read(state))
    match = re.search(r'^\s*model_checkpoint_path\s*:\s*"(.*)"', text, re.M)
    if not match:
        return None
    written = _unescape(match[1])
    beside = os.path.join(folder, re.split(r"[\\/]", written)[-1])
    if files.has_scheme(written):  # a file must not send us to a network
        places = [beside]
    elif os.path.isabs(written):
        places = [beside, written]
    else:
        places = [os.path.join(folder, os.path.normpath(written)), beside]
    return next(filter(locate.is_checkpoint, places), beside)


# A folder's checkpoints.


def _begun_in(folder: str) -> list[str]:
    """TensorFlow's checkpoints, with those that lack their index, which is
    written last, and the one that the state file names."""
    shards = [path for path in files.list_dir(folder) if ".data-" in path]
    prefixes = {locate.prefix_of(path) for path in shards}.difference(shards)
    prefixes.update(locate.checkpoints_in(folder))
    named = _named_by_state(folder) if prefixes else None
    if named and not locate.is_checkpoint(named):
        prefixes.add(named)
    return sorted(prefixes)


def _directly_in(folder: str) -> list[str]:
    names = map(os.path.basename, files.list_dir(folder))
    if not set(locate.SAVED_MODEL_NAMES).isdisjoint(names):
        return [folder]
    if (preset := presets.in_folder(folder)) and preset.weights:
        return [folder]
    return _begun_in(folder) + locate.array_files_in(folder)


def _is_link(path: str, folder: str) -> bool:
    parent = os.path.dirname(path)
    return os.path.islink(path) or (parent != folder and os.path.islink(parent))


def members(folder: str) -> list[str]:
    """Its checkpoints, and those one folder down, such as SavedModels."""
    found = _directly_in(folder)
    if found != [folder]:
        for path in filter(files.is_dir, files.list_dir(folder)):
            if not _SAVERS_OWN_FOLDER.fullmatch(path):
                found += _directly_in(path)
    own = {os.path.realpath(p) for p in found if not _is_link(p, folder)}
    return [  # less a link such as `latest` to one of the others
        path
        for path in found
        if not _is_link(path, folder) or os.path.realpath(path) not in own
    ]


def others_beside(source: str, given: str) -> tuple[str, int]:
    """The folder that --all would list, and how many more checkpoints it
    has."""
    if locate.is_folder(given):
        return given, max(0, len(members(given)) - 1)
    folder = os.path.dirname(source)
    if locate.is_checkpoint(source):
        alike = locate.checkpoints_in(folder)
    else:
        alike = locate.array_files_in(folder)
        if source not in alike:
            alike = []
    return folder or ".", max(0, len(alike) - 1)


# Their order.


def _counts_steps(tensor: Tensor) -> bool:
    if tensor.shape or not roles.is_integer(tensor):
        return False
    if tensor.optimizer and tensor.name.endswith("/vars/0"):  # in Keras 3
        return True
    return any(map(_STEP_COUNTER.fullmatch, [tensor.name, tensor.label]))


def _stored_step(path: str) -> int | None:
    from tfgauge.readers.checkpoints.opening import open_store

    with contextlib.suppress(UserError, Damaged, OSError):
        store = open_store(find_weights(path, []))
        for tensor in filter(_counts_steps, store.tensors.values()):
            return int(store.array(tensor.name))
    return None


def _stored_steps(paths: list[str]) -> dict[str, int | None]:
    from tfgauge.base import processes

    tasks = [functools.partial(_stored_step, path) for path in paths]
    found = processes.run_each_isolated(tasks, PATIENCE_SECONDS)
    return {
        path: step if isinstance(step, int) else None
        for path, step in zip(paths, found, strict=True)
    }


def _holds_bare_arrays(path: str) -> bool:
    """Is it an .npz, or an HDF5 file that Keras did not write?"""
    if not path.lower().endswith((".h5", ".hdf5")):
        return path.lower().endswith(".npz")
    from tfgauge.readers.checkpoints import hdf5

    with contextlib.suppress(UserError, Damaged, OSError):
        return not hdf5.read_contents(path).is_of_keras
    return False


def _not_checkpoints(paths: list[str], named: Container[str]) -> set[str]:
    """Bare arrays beside a model's files, such as a history or a data set."""
    bare = {p for p in paths if p not in named and _holds_bare_arrays(p)}
    others = [p for p in paths if p not in bare and not p.endswith(".npz")]
    return bare if others else set()


def _written_at(path: str) -> float:
    for own in path + ".index", path:
        with contextlib.suppress(OSError):
            return os.path.getmtime(own)
    return math.inf  # it is unfinished


def in_order(folder: str, paths: list[str]) -> dict[str, int | None]:
    """The paths in order, with their steps. Those with no step in their name
    come last, by the step that they store and then by their age. A backup
    comes just before the file that replaced it, and what is no checkpoint
    first of all."""
    backups = {
        path: original
        for path in paths
        if (original := path.removesuffix(BACKUP_SUFFIX)) != path
        and original in paths
    }
    named = locate.steps_by_name(folder, [p for p in paths if p not in backups])
    stored = _stored_steps([path for path in paths if path not in named])
    others = _not_checkpoints(paths, named)

    def rank(path: str) -> tuple[bool, float, float, list[str]]:
        name = locate.by_number(path)
        if path in others:
            return False, -math.inf, 0, name
        if path in named:
            return False, named[path], 0, name
        step = stored[path]
        return True, math.inf if step is None else step, _written_at(path), name

    ordered = sorted(backups) + [p for p in paths if p not in backups]
    ordered.sort(key=lambda path: rank(backups.get(path) or path))
    every = {**stored, **named}
    return {path: every[path] for path in ordered}


def predecessor(path: str) -> str | None:
    """The file before this one in its series, going by their names."""
    folder = os.path.dirname(path)
    series = locate.series_of(path, folder)
    alike = [
        each
        for each in locate.array_files_in(folder)
        if locate.series_of(each, folder) == series
    ]
    step_of = locate.steps_by_name(folder, alike)
    earlier = [p for p in step_of if step_of[p] < step_of.get(path, 0)]
    return max(earlier, key=lambda each: step_of[each], default=None)


def _last_of(folder: str, paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else list(in_order(folder, paths))[-1]


def newest(folder: str) -> str:
    """What a folder stands for, be it whole or not: its SavedModel, the
    checkpoint that its state file names, or else the last in order. Its own
    checkpoints go before other files, and those before its subfolders'."""
    if saved_model := locate.saved_model_in(folder):
        return saved_model
    if preset := presets.in_folder(folder):
        if not preset.weights:
            raise UserError(
                f"{folder} is a KerasHub preset without its weights. "
                "model_prof counts it as it is."
            )
        return preset.weights
    named = _named_by_state(folder)
    begun = _begun_in(folder)
    if named and (begun or locate.is_checkpoint(named)):
        return named
    paths = begun or locate.array_files_in(folder)
    suffixes = (*MODEL_SUFFIXES, ".tflite", ".cpb")
    if not paths and not locate.files_ending(folder, suffixes):
        paths = members(folder)
    if paths:
        return _last_of(folder, paths)
    of_tfjs = os.path.join(folder, "model.json")
    if files.is_file(of_tfjs):
        return of_tfjs
    return locate.only_file(folder, MODEL_SUFFIXES, "checkpoint")


def rivals(folder: str, first: str, ordered: list[str]) -> list[str]:
    """Others that may be where the run really stands: the last in order, and
    the last to be written, unless its name shows it to be an earlier step."""
    series = locate.series_of(first, folder)
    others = _not_checkpoints(ordered, locate.steps_by_name(folder, ordered))
    unrelated = [
        path
        for path in ordered
        if locate.series_of(path, folder) != series and path not in others
    ]
    found = ordered[-1:]
    if unrelated:
        youngest = max(unrelated, key=_written_at)
        if _written_at(youngest) > _written_at(first):
            found.append(youngest)
    return [path for path in dict.fromkeys(found) if path != first]


def undisputed_newest(folder: str) -> str:
    """The newest, unless a checkpoint of another series was written after it.
    An export is none, since it is made from a checkpoint."""
    first = newest(folder)
    paths = members(folder)
    if first not in paths:
        return first
    for rival in rivals(folder, first, list(in_order(folder, paths))):
        is_later = _written_at(rival) > _written_at(first)
        if is_later and not locate.is_folder(rival):
            raise UserError(
                f"In {folder}, {first} comes last by its name or step, but "
                f"{rival} was written later.",
                "Name the one that you mean.",
            )
    return first


# From a path to its weights.


def latest_checkpoint(
    folder: str, notes: list[str], state: str = ""
) -> str | None:
    """The newest of TensorFlow's checkpoints that has its index."""
    named = _named_by_state(folder, state)
    if named and locate.is_checkpoint(named):
        return named
    prefixes = locate.checkpoints_in(folder)
    if not prefixes:
        return None
    last = _last_of(folder, prefixes)
    if named:
        notes.append(
            f"The state file names {named}, which is not there or has no "
            f"index; using {last}."
        )
    return last


def weights_beside(graph_path: str, notes: list[str]) -> str | None:
    """The checkpoint that belongs to a .meta or a GraphDef, if there is one."""
    prefix = os.path.splitext(graph_path)[0]
    if locate.is_checkpoint(prefix):
        return prefix
    return latest_checkpoint(os.path.dirname(graph_path), notes)


def _pick_from_folder(folder: str, notes: list[str]) -> str:
    path = newest(folder)
    if locate.is_folder(path):
        return _pick_from_folder(path, notes)
    if files.is_file(path):
        siblings = locate.array_files_in(os.path.dirname(path))
        is_one_model = presets.in_folder(folder) is not None
        if path in siblings and len(siblings) > 1 and not is_one_model:
            notes.append(f"{folder} holds several files; using {path}.")
    elif not locate.is_checkpoint(path):
        whole = latest_checkpoint(os.path.dirname(path), [])
        if whole:
            notes.append(f"{path} is not there or has no index; using {whole}.")
            return whole
    return path


def find_weights(path: str, notes: list[str]) -> str:
    """A checkpoint's prefix, or else the one file that holds the tensors."""
    is_picked = locate.is_folder(path)
    if is_picked:
        path = _pick_from_folder(path, notes)
    prefix = locate.prefix_of(path)
    if locate.is_checkpoint(prefix):
        return prefix
    if shards := locate.shards_of(prefix + ".data"):
        with Watch([*shards, prefix + ".index"]):
            raise UserError(
                f"{prefix}.index is missing; the data is useless alone."
            )
    if not files.is_file(path):
        raise locate.not_found(path)
    # A folder's newest file may be cut off. That is for its reader to report.
    if not is_picked and kind_of(path) is FileKind.STATE:
        if found := latest_checkpoint(os.path.dirname(path), notes, path):
            return found
        raise UserError(f"{path} names a checkpoint that is not there.")
    if os.path.basename(path) in locate.SAVED_MODEL_NAMES:
        return locate.saved_model_weights(path) or path
    if index := locate.missing_index_of(path):
        with Watch([path, index]):
            raise UserError(f"{path} is one shard, and {index} is missing.")
    return locate.whole_of(path)
