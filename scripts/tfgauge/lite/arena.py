"""Which tensors are alive as a TFLite model runs, in the file's own op order.

A tensor lives from the op that makes it to the last that takes it. An op holds
its inputs and its outputs at once, and one that calls a subgraph holds that
subgraph's peak too.
"""

import dataclasses

from tfgauge.base import tensor_types
from tfgauge.base.tensor_types import Shape
from tfgauge.core import lifetimes
from tfgauge.core.lifetimes import Buffer, Buffers
from tfgauge.lite.counting import TableBuilder, tensor_bytes
from tfgauge.lite.operands import Operand
from tfgauge.readers.protos.nodes import tensor_name
from tfgauge.readers.tflite.schema import LiteTensor, Subgraph


def _last_uses(subgraph: Subgraph) -> dict[int, int]:
    last_uses = {}
    for step, operator in enumerate(subgraph.operators):
        last_uses.update(dict.fromkeys(operator.inputs, step))
    end = max(0, len(subgraph.operators) - 1)
    return last_uses | dict.fromkeys(subgraph.outputs, end)


class _ArenaPlan:
    def __init__(self, built: TableBuilder) -> None:
        self.built = built
        self.walk = built.walk
        self.unsized: list[str] = []
        self._peaks: dict[int, list[Buffer]] = {}  # by subgraph

    def _size(self, name: str, tensor: LiteTensor, shape: Shape) -> int:
        is_sized = shape is not None and tensor.dtype in tensor_types.NUMERIC
        if not is_sized and tensor.dtype != "resource":
            self.unsized.append(name)
        return tensor_bytes(tensor, shape)

    def _alive_at_peak(self, number: int) -> list[Buffer]:
        if number not in self._peaks:
            buffers = self.buffers_of(number)
            steps = len(self.built.file.subgraphs[number].operators)
            by_step = lifetimes.bytes_by_step(buffers, steps)
            step = by_step.index(max(by_step))
            self._peaks[number] = lifetimes.alive_at(buffers, step)
        return self._peaks[number]

    def _held_by_call(self, called: list[int], step: int) -> list[Buffer]:
        """The peak of the largest subgraph that an op runs."""
        ran = [self._alive_at_peak(n) for n in called if n in self.walk.tensors]
        largest = max(
            ran, key=lambda alive: sum(each.bytes for each in alive), default=[]
        )
        return [
            dataclasses.replace(buffer, first_step=step, last_step=step)
            for buffer in largest
        ]

    def buffers_of(self, number: int) -> list[Buffer]:
        subgraph = self.built.file.subgraphs[number]
        known = self.walk.tensors[number]
        last_uses = _last_uses(subgraph)
        buffers = []

        def add(index: int, name: str, kind: str, step: int) -> None:
            shape = known.get(index, Operand()).shape
            size = self._size(name, subgraph.tensors[index], shape)
            last_step = max(step, last_uses.get(index, step))
            buffers.append(Buffer(name, size, kind, step, last_step))

        kind = "feeds" if number == self.walk.first else "activations"
        for index in dict.fromkeys(subgraph.inputs):
            add(index, subgraph.tensors[index].name, kind, step=0)
        for step, operator in enumerate(subgraph.operators):
            op_name = self.built.op_records[operator].name
            for slot, index in enumerate(operator.outputs):
                if not subgraph.tensors[index].is_variable:
                    add(index, tensor_name(op_name, slot), "activations", step)
        for step, operator in enumerate(subgraph.operators):
            buffers += self._held_by_call(operator.subgraphs, step)
        return buffers

    def state(self, last_step: int) -> list[Buffer]:
        """What lasts from run to run: variables, and recurrent ops' states."""
        held = list(self.walk.variables.values())
        for number in self.walk.tensors:
            for tensor in self.built.file.subgraphs[number].tensors:
                if tensor.is_variable:
                    held.append((tensor, tensor.shape))
        buffers = []
        for tensor, shape in held:
            size = self._size(tensor.name, tensor, shape)
            buffers.append(Buffer(tensor.name, size, "state", 0, last_step))
        return buffers


def buffers(built: TableBuilder) -> Buffers:
    simulation = _ArenaPlan(built)
    first = built.walk.first
    operators = built.file.subgraphs[first].operators
    held = simulation.buffers_of(first)
    held += simulation.state(last_step=max(0, len(operators) - 1))
    opaque_ops = [
        record.name
        for operator, record in built.op_records.items()
        if record.uncounted and operator.is_custom and not operator.is_flex
    ]
    return Buffers(
        order=[built.op_records[operator].name for operator in operators],
        buffers=held,
        kinds=(*lifetimes.KINDS, "state"),
        unsized=list(dict.fromkeys(opaque_ops + simulation.unsized)),
        mapped_bytes=built.stored_bytes,
    )
