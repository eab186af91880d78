"""Measure this machine's kernels, once, and cache the result."""

import contextlib
import functools
import hashlib
import json
import math
import os
import statistics
from collections.abc import Callable
from typing import Any

from tfgauge.base import console, devices, machine
from tfgauge.base.errors import UserError
from tfgauge.base.machine import Machine
from tfgauge.core import timing
from tfgauge.core.timing import ConfigProto
from tfgauge.kernels import device_files, kernel_families
from tfgauge.kernels.device_files import Device, KernelTime
from tfgauge.kernels.kernel_families import Kernel, Sizes
from tfgauge.kernels.kernel_timing import Benchmark, DriftProbe, KernelTimer
from tfgauge.results.common_keys import FORMAT_VERSION

MOST_DRIFT = 2  # a greater change in speed makes a calibration unreliable
_ATTEMPTS = 2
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
    from tfgauge.kernels import kernel_benchmarks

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
    return machine.describe(devices.chosen_device(cpu_only))


def _run_us(timer: KernelTimer, probe_us: float) -> float:
    """What session.run itself takes, with a feed and a fetch. It is timed after
    the probe, since a model leaves the caches cold and the caller asleep."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [])
        y = -x
    session = tf.compat.v1.Session(graph=graph, config=timer.config)
    run = functools.partial(session.run, [y], {x.name: 1})
    probe = DriftProbe(timer.config)

    def time_calls() -> float:
        probe.samples_us.clear()
        times_ms = []
        for _ in range(40):
            probe.sample()
            times_ms.append(timing.milliseconds(run))
        return 1000 * statistics.median(times_ms) * probe_us / probe.median_us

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


def measure(timer: KernelTimer) -> Device:
    """Time every family at each of its sizes, under the timer's config."""
    from tfgauge.kernels import kernel_benchmarks as graphs

    config = timer.config

    def overhead(build: Callable[[], Any], op_count: int) -> list[Benchmark]:
        """Timed at several moments, since every op has it."""
        return [Benchmark(build, op_count) for _ in range(5)]

    calls = overhead(graphs.one_op, 1)
    ops = overhead(graphs.chain_of_ops, graphs.CHAIN_LENGTH)
    views = overhead(graphs.chain_of_views, graphs.CHAIN_LENGTH)
    loops = overhead(
        graphs.counting_loop, graphs.LOOP_ITERATIONS * graphs.NODES_AN_ITERATION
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
        "run_us": round(_run_us(timer, probe_us), 3),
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
    if "probe_us" not in device:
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
    if devices.is_gpu(_machine(config)["device"]):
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
