"""Read a Keras .keras or .h5 file, and run none of the code in it."""

import json
import os
import re
import tempfile
import zipfile
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line
from tfgauge.formats import python_models as live
from tfgauge.graph.job import Model

# What Keras 2 wrote for these layers, to no effect, and Keras 3 refuses.
_IDLE_OPTIONS = {
    "LSTM GRU SimpleRNN": "time_major",
    "DepthwiseConv2D SeparableConv2D": "groups|kernel_(?!size).*",
    "Conv2DTranspose": "groups",
}


def _keras_config(path: str, zipped: bool) -> str:
    if zipped:
        with zipfile.ZipFile(path) as archive:
            return archive.read("config.json").decode()
    import h5py

    with h5py.File(path, "r") as file:
        config = file.attrs.get("model_config")
    if config is None:
        raise UserError(
            f"{path} holds weights but no model. Pass the model's file, and "
            "this as --model; checkpoint_sizes lists it."
        )
    return config.decode() if isinstance(config, bytes) else str(config)


def _holds_code(config: Any) -> bool:
    """Older Keras versions ignore safe mode in .h5 files, so look first."""
    if isinstance(config, list):
        return any(map(_holds_code, config))
    if not isinstance(config, dict):
        return False
    kinds = [
        config.get(k)
        for k in ("function_type", "output_shape_type", "class_name")
    ]
    code = {"lambda", "__lambda__", "TorchModuleWrapper"} & set(map(str, kinds))
    return bool(code) or _holds_code(list(config.values()))


def _tolerant(layer: Any, idle: str) -> Any:
    """The layer's class, but reading a config without the idle options."""

    def from_config(_: Any, config: dict[str, Any]) -> Any:
        if config.get("time_major"):
            raise ValueError("time_major layers are gone from Keras 3")
        kept = {k: v for k, v in config.items() if not re.fullmatch(idle, k)}
        return layer.from_config(kept)

    return type(
        layer.__name__, (layer,), {"from_config": classmethod(from_config)}
    )


def _build(path: str, zipped: bool, weights: str | None) -> Model:
    import keras

    old = not zipped and not keras.__version__.startswith("2.")
    layers = {
        name: _tolerant(getattr(keras.layers, name), idle)
        for names, idle in (_IDLE_OPTIONS.items() if old else ())
        for name in names.split()
    }
    loaded = keras.models.load_model(path, layers, compile=False)
    try:
        if weights:
            loaded.load_weights(weights)
    except (ValueError, OSError, KeyError) as error:
        raise UserError(
            f"--model {weights} does not fit {path}: {first_line(error)}."
        ) from None
    return live.from_keras(loaded)


def load(path: str, zipped: bool, weights: str | None) -> Model:
    """A .keras or .h5 file, whatever its suffix. Safe mode stays on."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            local = os.path.join(
                folder, "model.keras" if zipped else "model.h5"
            )
            if files.has_scheme(path) or os.name == "nt":
                files.write(local, files.read(path))
            else:  # Keras goes by the suffix, and may unpack beside the file
                os.symlink(os.path.abspath(path), local)
            if _holds_code(json.loads(_keras_config(local, zipped))):
                raise UserError(
                    f"{path} holds Python code (a Lambda layer), which Keras's "
                    "safe mode does not run. Pass a SavedModel export of it."
                )
            return _build(local, zipped, weights)
        except UserError as error:
            raise UserError(str(error).replace(local, path)) from None
        except Exception as error:  # Keras raises every kind
            cause = error
            while isinstance(cause.__context__, Exception):
                cause = cause.__context__
            raise UserError(
                f"Keras cannot build {path}: {first_line(cause)}.\nIf it has custom "
                "layers, pass a SavedModel made with model.export(). "
                "checkpoint_sizes can list its tensors as it is."
            ) from None
