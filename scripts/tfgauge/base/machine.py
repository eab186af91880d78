"""What this process may use of the machine: cores and memory.

Functions that take a `root` read /proc and /sys under it.
"""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Iterator
from typing import TypedDict

from tfgauge.base import devices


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


def describe(device: str = devices.CPU) -> Machine:
    tensorflow = sys.modules.get("tensorflow")
    return {
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "device": device,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "tensorflow": getattr(tensorflow, "__version__", None),
    }
