"""Time many small graphs on a machine whose speed drifts meanwhile, and which
may have other work."""

import dataclasses
import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, TypeVar

from tfgauge.base import console, load, machine
from tfgauge.core import timing
from tfgauge.core.timing import ConfigProto

T = TypeVar("T")

_ROUNDS = 3
_MOST_SECONDS = 25  # after which each graph gets a single round
_GROUP_SIZE = 16
_GROUP_BYTES = 2**27  # of the constants of the graphs that are open at once


@dataclasses.dataclass
class Benchmark:
    build: Callable[[], Any]  # makes the graph, and returns its last tensor
    op_count: int = 1  # how many copies of the timed op the graph has
    size: int = 0  # roughly, the bytes that it holds
    is_optional: bool = False  # TensorFlow may have no such kernel
    round_us: list[float] = field(default_factory=list)

    def us_per_op(self, call_us: float) -> float:
        """Without the call's overhead, but at least a tenth of the time."""
        whole = statistics.median(self.round_us)
        return round(max(whole - call_us, whole / 10) / self.op_count, 3)


def _start(build: Callable[[], Any], config: ConfigProto) -> Callable[[], Any]:
    """A function that runs the graph, and keeps its session open."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        last = build()
    session = tf.compat.v1.Session(graph=graph, config=config)
    run: Callable[[], Any] = session.make_callable(last.op)
    run()  # the first run is slow
    return run


def typical_us(run: Callable[[], object]) -> float:
    """The median of up to six runs, or as many as 4 ms allow."""
    run()  # untimed: another graph has had the caches
    runs_us: list[float] = []
    while sum(runs_us) < 4000 and len(runs_us) < 6:
        runs_us.append(1000 * timing.milliseconds(run))
    return statistics.median(runs_us)


class DriftProbe:
    """One fixed graph, whose time tells the machine's speed just now."""

    def __init__(self, config: ConfigProto) -> None:
        from tfgauge.kernels import kernel_benchmarks

        self._run = _start(kernel_benchmarks.probe, config)
        self.samples_us: list[float] = []
        self._last_sampled = time.monotonic()

    def sample(self, seconds: float = 0) -> None:
        end = time.monotonic() + seconds
        self.samples_us.append(typical_us(self._run))
        while time.monotonic() < end:
            self.samples_us.append(1000 * timing.milliseconds(self._run))

    def sample_now_and_then(self) -> None:
        """For calling between a model's runs. It takes a fixed share of the
        time, so that a slow model gets as many samples as a quick one."""
        elapsed = time.monotonic() - self._last_sampled
        if elapsed > 0.05:
            self.sample(seconds=min(elapsed, 1) / 4)
            self._last_sampled = time.monotonic()

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)


def _groups(benchmarks: list[Benchmark]) -> Iterator[list[Benchmark]]:
    """At random, so that a slow moment does not fall on a whole family."""
    group: list[Benchmark] = []
    for benchmark in random.Random(0).sample(benchmarks, len(benchmarks)):
        size = benchmark.size + sum(each.size for each in group)
        if group and (len(group) == _GROUP_SIZE or size > _GROUP_BYTES):
            yield group
            group = []
        group.append(benchmark)
    yield group


class KernelTimer:
    """Takes measurements again until other work leaves them undisturbed.

    Where that does not happen, `was_busy` is true.
    """

    def __init__(self, config: ConfigProto, needed_cores: float) -> None:
        self.config = config
        self.needed_cores = needed_cores
        self.patience = load.Patience()
        self.was_busy = False

    def when_quiet(self, measure: Callable[[], T]) -> T:
        while True:
            window = load.Window(time.process_time(), machine.affinity())
            figures = measure()
            was_busy = window.was_busy(time.process_time(), self.needed_cores)
            if not self.patience.wants_again(window, was_busy):
                self.was_busy |= was_busy
                return figures

    def _time_group(
        self, group: list[Benchmark], probe: DriftProbe, rounds: int
    ) -> list[float]:
        """Fill in their times, and return the probe's beside them."""
        import tensorflow as tf

        started = []
        for benchmark in group:
            try:
                run = _start(benchmark.build, self.config)
                started.append((benchmark, run))
            except (tf.errors.OpError, TypeError, ValueError):
                if not benchmark.is_optional:
                    raise

        def time_rounds() -> list[float]:
            for benchmark, _ in started:
                benchmark.round_us = []
            probe.sample()
            for _ in range(rounds):
                for benchmark, run in started:
                    benchmark.round_us.append(typical_us(run))
                probe.sample()
            return probe.samples_us[-rounds - 1 :]

        return self.when_quiet(time_rounds)

    def time_all(self, benchmarks: list[Benchmark]) -> float:
        """Fill in their times, as they would be at one steady speed of the
        machine. Returns the probe's microseconds at that speed."""
        probe = DriftProbe(self.config)
        end = time.monotonic() + _MOST_SECONDS
        probes_by_group = []
        groups = list(_groups(benchmarks))
        with console.progress("Calibrating", len(groups)) as advance:
            for group in groups:
                rounds = _ROUNDS if time.monotonic() < end else 1
                probes_by_group.append(self._time_group(group, probe, rounds))
                advance(1)
        steady_us = statistics.median(itertools.chain(*probes_by_group))
        for group, probes_us in zip(groups, probes_by_group, strict=True):
            factor = steady_us / statistics.median(probes_us)
            for benchmark in group:
                benchmark.round_us = [us * factor for us in benchmark.round_us]
        return steady_us
