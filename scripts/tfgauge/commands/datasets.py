"""A dataset as a model's inputs: its first batch, and how fast it makes more.

It is a tf.data.Dataset, or a keras.utils.PyDataset (a Sequence, in Keras 2).
Only a few batches are ever read, each within a time limit.
"""

import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from tfgauge.base import processes
from tfgauge.base.errors import UserError, worded
from tfgauge.from_keras import user_code

T = TypeVar("T")

_SKIPPED = 2  # batches, while a pipeline comes up to speed
_TIMED = 10
_PATIENCE_SECONDS = 10  # after which fewer are timed


def _is_of_tf_data(thing: Any) -> bool:
    return hasattr(thing, "element_spec") and hasattr(thing, "cardinality")


def is_dataset(thing: Any) -> bool:
    is_of_keras = hasattr(type(thing), "on_epoch_end") and hasattr(
        thing, "__getitem__"
    )
    return is_of_keras or _is_of_tf_data(thing)


def from_code(path: str) -> Any:
    """FILE.py:NAME is a dataset or a batch, or a function that returns one."""
    if ":" not in path:
        raise UserError(f"--dataset {path}: write it as FILE.py:NAME.")
    thing = user_code.named_by(path, user_code.UserCode())
    if callable(thing) and (isinstance(thing, type) or not is_dataset(thing)):
        with user_code.running(f"Calling {path}"):
            thing = thing()
    is_batch = isinstance(thing, tuple) and not any(map(is_dataset, thing))
    if not is_dataset(thing) and not is_batch:
        raise UserError(
            f"--dataset {path} is a {type(thing).__name__}, and must be a "
            "tf.data.Dataset, a keras.utils.PyDataset or a batch (x, y)."
        )
    return thing


def length_of(dataset: Any) -> int | None:
    """In batches. None if it is endless, or only reading it all would tell."""
    if _is_of_tf_data(dataset):
        length = int(dataset.cardinality())
        return length if length >= 0 else None
    with contextlib.suppress(TypeError, NotImplementedError):
        return len(dataset)
    with contextlib.suppress(AttributeError, NotImplementedError):
        batches: int | None = dataset.num_batches
        return batches
    return None


def _within(seconds: float, read: Callable[[], T]) -> T:
    """Nothing can interrupt a pipeline, so one that hangs is left behind."""
    with user_code.running("Reading the dataset"):
        outcome = processes.in_a_thread(read, seconds)
        if outcome.done():
            return outcome.result()
    raise UserError(
        f"The dataset gave no batch in {seconds:g} s.",
        worded("If it is only slow to start, raise {--timeout}."),
    )


def _places(dataset: Any) -> Iterator[int]:
    length = length_of(dataset)
    return itertools.count() if length is None else iter(range(length))


def _made_ahead(dataset: Any) -> Iterator[Any]:
    """As fit() reads a PyDataset: by its workers, beside the steps. Threads
    take the place of its processes, so Python's lock may slow them."""
    workers = getattr(dataset, "workers", 1) or 1
    pool = ThreadPoolExecutor(workers)
    waiting: collections.deque[Future[Any]] = collections.deque()
    try:
        for place in _places(dataset):
            waiting.append(pool.submit(dataset.__getitem__, place))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def first_batch(dataset: Any, timeout: float) -> Any:
    def read() -> Any:
        if _is_of_tf_data(dataset):
            return next(iter(dataset), None)
        return None if length_of(dataset) == 0 else dataset[0]

    batch = _within(timeout, read)
    if batch is None:
        raise UserError("The dataset is empty.")
    return batch


class InputTimes(NamedTuple):
    """In seconds."""

    start: float  # to the first batch of an epoch
    alone: float  # for each later one, with nothing else running
    with_step: float  # for a batch and a step, which share the cores


def _pace(batches: Iterator[Any], step: Callable[[], object]) -> float:
    """The mean, since a parallel pipeline gives its batches in bursts."""
    ends = [time.perf_counter()]
    for _ in itertools.islice(batches, _SKIPPED + _TIMED):
        step()
        ends.append(time.perf_counter())
        is_slow = ends[-1] - ends[0] > _PATIENCE_SECONDS
        if is_slow and len(ends) > _SKIPPED + 2:
            break
    timed = ends[_SKIPPED:] if len(ends) > _SKIPPED + 1 else ends
    return (timed[-1] - timed[0]) / max(1, len(timed) - 1)


def time_input(
    dataset: Any, step: Callable[[], object], timeout: float
) -> InputTimes:
    """`step` runs the model once."""

    def epochs() -> Iterator[Any]:
        for _ in range(2 * (_SKIPPED + _TIMED) + 1):  # even if each is short
            if _is_of_tf_data(dataset):
                yield from dataset
            else:
                yield from _made_ahead(dataset)

    def timely(batches: Iterator[Any]) -> Iterator[Any]:
        while (
            batch := _within(timeout, lambda: next(batches, None))
        ) is not None:
            yield batch

    batches = timely(epochs())
    began = time.perf_counter()
    next(batches, None)
    start = time.perf_counter() - began
    return InputTimes(start, _pace(batches, lambda: None), _pace(batches, step))
