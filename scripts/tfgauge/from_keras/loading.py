"""A Keras model as a GraphModel: from its file, or as it is in memory."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

from tfgauge.base.errors import UserError, joined, option, worded
from tfgauge.core.request import ParsedRequest
from tfgauge.from_keras import (
    assembly,
    binding,
    decoding,
    hub,
    inputs,
    keras_private,
    restoring,
    stand_in_shapes,
    tracing,
    user_code,
    weight_sources,
    what_if,
)
from tfgauge.from_keras.layers import keras_blocks
from tfgauge.from_keras.layers.blocks import Block, StandIn, trained_weights
from tfgauge.from_keras.layers.building import RUNS_CODE, Builder
from tfgauge.from_keras.layers.keras_blocks import KerasBlock
from tfgauge.from_keras.tracing import Trace
from tfgauge.from_keras.training import step, trainees
from tfgauge.from_keras.user_code import UserCode
from tfgauge.from_keras.weight_sources import Source
from tfgauge.graph import empty_variables
from tfgauge.graph.job import FitSettings, GraphModel
from tfgauge.readers import presets
from tfgauge.readers.file_kinds import FileKind
from tfgauge.readers.keras import containers, network
from tfgauge.readers.keras.configs import ConfigReader
from tfgauge.readers.keras.containers import KerasFile
from tfgauge.readers.protos.nodes import node_of

# What a Keras model was compiled with, for a training step.


def _is_mixed_float16(root: Block) -> bool:
    policies = [
        layer.dtype_policy.name
        for top in tracing.keras_layers(root)
        for layer in keras_private.all_layers(top)
    ]
    return "mixed_float16" in policies


def _of_root(root: Block, code: UserCode) -> FitSettings:
    return FitSettings(
        is_mixed_float16=_is_mixed_float16(root),
        output_names=tracing.output_names(root),
        find_own=code.find,
    )


def _fit_of_file(
    file: KerasFile, weights: Source, root: Block, code: UserCode
) -> FitSettings:
    """compile() wraps an optimizer for loss scaling, and a .keras file shows
    that only among its weights."""
    fit = _of_root(root, code)
    fit.take_stored(file.compiled_with)
    tree = weights.stored.tree if weights.stored else None
    if tree and weights.is_own and "optimizer" in tree.children:
        fit.scales_loss = "inner_optimizer" in tree.at(["optimizer"]).children
    elif "optimizer" in file.compiled_with:
        fit.scales_loss = fit.is_mixed_float16
    if isinstance(root, KerasBlock) and not file.compiled_with:
        return _fit_of_live_model(root, code)  # its class may compile it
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


# A Keras model as a Model: from its file, or as it is in memory.


@dataclasses.dataclass
class KerasOptions:
    """What is asked of a Keras model, or of a function."""

    asked: ParsedRequest
    code: UserCode
    weights: str | None = None  # the file that --model leads to

    @property
    def given(self) -> inputs.Given:
        return inputs.read_given(self.asked.shapes, self.asked.examples)


def _finish(
    trace: Trace, weights: Source, reader: ConfigReader, is_live: bool
) -> GraphModel:
    bound = weight_sources.bind(trace, weights, reader)
    bound.keeps_values = is_live and not weights.is_given
    model, layers = assembly.assemble(trace, bound, is_live)
    stored = weights.stored
    stand_in_shapes.describe(
        stand_in_shapes.LayerFlow(model, layers), bound, stored is not None
    )
    model.warnings += weights.notes
    model.in_training_mode = trace.is_training
    if stored:
        model.weights_from = stored.path
        if stored.why_absent:
            model.why_no_weights = stored.why_absent
            model.live_weights.clear()
    return model


def _make_root(
    file: KerasFile, options: KerasOptions, weights: Source
) -> Block:
    root = Builder(file.reader, options.code, options.asked.train).block(
        file.model
    )
    has_inputs = options.given.types or any(root.spec.build_config.values())
    if isinstance(root, StandIn) and not has_inputs:
        raise UserError(
            worded(
                "{path} is a {type}, and {left_out}. Pass {--import FILE.py} "
                "with its code, and its inputs with {-i}; checkpoint_sizes "
                "lists its weights as it is.",
                path=file.path,
                type=root.spec.type,
                left_out=root.left_out,
            )
        )
    if weights.stored and weights.stored.tree and not weights.is_of_backbone:
        binding.join_shared_layers(root, weights.stored.tree)
        with user_code.running(f"Reading the vocabularies of {file.path}"):
            binding.restore_vocabularies(root, weights.stored.tree)
    weights.notes += stand_in_shapes.give_outputs(root, options.asked)
    return root


def _is_for_whole_step(trace: Trace, asked: ParsedRequest) -> bool:
    """A step on only a part of the model is built on its graph instead, which
    also says what is wrong with a model that has nothing to train."""
    if not asked.train or asked.outputs:
        return False
    inner = {
        op.name
        for op in trace.function.graph.get_operations()
        if op.type != "Placeholder"
    }
    inner.update(
        block.spec.name
        for block in assembly.listed_blocks(trace.root)
        if block.spec.kind != "InputLayer"
    )
    if not inner.isdisjoint(map(node_of, [*asked.shapes, *asked.values])):
        return False
    is_trainable = bool(trained_weights(trace.root))
    return is_trainable or trainees.has_own_step(trace.root)


def _traced(
    make_root: Callable[[], Block],
    options: KerasOptions,
    fit_of: Callable[[Any], FitSettings],
    finish: Callable[[Trace], GraphModel],
    unallocated: bool,
) -> GraphModel:
    """A forward pass or, for training, the model's whole step."""
    asked = options.asked
    given = options.given
    root = make_root()
    roots: Iterator[Block] = itertools.chain([root], iter(make_root, None))
    if asked.decode:
        root = decoding.decoder_of(root, asked.decode)
        roots = itertools.repeat(root)
    if asked.lora:
        if not (isinstance(root, KerasBlock) and root.layer.built):
            built = tracing.trace(
                lambda: next(roots), given, False, unallocated
            )
            root = built.root
        what_if.add_adapters(root, asked.lora)
        roots = itertools.repeat(root)
    trace = functools.partial(
        tracing.trace, lambda: next(roots), given, asked.train, unallocated
    )
    forward = None
    if asked.train and not asked.outputs and trainees.has_own_step(root):
        # Such a model need have no call(), and a failed one must leave no mark.
        with (
            contextlib.suppress(UserError),
            restoring.all_restored(
                cast(KerasBlock, root).layer, only_on_error=True
            ),
        ):
            forward = trace()
    else:
        forward = trace()
    root = forward.root if forward else root
    calls = [forward.specs] if forward else inputs.calls_to_try(root, given)
    fit = fit_of(root)
    if forward and not _is_for_whole_step(forward, asked):
        model = finish(forward)
    else:
        model = step.traced(
            root, forward, calls, fit, asked, unallocated, finish
        )
    model.fit = fit
    if asked.decode:
        inputs_of_step = next(iter(model.signatures.values())).inputs
        model.cache_inputs = set(inputs_of_step) - {"token_ids"}
    return model


def _check_backend() -> None:
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise UserError(
            f"This program's Keras runs on {backend}, and a Keras file is "
            "traced with TensorFlow.",
            "Set KERAS_BACKEND=tensorflow before Keras is imported, or "
            "run the script, which does that.",
        )


# Those in which Keras's loader finds only the parts of layers.
_HARMLESS_MODULE = re.compile(
    r"""builtins | (tf_)?keras ( (\.src)? \. (activations | backend
    | constraints | dtype_policies | engine | initializers | layers | legacy
    | mixed_precision | models | ops | quantizers | regularizers) (\..+)? )?
    """,
    re.VERBOSE,
)


def _why_not_for_keras(file: KerasFile, code: UserCode) -> str:
    """Keras's loader also imports and makes what we pass over, such as an
    initializer. Its safe mode does not cover that in every version."""
    if code.runs_lambdas:  # the user trusts the file
        return ""
    config = file.model.stored_config
    if network.holds_code(config):
        return worded("Keras would run code in the file. See {--allow_code}.")
    for entry in network.dicts_in(config):
        if isinstance(entry.get("vocabulary"), str):
            return "Keras would open a file that the model names."
        if not network.is_entry(entry):
            continue
        kind = str(entry["class_name"])
        name = str(entry["config"]) if kind == "function" else kind
        module = str(entry.get("module") or "keras")
        if code.find(name) or code.find(str(entry.get("registered_name"))):
            continue
        opens_a_model = kind != "Lambda" and RUNS_CODE.fullmatch(kind)
        if opens_a_model or not _HARMLESS_MODULE.fullmatch(module):
            return worded(
                "Keras would load {name} from {module}. See {--allow_code}.",
                name=name,
                module=module,
            )
    return ""


def refuse_what_ifs(asked: ParsedRequest, name: str) -> None:
    """For a model that is not Keras's."""
    for flag in asked.what_ifs:
        raise UserError(
            worded(
                "{flag} is for a Keras model, and {name} is a graph.",
                flag=option(flag),
                name=name,
            ),
            "Pass the Keras model that it was made from.",
        )


def _from_config(
    file: KerasFile,
    weights: Source,
    options: KerasOptions,
    fit_of: Callable[[Any], FitSettings],
) -> GraphModel:
    asked = options.asked
    building: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    to_bind = weights
    if asked.dtype_policy:
        policy = what_if.parse_policy(asked.dtype_policy)
        file, floats = what_if.under_policy(file, policy)
        building = what_if.building_under(floats, policy.quantization)
        to_bind = Source(notes=weights.notes)
    make_root = functools.partial(_make_root, file, options, weights)
    finish = functools.partial(
        _finish, weights=to_bind, reader=file.reader, is_live=False
    )
    with building:
        try:
            with empty_variables.without_allocating():
                model = _traced(make_root, options, fit_of, finish, True)
        except UserError:
            may_be_huge = asked.what_ifs or hub.entries_in(file)
            if not options.code.names or may_be_huge:
                raise
            # The user's code may read a large weight while it builds a layer.
            model = _traced(make_root, options, fit_of, finish, False)
    if asked.dtype_policy:
        model.why_no_weights = "those of another dtype policy are not known"
    model.path = file.path
    return model


def _import_hint(file: KerasFile, options: KerasOptions) -> str:
    asked = options.asked
    stored = [file.entry, file.compiled_with if asked.train else {}]
    return user_code.import_hint(stored, options.code, asked.imports)


def from_file(path: str, kind: FileKind, options: KerasOptions) -> GraphModel:
    _check_backend()
    file = containers.open_model(path, kind)
    preset = presets.in_folder(os.path.dirname(path))
    if os.path.basename(path) not in ("config.json", "task.json"):
        preset = None
    why_no_hub = hub.prepare(file)
    if why_no_hub and hub.is_of_hub(file.entry):
        raise UserError(f"{path} cannot be loaded, since {why_no_hub}.")
    if options.weights:
        weights = weight_sources.given(options.weights)
    elif preset:
        weights = weight_sources.of_preset(preset)
    else:
        weights = weight_sources.of_file(path, kind)
    if why_no_hub:
        weights.notes.append(
            f"Some layers are not counted, since {why_no_hub}."
        )
    fit_of = functools.partial(_fit_of_file, file, weights, code=options.code)
    hint = "" if why_no_hub else _import_hint(file, options)
    try:
        model = _from_config(file, weights, options, fit_of)
    except UserError as error:
        if not hint:
            raise
        raise UserError(
            error.cause, joined(" ", [hint, error.advice])
        ) from None
    model.import_hint = hint
    model.why_not_for_keras = _why_not_for_keras(file, options.code)
    if preset:
        model.format = f"KerasHub preset, a {file.model.type}"
        model.why_not_for_keras = None
    if model.weights_from == path:
        model.weights_from = ""
    return model


def _from_a_copy(keras_model: Any, options: KerasOptions) -> GraphModel:
    """For a what-if. The copy is trained as the model itself would be."""
    code = options.code
    original = _fit_of_live_model(keras_blocks.of_layer(keras_model), code)

    def fit_of(root: Block) -> FitSettings:
        is_mixed = _is_mixed_float16(root)
        return dataclasses.replace(
            original, is_mixed_float16=is_mixed, scales_loss=is_mixed
        )

    file = what_if.as_a_file(keras_model, code)
    hub.prepare(file)
    model = _from_config(file, Source(), options, fit_of)
    model.why_no_weights = "a what-if is tried on an empty copy"
    return model


def from_live_model(keras_model: Any, options: KerasOptions) -> GraphModel:
    if not keras_model.built and not options.given.types:
        raise UserError(
            worded(
                "This Keras model is not built yet. Call it once, or pass its "
                "inputs with {-i NAME=SHAPE}."
            )
        )
    if options.asked.dtype_policy or options.asked.lora:
        return _from_a_copy(keras_model, options)
    weights = weight_sources.given(options.weights)
    as_compiled = keras_private.frozen_as_compiled(keras_model)
    with as_compiled if options.asked.train else contextlib.nullcontext():
        model = _traced(
            lambda: keras_blocks.of_layer(keras_model),
            options,
            functools.partial(_fit_of_live_model, code=options.code),
            functools.partial(
                _finish,
                weights=weights,
                reader=ConfigReader({}, ""),
                is_live=True,
            ),
            unallocated=False,
        )
    model.why_not_for_keras = ""
    return model
