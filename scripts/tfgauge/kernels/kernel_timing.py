"""Time many small graphs on a machine whose speed drifts meanwhile."""

import dataclasses
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

from tfgauge.base import console
from tfgauge.run import timing
from tfgauge.run.session import ConfigProto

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


class Probe:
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


def _time_group(
    group: list[Benchmark], config: ConfigProto, probe: Probe, rounds: int
) -> None:
    import tensorflow as tf

    started = []
    for benchmark in group:
        try:
            started.append((benchmark, _start(benchmark.build, config)))
        except (tf.errors.OpError, TypeError, ValueError):
            if not benchmark.is_optional:
                raise
    probe.sample()
    for _ in range(rounds):
        for benchmark, run in started:
            benchmark.round_us.append(typical_us(run))
        probe.sample()


def time_all(benchmarks: list[Benchmark], config: ConfigProto) -> float:
    """Fill in their times, as they would be at one steady speed of the machine.
    Returns the probe's microseconds at that speed."""
    probe = Probe(config)
    end = time.monotonic() + _MOST_SECONDS
    probe_us_by_group = []
    groups = list(_groups(benchmarks))
    with console.progress("Calibrating", len(groups)) as advance:
        for group in groups:
            rounds = _ROUNDS if time.monotonic() < end else 1
            _time_group(group, config, probe, rounds)
            beside_it = probe.samples_us[-rounds - 1 :]
            probe_us_by_group.append(statistics.median(beside_it))
            advance(1)
    for group, probe_us in zip(groups, probe_us_by_group, strict=True):
        for benchmark in group:
            factor = probe.median_us / probe_us
            benchmark.round_us = [us * factor for us in benchmark.round_us]
    return probe.median_us
