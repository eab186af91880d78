"""Choose the file of a Keras model's weights, and see that they fit it."""

import dataclasses
import os
from dataclasses import field

from tfgauge.base import files
from tfgauge.base.errors import UserError, name_a_few, worded
from tfgauge.from_keras import assembly, binding, stand_in_shapes, tracing
from tfgauge.from_keras.binding import Binding
from tfgauge.from_keras.layers.blocks import StandIn
from tfgauge.from_keras.layers.keras_blocks import KerasBlock, of_layer
from tfgauge.from_keras.tracing import Trace
from tfgauge.from_keras.user_code import is_keras_module
from tfgauge.readers.file_kinds import FileKind, LfsPointerError, kind_of
from tfgauge.readers.keras import containers
from tfgauge.readers.keras.configs import ConfigReader
from tfgauge.readers.keras.stored_weights import StoredWeights
from tfgauge.readers.presets import Preset


@dataclasses.dataclass
class Source:
    """Where a model's weights come from, if from anywhere."""

    stored: StoredWeights | None = None
    is_own: bool = False  # they are in the model's own file
    is_given: bool = False  # by --model
    notes: list[str] = field(default_factory=list)
    # A preset of KerasHub has its backbone's weights apart from its head's.
    is_of_backbone: bool = False
    of_head: StoredWeights | None = None


def reads_weights(path: str | None) -> bool:
    """Is this a file of Keras's? A checkpoint is matched by name instead."""
    if path is None or not files.is_file(path):
        return False
    try:
        return kind_of(path) in containers.WEIGHT_KINDS
    except LfsPointerError:
        return False


def given(path: str | None) -> Source:
    if path is None or not reads_weights(path):
        return Source(is_given=path is not None)
    stored = containers.open_weights(path)
    if stored is None:
        raise UserError(worded("{--model} {path} holds no weights.", path=path))
    return Source(stored, is_given=True)


def of_file(path: str, kind: FileKind) -> Source:
    weights = Source(containers.open_weights(path), is_own=True)
    if weights.stored is None and kind is FileKind.KERAS_JSON:
        beside = containers.weights_beside(path, weights.notes)
        weights.is_own = os.path.basename(path) == "config.json"
        try:
            if beside:
                weights.stored = containers.open_weights(beside)
        except UserError as error:
            weights.notes.append(str(error))
    return weights


def of_preset(preset: Preset) -> Source:
    weights = Source(is_own=True, is_of_backbone=True)
    try:
        if preset.weights:
            weights.stored = containers.open_weights(preset.weights)
        if preset.task_weights:
            weights.of_head = containers.open_weights(preset.task_weights)
    except UserError as error:  # as when only the configs were downloaded
        weights.notes.append(str(error))
        weights.stored = None
    return weights


def _bind_preset(
    root: KerasBlock, weights: Source, reader: ConfigReader
) -> Binding:
    model = root.layer
    backbone = getattr(model, "backbone", model)
    parts = [(backbone, weights.stored)]
    if backbone is not model:
        parts.append((model, weights.of_head))
    bound = Binding()
    for layer, stored in parts:
        if stored:
            part = binding.bind(of_layer(layer), stored, reader)
            bound.arrays = part.arrays | bound.arrays
            bound.misfits += part.misfits
    return bound


def _refuse_misfits(trace: Trace, bound: Binding, weights: Source) -> None:
    """A misfit after a stand-in shows that its shape was not kept."""
    if guessed := tracing.guessed_stand_ins(trace.root):
        flow = stand_in_shapes.LayerFlow(
            *assembly.assemble(trace, bound, is_live=False)
        )
        for misfit in bound.misfits:
            before = [b for b in guessed if misfit.block in flow.after(b)]
            if before:
                raise tracing.wrong_guess(before, misfit.what)
    what = name_a_few((misfit.what for misfit in bound.misfits), 2)
    hint = ""
    if any(isinstance(b, StandIn) and b.given for b in trace.root.walk()):
        hint = worded(" Check the shapes of {--layer_output}.")
    if weights.is_given:
        raise UserError(
            worded(
                "{--model} does not fit: {what}.{hint}", what=what, hint=hint
            )
        )
    if weights.is_own:
        raise UserError(f"The weights do not fit their model: {what}.{hint}")


def _check_spare_arrays(trace: Trace, bound: Binding, weights: Source) -> None:
    """What a model's own file stores counts as params, whoever uses it."""
    for block in list(bound.spare):
        has_stand_in = any(isinstance(each, StandIn) for each in block.walk())
        if has_stand_in or not block.is_called:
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


def _check_missing_arrays(trace: Trace, bound: Binding) -> None:
    """An .h5 file does not say whether its `Dense` is Keras's class or the
    user's. If some of the weights are missing, it is not Keras's."""
    for block in trace.root.walk():
        if not isinstance(block, KerasBlock) or block.spec.module:
            continue
        weights = {
            id(weight)
            for weight in block.weights()
            if "lora_" not in weight.name
        }
        missing = weights - bound.arrays.keys()
        is_of_keras = is_keras_module(type(block.layer).__module__)
        if is_of_keras and missing and missing != weights:
            bound.absent |= missing
            block.left_out = (
                f"it lacks weights that {block.spec.kind} has, so it may be "
                "another class"
            )


def bind(trace: Trace, weights: Source, reader: ConfigReader) -> Binding:
    stored = weights.stored
    if stored is None:
        return Binding()
    if weights.is_of_backbone and isinstance(trace.root, KerasBlock):
        bound = _bind_preset(trace.root, weights, reader)
    else:
        bound = binding.bind(trace.root, stored, reader)
    fits_nothing = bool(bound.strays) and not bound.arrays and not bound.spare
    if fits_nothing and weights.is_given and not bound.misfits:
        raise UserError(
            worded(
                "{--model} does not fit: no layer of {path} is the model's.",
                path=stored.path,
            )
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
    if weights.is_own:
        _check_missing_arrays(trace, bound)
    return bound
