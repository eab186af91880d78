"""The config of a Keras model of any version, as plain data."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Container
from typing import Any

from tfgauge.readers.keras.network import (
    Call,
    KerasShape,
    LayerSpec,
    Network,
    Ref,
    Settings,
    TensorType,
    as_shape,
    decode_value,
    dicts_in,
    refs_in,
    replace_refs,
)

# The classes and arguments of Keras 1 and 2, under today's names.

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


# Read a model's config, as any version of Keras wrote it, into a Network.

_KERAS_1_KEYS = {"nb_filter", "W_regularizer", "border_mode", "inner_init"}
_CONSTANT = "_CONSTANT_VALUE"  # in the place of a layer's name, in Keras 2
# Their first argument is stored as it was given; other layers' is in a list.
_OP_LAYERS = re.compile(r"\w*OpLambda|Instance(Method|Property)|ClassMethod")
_KEEPS_SHAPE = re.compile(r"Activation|\w*Dropout\w*|\w*ELU|\w*ReLU|Softmax")


def era_of(config: Any, version: str) -> int:
    """The major version of Keras that wrote a config. Not all files say."""
    if re.match(r"[0-9]\.", version):
        return min(3, max(1, int(version[0])))
    for entry in dicts_in(config):
        if not _KERAS_1_KEYS.isdisjoint(entry):
            return 1
        if "batch_shape" in entry or "keras_history" in entry:
            return 3
    return 2


def declared_input_shape(settings: Settings) -> KerasShape | None:
    """In Keras 1 and 2, any layer may state the shape of its input."""
    for key in "batch_shape", "batch_input_shape":
        if (shape := as_shape(settings.get(key))) is not None:
            return shape
    if (shape := as_shape(settings.get("input_shape"))) is not None:
        return (None, *shape)
    return None


# References to tensors, which Keras 1 and 2 write as [layer, call, output].


def _is_entry(value: Any, names: Container[str]) -> bool:
    if not isinstance(value, list | tuple) or len(value) not in (3, 4):
        return False
    if not isinstance(value[0], str) or not isinstance(value[1], int):
        return False
    return value[0] == _CONSTANT or value[0] in names


def _with_refs(value: Any, names: Container[str], kwargs: Settings) -> Any:
    """The value with Refs for its entries. Those may carry the call's keyword
    arguments as a fourth item, which go into `kwargs`."""
    if _is_entry(value, names):
        layer, call, output, *rest = value
        if rest and rest[0]:
            kwargs.update(_with_refs(rest[0], names, {}))
        return output if layer == _CONSTANT else Ref(layer, call, output)
    if isinstance(value, dict):
        return {
            key: _with_refs(item, names, kwargs) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(_with_refs(item, names, kwargs) for item in value)
    return value


def _read_call(spec: LayerSpec, node: Any, names: Container[str]) -> Call:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return Call(list(node["args"]), dict(node["kwargs"]))
    kwargs: Settings = {}
    first = _with_refs(node, names, kwargs)
    is_list_of_one = isinstance(first, list) and len(first) == 1
    if is_list_of_one and not _OP_LAYERS.fullmatch(spec.kind):
        first = first[0]
    return Call([first], kwargs)


def _renumber_calls(network: Network) -> None:
    """Some versions also number calls that the config leaves out, such as the
    one that built a nested model."""
    calls = [layer.calls for layer in network.layers]
    used = defaultdict(set)
    for ref in refs_in([calls, network.outputs]):
        used[ref.layer].add(ref.call)
    counts = {layer.name: len(layer.calls) for layer in network.layers}

    def renumbered(ref: Ref) -> Ref:
        numbers = used[ref.layer]
        if max(numbers) < counts[ref.layer]:
            return ref
        return dataclasses.replace(ref, call=sorted(numbers).index(ref.call))

    network.outputs = replace_refs(network.outputs, renumbered)
    for layer in network.layers:
        layer.calls = replace_refs(layer.calls, renumbered)


# The shapes that a file records.


def _record(spec: LayerSpec, ref: Ref, recorded: TensorType) -> None:
    """Note a layer's output type. A nested model's is its last layer's too."""
    spec.recorded.setdefault((ref.call, ref.output), recorded)
    if spec.network and len(spec.calls) == 1:
        outputs = list(refs_in(spec.network.outputs))
        _record_in(spec.network, outputs[ref.output], recorded)


def _record_in(network: Network, ref: Ref, recorded: TensorType) -> None:
    """Note a tensor's type, and go back through layers that keep a shape."""
    layers = {layer.name: layer for layer in network.layers}
    while True:
        spec = layers.pop(ref.layer)
        _record(spec, ref, recorded)
        if not _KEEPS_SHAPE.fullmatch(spec.kind):
            return
        ref = next(refs_in(spec.calls[ref.call].args), ref)
        if ref.layer not in layers:
            return


def _record_shapes(network: Network) -> None:
    """A layer's output is on record in the entries of those that take it."""
    layers = {layer.name: layer for layer in network.layers}
    for ref in refs_in([layer.calls for layer in network.layers]):
        if ref.recorded:
            _record(layers[ref.layer], ref, ref.recorded)
    for layer in network.layers:
        if layer.built_for is None or len(layer.calls) != 1:
            continue
        taken = list(refs_in(layer.calls[0].args))
        if len(taken) == 1 and not taken[0].recorded:
            _record_in(network, taken[0], TensorType(layer.built_for))


def _keeps_modes(era: int, version: str) -> bool | None:
    if era < 3:
        return True
    release = re.match(r"(\d+)\.(\d+)", version)
    return tuple(map(int, release.groups())) >= (3, 16) if release else None


class ConfigReader:
    """Reads the entries of one file, each a class's name and its config."""

    def __init__(self, config: Any, version: str) -> None:
        self.era = era_of(config, version)
        self.keeps_modes = _keeps_modes(self.era, version)
        self.may_pin_training = self.keeps_modes is not False and any(
            entry.get("training") is True for entry in dicts_in(config)
        )
        orderings = [  # of Keras 1: "th" is channels first, and "tf" last
            entry["dim_ordering"]
            for entry in dicts_in(config)
            if "dim_ordering" in entry
        ]
        self.ordering = orderings[0] if orderings else "th"
        self.data_format = "channels_last"
        for entry in dicts_in(config):
            if entry.get("data_format") == "channels_first":
                self.data_format = "channels_first"

    def layer(self, entry: Settings) -> LayerSpec:
        """A layer or a model, from its entry as it is stored."""
        class_name = entry["class_name"]
        config = decode_value(entry["config"])
        if isinstance(config, list):  # a Sequential, before Keras 2.2.3
            config = {"layers": config}
        if not isinstance(config, dict):
            raise TypeError(f"the config of a {class_name} is no dictionary")
        plain_name = class_name.rpartition(">")[2]  # Keras 2 adds its package
        kind, settings = translate(plain_name, config, self.era, self.ordering)
        built = decode_value(entry.get("build_config") or {})
        name = entry.get("name") or config.get("name") or plain_name.lower()
        spec = LayerSpec(
            name=str(name),
            type=plain_name,
            kind=kind,
            settings=settings,
            era=self.era,
            keeps_modes=self.keeps_modes,
            module=str(entry.get("module") or ""),
            registered_name=str(entry.get("registered_name") or class_name),
            shared_id=entry.get("shared_object_id"),
            stored_config=entry["config"],
            build_config=built,
            built_for=as_shape(built.get("input_shape")),
        )
        if "input_layers" in config and "layers" in config:
            spec.network = self._functional(config)
        elif class_name == "Sequential":
            spec.network = self._sequential(spec, config)
        if spec.network:
            _record_shapes(spec.network)
        return spec

    def _functional(self, config: Settings) -> Network:
        layers = [self.layer(entry) for entry in config["layers"]]
        names = {layer.name for layer in layers}
        if len(names) < len(layers):
            raise ValueError("two layers have the same name")
        for layer, entry in zip(layers, config["layers"], strict=True):
            nodes = decode_value(entry.get("inbound_nodes") or [])
            layer.calls = [_read_call(layer, node, names) for node in nodes]
        inputs = _with_refs(config["input_layers"], names, {})
        outputs = _with_refs(config["output_layers"], names, {})
        network = Network(layers, inputs, outputs)
        _renumber_calls(network)
        return network

    def _input_for(self, first: LayerSpec, name: str) -> LayerSpec:
        """The input layer that a Sequential's config leaves out."""
        inner = first
        while inner.network and inner.network.layers:
            inner = inner.network.layers[0]
        shape = declared_input_shape(inner.settings)
        settings = {
            "batch_shape": inner.built_for if shape is None else shape,
            "dtype": inner.settings.get("dtype"),
            "input_dtype": inner.settings.get("input_dtype"),
        }
        return LayerSpec(name, "InputLayer", "InputLayer", settings, self.era)

    def _chain(self, entries: list[Settings], layers: list[LayerSpec]) -> Ref:
        """Add layers that each take the one before, and return the last."""
        previous: Any = None
        taken = {layer.name for layer in layers}
        for entry in entries:
            spec = self.layer(entry)
            if previous is None and spec.type == "Merge":
                previous = [
                    self._chain(_entries_of(branch["config"]), layers)
                    for branch in entry["config"]["layers"]
                ]
            elif previous is None and spec.kind != "InputLayer":
                name = f"{spec.name}_input" if layers else "input_layer"
                layers.append(self._input_for(spec, name))
                previous = Ref(name)
            while spec.name in taken:  # early versions did not insist
                spec.name += "_"
            taken.add(spec.name)
            if spec.kind != "InputLayer":
                spec.calls = [Call([previous])]
            layers.append(spec)
            previous = Ref(spec.name)
        if not isinstance(previous, Ref):
            raise ValueError("a Sequential model has no layers")
        return previous

    def _sequential(self, spec: LayerSpec, config: Settings) -> Network:
        layers: list[LayerSpec] = []
        output = self._chain(config["layers"], layers)
        first = layers[0].settings
        if declared_input_shape(first) is None:
            built_for = config.get("build_input_shape") or spec.built_for
            first["batch_shape"] = built_for
        inputs = [
            Ref(layer.name) for layer in layers if layer.kind == "InputLayer"
        ]
        return Network(layers, inputs, output, is_sequential=True)


def _entries_of(sequential_config: Any) -> list[Settings]:
    if isinstance(sequential_config, dict):
        sequential_config = sequential_config["layers"]
    return list(sequential_config)


def model_entry(config: Any) -> Settings:
    """A model's entry. People also store what get_config() returns, which
    lacks the name of the class."""
    if isinstance(config, dict) and "class_name" in config:
        return config
    is_functional = isinstance(config, dict) and "input_layers" in config
    class_name = "Functional" if is_functional else "Sequential"
    return {"class_name": class_name, "config": config}
