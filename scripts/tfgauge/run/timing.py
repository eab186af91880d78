"""Time a job: latency beside a speed probe, and per-op time from traces."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from tfgauge.base.statistics import summarize
from tfgauge.run import traces
from tfgauge.run.session import Runner
from tfgauge.run.traces import Usage

PATIENCE = 5.0  # seconds after which a default number of runs is cut short
PROBE_SIZE = 512
SHORT_MS = 10  # a shorter run depends on warm caches and waking threads


def milliseconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def repeat(
    action: Callable[[], Any], asked: int | None, usual: int
) -> list[Any]:
    """Do it as often as asked; else `usual` times, or less if it is slow."""
    results, end = [], time.monotonic() + PATIENCE
    for _ in range(usual if asked is None else asked):
        results.append(action())
        if asked is None and time.monotonic() > end:
            break
    return results


def rewarm(runner: Runner) -> None:
    """Run for a moment, untimed, after something else has had the cores."""
    end = time.perf_counter() + 0.003
    while time.perf_counter() < end:
        runner.run()


def probe(config: Any) -> Callable[[], float]:
    """A function that times one fixed matrix product: the machine's speed
    now."""
    import numpy as np
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [PROBE_SIZE, PROBE_SIZE])
        y = tf.matmul(x, x)
    session = tf.compat.v1.Session(graph=graph, config=config)
    feed = {x: np.full(x.shape, 0.5, np.float32)}
    session.run(y, feed)
    return lambda: milliseconds(lambda: session.run(y, feed))


def latency(
    runner: Runner, config: Any, warmup: int | None, steps: int | None
) -> dict[str, Any]:
    """The median and spread of untraced runs, with their raw samples."""
    repeat(runner.run, warmup, 5)
    speed = probe(config)

    def pair() -> tuple[float, float]:
        sample, probed = milliseconds(runner.run), speed()
        if sample < SHORT_MS:
            rewarm(runner)
        return sample, probed

    pairs = repeat(pair, steps, 50)
    times, probes = (list(column) for column in zip(*pairs, strict=True))
    return summarize(times) | {"samples_ms": times, "probe_ms": probes}


def ratio(
    first: Runner, second: Runner, warmup: int | None, steps: int | None
) -> float:
    """The first's latency over the second's, from runs taken in turns."""
    repeat(first.run, warmup, 2)
    pairs = repeat(
        lambda: milliseconds(first.run) / milliseconds(second.run), steps, 15
    )
    return float(statistics.median(pairs))


def per_op(
    runner: Runner, runs: int | None
) -> tuple[dict[str, Usage], float, list[Any]]:
    """Each op's median usage over traced runs, their median time in ms, and
    their traces, that of the median run first."""
    recorded: list[Any] = []
    times = repeat(
        lambda: milliseconds(lambda: recorded.append(runner.trace()[0])),
        runs,
        5,
    )
    usages = [traces.usage(run_meta) for run_meta in recorded]
    medians = {}
    for name in dict.fromkeys(name for usage in usages for name in usage):
        seen = [usage.get(name, Usage()) for usage in usages]
        seen.sort(key=lambda used: used.time_us)
        medians[name] = seen[len(seen) // 2]
    middle = statistics.median_low(times)
    if traces.is_cut_off(recorded[0]):
        runner.job.warnings.append(
            "Per-op times are partial: TensorFlow cut the trace off."
        )
    recorded.insert(0, recorded.pop(times.index(middle)))
    return medians, middle, recorded
