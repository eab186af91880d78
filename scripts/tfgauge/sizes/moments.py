"""Statistics of arrays, in a form in which those of pieces can be merged."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tfgauge.base.data_types import Array
from tfgauge.results.sizes_keys import TensorStats

# Beyond these, squares would leave the range of float64.
_TINY = 1e-100
_HUGE = 1e100


@dataclasses.dataclass
class Moments:
    """Running statistics. All but the last two are of the finite values."""

    count: int = 0
    mean: float = 0
    std: float = 0
    min: float = math.inf
    max: float = -math.inf
    zeros: int = 0
    nan: int = 0
    inf: int = 0

    def merge(self, other: Moments) -> None:
        """Chan's update, in a form that squares nothing large."""
        if other.count:
            share = other.count / (self.count + other.count)
            own_weight = math.sqrt(1 - share)
            other_weight = math.sqrt(share)
            both = own_weight * other_weight
            self.std = math.hypot(
                own_weight * self.std,
                other_weight * other.std,
                both * other.mean - both * self.mean,
            )
            self.mean += other.mean * share - self.mean * share
            self.min = min(self.min, other.min)
            self.max = max(self.max, other.max)
        self.count += other.count
        self.zeros += other.zeros
        self.nan += other.nan
        self.inf += other.inf

    def repeated(self, times: int) -> Moments:
        return dataclasses.replace(
            self,
            count=times * self.count,
            zeros=times * self.zeros,
            nan=times * self.nan,
            inf=times * self.inf,
        )

    def as_stats(self) -> TensorStats:
        return {
            "min": self.min if self.count else None,
            "mean": self.mean if self.count else None,
            "max": self.max if self.count else None,
            "std": self.std if self.count else None,
            "nan": self.nan,
            "inf": self.inf,
            "zeros": self.zeros,
        }


def _as_floats(values: Array) -> Array:
    """As float32 or float64. A complex number stands for its magnitude."""
    if values.dtype.kind == "c":
        magnitudes = np.abs(values.astype(complex))
        return np.where(np.isnan(values), np.nan, magnitudes)
    if values.dtype in (np.float32, np.float64):
        return values
    return values.astype(np.float32 if values.itemsize < 4 else np.float64)


def _mean_and_std(values: Array, largest: float) -> tuple[float, float]:
    """Of finite float64 values, which are overwritten."""
    scale = 1.0
    if 0 < largest < _TINY or largest > _HUGE:
        scale = largest
        values /= scale
    mean = float(np.einsum("i->", values)) / values.size  # faster than sum()
    # Unlike the @ operator, np.dot lets other threads run meanwhile.
    variance = float(np.dot(values, values)) / values.size - mean**2
    if variance < 1e-4 * mean**2:  # that difference has lost its digits
        values -= mean
        variance = float(np.dot(values, values)) / values.size
    return mean * scale, math.sqrt(variance) * scale


def moments_of(values: Array, scratch: Array | None = None) -> Moments:
    """Sums are in float64, in `scratch` if given: fresh memory is slow."""
    if not values.size:
        return Moments()
    values = _as_floats(values)
    least = float(values.min())
    most = float(values.max())
    if not math.isfinite(least) or not math.isfinite(most):
        moments = moments_of(values[np.isfinite(values)])
        moments.nan = int(np.count_nonzero(np.isnan(values)))
        moments.inf = values.size - moments.count - moments.nan
        return moments

    zeros = int(np.count_nonzero(values == 0))
    wide = np.empty(values.size) if scratch is None else scratch[: values.size]
    wide[:] = values
    mean, std = _mean_and_std(wide, largest=max(-least, most))
    return Moments(values.size, mean, std, least, most, zeros)


def moments_of_rows(rows: Array) -> list[Moments]:
    """Of each row of a matrix. For many small arrays, that is far faster."""
    values = _as_floats(rows).astype(np.float64)
    least = values.min(axis=1)
    most = values.max(axis=1)
    columns = zip(
        values.mean(axis=1).tolist(),
        values.std(axis=1).tolist(),
        least.tolist(),
        most.tolist(),
        np.count_nonzero(values == 0, axis=1).tolist(),
        strict=True,
    )
    found = [Moments(rows.shape[1], *figures) for figures in columns]
    largest = np.maximum(-least, most)
    is_ordinary = (largest == 0) | ((largest > _TINY) & (largest < _HUGE))
    for place in np.flatnonzero(~is_ordinary):  # as a row with NaN is not
        found[place] = moments_of(rows[place])
    return found
