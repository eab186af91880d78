"""Time jobs, in turns and beside a speed probe."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tfgauge.base.statistics import summarize
from tfgauge.base.tensor_types import Array
from tfgauge.core.results import Timing
from tfgauge.core.table import Table

T = TypeVar("T")
ConfigProto = Any
RunMetadata = Any

PATIENCE_SECONDS = 5.0  # after which a default number of runs is cut short
SHORT_MS = 10  # a shorter run depends on warm caches and waking threads
USUAL_WARMUP = 5
USUAL_STEPS = 50

_PROBE_SIZE = 512


class TypicalRun(NamedTuple):
    """Of a typical traced run."""

    milliseconds: float
    run_meta: RunMetadata


class Runnable(ABC):
    """A job that is ready to run. Use it in a `with` statement."""

    config: ConfigProto | None = None  # of its session, if it has one

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """Free what it holds."""

    @abstractmethod
    def run(self) -> list[Any]:
        """Run once. Returns the value of each output."""

    @abstractmethod
    def answer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run once on other values of the inputs, by their names. Returns the
        outputs by theirs, and a quantized one as the real values."""

    @abstractmethod
    def for_another_client(self) -> "Runnable":
        """What a second thread can run while this one does."""

    def time_ops(self, table: Table, runs: int | None) -> TypicalRun | None:
        """Trace a few runs, and charge each op's time to the table. None if its
        runtime does not tell."""
        return None


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def repeat(
    action: Callable[[], T],
    asked: int | None,
    usual: int,
    seconds: float | None = None,
    fewest: int = 1,
) -> list[T]:
    """Do it as often as asked; else `usual` times, or less if it is slow."""
    if asked is not None:
        return [action() for _ in range(asked)]
    results = []
    end = time.monotonic() + (seconds or PATIENCE_SECONDS)
    for _ in range(usual):
        results.append(action())
        if time.monotonic() > end and len(results) >= fewest:
            break
    return results


def rewarm(runner: Runnable) -> None:
    """Run for a moment, untimed, after something else has had the cores."""
    end = time.perf_counter() + 0.003
    while time.perf_counter() < end:
        runner.run()


def _product_in_a_session(config: ConfigProto) -> Callable[[], object]:
    import numpy as np
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [_PROBE_SIZE, _PROBE_SIZE])
        product = tf.matmul(x, x)
    session = tf.compat.v1.Session(graph=graph, config=config)
    feed = {x: np.full(x.shape, 0.5, np.float32)}
    return lambda: session.run(product, feed)


def _product_in_numpy() -> Callable[[], object]:
    """einsum starts no threads, which would take the interpreter's cores."""
    import numpy as np

    x = np.full((_PROBE_SIZE // 2, _PROBE_SIZE // 2), 0.5, np.float32)
    return lambda: np.einsum("ij,jk", x, x)


class SpeedProbe:
    """One fixed matrix product, whose time is the machine's speed just now.

    With no config it does without TensorFlow, as TFLite's interpreter may.
    """

    def __init__(self, config: ConfigProto | None) -> None:
        if config is None:
            self._multiply = _product_in_numpy()
        else:
            self._multiply = _product_in_a_session(config)
        self._multiply()  # the first run is slow

    def milliseconds(self) -> float:
        return milliseconds(self._multiply)


def in_turns(
    runners: Sequence[Runnable],
    steps: int | None,
    usual: int = USUAL_STEPS,
    seconds: float | None = None,
    fewest: int = 1,
    after_each: Callable[[int], object] = lambda place: None,
) -> list[list[float]]:
    """Each one's times, from rounds in which all run once, so that whatever
    else the machine does slows them alike. They take turns at going first.

    The number of rounds is as repeat() has it.
    """
    samples_ms: list[list[float]] = [[] for _ in runners]
    order = list(range(len(runners)))

    def take_round() -> None:
        last_ms = [each[-1] for each in samples_ms if each]
        is_short = min(last_ms, default=SHORT_MS) < SHORT_MS
        for place in order:
            if is_short:
                rewarm(runners[place])
            samples_ms[place].append(milliseconds(runners[place].run))
            after_each(place)
        order.reverse()

    seconds = seconds or len(runners) * PATIENCE_SECONDS
    repeat(take_round, steps, usual, seconds, fewest)
    return samples_ms


def median_ratio(new_ms: list[float], old_ms: list[float]) -> float:
    """Of two lists that in_turns() gave."""
    pairs = zip(new_ms, old_ms, strict=True)
    return statistics.median(new / old for new, old in pairs)


def latencies(
    runners: Sequence[Runnable],
    warmup: int | None,
    steps: int | None,
    between: Callable[[], object] = lambda: None,
) -> list[Timing]:
    """The median and spread of each, with the samples behind them. The speed
    probe runs after every sample, and then `between`."""
    for runner in runners:
        repeat(runner.run, warmup, USUAL_WARMUP)
    configs = [each.config for each in runners if each.config is not None]
    probe = SpeedProbe(configs[0] if configs else None)
    probe_ms: list[list[float]] = [[] for _ in runners]

    def after_each(place: int) -> None:
        probe_ms[place].append(probe.milliseconds())
        between()

    samples_ms = in_turns(runners, steps, after_each=after_each)
    return [
        {**summarize(samples), "samples_ms": samples, "probe_ms": probes}
        for samples, probes in zip(samples_ms, probe_ms, strict=True)
    ]
