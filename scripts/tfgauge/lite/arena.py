"""Which tensors are alive as a TFLite model runs, in the file's own op order.

A tensor lives from the op that makes it to the last that takes it. An op holds
its inputs and its outputs at once, and one that calls a subgraph holds that
subgraph's peak too. So does one whose kernel in TFLite Micro asks for scratch
space that grows with a tensor.
"""

import dataclasses
import math

from tfgauge.base import tensor_types
from tfgauge.base.tensor_types import Shape
from tfgauge.core import lifetimes
from tfgauge.core.lifetimes import SCRATCH, Buffer, Buffers
from tfgauge.lite.counting import TableBuilder, tensor_bytes
from tfgauge.lite.operands import CustomOptions, Operand
from tfgauge.lite.walk import Known
from tfgauge.readers.protos.nodes import tensor_name
from tfgauge.readers.tflite.schema import (
    LiteFile,
    LiteTensor,
    Operator,
    Subgraph,
)


def _last_uses(subgraph: Subgraph) -> dict[int, int]:
    last_uses = {}
    for step, operator in enumerate(subgraph.operators):
        last_uses.update(dict.fromkeys(operator.inputs, step))
    end = max(0, len(subgraph.operators) - 1)
    return last_uses | dict.fromkeys(subgraph.outputs, end)


_SUM_BYTES = {"int8": 4, "int16": 8}  # in which a quantized kernel adds up
_TAKES_A_KERNEL = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_LSTM_CELL_STATE = 19  # its place among the inputs


def _detection_scratch(scores: tuple[int, ...], most: int) -> int:
    """For each box: a flag, its corners and scores, and lists to sort."""
    _, boxes, classes = scores
    lists = 3 + 3 * most + max(classes - 1, most) + min(boxes, most)
    return boxes * (1 + 4 * (4 + classes + lists))


def _scratch_bytes(
    file: LiteFile, subgraph: Subgraph, operator: Operator, known: Known
) -> int:
    def dtype(place: int) -> str:
        return subgraph.tensors[operator.inputs[place]].dtype

    def shape(index: int) -> tuple[int, ...]:
        stored = subgraph.tensors[index].shape
        return known.get(index, Operand()).shape or stored

    def taken(place: int) -> tuple[int, ...]:
        return shape(operator.inputs[place])

    made = sum(math.prod(shape(index)) for index in operator.outputs)
    if operator.builtin == "TRANSPOSE_CONV":
        return made * _SUM_BYTES.get(dtype(2), 0)
    if operator.builtin in ("MEAN", "SUM") and dtype(0) in _SUM_BYTES:
        return 4 * made
    if operator.builtin in _TAKES_A_KERNEL and dtype(1) == "int4":
        return math.prod(taken(1))  # which it unpacks
    if operator.builtin == "SVDF":
        filtered = taken(0)[0] * taken(1)[0]
        return 4 * (filtered + made * (dtype(0) == "int8"))
    if operator.builtin == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        state = subgraph.tensors[operator.inputs[_LSTM_CELL_STATE]]
        return 4 * tensor_bytes(state, taken(_LSTM_CELL_STATE))
    if operator.type == "TFLite_Detection_PostProcess":
        most = CustomOptions(file, operator).get("max_detections", 0)
        return _detection_scratch(taken(1), most)
    return 0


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
            size = _scratch_bytes(self.built.file, subgraph, operator, known)
            if size:
                name = f"{self.built.op_records[operator].name} (scratch)"
                buffers.append(Buffer(name, size, SCRATCH, step, step))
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
