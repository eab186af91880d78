"""How far one model's outputs are from another's."""

import math
from typing import NamedTuple

from tfgauge.base.tensor_types import Array, show_shape
from tfgauge.core.samples import Arrays, Batch

# Sums in another order move a float32 model's outputs by up to about 1e-5 of
# the largest, and weights of 8 bits by 1e-3 or more.
ROUNDING = 1e-4


class Agreement(NamedTuple):
    """Each figure is that of the worst output."""

    # The largest difference over the reference's largest absolute value.
    output_error: float | None = None
    top1_agreement: float | None = None  # if an output is a set of scores
    problem: str = ""  # why there is no error to give

    def is_within(self, max_error: float) -> bool:
        return self.output_error is not None and self.output_error <= max_error


def _are_scores(array: Array) -> bool:
    """Along its last axis: of a sample or a token; of a pixel only if they add
    up to 1, since colours are none."""
    import numpy as np

    if array.ndim < 2 or array.shape[-1] < 2:
        return False
    return array.ndim <= 3 or np.allclose(array.sum(-1), 1, atol=0.05)


class _Output:
    """What the batches so far show of one output."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.largest_value = 0.0
        self.largest_difference = 0.0
        self.choices = 0
        self.same_choices = 0
        self.problem = ""

    def add(self, reference: Array, other: Array) -> None:
        import numpy as np

        if reference.shape != other.shape:
            self.problem = (
                f"{self.name} has the shape {show_shape(other.shape)}, not "
                f"{show_shape(reference.shape)}"
            )
        elif {reference.dtype.kind, other.dtype.kind} & set("OSU"):
            if not np.array_equal(reference.astype(bytes), other.astype(bytes)):
                self.problem = f"{self.name} has other text"
        elif reference.size:
            wide = "complex128" if reference.dtype.kind == "c" else "float64"
            is_whole = reference.dtype.kind in "biu"
            reference = reference.astype(wide)
            other = other.astype(wide)
            self._add_differences(reference, other)
            if wide == "float64" and not is_whole and _are_scores(reference):
                self._add_choices(reference, other)

    def _add_differences(self, reference: Array, other: Array) -> None:
        """Infinities agree where they are the same, as in masked scores."""
        import numpy as np

        if np.isnan(reference).any():
            self.problem = f"the reference's {self.name} has NaN"
        elif np.isnan(other).any():
            self.problem = f"{self.name} has NaN"
        else:
            differs = reference != other
            difference = abs(reference[differs] - other[differs]).max(initial=0)
            value = abs(reference[np.isfinite(reference)]).max(initial=0)
            self.largest_difference = max(self.largest_difference, difference)
            self.largest_value = max(self.largest_value, value)

    def _add_choices(self, reference: Array, other: Array) -> None:
        import numpy as np

        has_nan = np.isnan(reference).any(-1) | np.isnan(other).any(-1)
        is_same = (reference.argmax(-1) == other.argmax(-1)) & ~has_nan
        self.choices += is_same.size
        self.same_choices += int(is_same.sum())

    def agreement(self) -> Agreement:
        top1 = self.same_choices / self.choices if self.choices else None
        if self.problem:
            return Agreement(None, top1, self.problem)
        if not self.largest_difference:
            return Agreement(0.0, top1)
        if math.isinf(self.largest_difference):
            return Agreement(None, top1, f"{self.name} has other infinities")
        if not self.largest_value:
            return Agreement(None, top1, f"{self.name} should be all 0")
        return Agreement(
            float(self.largest_difference / self.largest_value), top1
        )


class Comparer:
    """Takes two models' outputs batch by batch, under the same names."""

    def __init__(self) -> None:
        self._outputs: dict[str, _Output] = {}

    def add(self, batch: Batch, reference: Arrays, other: Arrays) -> None:
        other = batch.without_repeats(other)
        for name, array in batch.without_repeats(reference).items():
            self._outputs.setdefault(name, _Output(name)).add(
                array, other[name]
            )

    def by_output(self) -> dict[str, Agreement]:
        return {name: each.agreement() for name, each in self._outputs.items()}

    def worst(self) -> Agreement:
        every = self.by_output().values()
        if not every:
            return Agreement(problem="there was nothing to compare")
        shares = [
            e.top1_agreement for e in every if e.top1_agreement is not None
        ]
        top1 = min(shares, default=None)
        for each in every:
            if each.problem:
                return Agreement(None, top1, each.problem)
        return Agreement(max(each.output_error or 0.0 for each in every), top1)


def show_error(error: float | None) -> str:
    return "unknown" if error is None else f"{error:.2g}"


def show_top1(share: float) -> str:
    """Rounded down, so that 100% means every one."""
    return f"{math.floor(1000 * share + 1e-9) / 10:g}%"
