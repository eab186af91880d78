"""Open whatever holds a Keras model: .keras, its folder, .h5 or JSON."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError, worded
from tfgauge.base.files import Watch
from tfgauge.readers import file_kinds, locate
from tfgauge.readers.checkpoints import archives, array_stores
from tfgauge.readers.checkpoints.hdf5 import H5Store
from tfgauge.readers.file_kinds import FileKind, kind_of
from tfgauge.readers.keras import configs, network, stored_weights
from tfgauge.readers.keras.configs import ConfigReader
from tfgauge.readers.keras.network import LayerSpec, Settings
from tfgauge.readers.keras.stored_weights import StoredWeights, array_in

MODEL_KINDS = (FileKind.KERAS_ZIP, FileKind.HDF5, FileKind.KERAS_JSON)
WEIGHT_KINDS = (*MODEL_KINDS, FileKind.KERAS_SHARDS)

_VOCABULARY = "vocabulary.txt"
_INDEX_SUFFIXES = (".weights.json",)  # of sharded weights
_HDF5_SUFFIXES = (".weights.h5", ".h5", ".hdf5")
_BAD_CONFIG = (ValueError, LookupError, TypeError, AttributeError, RuntimeError)


@dataclasses.dataclass
class KerasFile:
    path: str
    entry: Settings  # the model's, as it is stored
    model: LayerSpec
    reader: ConfigReader  # for the layers inside a layer's settings
    compiled_with: Settings  # empty if it was not
    version: str  # of the Keras that wrote it, if it says

    def with_entry(self, entry: Settings) -> "KerasFile":
        return of_config(self.path, entry, self.version, self.compiled_with)


@contextlib.contextmanager
def _reading(
    path: str, problem: str = "is cut off or damaged"
) -> Iterator[None]:
    with Watch([path]):
        try:
            with archives.errors_as_damage():
                yield
        except (Damaged, IndexError, AttributeError) as error:
            raise UserError(f"{path} {problem}: {error}.") from None


def _check_depth(path: str, config: Any) -> None:
    """All that reads a config, ours or Keras's, goes down it by recursion."""
    level = [config]
    for _ in range(file_kinds.DEEPEST_JSON + 1):
        dicts = [each.values() for each in level if isinstance(each, dict)]
        lists = [each for each in level if isinstance(each, list)]
        level = list(itertools.chain(*dicts, *lists))
    if level:
        raise file_kinds.too_deep(path)


def _parse(path: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise file_kinds.too_deep(path) from None


# Configs.


class _Stored(NamedTuple):
    config: Any
    version: str  # of the Keras that wrote it
    training_config: str = ""  # as JSON, where it is kept apart


def _config_of_zip(path: str) -> _Stored:
    version = ""
    if "metadata.json" in archives.members(path):
        metadata = json.loads(archives.read(path, "metadata.json"))
        version = str(metadata.get("keras_version", ""))
    return _Stored(archives.config_of(path), version)


def _config_of_hdf5(path: str) -> _Stored:
    store = H5Store(path, zipped=False)
    store.refuse_damage()
    attributes = store.groups[""]
    if "model_config" in attributes:
        return _Stored(
            _parse(path, attributes["model_config"]),
            str(attributes.get("keras_version", "")),
            attributes.get("training_config", ""),
        )
    if store.is_of_keras:
        raise _weights_alone(path)
    raise UserError(
        worded(
            "{path} is an HDF5 file with no Keras model. If it holds "
            "weights, pass it as {--model}; checkpoint_sizes lists its "
            "arrays.",
            path=path,
        )
    )


def _config_of_json(path: str) -> _Stored:
    config = file_kinds.read_json(path)
    if not isinstance(config, dict):
        return _Stored(config, "")
    outer = config.get("modelTopology", config)  # as TF.js wraps it
    version = str(outer.get("keras_version", ""))
    return _Stored(outer.get("model_config", outer), version)


def _weights_alone(path: str) -> UserError:
    return UserError(
        worded(
            "{path} holds weights but no model. Pass the model's file or "
            "code, and this as {--model}; checkpoint_sizes lists it.",
            path=path,
        )
    )


def _compiled_with(stored: _Stored) -> Settings:
    """The arguments of compile(); empty if they are absent or unreadable."""
    with contextlib.suppress(*_BAD_CONFIG):
        if stored.training_config:
            return dict(
                network.decode_value(json.loads(stored.training_config))
            )
        return dict(network.decode_value(stored.config["compile_config"]))
    return {}


def open_model(path: str, kind: FileKind) -> KerasFile:
    with _reading(path):
        if kind is FileKind.KERAS_ZIP:
            stored = _config_of_zip(path)
        elif kind is FileKind.HDF5:
            stored = _config_of_hdf5(path)
        else:
            stored = _config_of_json(path)
    _check_depth(path, stored.config)
    with _reading(path, "has a config that makes no model"):
        return of_config(
            path, stored.config, stored.version, _compiled_with(stored)
        )


def of_config(
    path: str, config: Any, version: str, compiled_with: Settings
) -> KerasFile:
    reader = ConfigReader(config, version)
    entry = configs.model_entry(config)
    return KerasFile(
        path, entry, reader.layer(entry), reader, compiled_with, version
    )


# Weights.


def _weights_of_zip(path: str) -> StoredWeights | None:
    names = archives.members(path)
    if archives.WEIGHTS not in names:
        return None
    weights = stored_weights.list_weights(H5Store(path, zipped=True))
    for name in names:
        *scopes, last = stored_weights.split_path(name) or [""]
        if weights.tree and scopes[:1] == ["assets"] and last == _VOCABULARY:
            group = weights.tree.at(scopes[1:])
            group.vocabulary = functools.partial(archives.read, path, name)
    return weights


def _add_assets(weights: StoredWeights, folder: str, scopes: list[str]) -> None:
    """The vocabularies of an unzipped .keras file."""
    for path in files.list_dir(folder):
        name = os.path.basename(path)
        if files.is_dir(path) and not os.path.islink(path):
            _add_assets(weights, path, [*scopes, name])
        elif weights.tree and name == _VOCABULARY:
            group = weights.tree.at(scopes)
            group.vocabulary = functools.partial(files.read, path)


def _weights_of_hdf5(path: str) -> StoredWeights:
    weights = stored_weights.list_weights(H5Store(path, zipped=False))
    if os.path.basename(path) == archives.WEIGHTS:
        _add_assets(weights, os.path.join(os.path.dirname(path), "assets"), [])
    return weights


def _weights_of_json(path: str) -> StoredWeights | None:
    store = array_stores.open_tfjs_model(path)
    if store is None:
        return None
    if store.cut_off:
        raise UserError(f"The last shard of {path} is cut off.")
    arrays = [array_in(store, name, name) for name in store.tensors]
    for array in arrays:
        array.dtype = store.real_dtype(array.name)
    return StoredWeights(path, named=arrays, why_absent=store.why_absent)


def open_weights(path: str) -> StoredWeights | None:
    """The weights in a file of one of the WEIGHT_KINDS, if it has any."""
    kind = kind_of(path)
    with _reading(path):
        if kind is FileKind.KERAS_ZIP:
            return _weights_of_zip(path)
        if kind is FileKind.HDF5:
            return _weights_of_hdf5(path)
        if kind is FileKind.KERAS_SHARDS:
            return stored_weights.list_shards(path)
        return _weights_of_json(path)


def weights_beside(json_path: str, notes: list[str]) -> str | None:
    """The weights that an architecture was saved with: the file that is named
    like it, or else the only one in its folder."""
    folder = os.path.dirname(json_path)
    stem = os.path.splitext(json_path)[0]
    for middle in "", "_weights", "-weights":
        for suffix in _INDEX_SUFFIXES + _HDF5_SUFFIXES:
            if files.is_file(stem + middle + suffix):
                return stem + middle + suffix
    for suffixes in _INDEX_SUFFIXES, _HDF5_SUFFIXES:  # shards are HDF5 too
        paths = locate.files_ending(folder, suffixes)
        if len(paths) == 1:
            return paths[0]
        if paths:
            notes.append(
                worded(
                    "Several files of weights lie beside {json_path}. Choose "
                    "one with {--model}.",
                    json_path=json_path,
                )
            )
            return None
    return None
