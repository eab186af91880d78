"""Time a job: latency beside a speed probe, and per-op time from traces."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from tfgauge.base.statistics import summarize
from tfgauge.results.common_keys import Timing
from tfgauge.run import traces
from tfgauge.run.session import ConfigProto, Runner
from tfgauge.run.traces import RunMetadata, Usage

T = TypeVar("T")

PATIENCE_SECONDS = 5.0  # after which a default number of runs is cut short
SHORT_MS = 10  # a shorter run depends on warm caches and waking threads
USUAL_WARMUP = 5

_USUAL_STEPS = 50
_USUAL_TRACES = 5
_PROBE_SIZE = 512


class Runnable(Protocol):
    """A session's Runner, or a TFLite interpreter's."""

    def run(self) -> object: ...


@dataclasses.dataclass
class TracedRuns:
    usages: dict[str, Usage]  # each op's median over the runs
    median_ms: float
    median_run: RunMetadata
    all_runs: list[RunMetadata]


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def repeat(
    action: Callable[[], T],
    asked: int | None,
    usual: int,
    seconds: float | None = None,
) -> list[T]:
    """Do it as often as asked; else `usual` times, or less if it is slow."""
    if asked is not None:
        return [action() for _ in range(asked)]
    results = []
    end = time.monotonic() + (seconds or PATIENCE_SECONDS)
    for _ in range(usual):
        results.append(action())
        if time.monotonic() > end:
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


def latency(
    runner: Runnable,
    config: ConfigProto | None,
    warmup: int | None,
    steps: int | None,
    between: Callable[[], object] | None = None,
) -> Timing:
    """The median and spread of untraced runs, with their raw samples. `between`
    is called after each."""
    repeat(runner.run, warmup, USUAL_WARMUP)
    probe = SpeedProbe(config)
    samples_ms = []
    probe_ms = []

    def take_sample() -> None:
        samples_ms.append(milliseconds(runner.run))
        probe_ms.append(probe.milliseconds())
        if between:
            between()
        if samples_ms[-1] < SHORT_MS:
            rewarm(runner)

    repeat(take_sample, steps, _USUAL_STEPS)
    return {
        **summarize(samples_ms),
        "samples_ms": samples_ms,
        "probe_ms": probe_ms,
    }


def latencies_in_turns(
    runners: Sequence[Runnable],
    config: ConfigProto | None,
    warmup: int | None,
    steps: int | None,
) -> list[Timing]:
    """Each one's latency, from rounds in which all run once, so that whatever
    else the machine does slows them alike."""
    if len(runners) == 1:
        return [latency(runners[0], config, warmup, steps)]
    for runner in runners:
        repeat(runner.run, warmup, USUAL_WARMUP)
    probe = SpeedProbe(config)
    samples_ms: list[list[float]] = [[] for _ in runners]
    probe_ms: list[list[float]] = [[] for _ in runners]

    def take_round() -> None:
        for runner, samples, probes in zip(
            runners, samples_ms, probe_ms, strict=True
        ):
            if not samples or samples[-1] < SHORT_MS:
                rewarm(runner)
            samples.append(milliseconds(runner.run))
            probes.append(probe.milliseconds())

    repeat(take_round, steps, _USUAL_STEPS, len(runners) * PATIENCE_SECONDS)
    return [
        {**summarize(samples), "samples_ms": samples, "probe_ms": probes}
        for samples, probes in zip(samples_ms, probe_ms, strict=True)
    ]


def latency_ratio(
    first: Runner, second: Runner, warmup: int | None, steps: int | None
) -> float:
    """The first's latency over the second's, from runs taken in turns."""

    def one_ratio() -> float:
        return milliseconds(first.run) / milliseconds(second.run)

    repeat(first.run, warmup, usual=2)
    return statistics.median(repeat(one_ratio, steps, usual=15))


def _median_usages(runs: list[RunMetadata]) -> dict[str, Usage]:
    by_run = [traces.usage_by_op(run_meta) for run_meta in runs]
    medians = {}
    for name in dict.fromkeys(itertools.chain(*by_run)):
        seen = [usages.get(name, Usage()) for usages in by_run]
        seen.sort(key=lambda usage: usage.time_us)
        medians[name] = seen[len(seen) // 2]
    return medians


def trace_runs(runner: Runner, count: int | None) -> TracedRuns:
    """Trace a few runs, for the time and memory of each op."""
    runs = []

    def trace_once() -> None:
        runs.append(runner.trace().run_meta)

    times = repeat(lambda: milliseconds(trace_once), count, _USUAL_TRACES)
    if traces.is_cut_off(runs[0]):
        runner.job.warnings.append(
            "Per-op times are partial: TensorFlow cut the trace off."
        )
    median_ms = statistics.median_low(times)
    median_run = runs[times.index(median_ms)]
    return TracedRuns(_median_usages(runs), median_ms, median_run, runs)
