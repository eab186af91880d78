"""A call from Python: from arguments to a Job, with the caller undisturbed."""

import contextlib
import dataclasses
import functools
import numbers
import os
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfgauge import common
from tfgauge.base import patches, tf_logs
from tfgauge.base.errors import UserError, did_you_mean, in_python
from tfgauge.base.tensor_types import FREE, Shape
from tfgauge.commands import datasets
from tfgauge.core.backend import Job
from tfgauge.core.request import Example, ParsedRequest, Purpose, Request

# From the arguments of profile_model() and largest_batch() to a Job.

# The fields of a Request that are arguments, too, by what they hold.
_LISTS = ("outputs", "tags", "imports", "layer_outputs", "op_libraries")
_MINIMUMS = {"batch_size": 1, "seed": 0, "lora": 1, "decode": 1}
_OTHERS = (
    "weights",
    "signature",
    "timeout",
    "cpu_only",
    "allow_code",
    "allow_side_effects",
    "dtype_policy",
)
_WHOLE_BATCHES = "A dataset must give whole batches, as after .batch()."
OPTIONS = (*_LISTS, *_MINIMUMS, *_OTHERS)


def _is_size(value: object) -> bool:
    """Is this an integer, or None for a free size?"""
    if isinstance(value, bool):
        return False
    return value is None or isinstance(value, numbers.Integral)


def _is_shape(value: object) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_size, value))


def _shape(sizes: Any, name: str) -> Shape:
    shape = tuple(FREE if size is None else int(size) for size in sizes)
    if any(size < FREE or size == 0 for size in shape):
        raise UserError(f"{name} has the shape {tuple(sizes)}, which is empty.")
    return shape


def _of_array(name: str, is_named: bool, given: Any, label: str) -> Example:
    import numpy as np

    array = np.asarray(given)
    dtype = array.dtype.name
    if array.dtype.kind in "SUO":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise _not_an_input(label, given)
        dtype = "string"
    elif dtype == "float64" and not hasattr(given, "numpy"):
        # float64 is numpy's default, and few models mean to use it.
        dtype = "float32"
    return Example(name, is_named, array.shape, dtype, array)


def _not_an_input(name: str, given: object) -> UserError:
    return UserError(
        f"{name} is a {type(given).__name__}, and must be a shape such as "
        "(1, 224, 224, 3), an array or a tf.TensorSpec; or a flat list or "
        "dictionary of those; or a tf.data.Dataset or a keras.utils.PyDataset."
    )


def _example(name: str, is_named: bool, given: Any) -> Example:
    label = f"inputs[{name!r}]" if is_named else "An item of inputs"
    if type(given).__name__ == "TensorShape" and given.rank is not None:
        given = given.as_list()
    if _is_shape(given):
        return Example(name, is_named, _shape(given, label))
    is_array = hasattr(given, "__array__") and not _is_symbolic(given)
    if is_array or (is_named and isinstance(given, bool | int | float | str)):
        return _of_array(name, is_named, given, label)
    import tensorflow as tf  # this late, since TFLite does not need it

    if isinstance(given, tf.TensorSpec) or _is_symbolic(given):
        if tf.TensorShape(given.shape).rank is None:
            raise UserError(f"{label} needs a shape.")
        dtype = tf.as_dtype(given.dtype).name
        return Example(name, is_named, _shape(given.shape, label), dtype)
    raise _not_an_input(label, given)


def _is_symbolic(given: object) -> bool:
    """Is this a tensor with no values, such as keras.Input() returns?"""
    return type(given).__name__ in ("KerasTensor", "SymbolicTensor")


def read_inputs(inputs: Any) -> list[Example]:
    if inputs is None:
        return []
    if isinstance(inputs, Mapping):
        return [_example(str(key), True, inputs[key]) for key in inputs]
    if isinstance(inputs, list | tuple) and not _is_shape(inputs):
        if len(inputs) > 1:
            return [
                _example(f"inputs_{place}", False, each)
                for place, each in enumerate(inputs)
            ]
        (inputs,) = inputs
    return [_example("inputs", False, inputs)]


def _label_array(given: Any) -> Any:
    import numpy as np

    array = np.asarray(given)
    if not array.ndim:
        raise UserError(f"A label of the batch is one number. {_WHOLE_BATCHES}")
    return array.astype("float32") if array.dtype == "float64" else array


def with_batch(asked: ParsedRequest, given: Any) -> ParsedRequest:
    """`given` is a dataset, or a batch as fit() takes one: x, (x, y) or
    (x, y, sample_weight)."""
    import tensorflow as tf

    dataset = given if datasets.is_dataset(given) else None
    batch = given
    if dataset is not None:
        batch = datasets.first_batch(dataset, asked.timeout)
    inputs, *targets = batch if isinstance(batch, tuple) else [batch]
    if any(
        isinstance(each, tf.SparseTensor | tf.RaggedTensor)
        for each in tf.nest.flatten(batch)
    ):
        raise UserError("A batch with sparse or ragged tensors cannot be fed.")
    targets = [each for each in targets if each is not None]
    return dataclasses.replace(
        asked,
        examples=tuple(read_inputs(inputs)),
        targets=tf.nest.map_structure(_label_array, tuple(targets)),
        dataset=dataset,
    )


def with_dataset_of(path: str, asked: ParsedRequest) -> ParsedRequest:
    """For --dataset FILE.py:NAME."""
    if asked.shapes or asked.batch_size:
        raise UserError(
            "--dataset gives the shapes. Leave out -i and --batch_size."
        )
    common.start_tensorflow(asked)  # before the user's code can
    return with_batch(asked, datasets.from_code(path))


def _may_be_a_batch(inputs: Any) -> bool:
    """A tuple of arrays may also be several inputs."""

    def has_values(item: Any) -> bool:
        if isinstance(item, Mapping):
            return all(map(has_values, item.values()))
        if isinstance(item, list | tuple):
            return all(map(has_values, item))
        return hasattr(item, "__array__") and not _is_symbolic(item)

    is_tuple = isinstance(inputs, tuple) and len(inputs) in (2, 3)
    return is_tuple and has_values(inputs)


def _readings(
    asked: ParsedRequest, model: Any, inputs: Any
) -> list[Callable[[], ParsedRequest]]:
    """What `inputs` may mean, the likelier first."""

    def as_inputs() -> ParsedRequest:
        return dataclasses.replace(asked, examples=tuple(read_inputs(inputs)))

    as_batch = functools.partial(with_batch, asked, inputs)
    if datasets.is_dataset(inputs):
        if asked.batch_size:
            raise UserError("A dataset gives the batch size. Leave that out.")
        return [as_batch]
    if not _may_be_a_batch(inputs):
        return [as_inputs]
    trains = asked.train and hasattr(model, "train_step")
    is_nested = not all(hasattr(item, "__array__") for item in inputs)
    declared = getattr(model, "inputs", None) or []
    if is_nested or (trains and len(declared) != len(inputs)):
        return [as_batch, as_inputs]
    return [as_inputs, as_batch]


def whole_number(name: str, value: Any, least: int) -> None:
    """Refuse a value unless it is None or an integer of at least `least`."""
    if not _is_size(value) or (value is not None and value < least):
        raise UserError(f"{name} must be a whole number of at least {least}.")


def as_list(value: Any) -> list[str]:
    """One name, or several."""
    if value is None:
        return []
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    return [os.fspath(item) for item in value]


def _layer_outputs(value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        return as_list(value)
    return [f"{name}={list(shape)}" for name, shape in value.items()]


def _make_request(model: Any, options: Mapping[str, Any]) -> Request:
    """The request's path is empty if the model is an object."""
    request = Request()
    if isinstance(model, str | os.PathLike):
        request.path = os.fspath(model)
        if not request.path:
            raise UserError("model is an empty path.")
    for name, value in options.items():
        if name not in OPTIONS:
            raise TypeError(
                f"There is no argument {name}.{did_you_mean(name, OPTIONS)}"
            )
        if value is None:
            continue
        if name in _MINIMUMS:
            whole_number(name, value, _MINIMUMS[name])
            value = int(value)  # a numpy integer can overflow, and is not JSON
        elif name == "layer_outputs":
            value = _layer_outputs(value)
        elif name in _LISTS:
            value = as_list(value)
        elif name == "dtype_policy":
            value = str(getattr(value, "name", value))  # a policy, or a dtype
        elif name == "weights":
            value = os.fspath(value)
        setattr(request, name, value)
    if request.weights and not request.path:
        raise UserError("weights is for a path. An object has its own.")
    return request


def plan_job(
    model: Any,
    inputs: Any,
    train: bool,
    optimizer: Any,
    options: Mapping[str, Any],
    for_any_batch: bool = False,
) -> Job:
    """With `for_any_batch`, the values of the inputs are not kept."""
    request = _make_request(model, options)
    request.train = train
    request.optimizer = optimizer
    failures = []
    for read in _readings(
        common.parse(request, Purpose.COUNTING), model, inputs
    ):
        try:
            asked = read()
            for example in asked.examples:
                if for_any_batch and example.shape:
                    example.value = None
            return _plan(model, asked)
        except UserError as error:
            failures.append(error)
    raise failures[0]


def _plan(model: Any, asked: ParsedRequest) -> Job:
    backend = common.load(asked, model)
    if "--inter_op_threads" not in backend.cannot_honour:
        import tensorflow as tf

        # A process has one set of pools, so a session takes the program's.
        pools = tf.config.threading
        asked = dataclasses.replace(
            asked,
            inter_op_threads=pools.get_inter_op_parallelism_threads(),
            intra_op_threads=pools.get_intra_op_parallelism_threads(),
        )
    return backend.plan(asked)


# Leave the calling program's logging and random state as they were.


@contextlib.contextmanager
def _same_random_numbers() -> Iterator[None]:
    """Keras draws a seed for each layer that it makes."""
    import numpy as np

    of_python = random.getstate()
    of_numpy = np.random.get_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextlib.contextmanager
def visiting() -> Iterator[None]:
    """Around a call from Python. The program's settings are as they were
    afterwards, and an error speaks of the call's arguments."""
    try:
        # A program that is being debugged may have turned tracing off.
        tracing = patches.functions_run_eagerly(False)
        with tf_logs.restored(), _same_random_numbers(), tracing:
            tf_logs.silence_python()
            yield
    except UserError as error:
        raise UserError(
            in_python(error.cause), in_python(error.advice)
        ) from None
