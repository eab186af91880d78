"""A device file holds the measured times of one machine's kernels.

People keep these, so a new kernel family must be optional when one is read.
"""

import contextlib
from typing import TypedDict, cast

from tfgauge.base import files
from tfgauge.base.errors import UserError
from tfgauge.base.machine import Machine
from tfgauge.cost import kernel_families
from tfgauge.results import json_files


class KernelTime(TypedDict):
    sizes: list[int]
    us: float


class Device(TypedDict):
    tool: str  # "device"
    format_version: int
    machine: Machine
    inter_op_threads: int
    intra_op_threads: int
    families: dict[str, list[KernelTime]]
    # Overheads in microseconds.
    run_us: float  # of a call of session.run
    op_us: float  # of an op
    view_us: float  # of an op that touches no bytes, such as a reshape
    flow_us: float  # of a node in a loop


def _is_sound(device: Device) -> bool:
    """May raise KeyError or TypeError if it is not."""
    positives = [
        device["run_us"],
        device["op_us"],
        device["view_us"],
        device["flow_us"],
        device["machine"]["cores"],
    ]
    for family, grid in kernel_families.GRIDS.items():
        cases = device["families"][family]
        if {len(case["sizes"]) for case in cases} != {len(grid[0])}:
            return False
        for case in cases:
            positives += [case["us"], *case["sizes"]]
    threads = [device["inter_op_threads"], device["intra_op_threads"]]
    has_name = bool(device["machine"]["cpu"])
    return has_name and min(positives) > 0 and min(threads) >= 0


def load(path: str) -> Device:
    stored = json_files.read_json(files.tidy(path))
    if not isinstance(stored, dict) or stored.get("tool") != "device":
        raise UserError(f"{path} is no device file. --save_device writes one.")
    json_files.check_version(path, stored.get("format_version"))
    device = cast(Device, stored)
    with contextlib.suppress(KeyError, TypeError):
        if _is_sound(device):
            return device
    raise UserError(f"The device file {path} is damaged. Save it again.")


def save(device: Device, path: str) -> None:
    files.write(path, json_files.dumps(device))
