"""Time this machine's kernels, once, and keep track of its speed since."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, TypeVar

from tfgauge import common
from tfgauge.base import console, machine
from tfgauge.base.errors import UserError
from tfgauge.base.machine import Machine
from tfgauge.commands.cost import device_files, kernel_families, network_factors
from tfgauge.commands.cost.device_files import Device, InNetworks, KernelTime
from tfgauge.commands.cost.kernel_families import Kernel, Sizes
from tfgauge.commands.cost.network_factors import Timed
from tfgauge.commands.cost.prediction import KernelsAlone
from tfgauge.core import timing
from tfgauge.core.request import Purpose, Request
from tfgauge.core.results import FORMAT_VERSION
from tfgauge.core.timing import ConfigProto
from tfgauge.graph.backend import SessionJob
from tfgauge.graph.running.session import Runner

# Time many small graphs on a machine whose speed drifts meanwhile, and which
# may have other work.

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
        from tfgauge.commands.cost import kernel_benchmarks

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
        self.patience = machine.Patience()
        self.was_busy = False

    def when_quiet(self, measure: Callable[[], T]) -> T:
        while True:
            window = machine.Window(time.process_time(), machine.affinity())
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


# Measure this machine's kernels, once, and cache the result.

MOST_DRIFT = 2  # a greater change in speed makes a calibration unreliable
_ATTEMPTS = 2
_SECONDS_A_NETWORK = 0.6
_SLOWEST_NETWORK_MS = 1500  # of which one run must do
# The variables that change how fast kernels are.
_ENVIRONMENT = (
    "TF_ENABLE_ONEDNN_OPTS",
    "OMP_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def _copies_to_time(sizes: Sizes) -> int:
    """Enough copies of a kernel that their work outlasts the call."""
    enough_work = 4e7 if len(sizes) > 2 else 4e6
    # An elementwise kernel needs two, since only the second works in place.
    fewest = 1 if len(sizes) > 1 else 2
    return max(fewest, min(32, int(enough_work / math.prod(sizes))))


def _benchmark(kernel: Kernel, dtype: str = "float32") -> Benchmark:
    from tfgauge.commands.cost import kernel_benchmarks

    count = _copies_to_time(kernel.sizes)
    elements = math.prod(kernel.sizes)
    if len(kernel.sizes) > 1:  # its largest tensor has all but the smallest
        elements //= min(kernel.sizes)
    return Benchmark(
        functools.partial(kernel_benchmarks.series, kernel, count, dtype),
        op_count=count,
        size=8 * elements,
        is_optional=dtype != "float32",
    )


def _machine(config: ConfigProto) -> Machine:
    """This machine, with the device that a session of this config uses."""
    cpu_only = config.device_count.get("GPU") == 0
    return machine.describe(machine.chosen_device(cpu_only))


def _run_us(timer: KernelTimer, probe_us: float) -> tuple[float, float]:
    """What session.run itself takes, with a feed and a fetch: after the probe,
    which like a large model leaves the caches cold and the caller asleep, and
    after other such calls."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [])
        y = -x
    session = tf.compat.v1.Session(graph=graph, config=timer.config)
    run = functools.partial(session.run, [y], {x.name: 1})
    probe = DriftProbe(timer.config)

    def time_calls() -> tuple[float, float]:
        probe.samples_us.clear()
        cold_us = []
        warm_us = []
        for _ in range(40):
            probe.sample()
            cold_us.append(1000 * timing.milliseconds(run))
            warm_us.append(typical_us(run))
        speed = probe_us / probe.median_us
        return (
            round(speed * statistics.median(cold_us), 3),
            round(speed * statistics.median(warm_us), 3),
        )

    with session:
        return timer.when_quiet(time_calls)


def _by_family(
    benchmarks: dict[Kernel, Benchmark], call_us: float
) -> dict[str, list[KernelTime]]:
    families: dict[str, list[KernelTime]] = {}
    for (family, sizes), benchmark in benchmarks.items():
        if benchmark.round_us:
            us = benchmark.us_per_op(call_us)
            times = families.setdefault(family, [])
            times.append({"sizes": list(sizes), "us": us})
    return families


def _median_us(benchmarks: list[Benchmark], call_us: float) -> float:
    return statistics.median(each.us_per_op(call_us) for each in benchmarks)


def _convolutions_with(filters: int) -> list[Benchmark]:
    kernel = Kernel("convolution", (3136, 144, filters))
    return [_benchmark(kernel) for _ in range(5)]


def _narrow_waste(narrow_us: float, wide_us: float) -> float:
    """From the times of two convolutions, one with 4 times the filters of the
    other: 0 if time follows the number of filters, and 1 if it is the same."""
    exponent = math.log(wide_us / narrow_us, 4)
    return round(min(1, max(0, 1 - exponent)), 3)


def _network_ms(timer: KernelTimer, runner: Runner, probe_us: float) -> float:
    """As it would be at the speed at which the probe takes `probe_us`."""
    first_ms = timing.milliseconds(runner.run)
    if first_ms > _SLOWEST_NETWORK_MS:
        return first_ms

    def time_runs() -> float:
        probe = DriftProbe(timer.config)

        def some_runs() -> list[float]:
            between = probe.sample_now_and_then
            return timing.latencies([runner], 1, 5, between)[0]["samples_ms"]

        runs = timing.repeat(some_runs, None, 1000, _SECONDS_A_NETWORK)
        probe.sample()
        median_ms = statistics.median(itertools.chain(*runs))
        return median_ms * probe_us / probe.median_us

    return timer.when_quiet(time_runs)


def _in_networks(timer: KernelTimer, device: Device) -> InNetworks:
    """Each network is rewritten, counted and timed as a user's model is. Where
    a build has only reference kernels for one, its larger form is left out."""
    from tfgauge.commands.cost import network_benchmarks

    cpu_only = not machine.is_gpu(device["machine"]["device"])
    asked = common.parse(Request(cpu_only=cpu_only), Purpose.COST_ANALYSIS)
    timed = []
    too_slow = set()
    for network in network_benchmarks.NETWORKS:
        if network.compute in too_slow:
            continue
        job = common.load(asked, network.function()).plan(asked).as_it_runs()
        assert isinstance(job, SessionJob)
        table = job.count_as_it_runs(static=True)
        with Runner(job, timer.config) as runner:
            latency_ms = _network_ms(timer, runner, device["probe_us"])
        timed.append(Timed(KernelsAlone(table, job.nodes, device), latency_ms))
        if latency_ms > _SLOWEST_NETWORK_MS:
            too_slow.add(network.compute)
    return network_factors.fit(timed)


def measure(timer: KernelTimer) -> Device:
    device = _measure_kernels(timer)
    device["in_networks"] = _in_networks(timer, device)
    return device


def _measure_kernels(timer: KernelTimer) -> Device:
    """Time every family at each of its sizes, under the timer's config."""
    from tfgauge.commands.cost import kernel_benchmarks

    config = timer.config

    def overhead(build: Callable[[], Any], op_count: int) -> list[Benchmark]:
        """Timed at several moments, since every op has it."""
        return [Benchmark(build, op_count) for _ in range(5)]

    calls = overhead(kernel_benchmarks.one_op, 1)
    ops = overhead(
        kernel_benchmarks.chain_of_ops, kernel_benchmarks.CHAIN_LENGTH
    )
    views = overhead(
        kernel_benchmarks.chain_of_views, kernel_benchmarks.CHAIN_LENGTH
    )
    loops = overhead(
        kernel_benchmarks.counting_loop,
        kernel_benchmarks.LOOP_ITERATIONS
        * kernel_benchmarks.NODES_AN_ITERATION,
    )
    by_dtype = {
        dtype: {kernel: _benchmark(kernel, dtype) for kernel in kernels}
        for dtype, kernels in kernel_families.kernels_by_dtype().items()
    }
    narrow = _convolutions_with(filters=4)
    wide = _convolutions_with(filters=16)
    every = [*calls, *ops, *views, *loops, *narrow, *wide]
    for benchmarks in by_dtype.values():
        every += benchmarks.values()
    probe_us = timer.time_all(every)

    call_us = _median_us(calls, call_us=0)
    timed = {
        dtype: _by_family(benchmarks, call_us)
        for dtype, benchmarks in by_dtype.items()
    }
    narrow_us = _median_us(narrow, call_us)
    wide_us = _median_us(wide, call_us)
    run_us, warm_run_us = _run_us(timer, probe_us)
    return {
        "tool": "device",
        "format_version": FORMAT_VERSION,
        "machine": _machine(config),
        "inter_op_threads": config.inter_op_parallelism_threads,
        "intra_op_threads": config.intra_op_parallelism_threads,
        "families": timed.pop("float32"),
        "dtypes": timed,
        "probe_us": round(probe_us, 3),
        "narrow_waste": _narrow_waste(narrow_us, wide_us),
        "run_us": run_us,
        "warm_run_us": warm_run_us,
        "op_us": _median_us(ops, call_us),
        "view_us": _median_us(views, call_us),
        "flow_us": _median_us(loops, call_us),
        "handoff_us": call_us,
    }


def cache_path(config: ConfigProto) -> str:
    """One file for each machine, device, TensorFlow and thread setting."""
    circumstances = [
        _machine(config),
        config.inter_op_parallelism_threads,
        config.intra_op_parallelism_threads,
        *(os.environ.get(name) for name in _ENVIRONMENT),
    ]
    key = hashlib.sha256(json.dumps(circumstances).encode()).hexdigest()[:16]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(home, "tfgauge", f"device-{key}.json")


def _why_stale(device: Device, config: ConfigProto) -> str:
    if not {"probe_us", "in_networks", "warm_run_us"} <= device.keys():
        return "it is of an earlier release"
    if sign := device_files.sign_of_load(device):
        return f"it was made under load: {sign}"
    probe = DriftProbe(config)
    probe.sample(seconds=0.2)
    speedup = device["probe_us"] / probe.median_us
    if speedup > MOST_DRIFT:
        return f"the machine is now {speedup:.1f} times as fast"
    return ""


def _cached(path: str, config: ConfigProto) -> Device | None:
    try:
        device = device_files.load(path)
    except (UserError, OSError):
        return None
    if why := _why_stale(device, config):
        console.note(f"The cached calibration is not used, since {why}.")
        return None
    return device


def _needed_cores(config: ConfigProto) -> float:
    if machine.is_gpu(_machine(config)["device"]):
        return 0
    usable = machine.usable_cores()
    return min(usable, config.intra_op_parallelism_threads or usable)


def _calibrate(config: ConfigProto) -> tuple[Device, str]:
    """A new calibration, and what shows that it was made under load, if
    anything does."""
    for _ in range(_ATTEMPTS):
        timer = KernelTimer(config, _needed_cores(config))
        device = measure(timer)
        if timer.was_busy:  # it has waited for long enough
            return device, "other work kept taking its cores"
        sign = device_files.sign_of_load(device)
        if not sign:
            break
    return device, sign


def this_machine(
    config: ConfigProto, afresh: bool, is_to_keep: bool, notes: list[str]
) -> Device:
    """The cached calibration; a new one if that is missing, bad or stale.

    One that was made under load serves for this run only, so it is an error if
    the user asked for one to keep.
    """
    path = cache_path(config)
    if not afresh and (device := _cached(path, config)):
        return device
    console.note("Calibrating this machine's kernels, which is done once...")
    device, sign = _calibrate(config)
    if sign and is_to_keep:
        raise UserError(
            f"The machine was busy while it was calibrated: {sign}. Nothing "
            "was saved. Try again when it is quiet."
        )
    if sign:
        notes.append(
            f"The machine was busy while it was calibrated: {sign}. The "
            "prediction is unreliable, and the calibration is not cached."
        )
        return device
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)  # it is ours, even if it is damaged
        device_files.save(device, path)
    except (UserError, OSError):
        notes.append(f"The calibration can't be cached at {path}.")
    return device


# Which calibration to predict with, and how fast the machine is just now.

_STATIC_SECONDS = 1.0  # of probing, where there are no runs to probe between
_FEWEST_SAMPLES = 10


def from_file(path: str, notes: list[str]) -> Device:
    """The user's device file, which is used even if it looks bad."""
    device = device_files.load(path)
    if sign := device_files.sign_of_load(device):
        notes.append(
            f"{path} seems to have been calibrated under load: {sign}. The "
            "prediction is unreliable. Save it again on a quiet machine."
        )
    return device


def drift_since(device: Device, probe: DriftProbe, notes: list[str]) -> float:
    """How many times as long things take now as in this machine's calibration.
    The model's own times play no part."""
    if len(probe.samples_us) < _FEWEST_SAMPLES:
        probe.sample(_STATIC_SECONDS)
    drift = probe.median_us / device["probe_us"]
    if drift > MOST_DRIFT:
        notes.append(
            f"The machine is {drift:.1f} times slower than when it was "
            "calibrated, and the prediction is for that speed. Is it busy?"
        )
    return drift
