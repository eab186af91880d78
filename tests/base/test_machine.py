"""Limits, read from a made-up /proc and /sys."""

from pathlib import Path

import pytest

from tfgauge.base import machine


@pytest.mark.parametrize(
    ("entry", "files"),
    [
        (
            "0::/a/b",
            {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"},
        ),
        (
            "3:cpu,cpuacct:/x",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "75000",
                "cpu,cpuacct/cpu.cfs_period_us": "50000",
            },
        ),
    ],
)
def test_cgroup_quota(entry, files):
    for name, text in {
        "proc/self/cgroup": entry,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert machine.cpu_quota(".") == 1.5


def test_free_memory_is_within_the_tightest_limit_or_unknown():
    assert machine.free_memory(".") is None
    for name, text in {
        "proc/meminfo": "MemAvailable:   100 kB",
        "proc/self/cgroup": "0::/a",
        "sys/fs/cgroup/a/memory.max": "9000",
        "sys/fs/cgroup/a/memory.high": "8000",
        "sys/fs/cgroup/a/memory.stat": "anon 1000\nfile 5000\nshmem 200",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert machine.free_memory(".") == 8000 - 1000 - 200
