"""The peak of memory, from the lifetime of each tensor.

step       0    1    2
input     [4    4]
hidden    [8    8]
output         [2    2]
held      12   14    2      The peak is 14 bytes, at step 1.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from tfgauge.base.errors import name_a_few
from tfgauge.core.result_keys import LiveTensor, PeakMemory

KINDS = ("weights", "feeds", "activations")
SCRATCH = "scratch"
KV_CACHE = "kv_cache"


@dataclasses.dataclass(eq=False)
class Buffer:
    name: str
    bytes: int
    kind: str
    first_step: int
    last_step: int


def bytes_by_step(buffers: Iterable[Buffer], steps: int) -> list[int]:
    changes = [0] * (max(1, steps) + 1)
    for buffer in buffers:
        changes[buffer.first_step] += buffer.bytes
        changes[buffer.last_step + 1] -= buffer.bytes
    return list(itertools.accumulate(changes[:-1]))


def alive_at(buffers: Iterable[Buffer], step: int) -> list[Buffer]:
    return [
        buffer
        for buffer in buffers
        if buffer.bytes and buffer.first_step <= step <= buffer.last_step
    ]


@dataclasses.dataclass
class Buffers:
    """All that one run holds."""

    order: list[str]  # the op of each step
    buffers: Sequence[Buffer]
    kinds: Sequence[str]  # that the peak is always split into
    unsized: list[str]  # ops of unknown size, which make the peak partial
    # Of a runtime that leaves the weights in the file. They are in no buffer,
    # and no limit applies to them.
    mapped_bytes: int = 0

    def peak(self) -> PeakMemory:
        """The peak, what it is made of, and the bytes held at each op."""
        mapped = self.mapped_bytes
        by_step = bytes_by_step(self.buffers, len(self.order))
        step = by_step.index(max(by_step))
        alive = alive_at(self.buffers, step)
        by_kind = dict.fromkeys(self.kinds, 0) | {"weights": mapped}
        for buffer in alive:
            by_kind[buffer.kind] = by_kind.get(buffer.kind, 0) + buffer.bytes
        return {
            "peak_bytes": mapped + by_step[step],
            "peak_op": self.order[step] if self.order else None,
            "peak_by_kind": by_kind,
            "live_at_peak": [
                {
                    "name": buffer.name,
                    "bytes": buffer.bytes,
                    "kind": buffer.kind,
                }
                for buffer in sorted(alive, key=lambda buffer: -buffer.bytes)
            ],
            "memory_timeline": [
                {"op": name, "bytes": mapped + size}
                for name, size in zip(self.order, by_step, strict=False)
            ],
            "unsized": self.unsized,
        }


def allocated_bytes(peak: PeakMemory) -> int:
    """The part of a peak that a run allocates, and its allocator sees."""
    by_kind = peak["peak_by_kind"]
    kinds = "activations", "gradients", SCRATCH
    return sum(by_kind.get(kind, 0) for kind in kinds)


def raised_to(allocated: int, peak: PeakMemory) -> PeakMemory:
    """With all that the allocator held beyond the simulated tensors: kernels'
    scratch space, and the tensors of ops that overlap."""
    extra = allocated - allocated_bytes(peak)
    if extra <= 0:
        return peak
    highest = peak["peak_bytes"]
    scratch: LiveTensor = {"name": SCRATCH, "bytes": extra, "kind": SCRATCH}
    alive = [*peak["live_at_peak"], scratch]
    return {
        **peak,
        "peak_bytes": highest + extra,
        "peak_by_kind": peak["peak_by_kind"] | {SCRATCH: extra},
        "live_at_peak": sorted(alive, key=lambda tensor: -tensor["bytes"]),
        "memory_timeline": [
            {**step, "bytes": highest + extra}
            if step["op"] == peak["peak_op"]
            else step
            for step in peak["memory_timeline"]
        ],
    }


def warnings_about(peak: PeakMemory) -> list[str]:
    if not peak["unsized"]:
        return []
    names = name_a_few(peak["unsized"], 3)
    return [f"The peak is partial: no size is known for {names}."]
