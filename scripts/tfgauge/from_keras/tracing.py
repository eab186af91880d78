"""Trace a Keras model, with no large variable allocated and nothing changed."""

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfgauge.base import tf_private
from tfgauge.base.errors import (
    UserError,
    assignments,
    first_line,
    name_a_few,
    worded,
)
from tfgauge.from_keras import inputs, keras_private, user_code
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
from tfgauge.readers.keras.network import Call, refs_in

# Variables that take no memory, so that a model of any size can be counted.
#
# A trace needs only their shapes. If the model is run, its session gets the
# values straight from the file.

# A layer's code may read a small variable while it is being built.
_MOST_REAL_ELEMENTS = 2**14


def is_unallocated(variable: Any) -> bool:
    return isinstance(variable, tf_private.UninitializedVariable)


def _create(_: Callable[..., Any], **given: Any) -> Any:
    import tensorflow as tf

    value = given["initial_value"]
    shape = tf.TensorShape(given.get("shape"))
    dtype = given.get("dtype")
    is_large = (shape.num_elements() or 0) > _MOST_REAL_ELEMENTS
    stays_unallocated = bool(is_large and dtype)
    with tf.init_scope():  # outside the function that is being traced
        if not stays_unallocated and callable(value):
            value = value()
        if not stays_unallocated and tf.is_symbolic_tensor(value):
            stays_unallocated = True
            shape = value.shape
            dtype = value.dtype
        common = {
            "name": given.get("name"),
            "trainable": given.get("trainable"),
            "dtype": tf.as_dtype(dtype) if dtype else None,
        }
        if stays_unallocated:
            return tf_private.UninitializedVariable(shape=shape, **common)
        return tf_private.ResourceVariable(
            value, shape=given.get("shape"), **common
        )


@contextlib.contextmanager
def without_allocating() -> Iterator[None]:
    """Large variables that are made in it are unallocated. It holds only for
    the default graph, so a trace must enter it again."""
    import tensorflow as tf

    with tf.variable_creator_scope(_create):
        yield


# Take the tensors of a trace out of the user's objects again.
#
# A model may keep a tensor in an attribute, as a cache or for a look later. One
# from a trace has no value, and the model's next real call would fail on it.

_PLAIN = (type(None), int, float, str)


def _has_layers_or_state(thing: Any) -> bool:
    return hasattr(type(thing), "trainable_variables")


def _held_by(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, list | tuple):
        return list(thing)
    if inspect.ismethod(thing):
        return [thing.__self__]
    if inspect.isfunction(thing):
        with contextlib.suppress(ValueError):  # a variable is not yet bound
            used = inspect.getclosurevars(thing)
            return [*used.nonlocals.values(), *used.globals.values()]
        return []
    return list(getattr(thing, "__dict__", {}).values())


def _places(root: Any) -> list[Any]:
    """The lists and dictionaries, those of attributes too, that are reached
    from the root by way of layers and modules."""
    places = []
    seen = {id(root)}
    waiting = [root]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, dict | list):
            places.append(thing)
        elif isinstance(getattr(thing, "__dict__", None), dict):
            places.append(vars(thing))
        for held in _held_by(thing):
            is_container = isinstance(held, dict | list | tuple)
            if id(held) not in seen and (
                is_container or _has_layers_or_state(held)
            ):
                seen.add(id(held))
                waiting.append(held)
    return places


def _is_of_a_trace(value: Any) -> bool:
    import tensorflow as tf

    if isinstance(value, dict | list | tuple):
        return any(map(_is_of_a_trace, _held_by(value)))
    return bool(tf.is_symbolic_tensor(value))


def _restore_dictionary(now: dict[Any, Any], before: dict[Any, Any]) -> None:
    """What was set along with a tensor, such as a cache's length, goes back
    too; unless the object was built by this call."""
    import tensorflow as tf

    changed = [k for k in now if k not in before or now[k] is not before[k]]
    stale = [key for key in changed if _is_of_a_trace(now[key])]
    was_built = any(
        isinstance(now[key], tf.Variable) or hasattr(now[key], "trainable")
        for key in changed
    )
    if stale and not was_built:
        stale += [
            key
            for key in changed
            if isinstance(now[key], _PLAIN) and key != "built"
        ]
    for key in stale:
        if key in before:
            now[key] = before[key]
        else:
            del now[key]


@contextlib.contextmanager
def attributes_restored(root: Any) -> Iterator[None]:
    """Around a trace of this model, module or function."""
    copies = [
        (place, dict(place) if isinstance(place, dict) else list(place))
        for place in _places(root)
    ]
    try:
        yield
    finally:
        for place, before in copies:
            if isinstance(before, dict):
                _restore_dictionary(place, before)
            elif _is_of_a_trace(place) and not _is_of_a_trace(before):
                place[:] = before


# Call a model once on placeholders, to get its graph.


@dataclasses.dataclass
class Trace:
    root: Block
    function: Any  # a concrete function
    calls: RecordedCall
    is_training: bool
    added_losses: list[str]  # the tensors of regularizers and of add_loss()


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


def _named_outputs(root: Block, outputs: Any) -> Any:
    names = output_names(root)
    if isinstance(outputs, list | tuple) and len(set(names)) == len(outputs):
        return dict(zip(names, outputs, strict=False))
    return outputs


def _keras_layers(root: Block) -> list[Any]:
    blocks = [block for block in root.walk() if isinstance(block, KerasBlock)]
    return [
        block.layer for block in blocks if hasattr(type(block.layer), "losses")
    ]


def _added_losses(root: Block, graph: Any) -> list[str]:
    import tensorflow as tf

    with tf.name_scope("added_losses"):
        losses = [
            loss for layer in _keras_layers(root) for loss in layer.losses
        ]
        return [
            tf.identity(loss).name
            for loss in losses
            if getattr(loss, "graph", None) is graph
        ]


def _trace_once(
    root: Block, specs: Call, training: bool, unallocated: bool
) -> Trace:
    import tensorflow as tf

    recorders = []
    added_losses: list[str] = []

    def call(args: list[Any], kwargs: dict[str, Any]) -> Any:
        recorder = Recorder(tf.compat.v1.get_default_graph())
        recorders.append(recorder)
        root.is_called = True
        with contextlib.ExitStack() as stack:
            if unallocated:
                stack.enter_context(without_allocating())
            for base_class in _base_classes(root):
                stack.enter_context(recorder.watching(base_class))
            stack.enter_context(
                keras_private.keeping_losses(list(_keras_layers(root)))
            )
            context = Context(recorder, training)
            outputs = recorder.call(
                root, lambda: root.call(Call(args, kwargs), context)
            )
            if training:
                added_losses[:] = _added_losses(root, recorder.graph)
        return _named_outputs(root, outputs)

    # AutoGraph is to skip this code, and yet be on for the user's layers.
    vars(call)["autograph_info__"] = None
    function = tf.function(call).get_concrete_function(specs.args, specs.kwargs)
    # A cast to string shows a wrong guess of a dtype, but fails only when run.
    for op in function.graph.get_operations():
        if op.type == "Cast" and op.outputs[0].dtype == tf.string:
            raise TypeError("it takes strings")
    return Trace(root, function, recorders[-1].top, training, added_losses)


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
    if isinstance(error.__cause__, NameError):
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
            with user_code.kept_apart(), attributes_restored(owner):
                return _trace_once(root, specs, training, unallocated)
        except UserError:
            raise
        except Exception as error:  # Keras raises every kind
            failures.append(_failure(root, specs, error))
    if isinstance(root, NetworkBlock):
        raise failures[-1]  # that attempt had all the sizes that are known
    raise failures[0]  # that attempt was the likeliest way to call it
