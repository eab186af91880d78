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
