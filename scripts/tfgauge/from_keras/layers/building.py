"""Build a block for each layer of a config, or a stand-in where none can be."""

import base64
import binascii
import dis
import inspect
import marshal
import math
import re
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

from tfgauge.base.errors import first_line
from tfgauge.from_keras import user_code
from tfgauge.from_keras.layers import (
    activations,
    blocks,
    formulas,
    keras_blocks,
    op_layers,
    settings,
)
from tfgauge.from_keras.layers.activations import Activation
from tfgauge.from_keras.layers.blocks import (
    Block,
    StandIn,
    Unreadable,
    is_keras_3,
)
from tfgauge.from_keras.layers.keras_blocks import KerasBlock, NetworkBlock
from tfgauge.from_keras.user_code import STEP_METHODS, UserCode
from tfgauge.readers.keras.configs import ConfigReader
from tfgauge.readers.keras.network import (
    LayerSpec,
    Network,
    Settings,
    decode_value,
    dicts_in,
    holds_code,
    is_entry,
    refs_in,
    with_tuples,
)

# The function of a Lambda layer, which a file holds as Python bytecode.
#
# Nothing here is called unless the user has passed --allow_code.

_OTHER_PYTHON = "its code is for another version of Python"


def _bytecode(dumped: bytes) -> bytes | None:
    """The instructions of a dumped code object, if it starts as this Python's
    do: with a tag, some numbers, and then those bytes."""
    own = (lambda: None).__code__
    start = marshal.dumps(own).index(own.co_code)
    header = dumped[start - 5 : start]
    if len(header) < 5 or header[0] & 0x7F != ord("s"):
        return None
    (length,) = struct.unpack("<i", header[1:])
    return dumped[start : start + length]


def _cache_length(opcode: int) -> int:
    """Since Python 3.11, an instruction is followed by some empty ones."""
    lengths: Any = getattr(dis, "_inline_cache_entries", None)
    if isinstance(lengths, dict):
        return int(lengths.get(dis.opname[opcode], 0))
    return int(lengths[opcode]) if lengths else 0


def _fits_this_python(dumped: bytes) -> bool:
    """Bytecode of another version could crash the interpreter, and has no mark
    of its version. But nearly every version has changed the instructions."""
    bytecode = _bytecode(dumped)
    if not bytecode:
        return False
    opcodes = list(bytecode[::2])
    if sys.version_info >= (3, 11) and dis.opmap["RESUME"] not in opcodes:
        return False
    place = 0
    while place < len(opcodes):
        opcode = opcodes[place]
        end = place + 1 + _cache_length(opcode)
        is_known = opcode != 0 and opcode in dis.opmap.values()
        if not is_known or any(opcodes[place + 1 : end]):
            return False
        place = end
    return place == len(opcodes)


def _usual_globals() -> dict[str, Any]:
    """The names under which people import these, which a Lambda may use."""
    import keras
    import numpy as np
    import tensorflow as tf

    names = {
        "K": tf.keras.backend,
        "backend": tf.keras.backend,
        "keras": keras,
        "layers": keras.layers,
        "math": math,
        "np": np,
        "tensorflow": tf,
        "tf": tf,
    }
    if is_keras_3():
        names["ops"] = keras.ops
    return names


def load_lambda(stored: Any, code: UserCode) -> Callable[..., Any]:
    """`stored` has the bytecode, its defaults and its closure."""
    if isinstance(stored, dict):
        parts = decode_value(stored.get("config", stored))
        keys = ["code", "defaults", "closure"]
        stored = parts.get("value") or [parts.get(key) for key in keys]
    if isinstance(stored, str):  # Keras 1.0 and 1.1
        raise Unreadable(_OTHER_PYTHON)
    text, defaults, closure = stored
    try:
        dumped = base64.b64decode(text.encode("ascii"))
    except (UnicodeEncodeError, binascii.Error):  # before Keras 2.1
        raise Unreadable(_OTHER_PYTHON) from None
    if not _fits_this_python(dumped):
        raise Unreadable(_OTHER_PYTHON)
    try:
        return types.FunctionType(
            marshal.loads(dumped),
            _usual_globals() | code.names,
            argdefs=tuple(defaults or ()),
            closure=tuple(types.CellType(value) for value in closure or ()),
        )
    except (ValueError, EOFError, TypeError):
        raise Unreadable(_OTHER_PYTHON) from None


# Choose and make the Block for each layer of a file.

# Keras's own classes that load or run something that the file names.
RUNS_CODE = re.compile(r"Lambda|TFSMLayer|TorchModuleWrapper|(Jax|Flax)Layer")
_MODELS = ("Functional", "Model", "Sequential", "Network", "Container")
_DO_NOTHING = ("InputLayer", "AddLoss", "AddMetric")
# In inference these hand their input on. Not every Keras has all of them.
_ONLY_TRAINS = re.compile(
    r"""AlphaDropout | AutoAugment | AugMix | CutMix | MixUp | RandAugment
    | Random(Brightness|Color\w+|Contrast|ElasticTransform|Erasing|Flip
      |GaussianBlur|Grayscale|Height|Hue|Invert|Perspective|Posterization
      |Rotation|Saturation|Sharpness|Shear|Translation|Width|Zoom)
    """,
    re.VERBOSE,
)
_INNER_LAYER_KEYS = ("layer", "backward_layer", "cell", "cells", "layers")
_IS_LAMBDA = "its code is in the file, and is not run"


def _keras_class(spec: LayerSpec) -> Any:
    import keras

    if RUNS_CODE.fullmatch(spec.kind) or spec.kind == "Layer":
        return None
    # Keras 3 exports this class under another name than its own.
    name = spec.kind.replace("GroupedQuery", "GroupQuery")
    found = getattr(keras.layers, name, None)
    is_layer = inspect.isclass(found) and issubclass(found, keras.layers.Layer)
    return found if is_layer else None


def _is_entry_of(block: Block, entry: Settings) -> bool:
    """Does an entry of this name and class stand for that very layer?"""
    stored = with_tuples(block.spec.stored_config)
    return "shared_object_id" in entry or entry["config"] == stored


def _class_giving(layer: Any, name: str) -> type:
    """A class whose from_config() returns this existing layer."""
    return type(name, (), {"from_config": staticmethod(lambda config: layer)})


class Builder:
    """Makes the blocks of one file. Variables come when they are called."""

    def __init__(
        self, reader: ConfigReader, code: UserCode, training: bool = False
    ) -> None:
        self.training = training
        self.reader = reader
        self.code = code
        self._made: dict[tuple[str, str], Block] = {}  # by name and type
        self._omissions: list[str] = []  # from the layer that is being made

    # Functions.

    def _function(self, stored: Any, is_code: bool, era: int) -> Activation:
        """A function that is stored as its name, or else as its bytecode."""
        if is_code or holds_code(stored):
            if not self.code.runs_lambdas:
                raise Unreadable(_IS_LAMBDA)
            return load_lambda(stored, self.code)
        name = stored["config"] if is_entry(stored) else stored
        module = stored.get("module") if is_entry(stored) else None
        function: Activation | None = self.code.find(name)
        may_be_of_keras = module in (None, "builtins") or (
            user_code.is_keras_module(module)
        )
        if function is None and may_be_of_keras:
            function = activations.by_name(name, era)
        if function is None:
            raise Unreadable(f"its function {name} is not in the file")
        return function

    def _activation(self, stored: Any, era: int) -> Activation:
        """An unknown one becomes linear. No activation changes a shape, so the
        rest of its layer can still be counted."""
        try:
            config = stored["config"] if is_entry(stored) else None
            if isinstance(config, dict) and "name" in config:  # a layer
                layer: Activation = self._inner_layer(stored)
                return layer
            if isinstance(stored, str) and stored.endswith(("ReLU", "ELU")):
                # Keras 2 stored a layer as the name of its class.
                return self._activation(_entry_of_class(stored), era)
            return self._function(stored or "linear", False, era)
        except Unreadable as reason:
            self._omissions.append(f"its activation is left out: {reason}")
            return self._activation("linear", era)

    def _for_training(self, layer_class: Any, spec: LayerSpec) -> Settings:
        made = {}
        stored = settings.regularizers_and_constraints(layer_class, spec)
        for key, entry in stored.items():
            try:
                if holds_code(entry):
                    made[key] = self._function(entry, True, spec.era)
                elif key.endswith("constraint"):
                    made[key] = settings.make_constraint(entry, self.code)
                else:
                    made[key] = settings.make_regularizer(entry, self.code)
            except Unreadable as reason:
                self._omissions.append(f"its {key} is left out: {reason}")
        return made

    def _lambda(self, spec: LayerSpec) -> Block:
        import keras

        is_code = spec.settings.get("function_type") == "lambda"
        function = self._function(spec.settings["function"], is_code, spec.era)
        layer = keras.layers.Lambda(
            function,
            arguments=spec.settings.get("arguments") or None,
            name=blocks.scope_name(spec.name),
        )
        return KerasBlock(spec, layer)

    # Layers.

    def _inner_block(self, entry: Settings) -> Block:
        """What a wrapper holds may be elsewhere in the model too."""
        spec = self.reader.layer(entry)
        block = self._shared_block(spec) or self._make(spec)
        self._made[spec.name, spec.type] = block
        return block

    def _inner_layer(self, stored: Any) -> Any:
        """The Keras layer, or the list of them, in another's settings."""
        if isinstance(stored, list | tuple):
            return [self._inner_layer(entry) for entry in stored]
        if not is_entry(stored):
            return stored
        block = self._inner_block(stored)
        if not isinstance(block, KerasBlock):
            raise Unreadable(f"it cannot hold its {block.spec.type} here")
        return block.layer

    def _keras_layer(self, layer_class: Any, spec: LayerSpec) -> Any:
        import keras

        arguments = settings.for_class(layer_class, spec)
        for key, value in arguments.items():
            if key.endswith("activation"):
                arguments[key] = self._activation(value, spec.era)
            elif key in _INNER_LAYER_KEYS:
                arguments[key] = self._inner_layer(value)
            elif is_entry(value):  # such as how to split a text
                arguments[key] = self._function(value, False, spec.era)
        if self.training:
            arguments |= self._for_training(layer_class, spec)
        # Some versions refuse a 0 in this, though their layers compute with it.
        output_padding = arguments.pop("output_padding", None)
        known = activations.own_functions() | self.code.custom_objects()
        try:
            with keras.utils.custom_object_scope(known):
                layer = layer_class(**arguments)
        except Exception as error:  # Keras raises every kind
            cause = first_line(error)
            raise Unreadable(f"Keras cannot make it: {cause}") from None
        if output_padding is not None:
            is_lone = isinstance(output_padding, int)
            sizes = [output_padding] * layer.rank if is_lone else output_padding
            layer.output_padding = tuple(sizes)
        return layer

    def _tie_layers(self, config: Settings) -> dict[str, Any]:
        """A layer in the user's config may be one that the model has too,
        as with tied weights. Its entry is changed to a class that gives that
        very layer. Returns those classes."""
        classes = {}
        for entry in filter(is_entry, dicts_in(config)):
            inner = entry["config"]
            name = inner.get("name") if isinstance(inner, dict) else None
            block = self._made.get((str(name), entry["class_name"]))
            if isinstance(block, KerasBlock) and _is_entry_of(block, entry):
                class_name = f"Tied{id(block)}"
                classes[class_name] = _class_giving(block.layer, class_name)
                entry |= {
                    "class_name": class_name,
                    "registered_name": class_name,
                }
                entry.pop("shared_object_id", None)
        return classes

    def _users_layer(self, layer_class: Any, spec: LayerSpec) -> Any:
        import keras

        config = with_tuples(spec.stored_config)
        if holds_code(config) and not self.code.runs_lambdas:
            raise Unreadable(_IS_LAMBDA)
        config.pop("batch_input_shape", None)
        # A model's map of its layers' policies is left to its from_config().
        if "dtype" in config and "DTypePolicyMap" not in str(config["dtype"]):
            config["dtype"] = settings.dtype_setting(config["dtype"])
        known = self.code.custom_objects() | self._tie_layers(config)
        known[spec.type] = layer_class
        entry = {"class_name": spec.type, "config": config}
        with user_code.running(f"Making {spec.name} ({spec.type})"):
            return keras.saving.deserialize_keras_object(
                entry, known, safe_mode=not self.code.runs_lambdas
            )

    def _time_distributed(self, spec: LayerSpec) -> Block:
        import keras

        inner = self._inner_block(spec.settings["layer"])
        if type(inner) is KerasBlock and spec.era >= 3 and blocks.is_keras_3():
            name = blocks.scope_name(spec.name)  # as the live model does it
            layer = keras.layers.TimeDistributed(inner.layer, name=name)
            return KerasBlock(spec, layer)
        return blocks.TimeDistributedBlock(spec, inner)

    def _built_in(self, layer_class: Any, spec: LayerSpec) -> Block:
        import keras

        layer = self._keras_layer(layer_class, spec)
        if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
            if spec.era < 3:  # a later Keras may drop the mask here
                layer.supports_masking = True
            return keras_blocks.RecurrentBlock(spec, layer)
        if isinstance(layer, keras.layers.Normalization):
            return keras_blocks.NormalizationBlock(spec, layer)
        is_first = spec.settings.get("data_format") == "channels_first"
        if is_first and is_keras_3() and getattr(layer, "use_bias", False):
            return keras_blocks.ChannelsFirstBlock(spec, layer)
        return KerasBlock(spec, layer)

    def _of_keras(self, spec: LayerSpec) -> Block | None:
        may_train = self.training or self.reader.may_pin_training
        is_idle = not may_train and _ONLY_TRAINS.fullmatch(spec.kind)
        if is_idle or spec.kind in _DO_NOTHING:
            return Block(spec)
        if spec.kind == "Lambda":
            return self._lambda(spec)
        if spec.kind == "TimeDistributed":
            return self._time_distributed(spec)
        if function := op_layers.function_of(spec, self.reader.data_format):
            return blocks.FunctionBlock(spec, function)
        if layer_class := _keras_class(spec):
            return self._built_in(layer_class, spec)
        if spec.kind in formulas.FORMULAS:
            formulas.check_settings(spec)
            stored = spec.settings.get("activation")
            activation = self._activation(stored, spec.era)
            return formulas.FormulaBlock(spec, activation)
        return None

    def _network(self, spec: LayerSpec, network: Network) -> Block:
        members = {layer.name: self.block(layer) for layer in network.layers}
        calls = [layer.calls for layer in network.layers]
        for ref in refs_in([calls, network.outputs]):
            block = members[ref.layer]
            if isinstance(block, StandIn):
                block.output_count = max(block.output_count, ref.output + 1)
        return NetworkBlock(spec, network, members)

    def _model(self, spec: LayerSpec, network: Network) -> Block:
        """A subclass stores its layers as Keras's own models do, and may yet
        call them in its own way."""
        if spec.type in _MODELS or user_code.is_keras_module(spec.module):
            return self._network(spec, network)
        users_class = self.code.find(spec.registered_name)
        left_out = f"the class {spec.type} is not in the file"
        try:
            if user_code.overrides(users_class, "call", *STEP_METHODS):
                return KerasBlock(spec, self._users_layer(users_class, spec))
        except Unreadable as reason:
            left_out = str(reason)
        else:
            left_out = "" if users_class else left_out
        block = self._network(spec, network)
        block.left_out = left_out
        return block

    def _make(self, spec: LayerSpec) -> Block:
        if spec.network:
            return self._model(spec, spec.network)
        users_class = self.code.find(spec.registered_name)
        is_surely_keras = user_code.is_keras_module(spec.module)
        if inspect.isclass(users_class) and not is_surely_keras:
            return KerasBlock(spec, self._users_layer(users_class, spec))
        may_be_of_keras = settings.may_be_keras_class(spec)
        if may_be_of_keras and (block := self._of_keras(spec)):
            return block
        if holds_code(spec.settings) and spec.kind == "Merge":
            raise Unreadable(_IS_LAMBDA)
        raise Unreadable(f"the class {spec.type} is not in the file")

    def _shared_block(self, spec: LayerSpec) -> Block | None:
        """The block that an earlier entry of the same layer has made."""
        earlier = self._made.get((spec.name, spec.type))
        if earlier is None or spec.shared_id is None:
            return None
        # Keras marks a shared layer only from its second entry on.
        is_same = earlier.spec.shared_id in (None, spec.shared_id)
        return earlier if is_same else None

    def block(self, spec: LayerSpec) -> Block:
        """The block for a layer or a model: a stand-in, if nothing better."""
        if shared := self._shared_block(spec):
            return shared
        self._omissions = []
        try:
            block = self._make(spec)
            if self._omissions and not spec.network:
                block.left_out = self._omissions[0]
        except Unreadable as reason:
            block = StandIn(spec, str(reason))
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            if spec.network:
                raise
            cause = f"{type(error).__name__}: {first_line(error)}"
            block = StandIn(spec, f"its config is not understood ({cause})")
        self._omissions = []
        self._made[spec.name, spec.type] = block
        return block


def _entry_of_class(name: str) -> Settings:
    return {"class_name": name, "config": {"name": name.lower()}}
