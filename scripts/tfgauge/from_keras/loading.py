"""A Keras model as a GraphModel: from its file, or as it is in memory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tfgauge.base.errors import UserError, worded
from tfgauge.core.request import ParsedRequest
from tfgauge.from_keras import (
    assembly,
    binding,
    inputs,
    keras_private,
    stand_in_shapes,
    tracing,
    user_code,
    weight_sources,
)
from tfgauge.from_keras.layers import keras_blocks
from tfgauge.from_keras.layers.blocks import Block, StandIn
from tfgauge.from_keras.layers.building import Builder
from tfgauge.from_keras.layers.keras_blocks import KerasBlock
from tfgauge.from_keras.tracing import Trace
from tfgauge.from_keras.user_code import UserCode, is_keras_module
from tfgauge.from_keras.weight_sources import Source
from tfgauge.graph import empty_variables
from tfgauge.graph.job import FitSettings, GraphModel
from tfgauge.readers.file_kinds import FileKind
from tfgauge.readers.keras import containers
from tfgauge.readers.keras.configs import ConfigReader
from tfgauge.readers.keras.containers import KerasFile

# What a Keras model was compiled with, for a training step.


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
    model.added_losses = trace.added_losses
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
    if weights.stored and weights.stored.tree:
        binding.join_shared_layers(root, weights.stored.tree)
        with user_code.running(f"Reading the vocabularies of {file.path}"):
            binding.restore_vocabularies(root, weights.stored.tree)
    weights.notes += stand_in_shapes.give_outputs(root, options.asked)
    return root


def _trace_file(make_root: Callable[[], Block], options: KerasOptions) -> Trace:
    given = options.given
    try:
        with empty_variables.without_allocating():
            return tracing.trace(
                make_root, given, options.asked.train, unallocated=True
            )
    except UserError:
        if not options.code.names:
            raise
    # The user's code may read a large weight while it builds a layer.
    return tracing.trace(
        make_root, given, options.asked.train, unallocated=False
    )


def _check_backend() -> None:
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise UserError(
            f"This program's Keras runs on {backend}, and a Keras file is "
            "traced with TensorFlow.",
            "Set KERAS_BACKEND=tensorflow before Keras is imported, or "
            "run the script, which does that.",
        )


def from_file(path: str, kind: FileKind, options: KerasOptions) -> GraphModel:
    _check_backend()
    file = containers.open_model(path, kind)
    if options.weights:
        weights = weight_sources.given(options.weights)
    else:
        weights = weight_sources.of_file(path, kind)
    make_root = functools.partial(_make_root, file, options, weights)
    trace = _trace_file(make_root, options)
    model = _finish(trace, weights, file.reader, is_live=False)
    model.path = path
    if options.asked.train:
        model.fit = _fit_of_file(file, trace.root, options.code)
        if any(block.spec.type == "AddLoss" for block in trace.root.walk()):
            model.warnings.append(
                "The step is partial: the loss from the model's add_loss() is "
                "left out, with the layers that only it needs."
            )
    if model.weights_from == path:
        model.weights_from = ""
    return model


def from_live_model(keras_model: Any, options: KerasOptions) -> GraphModel:
    if not keras_model.built and not options.given.types:
        raise UserError(
            worded(
                "This Keras model is not built yet. Call it once, or pass its "
                "inputs with {-i NAME=SHAPE}."
            )
        )
    weights = weight_sources.given(options.weights)
    given = options.given
    trace = tracing.trace(
        lambda: keras_blocks.of_layer(keras_model),
        given,
        options.asked.train,
        unallocated=False,
    )
    model = _finish(trace, weights, ConfigReader({}, ""), is_live=True)
    model.fit = _fit_of_live_model(
        keras_blocks.of_layer(keras_model), options.code
    )
    return model
