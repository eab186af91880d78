"""A Keras model as a Model: from its file, or as it is in memory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tfgauge.base.errors import UserError
from tfgauge.base.wording import worded
from tfgauge.checkpoints.file_kinds import FileKind
from tfgauge.core.request import ParsedRequest
from tfgauge.formats.model import GraphModel
from tfgauge.keras_files import containers
from tfgauge.keras_files.configs import ConfigReader
from tfgauge.keras_files.containers import KerasFile
from tfgauge.keras_layers import keras_blocks, user_code
from tfgauge.keras_layers.blocks import Block
from tfgauge.keras_layers.building import Builder
from tfgauge.keras_layers.stand_ins import StandIn
from tfgauge.keras_layers.user_code import UserCode
from tfgauge.keras_models import (
    assembly,
    fit_settings,
    groups,
    hollow_variables,
    inputs,
    tracing,
    unseen,
    weight_sources,
)
from tfgauge.keras_models.tracing import Trace
from tfgauge.keras_models.weight_sources import Source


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
    unseen.describe(unseen.LayerFlow(model, layers), bound, stored is not None)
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
        groups.join_shared_layers(root, weights.stored.tree)
        with user_code.running(f"Reading the vocabularies of {file.path}"):
            groups.restore_vocabularies(root, weights.stored.tree)
    batch = options.asked.batch_size
    weights.notes += unseen.give_outputs(
        root, options.asked.layer_outputs, batch
    )
    return root


def _trace_file(make_root: Callable[[], Block], options: KerasOptions) -> Trace:
    given = options.given
    try:
        with hollow_variables.without_allocating():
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
        model.fit = fit_settings._fit_of_file(file, trace.root, options.code)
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
    model.fit = fit_settings._fit_of_live_model(
        keras_blocks.of_layer(keras_model), options.code
    )
    return model
