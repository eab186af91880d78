"""Trace a Keras model, with no large variable allocated and nothing changed."""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import Any

from tfgauge.base.errors import (
    UserError,
    assignments,
    first_line,
    name_a_few,
    worded,
)
from tfgauge.from_keras import inputs, keras_private, restoring, user_code
from tfgauge.from_keras.layers.blocks import (
    Block,
    Context,
    RecordedCall,
    Recorder,
    ShapeSource,
    StandIn,
)
from tfgauge.from_keras.layers.keras_blocks import (
    KerasBlock,
    LayerFailed,
    NetworkBlock,
)
from tfgauge.from_keras.user_code import is_keras_module
from tfgauge.graph import empty_variables
from tfgauge.readers.keras.network import Call, refs_in


@dataclasses.dataclass
class Trace:
    root: Block
    function: Any  # a concrete function
    calls: RecordedCall
    is_training: bool
    specs: Call  # that it was called with
    # Of a forward pass.
    outputs: Any = None  # nested as the model returns them
    has_added_losses: bool = False  # of regularizers and of add_loss()
    # Of a training step: its optimizers' variables.
    variables: list[Any] = dataclasses.field(default_factory=list)


def _base_classes(root: Block) -> list[type]:
    """Those of the root's own Keras, which may be tf_keras."""
    if isinstance(root, KerasBlock):
        ancestors = type(root.layer).__mro__
    else:
        import keras

        ancestors = keras.layers.Layer.__mro__
    return [
        ancestor
        for ancestor in ancestors
        if ancestor.__name__ in ("Layer", "Operation")
        and is_keras_module(ancestor.__module__)
    ]


def output_names(root: Block) -> list[str]:
    if isinstance(root, NetworkBlock):
        return [ref.layer for ref in refs_in(root.network.outputs)]
    if isinstance(root, KerasBlock):
        return list(getattr(root.layer, "output_names", None) or [])
    return []


def keyed_outputs(root: Block, outputs: Any) -> dict[str, Any]:
    """In the order of tf.nest.flatten, and by the names that reports use."""
    import tensorflow as tf

    flat = tf.nest.flatten(outputs)
    keys = [f"output_{number}" for number in range(len(flat))]
    names = output_names(root)
    if isinstance(outputs, dict) and len(outputs) == len(flat):
        keys = [str(key) for key in sorted(outputs)]
    elif isinstance(outputs, list | tuple) and len(set(names)) == len(flat):
        keys = names
    return dict(zip(keys, flat, strict=False))


def _named_outputs(root: Block, outputs: Any) -> Any:
    names = output_names(root)
    if isinstance(outputs, list | tuple) and len(set(names)) == len(outputs):
        return dict(zip(names, outputs, strict=False))
    return outputs


def keras_layers(root: Block) -> list[Any]:
    blocks = [block for block in root.walk() if isinstance(block, KerasBlock)]
    layers = {id(block.layer): block.layer for block in blocks}
    return [each for each in layers.values() if hasattr(type(each), "losses")]


def without_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """AutoGraph is to skip our code, and yet be on for the user's layers."""
    vars(function)["autograph_info__"] = None
    return function


def record(
    root: Block,
    specs: Call,
    unallocated: bool,
    work: Callable[[Call, Recorder], Any],
) -> tuple[Any, RecordedCall]:
    """The concrete function of `work`, and the calls of layers in it."""
    import tensorflow as tf

    recorders = []

    @without_autograph
    def call(args: list[Any], kwargs: dict[str, Any]) -> Any:
        recorder = Recorder(tf.compat.v1.get_default_graph())
        recorders.append(recorder)
        root.is_called = True
        with contextlib.ExitStack() as stack:
            if unallocated:
                stack.enter_context(empty_variables.without_allocating())
            for base_class in _base_classes(root):
                stack.enter_context(recorder.watching(base_class))
            stack.enter_context(
                keras_private.keeping_losses(keras_layers(root))
            )
            return work(Call(args, kwargs), recorder)

    function = tf.function(call).get_concrete_function(specs.args, specs.kwargs)
    # A cast to string shows a wrong guess of a dtype, but fails only when run.
    for op in function.graph.get_operations():
        if op.type == "Cast" and op.outputs[0].dtype == tf.string:
            raise TypeError("it takes strings")
    return function, recorders[-1].top


def _trace_once(
    root: Block, specs: Call, training: bool, unallocated: bool
) -> Trace:
    outputs: Any = None
    added_losses: list[Any] = []

    def forward_pass(call: Call, recorder: Recorder) -> Any:
        nonlocal outputs, added_losses
        context = Context(recorder, training)
        outputs = recorder.call(root, lambda: root.call(call, context))
        if training:
            added_losses = losses_added(root, context)
        return _named_outputs(root, outputs)

    function, calls = record(root, specs, unallocated, forward_pass)
    return Trace(
        root, function, calls, training, specs, outputs, bool(added_losses)
    )


def losses_added(root: Block, context: Context) -> list[Any]:
    """By the call that has just been made."""
    of_layers = [loss for layer in keras_layers(root) for loss in layer.losses]
    return of_layers + context.added_losses


def guessed_stand_ins(root: Block) -> list[StandIn]:
    return [
        block
        for block in root.walk()
        if isinstance(block, StandIn)
        and block.shape_source is ShapeSource.GUESS
    ]


def wrong_guess(guessed: list[StandIn], evidence: str) -> UserError:
    names = name_a_few(block.path for block in guessed)
    problem = f"what shape {names} gives, and it cannot be that of its input"
    flag = assignments("--layer_output", {names: "SHAPE"})
    if len(guessed) > 1:
        problem = f"what shapes {names} give, and not all keep their input's"
        flag = worded("{--layer_output NAME=SHAPE} for each that changes it")
    return UserError(
        f"The file does not say {problem}: {evidence}.",
        worded(
            "Pass {flag}, or give the code with {--import FILE.py} or "
            "{--allow_code}.",
            flag=flag,
        ),
    )


def cause_of(error: BaseException) -> str:
    """Keras and AutoGraph put their own lines around the one that matters."""
    text = str(error).partition("Call arguments received")[0]
    text = text.partition("Arguments received by")[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"\w*Error: ", line)]
    own = [
        line for line in lines if not line.startswith("Exception encountered")
    ]
    if raised:
        line = raised[-1]
    elif own:
        line = own[0]
    else:
        line = type(error).__name__
    return first_line(ValueError(line)) + user_code.where(error)


def _failure(root: Block, specs: Call, error: Exception) -> UserError:
    import tensorflow as tf

    if isinstance(error, LayerFailed):
        block = error.block
        shapes = error.shapes
        cause = cause_of(error.__cause__ or error)
    else:
        block = root
        shapes = [s.shape for s in tf.nest.flatten([specs.args, specs.kwargs])]
        cause = cause_of(error)
    taken = " and ".join(str(shape) for shape in shapes[:3])
    problem = f"{block.path} ({block.spec.type}) fails on {taken}: {cause}"
    if guessed := guessed_stand_ins(root):
        return wrong_guess(guessed, problem)
    advice = worded("If it needs other sizes, pass them with {-i NAME=SHAPE}.")
    if not isinstance(root, NetworkBlock):
        advice = inputs.ON_SIZES_AND_DTYPES
    if isinstance(error, NotImplementedError) and hasattr(root, "layer"):
        advice = worded("A model that only trains is counted with {--train}.")
    elif isinstance(error.__cause__, NameError):
        advice = worded("Pass {--import} with a file that defines that name.")
    elif any(isinstance(each, StandIn) and each.given for each in root.walk()):
        advice = worded("Check the shapes of {--layer_output}.")
    return UserError(f"{problem}.", advice)


def trace(
    make_root: Callable[[], Block],
    given: inputs.Given,
    training: bool,
    unallocated: bool,
) -> Trace:
    """Try each way of calling the model. A failed call can leave layers half
    built, so each attempt asks for a new root."""
    root = make_root()
    failures: list[UserError] = []
    for specs in inputs.calls_to_try(root, given):
        if failures:
            root = make_root()
        try:
            owner = root.layer if isinstance(root, KerasBlock) else None
            with user_code.kept_apart(), restoring.attributes_restored(owner):
                return _trace_once(root, specs, training, unallocated)
        except UserError:
            raise
        except Exception as error:  # Keras raises every kind
            failures.append(_failure(root, specs, error))
    if isinstance(root, NetworkBlock):
        raise failures[-1]  # that attempt had all the sizes that are known
    raise failures[0]  # that attempt was the likeliest way to call it
