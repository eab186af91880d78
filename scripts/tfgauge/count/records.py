"""The one table of per-op records that every report reads."""

import dataclasses
from dataclasses import field

from tfgauge.base.errors import name_a_few
from tfgauge.base.shapes import Shape
from tfgauge.formats.model import Stack
from tfgauge.results.profile_keys import Totals
from tfgauge.run.traces import Executions, Usage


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
    stack: Stack = ()


@dataclasses.dataclass
class Table:
    records: dict[str, Record]  # by name; inputs come before their users
    counted_from: str = "shapes"
    untimed: list[str] = field(default_factory=list)  # ops that a trace missed
    stand_ins: dict[str, str] = field(default_factory=dict)  # records' layers
    lacks_params: bool = False  # there may be weights that cannot be seen

    @property
    def needed(self) -> list[Record]:
        return [record for record in self.records.values() if record.needed]

    @property
    def uncounted(self) -> list[Record]:
        return [record for record in self.needed if record.uncounted]

    def totals(self) -> Totals:
        needed = self.needed
        totals: Totals = {
            "macs": sum(record.macs for record in needed),
            "flops": sum(record.flops for record in needed),
            "params": sum(record.params for record in needed),
            "trainable_params": sum(
                record.params for record in needed if record.trainable
            ),
        }
        if any(record.nonzero_macs is not None for record in needed):
            totals["nonzero_params"] = sum(
                r.nonzero_params or 0 for r in needed
            )
            totals["nonzero_macs"] = sum(r.nonzero_macs or 0 for r in needed)
        return totals

    def warnings(self) -> list[str]:
        """A warning if the counts are partial."""
        ops = [f"{op.name} ({op.uncounted})" for op in self.uncounted]
        if not ops:
            return []
        return [f"The counts are partial. Left out: {name_a_few(ops, 3)}."]
