"""Measure this machine's kernels, and keep the result as a device file."""

import contextlib
import functools
import hashlib
import json
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

from tfgauge.base import console, files, machine
from tfgauge.base.errors import UserError
from tfgauge.cost import kernel_benchmarks as kernels
from tfgauge.results import json_files
from tfgauge.results.common_keys import FORMAT_VERSION
from tfgauge.run import timing

Device = dict[str, Any]
SECONDS = 20  # after which no further round of measuring is finished
_OVERHEADS = ("run_us", "op_us", "view_us", "flow_us")


def _runnable(config: Any, build: Callable[[Any], Any]) -> Callable[[], float]:
    """A function that runs what `build` makes, and returns microseconds."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        last = build(tf)
    session = tf.compat.v1.Session(graph=graph, config=config)
    session.run(last.op)
    return lambda: 1000 * timing.milliseconds(lambda: session.run(last.op))


def _series(
    make: kernels.Maker, sizes: kernels.Sizes, count: int, tf: Any
) -> Any:
    """`count` copies of an op, one after the other, on shared inputs."""
    last = None
    inputs: dict[Any, Any] = {}

    def new(shape: Any) -> Any:
        key = next(order), tuple(shape)
        if key not in inputs:
            with tf.control_dependencies(None):
                inputs[key] = tf.constant(0.5, shape=shape)
        return inputs[key]

    for _ in range(count):
        order = iter(range(9))
        with tf.control_dependencies([] if last is None else [last]):
            last = make(tf, last, new, *sizes)
    return last


def _loop(tf: Any) -> Any:
    """200 turns of 9 nodes that do nothing but count."""
    v1 = tf.compat.v1
    was_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()  # Switch and Merge, as in a job's graph
    try:
        return v1.while_loop(lambda i: i < 200, lambda i: i + 1, [0])
    finally:
        if was_v2:
            v1.enable_control_flow_v2()


def _chain(op: str, tf: Any) -> Any:
    x = tf.constant([0.5])
    shape = tf.constant([1])
    for _ in range(300):
        x = (
            tf.raw_ops.Reshape(tensor=x, shape=shape)
            if op == "view"
            else tf.raw_ops.Neg(x=x)
        )
    return x


def measure(config: Any) -> Device:
    """Time each family's cases in interleaved rounds, under this config."""
    plans: dict[Any, tuple[Callable[[Any], Any], int]] = {
        "run_us": (lambda tf: -tf.constant(1.0), 1),
        "op_us": (functools.partial(_chain, "op"), 300),
        "view_us": (functools.partial(_chain, "view"), 300),
        "flow_us": (_loop, 200 * 9),
    }
    for family, make, sizes in kernels.cases():
        enough = 4e7 if len(sizes) > 2 else 4e6  # work that outlasts the call
        count = max(
            1 if len(sizes) > 1 else 2, min(16, int(enough / math.prod(sizes)))
        )
        plans[family, sizes] = (
            functools.partial(_series, make, sizes, count),
            count,
        )
    runs: dict[Any, Callable[[], float]] = {}
    times: dict[Any, list[float]] = {key: [] for key in plans}
    end, rounds = time.monotonic() + SECONDS, 3
    with console.progress("Calibrating", rounds * len(plans)) as advance:
        for key in list(plans) * rounds:
            if key not in runs:
                runs[key] = _runnable(config, plans[key][0])
            elif time.monotonic() > end:
                break
            else:
                runs[key]()  # another case has had the caches
            taken = [runs[key]()]
            while sum(taken) < 4000 and len(taken) < 6:
                taken.append(runs[key]())
            times[key].append(statistics.median(taken))
            advance(1)
    base = statistics.median(times["run_us"])
    device: Device = {
        "tool": "device",
        "format_version": FORMAT_VERSION,
        "machine": machine.describe(),
        "inter_op_threads": config.inter_op_parallelism_threads,
        "intra_op_threads": config.intra_op_parallelism_threads,
        "families": {family: [] for family in kernels.FAMILIES},
    }
    for key, (_, count) in plans.items():
        whole = statistics.median(times[key])
        micros = round(max(whole - base, whole / 10) / count, 3)
        if key in _OVERHEADS:
            device[key] = micros
        else:
            device["families"][key[0]].append(
                {"sizes": list(key[1]), "us": micros}
            )
    return device | {"run_us": round(base, 3)}


def load(path: str) -> Device:
    """A device file, checked."""
    device = json_files.read_json(files.tidy(path))
    if not isinstance(device, dict) or device.get("tool") != "device":
        raise UserError(f"{path} is no device file. --save_device writes one.")
    json_files.check_version(path, device.get("format_version"))
    try:
        numbers = [device[key] for key in _OVERHEADS] + [
            device["machine"]["cores"]
        ]
        numbers += [
            device[f"{kind}_op_threads"] + 1 for kind in ("inter", "intra")
        ]
        for family, (_, grid) in kernels.FAMILIES.items():
            cases = device["families"][family]
            numbers += [
                n for case in cases for n in (case["us"], *case["sizes"])
            ]
            numbers.append(
                {len(case["sizes"]) for case in cases} == {len(grid[0])}
            )
        sound = (
            all(number > 0 for number in numbers) and device["machine"]["cpu"]
        )
    except (KeyError, TypeError):
        sound = False
    if not sound:
        raise UserError(f"The device file {path} is damaged. Save it again.")
    return device


def cache_path(config: Any) -> str:
    """One file for each machine, TensorFlow version and thread setting."""
    about = [
        machine.describe(),
        config.inter_op_parallelism_threads,
        config.intra_op_parallelism_threads,
    ]
    names = (
        "TF_ENABLE_ONEDNN_OPTS OMP_NUM_THREADS TF_NUM_INTRAOP_THREADS "
        "TF_NUM_INTEROP_THREADS CUDA_VISIBLE_DEVICES"
    )
    about += [os.environ.get(name) for name in names.split()]
    key = hashlib.sha256(json.dumps(about).encode()).hexdigest()[:16]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(home, "tfgauge", f"device-{key}.json")


def this_machine(config: Any, afresh: bool, notes: list[str]) -> Device:
    """The cached calibration; a new one if that is missing or damaged."""
    path = cache_path(config)
    if not afresh:
        with contextlib.suppress(UserError, OSError):
            return load(path)
    console.note("Calibrating this machine's kernels, which is done once...")
    device = measure(config)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        files.write(path, json_files.dumps(device))
    except (UserError, OSError):
        notes.append(f"The calibration can't be cached at {path}.")
    return device
