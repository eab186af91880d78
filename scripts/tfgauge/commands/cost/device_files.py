"""A device file holds the measured times of one machine's kernels.

People keep these, so a new kernel family must be optional when one is read.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
import operator
from typing import TYPE_CHECKING, TypedDict, cast

from tfgauge.base import files, outputs
from tfgauge.base.errors import UserError
from tfgauge.base.machine import Machine
from tfgauge.commands.cost import kernel_families
from tfgauge.commands.cost.kernel_families import (
    FALLBACKS,
    GRIDS,
    Kernel,
    Sizes,
)
from tfgauge.core import results

if TYPE_CHECKING:
    from typing_extensions import NotRequired


_USUAL_CALL_US = 200
_SLOWEST_CALL_US = 3000  # on a machine that has nothing else to do


class KernelTime(TypedDict):
    sizes: list[int]
    us: float


# How many times as long things take inside a network as they do alone:
#   convolutions, products   their kernels
#   frozen_convolutions      the same, where the filters are constants
#   others, loops            all else, outside a loop and inside one
#   waking    the least time of a vector's product in a loop, over handoff_us
#   beside    the ops off the longest path, against a perfect overlap
InNetworks = dict[str, float]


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
    in_networks: NotRequired[InNetworks]
    # Overheads in microseconds.
    run_us: float  # of a call of session.run
    warm_run_us: NotRequired[float]  # of one that follows very little work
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
        device.get("warm_run_us", 1),
        *device.get("in_networks", {}).values(),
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
    stored = results.read_json(files.tidy(path))
    if not isinstance(stored, dict) or stored.get("tool") != "device":
        raise UserError(f"{path} is no device file. --save_device writes one.")
    results.check_version(path, stored.get("format_version"))
    device = cast(Device, stored)
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        results.bring_up_to_date(stored)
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
    if "warm_run_us" in slowed:
        slowed["warm_run_us"] *= factor
    if "handoff_us" in slowed:
        slowed["handoff_us"] *= factor
    return slowed


def save(device: Device, path: str) -> None:
    outputs.write(path, outputs.DEVICE, results.dumps(device))


# The time of a kernel of any size and dtype, from those in a device file.

_BYTES_AN_ELEMENT = 12  # a sum reads two floats, and writes one


class Rates:
    """The time of a kernel of any size, interpolated between measured ones."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.kernel_us = functools.cache(self._interpolate)
        families = device["families"]
        self.peak_flops_per_us = max(
            2 * math.prod(case["sizes"]) / case["us"]
            for case in families["matmul"] + families["convolution"]
        )
        # That is within the caches. Smaller sizes are too short to time well.
        self.peak_bytes_per_us = max(
            size / self.streaming_us(size) for size in (2**18, 2**20, 2**22)
        )

    def _as_calibrated(self, kernel: Kernel) -> Kernel:
        """An older device file lacks some families."""
        if kernel.family in self.device["families"]:
            return kernel
        *rows, inner, columns = kernel.sizes
        sizes = (math.prod(rows), inner, columns)
        return Kernel(FALLBACKS[kernel.family], sizes)

    def _without_overhead_us(self, case: KernelTime) -> float:
        return max(case["us"] - self.device["op_us"], case["us"] / 10)

    def _interpolate(self, family: str, sizes: Sizes) -> float:
        """Fit a plane to the log of the time for a unit of work, over the logs
        of the sizes. The nearer a measured case is, the more it weighs."""
        import numpy as np

        family, sizes = self._as_calibrated(Kernel(family, sizes))
        cases = self.device["families"][family]
        times = [self._without_overhead_us(case) for case in cases]
        points = np.log([case["sizes"] for case in cases])
        unit_costs = np.log(times) - points.sum(axis=1)

        wanted = np.log(np.maximum(sizes, 1))
        nearest_inside = np.clip(wanted, points.min(axis=0), points.max(axis=0))
        offsets = points - nearest_inside
        weights = 1 / (0.1 + (offsets**2).sum(axis=1)) ** 1.5
        design = np.column_stack([np.ones(len(cases)), offsets])
        plane, *_ = np.linalg.lstsq(
            design * weights[:, None], unit_costs * weights, rcond=None
        )
        unit_cost = np.clip(plane[0], unit_costs.min(), unit_costs.max())
        # A kernel that is narrower than any of these saves less than its share,
        # since its vectors are partly empty.
        narrower = np.maximum(nearest_inside - wanted, 0)[1:].sum()
        not_saved = narrower * self.device.get("narrow_waste", 0)
        return float(np.exp(unit_cost + wanted.sum() + not_saved))

    def slowdown(self, family: str, dtype: str) -> float | None:
        """A kernel's time in this dtype over that in float32; None if the
        device file does not say."""
        if dtype == "float32":
            return 1
        if dtype.startswith(("qint", "quint")):
            dtype = "quint8"
        timed = self.device.get("dtypes", {}).get(dtype, {})
        has_macs = len(GRIDS[family][0]) > 1
        if not timed.get(family):
            family = "matmul" if has_macs else "binary"
        if not timed.get(family):
            return None
        case = timed[family][0]
        float32_us = self.kernel_us(family, tuple(case["sizes"]))
        return self._without_overhead_us(case) / float32_us

    def streaming_us(self, size: float) -> float:
        """The time to read or write this many bytes."""
        return self.kernel_us("binary", (math.ceil(size / _BYTES_AN_ELEMENT),))
