"""The classes and arguments of Keras 1 and 2, under today's names."""

import re
from typing import Any

from tfgauge.keras_files.network import Settings

_RENAMED_CLASSES = {
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "CuDNNGRU": "GRU",
    "CuDNNLSTM": "LSTM",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "SyncBatchNormalization": "BatchNormalization",
    "TimeDistributedDense": "Dense",
    "UnifiedGRU": "GRU",
    "UnifiedLSTM": "LSTM",
}
_KERAS_1_ARGUMENTS = {
    "U_regularizer": "recurrent_regularizer",
    "W_regularizer": "kernel_regularizer",
    "atrous_rate": "dilation_rate",
    "b_regularizer": "bias_regularizer",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_KERNEL_SIDES = (
    "nb_row",
    "nb_col",
    "kernel_dim1",
    "kernel_dim2",
    "kernel_dim3",
)
_KERAS_1_ONLY = re.compile(r"\w*init|consume_less|transform_bias|custom_name")
_TAKES_IMAGES = re.compile(r"(Up|Zero|Crop|Spatial|Conv|\w*Pooling)\w*[23]D")
_MERGES = {
    "sum": "Add",
    "mul": "Multiply",
    "ave": "Average",
    "max": "Maximum",
    "concat": "Concatenate",
    "dot": "Dot",
    "cos": "CosineMerge",
}


def _merge(settings: Settings) -> tuple[str, Settings]:
    mode = settings.get("mode")
    is_code = settings.get("mode_type", "raw") != "raw"
    if is_code or mode not in _MERGES:
        return "Merge", settings
    today = {"name": settings.get("name")}
    if mode == "concat":
        today["axis"] = settings.get("concat_axis", -1)
    elif mode in ("dot", "cos"):
        today["axes"] = settings.get("dot_axes", -1)
    return _MERGES[mode], today


def _padding_pairs(kind: str, padding: Any) -> Any:
    """Keras 1 also took the sides by name, or four in a row."""
    if isinstance(padding, dict):
        sides = ["left_pad", "right_pad"]
        if kind == "ZeroPadding2D":
            sides = ["top_pad", "bottom_pad", *sides]
        padding = [padding.get(side, 0) for side in sides]
    if kind == "ZeroPadding2D" and len(padding) == 4:
        return [padding[:2], padding[2:]]
    return padding


def _from_keras_1(kind: str, old: Settings, ordering: str) -> Settings:
    settings = {
        _KERAS_1_ARGUMENTS.get(key, key): value
        for key, value in old.items()
        if not _KERAS_1_ONLY.fullmatch(key)
    }
    if sides := [settings.pop(key) for key in _KERNEL_SIDES if key in settings]:
        settings["kernel_size"] = sides
    if "dim_ordering" in settings or _TAKES_IMAGES.fullmatch(kind):
        is_first = settings.pop("dim_ordering", ordering) == "th"
        place = "first" if is_first else "last"
        settings["data_format"] = f"channels_{place}"
    if kind == "Embedding":
        settings.pop("dropout", None)
        regularizer = settings.pop("kernel_regularizer", None)
        settings["embeddings_regularizer"] = regularizer
    elif "output_dim" in settings:
        settings["units"] = settings.pop("output_dim")
    if kind.startswith("ZeroPadding"):
        settings["padding"] = _padding_pairs(kind, settings["padding"])
    if kind == "Conv2DTranspose":
        _fit_output_shape(settings)
    return settings


def _fit_output_shape(settings: Settings) -> None:
    """Keras 1 was told the size of a transposed convolution's output. From
    that follows how much is left over after the last stride."""
    shape = settings.pop("output_shape", None)
    if not shape:
        return
    is_first = settings["data_format"] == "channels_first"
    sizes = shape[-2:] if is_first else shape[-3:-1]
    if None in sizes:
        return
    left_over = []
    is_usual = True
    for size, kernel, stride in zip(
        sizes, settings["kernel_size"], settings["strides"], strict=True
    ):
        if settings["padding"] == "same":
            left_over.append((size - kernel % 2) % stride)
            is_usual &= size % stride == 0
        else:
            left_over.append((size - kernel) % stride)
            is_usual &= (size - kernel) % stride == max(0, stride - kernel)
    if not is_usual:
        settings["output_padding"] = left_over


def _with_old_defaults(old_class: str, settings: Settings) -> Settings:
    """An argument that a file lacks did not exist yet, so it means what the
    layer did then, whatever the default is today."""
    if old_class == "Embedding" and "int" in str(settings.get("dtype")):
        return settings | {"dtype": None, "input_dtype": settings["dtype"]}
    if old_class == "CuDNNGRU":
        return settings | {"reset_after": True}
    if old_class in ("GRU", "GRUCell"):
        return {"reset_after": False} | settings
    return settings


def translate(
    old_class: str, settings: Settings, era: int, ordering: str
) -> tuple[str, Settings]:
    """Today's class and arguments.

    `ordering` is the model's dim_ordering, which some layers of Keras 1 took
    from the user's setup and did not store.
    """
    if era >= 3:
        return old_class, settings
    if old_class == "Merge":  # which lasted until Keras 2.2
        return _merge(settings)
    kind = _RENAMED_CLASSES.get(old_class, old_class)
    if era == 1:
        settings = _from_keras_1(kind, settings, ordering)
    if kind == "BatchNormalization" and settings.get("mode"):
        kind = "InputNormalization"  # it went by its input's statistics
    return kind, _with_old_defaults(old_class, settings)
