"""A device file holds the measured times of one machine's kernels.

People keep these, so a new kernel family must be optional when one is read.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
from typing import TYPE_CHECKING, TypedDict, cast

from tfgauge.base import files, outputs
from tfgauge.base.errors import UserError
from tfgauge.base.machine import Machine
from tfgauge.kernels import kernel_families
from tfgauge.results import json_files

if TYPE_CHECKING:
    from typing_extensions import NotRequired

_USUAL_CALL_US = 200
_SLOWEST_CALL_US = 3000  # on a machine that has nothing else to do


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
    dtypes: NotRequired[dict[str, dict[str, list[KernelTime]]]]  # not float32
    probe_us: NotRequired[float]  # the machine's speed when it was calibrated
    # From 0 to 1: how little time is saved by having very few channels.
    narrow_waste: NotRequired[float]
    # Overheads in microseconds.
    run_us: float  # of a call of session.run
    op_us: float  # of an op
    view_us: float  # of an op that touches no bytes, such as a reshape
    flow_us: float  # of a node in a loop
    handoff_us: NotRequired[float]  # of giving work to another thread


def _families_by_dtype(device: Device) -> list[dict[str, list[KernelTime]]]:
    return [device["families"], *device.get("dtypes", {}).values()]


def _is_sound(device: Device) -> bool:
    """May raise KeyError, TypeError or AttributeError if it is not."""
    positives = [
        device["run_us"],
        device["op_us"],
        device["view_us"],
        device["flow_us"],
        device["machine"]["cores"],
        device.get("probe_us", 1),
        device.get("handoff_us", 1),
    ]
    needed = kernel_families.GRIDS.keys() - kernel_families.FALLBACKS.keys()
    if not needed <= device["families"].keys():
        return False
    for families in _families_by_dtype(device):
        for family in families.keys() & kernel_families.GRIDS.keys():
            rank = len(kernel_families.GRIDS[family][0])
            if {len(case["sizes"]) for case in families[family]} != {rank}:
                return False
            for case in families[family]:
                positives += [case["us"], *case["sizes"]]
    threads = [device["inter_op_threads"], device["intra_op_threads"]]
    if not 0 <= device.get("narrow_waste", 0) <= 1:
        return False
    has_name = bool(device["machine"]["cpu"])
    return has_name and min(positives) > 0 and min(threads) >= 0


def load(path: str) -> Device:
    stored = json_files.read_json(files.tidy(path))
    if not isinstance(stored, dict) or stored.get("tool") != "device":
        raise UserError(f"{path} is no device file. --save_device writes one.")
    json_files.check_version(path, stored.get("format_version"))
    device = cast(Device, stored)
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        json_files.bring_up_to_date(stored)
        if _is_sound(device):
            return device
    raise UserError(f"The device file {path} is damaged. Save it again.")


def _has_a_slow_call(device: Device) -> bool:
    return device["run_us"] > max(_SLOWEST_CALL_US, 5000 * device["op_us"])


def _has_a_stall(cases: list[KernelTime]) -> bool:
    """Did a kernel take far longer than a larger one?"""
    return any(
        small["us"] > max(5 * large["us"], 30)
        for small, large in itertools.permutations(cases, 2)
        if all(map(operator.le, small["sizes"], large["sizes"]))
    )


def sign_of_load(device: Device) -> str:
    """What shows that the machine was busy while it was calibrated, if
    anything."""
    if _has_a_slow_call(device):
        return f"an empty call took {device['run_us'] / 1000:.1f} ms"
    stalled = sum(map(_has_a_stall, device["families"].values()))
    if stalled > len(device["families"]) / 4:
        return (
            f"small kernels were slower than large ones in {stalled} families"
        )
    return ""


def with_a_sane_call(device: Device) -> Device:
    """A call that was timed under load would be added to every prediction."""
    if not _has_a_slow_call(device):
        return device
    return {**device, "run_us": _USUAL_CALL_US}


def slowed_by(device: Device, factor: float) -> Device:
    """The same device while everything takes this many times as long."""
    slowed = copy.deepcopy(device)
    for families in _families_by_dtype(slowed):
        for case in itertools.chain(*families.values()):
            case["us"] *= factor
    slowed["run_us"] *= factor
    slowed["op_us"] *= factor
    slowed["view_us"] *= factor
    slowed["flow_us"] *= factor
    if "handoff_us" in slowed:
        slowed["handoff_us"] *= factor
    return slowed


def save(device: Device, path: str) -> None:
    outputs.write(path, outputs.DEVICE, json_files.dumps(device))
