"""What a Keras model was compiled with, for a training step."""

from tfgauge.formats.model import FitSettings
from tfgauge.keras_files.containers import KerasFile
from tfgauge.keras_layers import keras_private
from tfgauge.keras_layers.blocks import Block
from tfgauge.keras_layers.keras_blocks import KerasBlock
from tfgauge.keras_layers.settings import is_keras_module
from tfgauge.keras_layers.user_code import UserCode
from tfgauge.keras_models import tracing


def _own_method(root: Block) -> str:
    if not isinstance(root, KerasBlock):
        return ""
    for name in "train_step", "compute_loss":
        method = getattr(type(root.layer), name, None)
        if method and not is_keras_module(method.__module__):
            return name
    return ""


def _of_root(root: Block, code: UserCode) -> FitSettings:
    return FitSettings(
        output_names=tracing.output_names(root),
        own_method=_own_method(root),
        find_own=code.find,
    )


def _fit_of_file(file: KerasFile, root: Block, code: UserCode) -> FitSettings:
    fit = _of_root(root, code)
    fit.take_stored(file.compiled_with)
    return fit


def _fit_of_live_model(root: KerasBlock, code: UserCode) -> FitSettings:
    model = root.layer
    fit = _of_root(root, code)
    fit.loss = getattr(model, "loss", None)
    fit.optimizer = getattr(model, "optimizer", None)
    fit.loss_weights = keras_private.loss_weights(model)
    packages = [
        each.__module__.partition(".")[0] for each in type(model).__mro__
    ]
    if "tf_keras" in packages:
        fit.package = "tf_keras"
    return fit
