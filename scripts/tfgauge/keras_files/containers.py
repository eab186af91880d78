"""Open whatever holds a Keras model: .keras, its folder, .h5 or JSON."""

import contextlib
import dataclasses
import functools
import json
import os
import zipfile
from collections.abc import Iterator
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line
from tfgauge.checkpoints import file_kinds
from tfgauge.checkpoints.array_files import READ_ERRORS, H5Store
from tfgauge.checkpoints.file_kinds import FileKind, kind_of
from tfgauge.keras_files import configs, hdf5_weights, tfjs_weights, values
from tfgauge.keras_files.configs import ConfigReader
from tfgauge.keras_files.network import LayerSpec, Settings
from tfgauge.keras_files.stored import StoredWeights

MODEL_KINDS = (FileKind.KERAS_ZIP, FileKind.HDF5, FileKind.KERAS_JSON)
WEIGHT_KINDS = (*MODEL_KINDS, FileKind.KERAS_SHARDS)

_WEIGHTS_MEMBER = "model.weights.h5"
_MARKS_OF_WEIGHTS = {"vars", "layer_names", "model_weights", "nb_layers"}
_VOCABULARY = "vocabulary.txt"
_INDEX_SUFFIXES = (".weights.json",)  # of sharded weights
_HDF5_SUFFIXES = (".weights.h5", ".h5", ".hdf5")
_BAD_DATA = (*READ_ERRORS, IndexError, AttributeError)


@dataclasses.dataclass
class KerasFile:
    path: str
    model: LayerSpec
    reader: ConfigReader  # for the layers inside a layer's settings
    compiled_with: Settings  # empty if it was not


@contextlib.contextmanager
def _reading(
    path: str, problem: str = "is cut off or damaged"
) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except _BAD_DATA as error:
        what = first_line(error)
        if isinstance(error, KeyError) and " " not in what:
            what = f"{what} is missing"
        raise UserError(f"{path} {problem}: {what}.") from None


def _zip_member(path: str, name: str) -> bytes:
    with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
        return archive.read(name)


def _zip_names(path: str) -> list[str]:
    with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
        return archive.namelist()


@contextlib.contextmanager
def _open_hdf5(path: str) -> Iterator[Any]:
    import h5py

    source = files.open_binary(path) if files.has_scheme(path) else path
    with h5py.File(source, "r") as hdf5:
        yield hdf5


# Configs. Each reader returns the config and the version that wrote it.


def _config_of_zip(path: str) -> tuple[Any, str]:
    version = ""
    if "metadata.json" in _zip_names(path):
        metadata = json.loads(_zip_member(path, "metadata.json"))
        version = str(metadata.get("keras_version", ""))
    return json.loads(_zip_member(path, "config.json")), version


def _config_of_hdf5(path: str) -> tuple[Any, str]:
    with _open_hdf5(path) as hdf5:
        text = hdf5.attrs.get("model_config")
        has_weights = not _MARKS_OF_WEIGHTS.isdisjoint([*hdf5, *hdf5.attrs])
        version = hdf5_weights.text_of(hdf5.attrs.get("keras_version", ""))
    if text is None and has_weights:
        raise _weights_alone(path)
    if text is None:
        raise UserError(
            f"{path} is an HDF5 file with no Keras model. If it holds weights, "
            "pass it as --model; checkpoint_sizes lists its arrays."
        )
    return json.loads(hdf5_weights.text_of(text)), version


def _config_of_json(path: str) -> tuple[Any, str]:
    config = file_kinds.read_json(path)
    if not isinstance(config, dict):
        return config, ""
    outer = config.get("modelTopology", config)  # as TF.js wraps it
    return outer.get("model_config", outer), str(outer.get("keras_version", ""))


def _weights_alone(path: str) -> UserError:
    return UserError(
        f"{path} holds weights but no model. Pass the model's file or code, "
        "and this as --model; checkpoint_sizes lists it."
    )


def _training_config_of_hdf5(path: str) -> Any:
    with _open_hdf5(path) as hdf5:
        return json.loads(hdf5_weights.text_of(hdf5.attrs["training_config"]))


def _compiled_with(path: str, kind: FileKind, config: Any) -> Settings:
    """The arguments of compile(); empty if they are absent or unreadable."""
    with contextlib.suppress(*_BAD_DATA):
        if kind is FileKind.HDF5:
            return dict(values.decode(_training_config_of_hdf5(path)))
        return dict(values.decode(config["compile_config"]))
    return {}


def open_model(path: str, kind: FileKind) -> KerasFile:
    with _reading(path):
        if kind is FileKind.KERAS_ZIP:
            config, version = _config_of_zip(path)
        elif kind is FileKind.HDF5:
            config, version = _config_of_hdf5(path)
        else:
            config, version = _config_of_json(path)
    with _reading(path, "has a config that makes no model"):
        reader = ConfigReader(config, version)
        model = reader.layer(configs.model_entry(config))
    return KerasFile(path, model, reader, _compiled_with(path, kind, config))


# Weights.


def _weights_of_zip(path: str) -> StoredWeights | None:
    names = _zip_names(path)
    if _WEIGHTS_MEMBER not in names:
        return None
    store = H5Store(path, zipped=True, in_place=True)
    weights = hdf5_weights.list_weights(store)
    for name in names:
        *scopes, last = hdf5_weights.split_path(name) or [""]
        if weights.tree and scopes[:1] == ["assets"] and last == _VOCABULARY:
            group = weights.tree.at(scopes[1:])
            group.vocabulary = functools.partial(_zip_member, path, name)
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
    weights = hdf5_weights.list_weights(H5Store(path, zipped=False))
    if os.path.basename(path) == _WEIGHTS_MEMBER:
        _add_assets(weights, os.path.join(os.path.dirname(path), "assets"), [])
    return weights


def _weights_of_json(path: str) -> StoredWeights | None:
    config = file_kinds.read_json(path)
    if not isinstance(config, dict) or not config.get("weightsManifest"):
        return None
    return tfjs_weights.list_weights(path, config["weightsManifest"])


def open_weights(path: str) -> StoredWeights | None:
    """The weights in a file of one of the WEIGHT_KINDS, if it has any."""
    kind = kind_of(path)
    with _reading(path):
        if kind is FileKind.KERAS_ZIP:
            return _weights_of_zip(path)
        if kind is FileKind.HDF5:
            return _weights_of_hdf5(path)
        if kind is FileKind.KERAS_SHARDS:
            return hdf5_weights.list_shards(path)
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
    beside = files.list_dir(folder)
    for suffixes in _INDEX_SUFFIXES, _HDF5_SUFFIXES:  # shards are HDF5 too
        paths = [path for path in beside if path.endswith(suffixes)]
        if len(paths) == 1:
            return paths[0]
        if paths:
            notes.append(
                f"Several files of weights lie beside {json_path}. Choose one "
                "with --model."
            )
            return None
    return None
