"""A Keras model as a Model: from its file, or from the user's Python."""

import dataclasses
import functools
import os
import re
from dataclasses import field
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.checkpoints import locate
from tfgauge.checkpoints.file_kinds import FileKind, LfsPointerError, kind_of
from tfgauge.formats import python_models
from tfgauge.formats.model import Model
from tfgauge.keras_files import containers
from tfgauge.keras_files.configs import ConfigReader
from tfgauge.keras_files.containers import KerasFile
from tfgauge.keras_files.stored import StoredWeights
from tfgauge.keras_layers import blocks, user_code
from tfgauge.keras_layers.blocks import Block
from tfgauge.keras_layers.building import Builder
from tfgauge.keras_layers.stand_ins import StandIn
from tfgauge.keras_layers.user_code import UserCode
from tfgauge.keras_models import (
    assembly,
    binding,
    groups,
    hollow_variables,
    inputs,
    tracing,
    unseen,
)
from tfgauge.keras_models.binding import Binding
from tfgauge.keras_models.tracing import Trace

_NAMES_AN_OBJECT = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):([A-Za-z_][\w.]*)")


@dataclasses.dataclass
class Options:
    """What the flags say about a Keras model."""

    code: UserCode = field(default_factory=UserCode)
    weights: str | None = None  # of --model, in any format
    feeds: dict[str, str] = field(default_factory=dict)  # of -i
    layer_outputs: dict[str, str] = field(default_factory=dict)
    batch_size: int | None = None


@dataclasses.dataclass
class _Weights:
    stored: StoredWeights | None = None
    is_own: bool = False  # they are in the model's own file
    is_given: bool = False  # by --model
    notes: list[str] = field(default_factory=list)


def reads_weights(path: str | None) -> bool:
    """Is this a file of Keras's? A checkpoint is matched by name instead."""
    if path is None or not files.is_file(path):
        return False
    try:
        return kind_of(path) in containers.WEIGHT_KINDS
    except LfsPointerError:
        return False


# Weights.


def _given_weights(path: str | None) -> _Weights:
    if path is None or not reads_weights(path):
        return _Weights()
    stored = containers.open_weights(path)
    if stored is None:
        raise UserError(f"--model {path} holds no weights.")
    return _Weights(stored, is_given=True)


def _weights_of_file(path: str, kind: FileKind) -> _Weights:
    weights = _Weights(containers.open_weights(path), is_own=True)
    if weights.stored is None and kind is FileKind.KERAS_JSON:
        beside = containers.weights_beside(path, weights.notes)
        weights.is_own = os.path.basename(path) == "config.json"
        try:
            if beside:
                weights.stored = containers.open_weights(beside)
        except UserError as error:
            weights.notes.append(str(error))
    return weights


def _refuse_misfits(trace: Trace, bound: Binding, weights: _Weights) -> None:
    """A misfit after a stand-in shows that its shape was not kept."""
    if guessed := tracing.guessed_stand_ins(trace.root):
        flow = unseen.Flow(*assembly.assemble(trace, bound, is_live=False))
        for misfit in bound.misfits:
            before = [b for b in guessed if misfit.block in flow.after(b)]
            if before:
                raise tracing.wrong_guess(before, misfit.what)
    what = name_a_few((misfit.what for misfit in bound.misfits), 2)
    hint = ""
    if any(isinstance(b, StandIn) and b.given for b in trace.root.walk()):
        hint = " Check the shapes of --layer_output."
    if weights.is_given:
        raise UserError(f"--model does not fit: {what}.{hint}")
    if weights.is_own:
        raise UserError(f"The weights do not fit their model: {what}.{hint}")


def _check_spare_arrays(
    trace: Trace, bound: Binding, weights: _Weights
) -> None:
    """What a model's own file stores counts as params, whoever uses it."""
    for block in list(bound.spare):
        is_unseen = any(isinstance(each, StandIn) for each in block.walk())
        if is_unseen or not block.is_called:
            continue
        if weights.is_own:
            block.left_out = (
                f"it stores weights that {block.spec.kind} has no use for, so "
                "it may be another class"
            )
        else:
            bound.strays += bound.spare.pop(block)
    if bound.strays and weights.stored:
        names = name_a_few((array.name for array in bound.strays), 3)
        weights.notes.append(
            f"In {weights.stored.path} but not in the model: {names}."
        )


def _bind(trace: Trace, weights: _Weights, reader: ConfigReader) -> Binding:
    stored = weights.stored
    if stored is None:
        return Binding()
    bound = binding.bind(trace.root, stored, reader)
    fits_nothing = bool(bound.strays) and not bound.arrays and not bound.spare
    if fits_nothing and weights.is_given and not bound.misfits:
        raise UserError(
            f"--model does not fit: no layer of {stored.path} is the model's."
        )
    if bound.misfits:
        _refuse_misfits(trace, bound, weights)
    if bound.misfits or (fits_nothing and not weights.is_own):
        weights.notes.append(
            f"{stored.path} lies beside the model but does not fit it."
        )
        weights.stored = None
        return Binding()
    _check_spare_arrays(trace, bound, weights)
    return bound


def _finish(
    trace: Trace, weights: _Weights, reader: ConfigReader, is_live: bool
) -> Model:
    bound = _bind(trace, weights, reader)
    model, layers = assembly.assemble(trace, bound, is_live)
    stored = weights.stored
    unseen.describe(unseen.Flow(model, layers), bound, stored is not None)
    model.warnings += weights.notes
    if stored:
        model.files += stored.files
        model.weights_from = stored.path
        if stored.why_absent:
            model.why_no_weights = stored.why_absent
            model.live_weights.clear()
    return model


# Files.


def _make_root(file: KerasFile, options: Options, weights: _Weights) -> Block:
    root = Builder(file.reader, options.code).block(file.model)
    if isinstance(root, StandIn) and not (options.feeds or root.spec.built_for):
        raise UserError(
            f"{file.path} is a {root.spec.type}, and {root.left_out}. Pass "
            "--import FILE.py with its code, and its inputs with -i; "
            "checkpoint_sizes lists its weights as it is."
        )
    if weights.stored and weights.stored.tree:
        groups.join_shared_layers(root, weights.stored.tree)
        with user_code.running(f"Reading the vocabularies of {file.path}"):
            groups.restore_vocabularies(root, weights.stored.tree)
    batch = options.batch_size
    weights.notes += unseen.give_outputs(root, options.layer_outputs, batch)
    return root


def from_file(path: str, kind: FileKind, options: Options) -> Model:
    file = containers.open_model(path, kind)
    if options.weights:
        weights = _given_weights(options.weights)
    else:
        weights = _weights_of_file(path, kind)
    make_root = functools.partial(_make_root, file, options, weights)
    with hollow_variables.scope():
        given = inputs.read_given(options.feeds)
        trace = tracing.trace(make_root, given, hollow=True)
    model = _finish(trace, weights, file.reader, is_live=False)
    model.path = path
    if model.weights_from == path:
        model.weights_from = ""
    return model


# Python objects.


def _is_keras(thing: Any) -> bool:
    is_class = isinstance(thing, type)
    return hasattr(thing, "non_trainable_weights") and not is_class


def from_object(thing: Any, options: Options | None = None) -> Model:
    """A Keras model, a function or a tf.Graph; None is the default graph."""
    if not _is_keras(thing):
        return python_models.from_object(thing)
    options = options or Options()
    if not thing.built and not options.feeds:
        raise UserError(
            "This Keras model is not built yet. Call it once, or pass its "
            "inputs with -i NAME=SHAPE."
        )
    weights = _given_weights(options.weights)
    given = inputs.read_given(options.feeds)
    trace = tracing.trace(lambda: blocks.of_layer(thing), given, hollow=False)
    return _finish(trace, weights, ConfigReader({}, ""), is_live=True)


def names_an_object(path: str) -> bool:
    """Is this FILE.py:NAME or MODULE:NAME, and no file's name?"""
    if files.has_scheme(path) or not _NAMES_AN_OBJECT.fullmatch(path):
        return False
    return not os.path.exists(path) and not locate.is_checkpoint(path)


def from_code(path: str, options: Options) -> Model:
    """FILE.py:NAME or MODULE:NAME: a model, or a function that returns one."""
    source, _, name = path.rpartition(":")
    thing: Any = user_code.load_module(source)
    user_code.add_module(options.code, thing)
    for part in name.split("."):
        if not hasattr(thing, part):
            hint = did_you_mean(part, [n for n in dir(thing) if n[0] != "_"])
            raise UserError(f"{source} has no {name}.{hint}")
        thing = getattr(thing, part)
    is_traced = hasattr(thing, "captured_inputs") or (
        getattr(thing, "input_signature", None) is not None
    )
    if callable(thing) and not _is_keras(thing) and not is_traced:
        with user_code.running(f"Calling {name}()"):
            thing = thing()
    if thing is None:
        raise UserError(f"{path} gives None, not a model.")
    model = from_object(thing, options)
    model.path = path
    return model
