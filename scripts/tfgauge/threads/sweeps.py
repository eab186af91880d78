"""Measure thread settings against each other, and say which is best.

Each round starts a fresh worker for every setting, and runs them one at a
time in short slices. So all settings share a round's drift, and the bias of
any one process shows as noise between the rounds.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable
from dataclasses import field
from typing import Any

from tfgauge.base import machine
from tfgauge.base.statistics import estimate_ratio, summarize
from tfgauge.threads.workers import Failed, Plan, Setting, Worker

AXES = ("inter_op_threads", "intra_op_threads", "batch_size", "clients")
ROUNDS = 5
SLICE_MS = 50
LEAST_GAIN = 1.02  # a smaller difference is a tie, however steady
Row = dict[str, Any]


@dataclasses.dataclass(eq=False)
class Trial:
    """What has been measured of one setting."""

    setting: Setting
    rounds: list[list[Row]] = field(default_factory=list)  # of slices
    abouts: list[Row] = field(default_factory=list)  # from each worker
    error: str = ""


def _next_count(
    slices: list[Row], worker: Worker, clients: int, steps: int, seconds: float
) -> int:
    """How many runs the next slice has; 0 when the round's share is done."""
    done = sum(len(part["samples_ms"]) for part in slices) // clients
    spent = sum(part["wall"] for part in slices)
    if done >= steps or (slices and spent >= seconds):
        return 0
    run_ms = 1000 * spent / done if done else worker.about["run_ms"] * clients
    fitting = int(min(SLICE_MS, 250 * seconds) / run_ms)
    return max(1, min(fitting, steps - done, math.ceil(steps / 4)))


def _interleave(live: dict[Trial, Worker], steps: int, seconds: float) -> None:
    waiting = list(live)
    while waiting:
        for trial in list(waiting):
            slices, worker = trial.rounds[-1], live[trial]
            try:
                if count := _next_count(
                    slices, worker, trial.setting.clients, steps, seconds
                ):
                    slices.append(worker.ask(count))
                    continue
            except Failed as error:
                trial.error = str(error)
            waiting.remove(trial)
        waiting.reverse()


def one_round(
    plan: Plan,
    trials: list[Trial],
    steps: int,
    seconds: float,
    tick: Callable[[float], None] = lambda done: None,
) -> None:
    """Give each trial a new worker for `steps` runs or `seconds`, whichever
    ends first. Workers are taken in groups that fit in memory."""
    todo = [trial for trial in trials if not trial.error]
    while todo:
        live: dict[Trial, Worker] = {}
        try:
            while todo and (count := _room(todo, live)):
                starting, todo = todo[:count], todo[count:]
                for trial in starting:
                    live[trial] = Worker(plan, trial.setting)
                for trial in starting:
                    try:
                        trial.abouts.append(live[trial].ready())
                        trial.rounds.append([])
                    except Failed as error:
                        trial.error = str(error)
                        del live[trial]
                tick(len(starting) / 2)
            _interleave(live, steps, seconds)
            tick(len(live) / 2)
        finally:
            for worker in live.values():
                worker.process.kill()
            for worker in live.values():
                worker.close()


def _room(todo: list[Trial], live: dict[Trial, Worker]) -> int:
    """How many workers to start now. A setting's first one loads alone, since
    its load time is the one reported."""
    sizes = [t.abouts[0]["rss"] or 0 for t in [*live, *todo] if t.abouts]
    fitting = machine.free_memory() // (2 * max(sizes, default=0) or 1)
    together = int(machine.usable_cores()) if all(t.abouts for t in todo) else 1
    return max(0 if live else 1, min(fitting, max(1, together)))


def merged(trials: list[Trial]) -> list[Trial]:
    """One trial for each setting, with all that was measured of it."""
    found: dict[Setting, Trial] = {}
    for trial in trials:
        whole = found.setdefault(trial.setting, Trial(trial.setting))
        whole.rounds += trial.rounds
        whole.abouts += trial.abouts
        whole.error = whole.error or trial.error
    return list(found.values())


def shares(steps: int, rounds: int) -> list[int]:
    """The steps, dealt out to the rounds."""
    return [share for i in range(rounds) if (share := (steps + i) // rounds)]


def _throughput(slices: list[Row], batch: int) -> float:
    runs = sum(len(part["samples_ms"]) for part in slices)
    return float(runs * batch / sum(part["wall"] for part in slices))


def row_of(trial: Trial) -> Row:
    """A setting's row of the result. Its figures are None if it has none."""
    row: Row = dataclasses.asdict(trial.setting) | {
        "env": dict(trial.setting.env)
    }
    rounds = [] if trial.error else list(filter(None, trial.rounds))
    slices = [part for parts in rounds for part in parts]
    if trial.abouts:
        row["batch_size"] = trial.abouts[0]["facts"]["batch_size"]
    if not slices:
        keys = "median_ms", "p99_ms", "throughput", "cpu_per_wall"
        return (
            row | dict.fromkeys(keys) | {"error": trial.error or "not measured"}
        )
    times = [ms for part in slices for ms in part["samples_ms"]]
    row |= {f"{key}_ms": value for key, value in summarize(times).items()}
    for key in "load_ms", "first_run_ms":
        row[key] = trial.abouts[0][key]
    return row | {
        "throughput": _throughput(slices, row["batch_size"]),
        "cpu_per_wall": sum(p["cpu"] for p in slices)
        / sum(p["wall"] for p in slices),
        "peak_rss_bytes": max(part["rss"] or 0 for part in slices) or None,
        "pools": trial.abouts[0]["pools"],
        "affinity": trial.abouts[0]["affinity"],
        "worker_median_ms": [
            statistics.median(ms for p in r for ms in p["samples_ms"])
            for r in rounds
        ],
        "worker_throughput": [
            _throughput(r, row["batch_size"]) for r in rounds
        ],
        "samples_ms": times,
        "probe_ms": [
            part["probe_ms"] for part in slices for _ in part["samples_ms"]
        ],
        "error": None,
    }


def slowdown(row: Row, other: Row, by_throughput: bool) -> tuple[float, bool]:
    """How many times slower a row is than another, and if that is within
    noise."""
    key = "worker_throughput" if by_throughput else "worker_median_ms"
    pairs = zip(row[key], other[key], strict=False)
    ratios = [b / a if by_throughput else a / b for a, b in pairs]
    factor, noise = estimate_ratio(ratios, [1, 1])
    return factor, max(factor, 1 / factor) <= max(noise, LEAST_GAIN)


def choose(
    rows: list[Row], by_throughput: bool, max_p99_ms: float | None, cores: float
) -> Row | None:
    """Mark the rows that tie with the fastest, and return the one of them
    with the fewest threads."""
    for row in rows:
        row["tie"] = False
    fit = [
        r
        for r in rows
        if not r["error"] and r["p99_ms"] <= (max_p99_ms or math.inf)
    ]
    if not fit:
        return None

    def cost(row: Row) -> float:
        return float(-row["throughput"] if by_throughput else row["median_ms"])

    def size(row: Row) -> tuple[float, bool, float]:
        threads = sum(
            row[f"{k}_op_threads"] or cores for k in ("inter", "intra")
        )
        return threads + row["clients"], row["xla"], cost(row)

    fastest = min(fit, key=cost)
    ties = [row for row in fit if slowdown(row, fastest, by_throughput)[1]]
    for row in ties:
        row["tie"] = len(ties) > 1
    return min(ties, key=size)
