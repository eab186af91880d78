"""The time of a kernel of any size and dtype, from those in a device file."""

import functools
import math

from tfgauge.kernels.device_files import Device, KernelTime
from tfgauge.kernels.kernel_families import FALLBACKS, GRIDS, Kernel, Sizes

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
