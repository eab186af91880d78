"""Statistics and differences of stored tensors, read in pieces on all cores."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tfgauge.base import machine
from tfgauge.base.data_types import Array
from tfgauge.checkpoints import bundle
from tfgauge.checkpoints import store as stores
from tfgauge.checkpoints.bundle import Damaged, Part
from tfgauge.checkpoints.store import BundleStore, Store, Tensor

SPAN = 64 * stores.PIECE  # what one thread reads at a go


@dataclasses.dataclass
class Moments:
    """Running statistics. All but the three counts are of finite values."""

    count: int = 0
    mean: float = 0
    std: float = 0
    min: float = math.inf
    max: float = -math.inf
    zeros: int = 0
    nan: int = 0
    inf: int = 0

    def merge(self, other: "Moments") -> None:
        """Chan's update, in a form that squares nothing large."""
        if other.count:
            share = other.count / (self.count + other.count)
            a, b = math.sqrt(1 - share), math.sqrt(share)
            apart = a * b * other.mean - a * b * self.mean
            self.std = math.hypot(a * self.std, b * other.std, apart)
            self.mean += other.mean * share - self.mean * share
            self.min, self.max = (
                min(self.min, other.min),
                max(self.max, other.max),
            )
        self.count += other.count
        self.zeros += other.zeros
        self.nan += other.nan
        self.inf += other.inf

    def as_dict(self) -> dict[str, Any]:
        finite = {
            k: getattr(self, k) if self.count else None
            for k in ("min", "mean", "max", "std")
        }
        return finite | {"nan": self.nan, "inf": self.inf, "zeros": self.zeros}


def of_piece(values: Array, room: Array = None) -> Moments:
    """Sums are in float64, in `room` if it is given: fresh memory is slow.
    A complex number stands for its magnitude."""
    import numpy as np

    if values.dtype.kind == "c":
        values = np.where(
            np.isnan(values), np.nan, np.abs(values.astype(complex))
        )
    elif values.dtype not in (np.float32, np.float64):
        values = values.astype(
            np.float32 if values.itemsize < 4 else np.float64
        )
    ends = (float(values.min()), float(values.max())) if values.size else ()
    if not all(map(math.isfinite, ends)):
        found = of_piece(values[np.isfinite(values)])
        found.nan = int(np.count_nonzero(np.isnan(values)))
        found.inf = values.size - found.count - found.nan
        return found
    if not ends:
        return Moments()
    found = Moments(values.size, min=ends[0], max=ends[1])
    found.zeros = int(np.count_nonzero(values == 0))
    wide = np.empty(values.size) if room is None else room[: values.size]
    wide[:], scale = values, max(-found.min, found.max)
    if 0 < scale < 1e-100 or scale > 1e100:  # squares would leave the range
        wide /= scale
    else:
        scale = 1.0
    mean = float(np.einsum("i->", wide)) / wide.size  # faster than sum()
    variance = float(wide @ wide) / wide.size - mean**2
    if variance < 1e-4 * mean**2:  # that difference has lost its digits
        wide -= mean
        variance = float(wide @ wide) / wide.size
    found.mean, found.std = mean * scale, math.sqrt(variance) * scale
    return found


def _merged(parts: Iterable[Moments]) -> Moments:
    total = Moments()
    for part in parts:
        total.merge(part)
    return total


def _of_span(
    store: BundleStore, dtype: str, part: Part, start: int
) -> tuple[Moments, int]:
    import numpy as np

    total, crc, kind = Moments(), 0, stores.numpy_dtype(dtype)
    room = np.empty(min(part.size, stores.PIECE) // kind.itemsize)
    with np.errstate(all="ignore"):
        for data in store.read(part, start, min(start + SPAN, part.size)):
            crc = bundle.extend_crc(crc, data)
            total.merge(of_piece(np.frombuffer(data, kind), room))
    return total, crc


def _begin(
    pool: ThreadPoolExecutor, store: Store, tensor: Tensor
) -> Callable[[], Moments | None]:
    """Start on a tensor. The function returned finishes it, or raises
    Damaged."""
    if (
        not (isinstance(store, BundleStore) and bundle.extend_crc)
        or tensor.dtype in stores.OPAQUE
        or tensor.name in store.cut_off
    ):
        return functools.partial(_in_order, store, tensor)
    spans: dict[Part, list[Any]] = {}
    for part in store.entries[tensor.name].parts:
        jobs = [
            functools.partial(_of_span, store, tensor.dtype, part, start)
            for start in range(0, part.size, SPAN)
        ]
        small = part.size < stores.PIECE // 8  # not worth a thread
        spans[part] = (
            jobs if small else [pool.submit(job).result for job in jobs]
        )

    def finish() -> Moments:
        total = Moments()
        for part, waits in spans.items():
            crc = 0
            for index, wait in enumerate(waits):
                moments, more = wait()
                crc = bundle.join_crcs(
                    crc, more, min(SPAN, part.size - index * SPAN)
                )
                total.merge(moments)
            stores.check_crc(crc, part)
        return total

    return finish


def _in_order(store: Store, tensor: Tensor) -> Moments | None:
    import numpy as np

    if tensor.dtype in stores.WIDTHS.keys() - stores.OPAQUE:
        with np.errstate(all="ignore"):
            return _merged(map(of_piece, store.pieces(tensor.name)))
    if tensor.dtype == "string" or isinstance(store, BundleStore):
        store.array(tensor.name)  # no statistics, but it has a checksum
    return None


def scan(
    store: Store, tensors: list[Tensor], advance: Callable[[float], None]
) -> dict[str, dict[str, Any]]:
    """For each tensor, its 'stats' (None for strings) and any 'damage'."""
    found: dict[str, dict[str, Any]] = {}
    pool = ThreadPoolExecutor(math.ceil(machine.usable_cores()))
    try:
        for tensor, finish in [(t, _begin(pool, store, t)) for t in tensors]:
            try:
                moments = finish()
                found[tensor.name] = {"stats": moments and moments.as_dict()}
            except Damaged as error:
                found[tensor.name] = {"stats": None, "damage": str(error)}
            advance(tensor.bytes)
    finally:
        pool.shutdown(cancel_futures=True)
    return found


def _aligned(
    ours: Iterator[Array], theirs: Iterator[Array]
) -> Iterator[tuple[Array, Array]]:
    """Two streams of pieces, cut again at the same places."""
    b: Array = ()
    for a in ours:
        while len(a):
            b = b if len(b) else next(theirs)
            size = min(len(a), len(b))
            yield a[:size], b[:size]
            a, b = a[size:], b[size:]
    next(theirs, None)  # its checksum is verified at its end


def movement(
    old: Store, new: Store, name: str
) -> dict[str, float | None] | None:
    """How far a tensor moved; None if it is the same, bit for bit."""
    import numpy as np

    if old.tensors[name].dtype not in stores.WIDTHS.keys() - stores.OPAQUE:
        same = np.array_equal(old.array(name), new.array(name))
        return None if same else {"max_abs": None, "relative": None}
    same, largest, moved, size, unreal = True, 0.0, 0.0, 0.0, 0
    with np.errstate(all="ignore"):
        for a, b in _aligned(old.pieces(name), new.pieces(name)):
            wide = np.complex128 if a.dtype.kind == "c" else np.float64
            x, y = a.astype(wide), b.astype(wide)
            size = math.hypot(size, np.linalg.norm(x[np.isfinite(x)]))
            if a.tobytes() == b.tobytes():
                continue
            same, step = False, np.abs(y - x)
            if a.dtype.kind in "iu":  # a float64 would lose their last digits
                step = (np.maximum(a, b) - np.minimum(a, b)).view(
                    f"u{a.itemsize}"
                )
            unreal += int(np.count_nonzero(np.isfinite(x) != np.isfinite(y)))
            step = step[np.isfinite(step)].astype(np.float64)
            largest = max(largest, float(step.max(initial=0)))
            moved = math.hypot(moved, np.linalg.norm(step))
    if same:
        return None
    found = {"max_abs": largest, "relative": moved / size if size else None}
    return found | ({"non_finite": unreal} if unreal else {})


def diff(
    old: Store, new: Store, names: Iterable[str]
) -> dict[str, list[dict[str, Any]]]:
    """What became of these tensors between two stores, by kind of change."""
    kinds = "added removed reshaped retyped changed unchanged unread".split()
    found: dict[str, list[dict[str, Any]]] = {kind: [] for kind in kinds}
    for name in names:
        a, b = old.tensors.get(name), new.tensors.get(name)
        entry: dict[str, Any] = {"name": name}
        if a is None or b is None:
            found["removed" if a else "added"].append(entry)
        elif a.shape != b.shape:
            found["reshaped"].append(
                entry | {"old": list(a.shape), "new": list(b.shape)}
            )
        if a and b and a.dtype != b.dtype:
            found["retyped"].append(entry | {"old": a.dtype, "new": b.dtype})
        elif a and b and a.shape == b.shape:
            try:
                moved = movement(old, new, name)
                found["changed" if moved else "unchanged"].append(
                    entry | (moved or {})
                )
            except Damaged as error:
                found["unread"].append(entry | {"why": str(error)})
    return found
