"""Build a Keras model otherwise than it was saved: under another dtype policy,
or with LoRA's adapters. It is always a copy, made from its config."""

import contextlib
import copy
import functools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfgauge.base import patches
from tfgauge.base.errors import UserError, first_line, worded
from tfgauge.from_keras import hub, keras_private, tracing
from tfgauge.from_keras.layers.blocks import Block, is_keras_3
from tfgauge.from_keras.user_code import UserCode, is_keras_module
from tfgauge.readers.keras import containers
from tfgauge.readers.keras.containers import KerasFile
from tfgauge.readers.keras.network import Settings, dicts_in, is_entry

_FLOATS = r"(?:mixed_)?b?float16|float32|float64"
_POLICY = re.compile(
    rf"(?P<floats>{_FLOATS})"
    rf"|(?P<mode>int8|int4(?:/-?\d+)?|float8)(?:_from_(?P<source>{_FLOATS}))?"
)


class Policy(NamedTuple):
    floats: str | None  # None leaves the model's own
    quantization: str | None


def parse_policy(name: str) -> Policy:
    match = _POLICY.fullmatch(name.strip().lower())
    if not match:
        raise UserError(
            worded(
                "{--dtype_policy} takes float32, float16, bfloat16, "
                "mixed_float16, mixed_bfloat16, or int8, int4 or float8, alone "
                "or as in int8_from_bfloat16. {name} is none of those.",
                name=name,
            )
        )
    if match["mode"] and not is_keras_3():
        raise UserError(f"A policy of {match['mode']} needs Keras 3.")
    return Policy(match["floats"] or match["source"], match["mode"])


def _floats_of(stored: Any) -> str | None:
    """The float policy behind a layer's stored dtype; None for an integer."""
    if isinstance(stored, dict):
        config = stored.get("config", stored)
        keys = "source_name", "name", "default_policy"
        inner = next(filter(None, map(config.get, keys)), "float32")
        return _floats_of(inner)
    match = _POLICY.fullmatch(str(stored))
    return match and (match["floats"] or match["source"])


def _layer_configs(entry: Settings) -> list[Settings]:
    """Of those layers that have a float policy. An input has only a dtype."""
    return [
        each["config"]
        for each in dicts_in(entry)
        if is_entry(each)
        and isinstance(each["config"], dict)
        and each["class_name"] != "InputLayer"
        and "trainable" in each["config"]  # which an op or a tensor lacks
        and _floats_of(each["config"].get("dtype"))
    ]


def under_policy(file: KerasFile, policy: Policy) -> tuple[KerasFile, str]:
    """The file with the policy's floats, and their name. A layer that differs
    from most, such as a softmax that is kept in float32, stays as it is."""
    entry = copy.deepcopy(file.entry)
    configs = _layer_configs(entry)
    counts = Counter(_floats_of(config["dtype"]) for config in configs)
    usual = max(counts, key=lambda name: counts[name], default=None)
    floats = policy.floats or usual or "float32"
    for config in configs:
        own = _floats_of(config["dtype"])
        config["dtype"] = floats if own == usual else own
        config.pop("quantization_config", None)
    return file.with_entry(entry), floats


def _as_keras_quantizes(mode: str) -> str:
    import keras

    layer = keras.layers.Dense(2, name="probe", dtype="float32")
    layer.build((1, 2))
    try:
        layer.quantize(mode)
    except (ValueError, NotImplementedError):
        raise UserError(f"This Keras has no {mode}.") from None
    return str(layer.dtype_policy.name.partition("_from_")[0])


@contextlib.contextmanager
def _quantizing(mode: str) -> Iterator[None]:
    """Each layer that model.quantize() would convert is made so from the start,
    since converting needs its values."""
    import keras

    names = ["Dense", "EinsumDense"]
    if mode != "float8":
        names += ["Embedding", "ReversibleEmbedding"]
    classes = {getattr(keras.layers, name, None) for name in names}
    if mode == "int4":  # whose default size of a block depends on the version
        mode = _as_keras_quantizes(mode)
    original = keras.Layer.__init__

    @functools.wraps(original)
    def quantized(layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        if type(layer) in classes:  # Keras passes over subclasses too
            layer.dtype_policy = f"{mode}_from_{layer.dtype_policy.name}"

    with patches.replaced(keras.Layer, "__init__", quantized):
        yield


@contextlib.contextmanager
def building_under(floats: str, quantization: str | None) -> Iterator[None]:
    """For the layers that have no entry, since other layers make them."""
    import keras

    before = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(floats)
    try:
        with (
            _quantizing(quantization)
            if quantization
            else contextlib.nullcontext()
        ):
            yield
    finally:
        keras.mixed_precision.set_global_policy(before)


def add_adapters(root: Block, rank: int) -> None:
    """To a model that is built. KerasHub chooses some layers of a backbone, and
    elsewhere every layer gets them that Keras has them for."""
    if not is_keras_3():
        raise UserError(worded("{--lora} needs Keras 3."))
    tops = tracing.keras_layers(root)
    layers = [each for top in tops for each in keras_private.all_layers(top)]
    layers = list({id(layer): layer for layer in layers}.values())
    if any(getattr(layer, "lora_enabled", False) for layer in layers):
        raise UserError(worded("It has adapters already. Leave out {--lora}."))
    adaptable = [each for each in layers if hasattr(each, "enable_lora")]
    for layer in list(filter(hub.is_backbone, layers)) or adaptable:
        try:
            if layer.built:
                layer.enable_lora(rank)
        except (ValueError, NotImplementedError) as error:
            why = first_line(error)
            raise UserError(f"{layer.name} takes no adapters: {why}.") from None
    if not any(getattr(layer, "lora_enabled", False) for layer in layers):
        raise UserError("No layer of this model takes LoRA's adapters.")

    for block in root.walk():
        block.spec.settings["trainable"] = True
    for top in tops:
        top.trainable = True
    for layer in layers:
        own = keras_private.own_variables(layer)
        has_adapters = getattr(layer, "lora_enabled", False)
        if own and not has_adapters and not keras_private.layers_inside(layer):
            layer.trainable = False  # so batch norm keeps its statistics
        for variable in own:
            variable.trainable = variable.name.startswith("lora_")


def as_a_file(model: Any, code: UserCode) -> KerasFile:
    """A live model's config. Its own classes and functions join `code`."""
    import keras

    for layer in keras_private.all_layers(model):
        held = [getattr(layer, key, None) for key in ("function", "activation")]
        for thing in filter(callable, [type(layer), *held]):
            if not is_keras_module(getattr(thing, "__module__", None) or ""):
                code.names |= getattr(thing, "__globals__", {})
                code.names[getattr(thing, "__name__", "")] = thing
    code.runs_lambdas = True  # they are the caller's own
    try:
        entry = keras.saving.serialize_keras_object(model)
        entry = json.loads(json.dumps(entry))
        return containers.of_config(model.name, entry, keras.__version__, {})
    except Exception as error:  # the user's get_config() may raise any kind
        raise UserError(
            f"A what-if is tried on a copy, and {model.name} cannot be made "
            f"again from its config: {first_line(error)}.",
            "Give its classes a get_config().",
        ) from None
