"""The machine: its devices, cores and memory, and whether it is busy."""

from __future__ import annotations

import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from typing import TypedDict

from tfgauge.base import processes, tf_logs
from tfgauge.base.errors import how_many

# Which device runs a graph, and what to call it.

CPU = "CPU"


def hide_gpus() -> None:
    """Keep TensorFlow from claiming a GPU. That cannot be undone, so a program
    that calls us keeps its own."""
    if processes.is_ours():
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def chosen_device(cpu_only: bool) -> str:
    """'CPU', or the GPU that a session puts its ops on, as 'GPU (its name)'."""
    if cpu_only:
        return CPU
    tf_logs.import_tensorflow()
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return CPU
    try:
        details = tf.config.experimental.get_device_details(gpus[0])
    except (ValueError, RuntimeError):  # a plug-in may tell none
        details = {}
    return f"GPU ({details.get('device_name', 'unnamed')})"


def is_gpu(device: str) -> bool:
    return device.startswith("GPU")


def full_device_name(device: str) -> str:
    """The device as a graph names it."""
    kind = "GPU" if is_gpu(device) else "CPU"
    return f"/job:localhost/replica:0/task:0/device:{kind}:0"


# What this process may use of the machine: cores and memory.
#
# Functions that take a `root` read /proc and /sys under it.


class Machine(TypedDict):
    """The `machine` entry of a result."""

    cpu: str
    cores: float
    device: str  # that ran the graph
    system: str
    python: str
    tensorflow: str | None  # None if it was never imported


def read_system_file(path: str) -> str:
    """The text of a file under /proc or /sys; empty where there is none."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _cgroup_folders(controller: str, root: str) -> Iterator[str]:
    """The folders whose limits bind this process: its own and their parents."""
    for line in read_system_file(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2 has one tree for all
            mounts = {""}
        elif controller in controllers.split(","):
            mounts = {controllers, controller}
        else:
            continue
        parts = path.rstrip("/").split("/")
        for mount in mounts:
            for depth in range(1, len(parts) + 1):
                inner = "/".join(parts[:depth])
                yield f"{root}/sys/fs/cgroup/{mount}{inner}"


def cpu_quota(root: str = "") -> float | None:
    """The tightest cgroup quota in cores, if there is one."""
    quotas = []
    for folder in _cgroup_folders("cpu", root):
        # The quota and its period are in one file in v2, and in two in v1.
        words = []
        for name in "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us":
            words += read_system_file(f"{folder}/{name}").split()
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def affinity() -> list[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores(pinned: list[int] | None = None) -> float:
    """How many cores' worth of time can be had, if pinned to these."""
    cores = len(pinned or affinity())
    return min(cores, cpu_quota() or cores)


def _room_in_cgroup(folder: str) -> int | None:
    """The bytes left under a cgroup's tightest limit, if it has one."""
    limits = []
    for name in "memory.max", "memory.high", "memory.limit_in_bytes":
        text = read_system_file(f"{folder}/{name}").strip()
        if text.isdigit():
            limits.append(int(text))
    if not limits:
        return None
    # The page cache can be reclaimed, so it is not counted. Shared memory is.
    usage = read_system_file(f"{folder}/memory.stat")
    held = "total_rss|total_shmem" if "total_rss" in usage else "anon|shmem"
    used = re.findall(rf"^(?:{held}) (\d+)", usage, re.MULTILINE)
    return min(limits) - sum(map(int, used))


def free_memory(root: str = "") -> int | None:
    """Bytes that can still be had; None where the system does not say."""
    meminfo = read_system_file(f"{root}/proc/meminfo")
    kilobytes = re.findall(r"MemAvailable: +(\d+)", meminfo)
    amounts = [1024 * int(amount) for amount in kilobytes]
    for folder in _cgroup_folders("memory", root):
        room = _room_in_cgroup(folder)
        if room is not None:
            amounts.append(max(0, room))
    return min(amounts, default=None)


def peak_rss() -> int | None:
    """The most memory that this process has held, in bytes."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = read_system_file("/proc/self/status")
    kilobytes = re.search(r"VmHWM:\s+(\d+)", status)
    return 1024 * int(kilobytes[1]) if kilobytes else None


def _cpu_name() -> str:
    name = re.search(r"model name\s*: (.*)", read_system_file("/proc/cpuinfo"))
    if name:
        return name[1]
    return platform.processor() or platform.machine()


def describe(device: str = CPU) -> Machine:
    tensorflow = sys.modules.get("tensorflow")
    return {
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "device": device,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "tensorflow": getattr(tensorflow, "__version__", None),
    }


# Whether other work disturbed a measurement, and how long to try again.
#
# On two cores, a window of 1 s has 2 s of CPU time to give. If the measurement
# used 0.9 s and the cores were idle for 0.2 s, then only 1.1 cores were free.
# That is enough to time one thread, and too little to time two.

WINDOW_SECONDS = 0.25  # the system counts idle time in steps of 10 ms
BUSY_SHARE = 0.2  # a result with more of it disturbed is unreliable

_ENOUGH_FREE = 0.8  # of the cores that are needed
# A model keeps at least one core at work. This shows load where idle time does
# not: under a quota, on a hypervisor, and on systems other than Linux.
_ENOUGH_OF_ONE_CORE = 0.5
_FIRST_WAIT_SECONDS = 10
_WAIT_FOR_EACH_QUIET_SECOND = 3


def idle_seconds(cores: list[int]) -> float | None:
    """How long these cores have been idle, in sum; None if that is unknown."""
    stat = read_system_file("/proc/stat")
    lines = re.findall(r"^cpu(\d+)(?: +\d+){3} +(\d+) +(\d+)", stat, re.M)
    ticks = [
        int(idle) + int(waiting_for_disk)
        for core, idle, waiting_for_disk in lines
        if int(core) in cores
    ]
    # Some sandboxes show only zeros, or other cores than they give.
    if len(ticks) < len(cores) or not any(ticks):
        return None
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


class Window:
    """A stretch of time on some cores, from now on.

    `own_seconds` is the CPU time that the measuring processes have used so far.
    """

    def __init__(self, own_seconds: float, cores: list[int]) -> None:
        self._cores = cores
        self._own_seconds = own_seconds
        self._idle_seconds = idle_seconds(cores)
        self._start = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def was_busy(self, own_seconds: float, needed_cores: float) -> bool:
        seconds = self.seconds
        clock_step = 0.01 * needed_cores
        free = own_seconds - self._own_seconds + clock_step
        if free < _ENOUGH_OF_ONE_CORE * min(1, needed_cores) * seconds:
            return True
        idle = idle_seconds(self._cores)
        if idle is None or self._idle_seconds is None:
            return False
        free += idle - self._idle_seconds
        return free < _ENOUGH_FREE * needed_cores * seconds


class Patience:
    """The time that may go into measuring again. Quiet windows add to it, so
    bursts of load are waited out, and a steady load is not."""

    def __init__(self, seconds: float = _FIRST_WAIT_SECONDS) -> None:
        self._seconds_left = seconds

    def wants_again(self, window: Window, was_busy: bool) -> bool:
        """Is what this window measured to be thrown away?"""
        if not was_busy:
            self._seconds_left += _WAIT_FOR_EACH_QUIET_SECOND * window.seconds
            return False
        if self._seconds_left <= 0:
            return False
        self._seconds_left -= window.seconds
        return True


def in_words(about: Machine) -> str:
    """The hardware that a time is of."""
    if is_gpu(about["device"]):
        return f"the {about['device']}"
    return f"{about['cpu']}, {how_many(about['cores'], 'core')}"
