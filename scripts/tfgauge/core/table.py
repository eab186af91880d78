"""The one table of per-op records that every report reads."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import NamedTuple

from tfgauge.base.errors import name_a_few
from tfgauge.base.tensor_types import Shape
from tfgauge.core.result_keys import LayerRow, Phases, Totals, Work

FORWARD = "forward"
BACKWARD = "backward"
UPDATE = "update"
PHASES = (FORWARD, BACKWARD, UPDATE)


class OpShapes(NamedTuple):
    """The shapes of one execution of an op."""

    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]


class Executions(Counter[OpShapes]):
    """How often an op ran with which shapes."""


@dataclasses.dataclass
class Usage:
    """What one op cost in one run, over all its executions."""

    type: str = ""  # as it ran, such as _FusedConv2D
    device: str = ""
    runs: int = 0
    cpu_us: float = 0
    accelerator_us: float = 0
    requested_bytes: int = 0
    peak_bytes: int = 0
    residual_bytes: int = 0
    output_bytes: int = 0

    @property
    def time_us(self) -> float:
        return self.cpu_us + self.accelerator_us

    def plus(self, other: "Usage") -> "Usage":
        """The usage of an op that ran as these two nodes."""
        slower = self if self.time_us >= other.time_us else other
        return dataclasses.replace(
            slower,
            cpu_us=self.cpu_us + other.cpu_us,
            accelerator_us=self.accelerator_us + other.accelerator_us,
            requested_bytes=self.requested_bytes + other.requested_bytes,
            peak_bytes=self.peak_bytes + other.peak_bytes,
            residual_bytes=self.residual_bytes + other.residual_bytes,
            output_bytes=self.output_bytes + other.output_bytes,
        )


class Frame(NamedTuple):
    """A frame of the Python stack on which an op was made."""

    file: str
    line: int
    function: str


Stack = tuple[Frame, ...]  # outermost first


def no_stack(name: str) -> Stack:
    return ()


@dataclasses.dataclass(slots=True)
class Record:
    name: str
    type: str
    inputs: list[str]  # tensors, and '^name' for control inputs
    needed: bool = True  # by the outputs; the others are only for the views
    runs: int | None = 0  # None is unknown

    # Over all its runs.
    macs: int = 0
    flops: int = 0
    output_bytes: int = 0
    uncounted: str = ""  # why the counts leave this op out
    dtype: str = ""  # that a product works in, where the format is quantized
    phase: str = ""  # in a training step
    usage: Usage | None = None  # when timed
    executions: Executions = field(default_factory=Executions)

    # Of its most common execution.
    input_shapes: tuple[Shape, ...] = ()
    output_shapes: tuple[Shape, ...] = ()

    # Of a weight.
    params: int = 0
    trainable: bool = False
    shape: Shape = None
    param_bytes: int = 0

    # If the weights have been read.
    nonzero_params: int | None = None
    nonzero_macs: int | None = None

    inside: str = ""  # the op whose XLA module it is an instruction of
    device: str = ""
    more_types: list[str] = field(default_factory=list)  # from an op log
    logged_stack: Stack = ()  # likewise

    @property
    def picks_rows(self) -> bool:
        """Does it read only that part of its input which it gives?"""
        return bool(re.search("gather|slice|lookup", self.type, re.IGNORECASE))

    def costs(self) -> LayerRow:
        """As a row, which summed() can add to others."""
        row: LayerRow = {
            "name": self.name,
            "params": self.params,
            "macs": self.macs,
            "flops": self.flops,
            "output_bytes": self.output_bytes,
        }
        if self.usage:
            row["time_us"] = self.usage.time_us
        if self.nonzero_params is not None and self.nonzero_macs is not None:
            row["nonzero_params"] = self.nonzero_params
            row["nonzero_macs"] = self.nonzero_macs
        if self.phase:
            row["phases"] = {
                self.phase: {"macs": self.macs, "flops": self.flops}
            }
            if self.usage:
                row["phases"][self.phase]["time_us"] = self.usage.time_us
        return row


def _summed_phases(rows: Sequence[LayerRow], is_timed: bool) -> Phases:
    phases: Phases = {}
    for phase in PHASES:
        parts = [
            r["phases"][phase] for r in rows if phase in r.get("phases", ())
        ]
        work: Work = {
            "macs": sum(part["macs"] for part in parts),
            "flops": sum(part["flops"] for part in parts),
        }
        if is_timed:
            work["time_us"] = sum(part.get("time_us", 0) for part in parts)
        phases[phase] = work
    return phases


def summed(name: str, rows: Sequence[LayerRow]) -> LayerRow:
    """The costs of several ops, or of several layers, as one row. It has each
    figure that any of them has."""
    keys = set().union(*rows)
    total: LayerRow = {
        "name": name,
        "params": sum(row["params"] for row in rows),
        "macs": sum(row["macs"] for row in rows),
        "flops": sum(row["flops"] for row in rows),
        "output_bytes": sum(row["output_bytes"] for row in rows),
    }
    if "time_us" in keys:
        total["time_us"] = sum(row.get("time_us", 0) for row in rows)
    if "nonzero_macs" in keys:
        total["nonzero_params"] = sum(r.get("nonzero_params", 0) for r in rows)
        total["nonzero_macs"] = sum(r.get("nonzero_macs", 0) for r in rows)
    if "phases" in keys:
        total["phases"] = _summed_phases(rows, is_timed="time_us" in keys)
    return total


@dataclasses.dataclass
class Table:
    records: dict[str, Record]  # by name; inputs come before their users
    counted_from: str = "shapes"
    untimed: list[str] = field(default_factory=list)  # ops that a trace missed
    stand_ins: dict[str, str] = field(default_factory=dict)  # records' layers
    lacks_params: bool = False  # there may be weights that cannot be seen
    has_dtypes: bool = False  # its products say what they work in
    gaps_in_times: list[str] = field(default_factory=list)  # as warnings
    stack_of: Callable[[str], Stack] = no_stack  # an op of a live graph

    def stack(self, record: Record) -> Stack:
        return self.stack_of(record.name) or record.logged_stack

    @property
    def needed(self) -> list[Record]:
        return [record for record in self.records.values() if record.needed]

    @property
    def uncounted(self) -> list[Record]:
        return [record for record in self.needed if record.uncounted]

    def blank_row(self) -> LayerRow:
        """Zero, for each figure that the table has."""
        needed = self.needed
        blank = Record("", "", [])
        if any(record.usage for record in needed):
            blank.usage = Usage()
        if any(record.nonzero_macs is not None for record in needed):
            blank.nonzero_params = 0
            blank.nonzero_macs = 0
        if any(record.phase for record in needed):
            blank.phase = FORWARD
        return blank.costs()

    def total_row(self) -> LayerRow:
        return summed("Total", [record.costs() for record in self.needed])

    def totals(self) -> Totals:
        total = self.total_row()
        totals: Totals = {
            "macs": total["macs"],
            "flops": total["flops"],
            "params": total["params"],
            "trainable_params": sum(
                record.params for record in self.needed if record.trainable
            ),
        }
        if "nonzero_macs" in total:
            totals["nonzero_params"] = total["nonzero_params"]
            totals["nonzero_macs"] = total["nonzero_macs"]
        return totals

    def warnings(self) -> list[str]:
        """A warning if the counts are partial."""
        ops = [f"{op.name} ({op.uncounted})" for op in self.uncounted]
        if ops:
            return [f"The counts are partial. Left out: {name_a_few(ops, 3)}."]
        if self.lacks_params:
            return ["The count of params is partial: not all can be seen."]
        return []
