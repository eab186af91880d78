"""What this process may use of the machine: cores and memory."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from typing import Any


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _cgroups(controller: str, root: str) -> Iterator[str]:
    """The folders, v1 or v2, whose limits bind this process."""
    for line in _text(f"{root}/proc/self/cgroup").splitlines():
        _, names, path = line.split(":", 2)
        if names and controller not in names.split(","):
            continue
        parts = path.rstrip("/").split("/")
        for mount in {names, names and controller}:
            for end in range(len(parts)):
                yield f"{root}/sys/fs/cgroup/{mount}" + "/".join(
                    parts[: end + 1]
                )


def cpu_quota(root: str = "") -> float | None:
    """The tightest cgroup quota in cores, if there is one."""
    quotas = []
    for folder in _cgroups("cpu", root):
        names = "max", "cfs_quota_us", "cfs_period_us"
        words = " ".join(_text(f"{folder}/cpu.{n}") for n in names).split()
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def affinity() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores(cpus: list[int] | None = None) -> float:
    cores = len(cpus or affinity())
    return min(cores, cpu_quota() or cores)


def free_memory(root: str = "") -> int:
    """Bytes that can still be had, within any cgroup limit."""
    found = re.search(r"MemAvailable: +(\d+)", _text(f"{root}/proc/meminfo"))
    room = [int(found[1]) * 1024 if found else 8 * 2**30]
    for folder in _cgroups("memory", root):
        limit = _text(f"{folder}/memory.max") or _text(
            f"{folder}/memory.limit_in_bytes"
        )
        stat = _text(f"{folder}/memory.stat")
        used = re.search(r"^(?:anon|total_rss) (\d+)", stat, re.MULTILINE)
        if limit.strip().isdigit():
            room.append(int(limit) - (int(used[1]) if used else 0))
    return max(0, min(room))


def peak_rss() -> int | None:
    """The most memory that this process has held, in bytes."""
    found = re.search(r"VmHWM:\s+(\d+)", _text("/proc/self/status"))
    if found or sys.platform != "darwin":
        return int(found[1]) * 1024 if found else None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def describe() -> dict[str, Any]:
    """The `machine` entry of a result."""
    cpu = re.search(r"model name\s*: (.*)", _text("/proc/cpuinfo"))
    tensorflow = sys.modules.get("tensorflow")
    return {
        "cpu": cpu[1] if cpu else platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "tensorflow": getattr(tensorflow, "__version__", None),
    }
