"""Which tensors are alive as a TFLite model runs, in the file's own op order.

A tensor lives from the op that makes it to the last that takes it. An op holds
its inputs and its outputs at once, and one that calls a subgraph holds that
subgraph's peak too.
"""

import itertools
from typing import NamedTuple

from tfgauge.base import data_types
from tfgauge.base.shapes import Shape
from tfgauge.graphdef.names import tensor_name
from tfgauge.lite.operands import Operand
from tfgauge.lite.table import Builder, tensor_bytes
from tfgauge.lite_files.contents import Subgraph, Tensor
from tfgauge.results.cost_keys import LiveTensor, PeakMemory

KINDS = ("weights", "feeds", "activations", "state")


class _Lifetime(NamedTuple):
    tensor: LiveTensor
    first_step: int
    last_step: int


class _Timeline(NamedTuple):
    """The memory of one subgraph as it runs."""

    bytes_by_step: list[int]
    live_at_peak: list[LiveTensor]


def _last_uses(subgraph: Subgraph) -> dict[int, int]:
    last_uses = {}
    for step, operator in enumerate(subgraph.operators):
        last_uses.update(dict.fromkeys(operator.inputs, step))
    end = max(0, len(subgraph.operators) - 1)
    return last_uses | dict.fromkeys(subgraph.outputs, end)


class _Simulation:
    def __init__(self, built: Builder) -> None:
        self.built = built
        self.walk = built.walk
        self.unsized: list[str] = []
        self._timelines: dict[int, _Timeline] = {}

    def live_tensor(
        self, name: str, tensor: Tensor, shape: Shape, kind: str
    ) -> LiveTensor:
        is_sized = shape is not None and tensor.dtype in data_types.NUMERIC
        if not is_sized and tensor.dtype != "resource":
            self.unsized.append(name)
        return {
            "name": name,
            "bytes": tensor_bytes(tensor, shape),
            "kind": kind,
        }

    def _lifetimes(self, number: int) -> list[_Lifetime]:
        subgraph = self.built.file.subgraphs[number]
        known = self.walk.tensors[number]
        last_uses = _last_uses(subgraph)
        lifetimes = []

        def add(index: int, name: str, kind: str, step: int) -> None:
            shape = known.get(index, Operand()).shape
            live = self.live_tensor(name, subgraph.tensors[index], shape, kind)
            last_step = max(step, last_uses.get(index, step))
            lifetimes.append(_Lifetime(live, step, last_step))

        kind = "feeds" if number == self.walk.first else "activations"
        for index in dict.fromkeys(subgraph.inputs):
            add(index, subgraph.tensors[index].name, kind, step=0)
        for step, operator in enumerate(subgraph.operators):
            op_name = self.built.op_records[operator].name
            for slot, index in enumerate(operator.outputs):
                if not subgraph.tensors[index].is_variable:
                    add(index, tensor_name(op_name, slot), "activations", step)
        return lifetimes

    def _inner_peak(self, called: list[int]) -> list[LiveTensor]:
        ran = [self.timeline(n) for n in called if n in self.walk.tensors]
        return max(
            (each.live_at_peak for each in ran), key=_total_bytes, default=[]
        )

    def timeline(self, number: int) -> _Timeline:
        if number in self._timelines:
            return self._timelines[number]
        operators = self.built.file.subgraphs[number].operators
        lifetimes = self._lifetimes(number)
        for step, operator in enumerate(operators):
            for live in self._inner_peak(operator.subgraphs):
                lifetimes.append(_Lifetime(live, step, step))

        changes = [0] * (max(1, len(operators)) + 1)
        for live, first_step, last_step in lifetimes:
            changes[first_step] += live["bytes"]
            changes[last_step + 1] -= live["bytes"]
        by_step = list(itertools.accumulate(changes[:-1]))
        peak_step = by_step.index(max(by_step))
        alive = [
            live
            for live, first_step, last_step in lifetimes
            if first_step <= peak_step <= last_step
        ]
        self._timelines[number] = _Timeline(by_step, alive)
        return self._timelines[number]

    def state(self) -> list[LiveTensor]:
        """What lasts from run to run: variables, and recurrent ops' states."""
        held = list(self.walk.variables.values())
        for number in self.walk.tensors:
            for tensor in self.built.file.subgraphs[number].tensors:
                if tensor.is_variable:
                    held.append((tensor, tensor.shape))
        return [
            self.live_tensor(tensor.name, tensor, shape, "state")
            for tensor, shape in held
        ]


def _total_bytes(tensors: list[LiveTensor]) -> int:
    return sum(tensor["bytes"] for tensor in tensors)


def find_peak(built: Builder) -> PeakMemory:
    """As for a graph, its totals have the weights. It lists none of them."""
    simulation = _Simulation(built)
    first = built.walk.first
    by_step, at_peak = simulation.timeline(first)
    state = simulation.state()
    alive = [tensor for tensor in at_peak + state if tensor["bytes"]]
    by_kind: dict[str, int] = dict.fromkeys(KINDS, 0)
    by_kind["weights"] = built.stored_bytes
    for tensor in alive:
        by_kind[tensor["kind"]] += tensor["bytes"]

    operators = built.file.subgraphs[first].operators
    order = [built.op_records[operator].name for operator in operators]
    throughout = built.stored_bytes + _total_bytes(state)
    opaque_ops = [
        record.name
        for operator, record in built.op_records.items()
        if record.uncounted and operator.is_custom and not operator.is_flex
    ]
    return {
        "peak_bytes": sum(by_kind.values()),
        "peak_op": order[by_step.index(max(by_step))] if order else None,
        "peak_by_kind": by_kind,
        "live_at_peak": sorted(alive, key=lambda tensor: -tensor["bytes"]),
        "memory_timeline": [
            {"op": name, "bytes": throughout + size}
            for name, size in zip(order, by_step, strict=False)
        ],
        "unsized": list(dict.fromkeys(opaque_ops + simulation.unsized)),
    }


def arena_bytes(peak: PeakMemory) -> int:
    return peak["peak_bytes"] - peak["peak_by_kind"]["weights"]
