"""A stored layer's settings, as the installed Keras takes them."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from tfgauge.from_keras import user_code
from tfgauge.from_keras.layers.blocks import Unreadable, is_keras_3, scope_name
from tfgauge.from_keras.user_code import UserCode
from tfgauge.readers.keras import network
from tfgauge.readers.keras.network import LayerSpec, Settings

# These never change what a layer computes in inference, or which weights it
# has. They are left out, and so no class that they name is ever looked up.
_IGNORED_ARGUMENTS = re.compile(
    r"""\w*_?(initializer|regularizer|constraint)
    | batch_input_shape | batch_shape | input_shape | input_(length|dtype)
    | dynamic
    | (query|key|value)_shape | time_major | fused | renorm_\w+ | synchronized
    | seed | implementation | enable_caching_device | use_cudnn | rng_type
    | force_generator | unit_forget_bias | weights | flash_attention
    """,
    re.VERBOSE,
)
# With these values, a class that lacks the argument computes the same.
_NEUTRAL_VALUES = {
    "data_format": "channels_last",
    "fill_mode": "constant",
    "groups": 1,
    "oov_method": "floormod",
}
_PLAIN = (int, float, str, list, tuple, dict)
# What a class takes without naming it in its signature.
_TAKEN_UNNAMED = {
    "GRU": {"zero_output_for_mask"},
    "LSTM": {"zero_output_for_mask"},
    "RNN": {"zero_output_for_mask"},
    "SimpleRNN": {"zero_output_for_mask"},
    "ConvLSTM2D": {"zero_output_for_mask"},
    "IntegerLookup": {"vocabulary_size", "has_input_vocabulary"},
    "StringLookup": {"vocabulary_size", "has_input_vocabulary"},
    "TextVectorization": {"vocabulary_size"},
}
# Keras's own classes always store these. People wrote layers of the same names
# before Keras had them, and an .h5 file does not say whose a class is.
_ALWAYS_STORED = {
    "AdditiveAttention": "use_scale",
    "Attention": "use_scale",
    "GroupNormalization": "groups",
    "LayerNormalization": "axis",
    "MultiHeadAttention": "key_dim",
    "Normalization": "axis",
}
_GIVES_IDS = re.compile(r"\w+Lookup|Hashing|Discretization|TextVectorization")
_QUANTIZATION_CLASS = re.compile(
    r"\w*DTypePolicy|\w+QuantizationConfig|\w+Quantizer"
)
_PLAIN_POLICY = re.compile(r"(Float)?(DType)?Policy(V1)?")


def may_be_keras_class(spec: LayerSpec) -> bool:
    """Could the layer be Keras's own of that name, and not someone else's?"""
    if spec.module:
        return user_code.is_keras_module(spec.module)
    has_package = ">" in spec.registered_name
    always_stored = _ALWAYS_STORED.get(spec.kind)
    return not has_package and (
        always_stored is None or always_stored in spec.settings
    )


def _quantization_object(entry: Any) -> Any:
    """A policy or a quantizer, made only from Keras's own classes."""
    import keras

    if not isinstance(entry, dict) or "class_name" not in entry:
        return entry
    name = entry["class_name"]
    found = None
    if is_keras_3() and _QUANTIZATION_CLASS.fullmatch(name):
        found = getattr(keras.dtype_policies, name, None)
        found = found or getattr(keras.quantizers, name, None)
    if found is None:
        raise Unreadable(f"this Keras lacks its {name}")
    config = network.decode_value(entry["config"])
    return found(**{key: _quantization_object(config[key]) for key in config})


def dtype_setting(stored: Any) -> Any:
    """The name of a dtype or of a mixed policy, or a quantizing policy."""
    if not isinstance(stored, dict):
        return stored
    if _PLAIN_POLICY.fullmatch(stored.get("class_name", "Policy")):
        return stored.get("config", stored)["name"]
    return _quantization_object(stored)


def _parameters(classes: Iterable[type]) -> set[str]:
    names = {"name", "dtype", "trainable", "autocast"}
    for each in classes:
        if constructor := vars(each).get("__init__"):
            names.update(inspect.signature(constructor).parameters)
    return names - {"self", "args", "kwargs"}


def _add_backward_layer(settings: Settings) -> None:
    """Keras 3 makes it too, but not from a layer that goes backwards itself."""
    forward = settings["layer"]
    if forward["config"].get("go_backwards"):
        turned = forward["config"] | {"go_backwards": False}
        settings["backward_layer"] = forward | {"config": turned}


def _respell(kind: str, settings: Settings, taken: set[str]) -> None:
    """Where versions name or wrap the same value differently."""
    for one, other in [
        ("alpha", "negative_slope"),
        ("negative_slope", "alpha"),
    ]:
        if kind == "LeakyReLU" and one in settings and one not in taken:
            settings[other] = settings.pop(one)
    axis = settings.get("axis")
    is_batch_norm = kind == "BatchNormalization"
    if is_batch_norm and isinstance(axis, list | tuple) and len(axis) == 1:
        settings["axis"] = axis[0]
    if _GIVES_IDS.fullmatch(kind) and settings.get("output_mode") == "int":
        settings.pop("dtype", None)  # versions differ on whose dtype that is
    if "rate" in settings:  # TF.js may leave it null
        settings["rate"] = settings["rate"] or 0.0
    if kind == "Bidirectional" and not settings.get("backward_layer"):
        _add_backward_layer(settings)
    if isinstance(settings.get("ngrams"), list):
        settings["ngrams"] = tuple(settings["ngrams"])
    if isinstance(settings.get("vocabulary"), str):  # its author's file
        del settings["vocabulary"]
        settings.pop("has_input_vocabulary", None)
    if "data_format" in taken:  # never what keras.json says
        settings["data_format"] = settings.get("data_format") or "channels_last"


def _can_be_dropped(key: str, value: Any) -> bool:
    """Would a class that lacks this argument compute the same?"""
    if key in _NEUTRAL_VALUES:
        return bool(value == _NEUTRAL_VALUES[key])
    # Every layer of Keras 1 and 2 took input_dim, and virtual_batch_size
    # matters only in training.
    if key in ("input_dim", "virtual_batch_size"):
        return True
    return value is None or (isinstance(value, _PLAIN) and not value)


def for_class(layer_class: Any, spec: LayerSpec) -> Settings:
    """The arguments for one of Keras's classes. Those that are layers or
    activations are still as stored."""
    taken = _parameters(layer_class.__mro__)
    taken |= _TAKEN_UNNAMED.get(spec.kind, set())
    settings = {
        key: value
        for key, value in spec.settings.items()
        if not _IGNORED_ARGUMENTS.fullmatch(key)
    }
    settings["name"] = scope_name(spec.name)
    _respell(spec.kind, settings, taken)
    for key in sorted(settings.keys() - taken):
        value = settings.pop(key)
        if not _can_be_dropped(key, value):
            raise Unreadable(f"this Keras's {spec.kind} has no argument {key}")
    # A class may set an argument of its parent itself, and yet store it.
    for key in settings.keys() - _parameters([layer_class]):
        if settings[key] is None and "__init__" in vars(layer_class):
            del settings[key]
    if "kwargs" not in inspect.signature(layer_class.__init__).parameters:
        settings.pop("trainable", None)  # it has no weights
    if dtype := dtype_setting(settings.pop("dtype", None)):
        settings["dtype"] = dtype
    if entry := settings.get("quantization_config"):
        settings["quantization_config"] = _quantization_object(entry)
    return settings


def regularizers_and_constraints(layer_class: Any, spec: LayerSpec) -> Settings:
    """Those of the layer, which only a training step needs."""
    taken = _parameters(layer_class.__mro__)
    return {
        key: stored
        for key, stored in spec.settings.items()
        if stored
        and key.endswith(("regularizer", "constraint"))
        and key in taken
    }


# A layer's regularizer or constraint, from its entry in a file.


def _name_and_config(stored: Any) -> tuple[str, Settings]:
    """A function is stored as its name, and so has an empty config."""
    if not isinstance(stored, dict):
        return str(stored), {}
    if not network.is_entry(stored):  # Keras 1
        return str(stored.get("name")), stored
    if isinstance(stored["config"], dict):
        name = stored.get("registered_name") or stored["class_name"]
        return name, network.with_tuples(stored["config"])
    return str(stored["config"]), {}


def _users_own(name: str, config: Settings, code: UserCode) -> Any:
    found = code.find(name)
    if not inspect.isclass(found):
        return found
    with user_code.running(f"Making {name}"):
        if hasattr(found, "from_config"):
            return found.from_config(config)
        return found(**config)


def make_constraint(stored: Any, code: UserCode) -> Any:
    import keras

    name, config = _name_and_config(stored)
    if (users_own := _users_own(name, config, code)) is not None:
        return users_own
    if name not in ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"):
        raise Unreadable(f"{name} is not in the file")
    found = getattr(keras.constraints, name)
    taken = inspect.signature(found).parameters
    return found(**{key: config[key] for key in config if key in taken})


def make_regularizer(stored: Any, code: UserCode) -> Any:
    """One of the user's or of Keras's; None if its factors are all zero."""
    import keras

    name, config = _name_and_config(stored)
    if (users_own := _users_own(name, config, code)) is not None:
        return users_own
    if name == "OrthogonalRegularizer":
        return keras.regularizers.OrthogonalRegularizer(**config)
    if "l1" not in config and "l2" not in config:
        raise Unreadable(f"{name} is not in the file")
    l1 = config.get("l1") or 0.0
    l2 = config.get("l2") or 0.0
    return keras.regularizers.L1L2(l1, l2) if l1 or l2 else None
