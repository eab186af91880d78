"""Read a Keras .keras or .h5 file, and run none of the code in it."""

import json
import os
import re
import tempfile
import zipfile
from typing import Any, NamedTuple

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line
from tfgauge.formats import python_models
from tfgauge.formats.model import Model

# What Keras 2 wrote for these layers, to no effect, and Keras 3 refuses.
_IDLE_OPTIONS = {
    "LSTM": "time_major",
    "GRU": "time_major",
    "SimpleRNN": "time_major",
    "DepthwiseConv2D": "groups|kernel_(?!size).*",
    "SeparableConv2D": "groups|kernel_(?!size).*",
    "Conv2DTranspose": "groups",
}
# A config holds code where one of these keys has one of these values.
_CODE_KEYS = ("function_type", "output_shape_type", "class_name")
_CODE_VALUES = ("lambda", "__lambda__", "TorchModuleWrapper")


class _KerasFile(NamedTuple):
    path: str  # as the user named it
    local: str  # a link or a copy, with the suffix that Keras goes by
    zipped: bool


def _read_config(file: _KerasFile) -> object:
    if file.zipped:
        with zipfile.ZipFile(file.local) as archive:
            return json.loads(archive.read("config.json"))
    import h5py

    with h5py.File(file.local, "r") as hdf5:
        text = hdf5.attrs.get("model_config")
    if text is None:
        raise UserError(
            f"{file.path} holds weights but no model. Pass the model's file, "
            "and this as --model; checkpoint_sizes lists it."
        )
    return json.loads(text)


def _holds_code(config: object) -> bool:
    """Older Keras versions ignore safe mode in .h5 files, so look first."""
    if isinstance(config, list):
        return any(_holds_code(item) for item in config)
    if not isinstance(config, dict):
        return False
    if any(config.get(key) in _CODE_VALUES for key in _CODE_KEYS):
        return True
    return any(_holds_code(item) for item in config.values())


def _tolerant_class(layer_class: Any, idle_options: str) -> type:
    """The layer's class, but reading a config without the idle options."""

    def from_config(_: type, config: dict[str, object]) -> Any:
        if config.get("time_major"):
            raise ValueError("time_major layers are gone from Keras 3")
        kept = {
            key: value
            for key, value in config.items()
            if not re.fullmatch(idle_options, key)
        }
        return layer_class.from_config(kept)

    members: dict[str, object] = {"from_config": classmethod(from_config)}
    return type(layer_class.__name__, (layer_class,), members)


def _build(file: _KerasFile, weights: str | None) -> Model:
    if _holds_code(_read_config(file)):
        raise UserError(
            f"{file.path} holds Python code (a Lambda layer), which Keras's "
            "safe mode does not run. Pass a SavedModel export of it."
        )
    import keras

    classes = {}
    if not file.zipped and not keras.__version__.startswith("2."):
        for name, options in _IDLE_OPTIONS.items():
            classes[name] = _tolerant_class(
                getattr(keras.layers, name), options
            )
    keras_model = keras.models.load_model(file.local, classes, compile=False)
    if weights:
        try:
            keras_model.load_weights(weights)
        except (ValueError, OSError, KeyError) as error:
            raise UserError(
                f"--model {weights} does not fit {file.path}: "
                f"{first_line(error)}."
            ) from None
    return python_models.from_keras(keras_model)


def _link_into(folder: str, path: str, zipped: bool) -> _KerasFile:
    """Keras goes by the suffix, and may unpack a file beside where it is."""
    local = os.path.join(folder, "model.keras" if zipped else "model.h5")
    if files.has_scheme(path) or os.name == "nt":
        files.write(local, files.read(path))
    else:
        os.symlink(os.path.abspath(path), local)
    return _KerasFile(path, local, zipped)


def _root_cause(error: Exception) -> Exception:
    while isinstance(error.__context__, Exception):
        error = error.__context__
    return error


def load(path: str, zipped: bool, weights: str | None) -> Model:
    """A .keras or .h5 file, whatever its suffix. Safe mode stays on."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return _build(_link_into(folder, path, zipped), weights)
        except UserError:
            raise
        except Exception as error:  # Keras raises every kind
            cause = first_line(_root_cause(error))
            raise UserError(
                f"Keras cannot build {path}: {cause}.\nIf it has custom "
                "layers, pass a SavedModel made with model.export(). "
                "checkpoint_sizes can list its tensors as it is."
            ) from None
