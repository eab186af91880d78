"""Measure this machine's kernels, once, and cache the result."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import field
from typing import Any

from tfgauge.base import console, devices, machine
from tfgauge.base.errors import UserError
from tfgauge.base.machine import Machine
from tfgauge.cost import device_files, kernel_families
from tfgauge.cost.device_files import Device, KernelTime
from tfgauge.cost.kernel_families import Kernel, Sizes
from tfgauge.results.common_keys import FORMAT_VERSION
from tfgauge.run import timing
from tfgauge.run.session import ConfigProto

_ROUNDS = 3
_MOST_SECONDS = 20  # after which no further round is finished
# The variables that change how fast kernels are.
_ENVIRONMENT = (
    "TF_ENABLE_ONEDNN_OPTS",
    "OMP_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


@dataclasses.dataclass
class _Benchmark:
    build: Callable[[], Any]  # makes the graph, and returns its last tensor
    op_count: int  # how many of the ops in question that has
    run: Callable[[], object] | None = None
    round_us: list[float] = field(default_factory=list)

    def _start(self, config: ConfigProto) -> Callable[[], object]:
        import tensorflow as tf

        with tf.Graph().as_default() as graph:
            last = self.build()
        session = tf.compat.v1.Session(graph=graph, config=config)
        return lambda: session.run(last.op)

    def time_one_round(self, config: ConfigProto) -> None:
        """The median of up to six runs, or as many as 4 ms allow."""
        self.run = self.run or self._start(config)
        self.run()  # untimed: another benchmark has had the caches
        runs_us: list[float] = []
        while sum(runs_us) < 4000 and len(runs_us) < 6:
            runs_us.append(1000 * timing.milliseconds(self.run))
        self.round_us.append(statistics.median(runs_us))

    def us_per_op(self, call_us: float) -> float:
        """Less the overhead of the call, but never next to nothing."""
        whole = statistics.median(self.round_us)
        return round(max(whole - call_us, whole / 10) / self.op_count, 3)


def _copies_to_time(sizes: Sizes) -> int:
    """Enough copies of a kernel that their work outlasts the call."""
    enough_work = 4e7 if len(sizes) > 2 else 4e6
    fewest = 1 if len(sizes) > 1 else 2  # the second works in place
    return max(fewest, min(16, int(enough_work / math.prod(sizes))))


def _time_in_rounds(benchmarks: list[_Benchmark], config: ConfigProto) -> None:
    """Interleaved, so that the machine's drift hits all alike."""
    end = time.monotonic() + _MOST_SECONDS
    with console.progress("Calibrating", _ROUNDS * len(benchmarks)) as advance:
        for round_number in range(_ROUNDS):
            for benchmark in benchmarks:
                if round_number > 0 and time.monotonic() > end:
                    return
                benchmark.time_one_round(config)
                advance(1)


def _machine(config: ConfigProto) -> Machine:
    """This machine, with the device that a session of this config uses."""
    cpu_only = config.device_count.get("GPU") == 0
    return machine.describe(devices.chosen(cpu_only))


def measure(config: ConfigProto) -> Device:
    """Time every family at each of its sizes, under this config."""
    from tfgauge.cost import kernel_benchmarks as graphs

    call = _Benchmark(graphs.one_op, 1)
    ops = _Benchmark(graphs.chain_of_ops, graphs.CHAIN_LENGTH)
    views = _Benchmark(graphs.chain_of_views, graphs.CHAIN_LENGTH)
    loop = _Benchmark(
        graphs.counting_loop, graphs.LOOP_TURNS * graphs.NODES_A_TURN
    )
    kernels = {}
    for family, grid in kernel_families.GRIDS.items():
        for sizes in grid:
            kernel = Kernel(family, sizes)
            count = _copies_to_time(sizes)
            build = functools.partial(graphs.series, kernel, count)
            kernels[kernel] = _Benchmark(build, count)
    _time_in_rounds([call, ops, views, loop, *kernels.values()], config)

    call_us = statistics.median(call.round_us)
    families: dict[str, list[KernelTime]] = {}
    for (family, sizes), benchmark in kernels.items():
        times = families.setdefault(family, [])
        times.append({"sizes": list(sizes), "us": benchmark.us_per_op(call_us)})
    return {
        "tool": "device",
        "format_version": FORMAT_VERSION,
        "machine": _machine(config),
        "inter_op_threads": config.inter_op_parallelism_threads,
        "intra_op_threads": config.intra_op_parallelism_threads,
        "families": families,
        "run_us": round(call_us, 3),
        "op_us": ops.us_per_op(call_us),
        "view_us": views.us_per_op(call_us),
        "flow_us": loop.us_per_op(call_us),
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


def this_machine(config: ConfigProto, afresh: bool, notes: list[str]) -> Device:
    """The cached calibration; a new one if that is missing or damaged."""
    path = cache_path(config)
    if not afresh:
        with contextlib.suppress(UserError, OSError):
            return device_files.load(path)
    console.note("Calibrating this machine's kernels, which is done once...")
    device = measure(config)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        device_files.save(device, path)
    except (UserError, OSError):
        notes.append(f"The calibration can't be cached at {path}.")
    return device
