"""Follow a TFLite job through its ops, loops and branches."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import field

import numpy as np

from tfgauge.base.errors import Damaged, UserError
from tfgauge.base.tensor_types import Array, Shape, show_shape
from tfgauge.core.table import Executions, OpShapes
from tfgauge.lite import inference
from tfgauge.lite.operands import Clash, OpCall, Operand
from tfgauge.readers.protos.control_flow import first_false
from tfgauge.readers.tflite import values
from tfgauge.readers.tflite.schema import (
    ABSENT,
    LiteFile,
    LiteTensor,
    Operator,
    Subgraph,
)

# The counters of a WHILE op, and how many iterations they leave it.

State = list[Operand]  # the loop's variables

# A condition of only these, once false, stays false as the counters go on.
_THRESHOLD_OPS = {
    "LESS",
    "LESS_EQUAL",
    "GREATER",
    "GREATER_EQUAL",
    "LOGICAL_AND",
}


def counter_steps(
    body: Subgraph, constants: dict[int, Operand]
) -> dict[int, int]:
    """The constant that each iteration adds to each counter, by its place."""
    makers = {index: op for op in body.operators for index in op.outputs}
    steps = {}
    pairs = zip(body.inputs, body.outputs, strict=False)
    for place, (before, after) in enumerate(pairs):
        maker = makers.get(after)
        if maker is None or maker.builtin not in ("ADD", "SUB"):
            continue
        if len(maker.inputs) != 2 or maker.option("fused_activation_function"):
            continue
        counter, amount = maker.inputs
        step = constants.get(amount, Operand()).values
        if counter != before or step is None:
            continue
        if step.dtype.kind == "i" and step.ndim == 0:
            steps[place] = int(step) if maker.type == "ADD" else -int(step)
    return steps


def in_any_iteration(state: State, body: Subgraph) -> State:
    """Without the values of the variables that the body changes."""
    pairs = zip(state, body.inputs, body.outputs, strict=True)
    return [
        operand if before == after else operand.without_values()
        for operand, before, after in pairs
    ]


def after_iterations(
    state: State, body: Subgraph, steps: dict[int, int], iterations: int
) -> State:
    later = in_any_iteration(state, body)
    for place, step in steps.items():
        if (start := state[place].values) is not None:
            values: Array = np.asarray(
                start.astype(np.int64) + iterations * step
            )
            later[place] = Operand(values.shape, values)
    return later


def iterations_left(
    condition: Subgraph, goes_on_after: Callable[[int], bool | None]
) -> int | None:
    """It is None unless the counters alone decide."""
    if any(op.builtin not in _THRESHOLD_OPS for op in condition.operators):
        return None
    return first_false(goes_on_after)


# Go through a TFLite model as a run would, with shapes in place of tensors.
#
# Small integers are computed, so loops and branches are followed wherever
# constants decide them.

Times = int | None  # how often something runs; None is unknown
Known = dict[int, Operand]  # by tensor

# Executions, after which no loop is followed one iteration at a time.
_WORK_LIMIT = 50_000
_SIZED_BY_DATA = ("WHERE", "UNIQUE")


@dataclasses.dataclass
class Visit:
    """All the executions of one op."""

    executions: Executions = field(default_factory=Executions)
    may_run_more: bool = False  # only a run can tell how often
    inputs: list[Operand | None] = field(default_factory=list)  # of the last

    def add(self, shapes: OpShapes, times: Times) -> None:
        self.executions[shapes] += times or 0
        self.may_run_more |= times is None


def _times(outer: Times, inner: int) -> Times:
    return None if outer is None else outer * inner


def _common_form(results: list[Operand]) -> Operand:
    """What is known of a tensor that may be any of these."""
    first, *others = results
    if all(first.has_form_of(other) for other in others):
        return first.without_values()
    return Operand()


def _elements(known: Known) -> int:
    return sum(math.prod(operand.shape or ()) for operand in known.values())


class Walk:
    """`seen` has what a real run left in the tensors of the first subgraph.
    With `is_resized`, an input has a size that the file does not allow for."""

    def __init__(
        self, file: LiteFile, first: int, is_resized: bool, seen: Known
    ) -> None:
        self.file = file
        self.visits: dict[Operator, Visit] = defaultdict(Visit)
        self.tensors: dict[int, Known] = {}  # by subgraph, in its fullest run
        # By name: the tensor that was last assigned to each, and its shape.
        self.variables: dict[object, tuple[LiteTensor, Shape]] = {}
        self.first = first
        self.seen = seen
        self._trusts_stored_shapes = not is_resized
        self._constants: dict[int, Known] = {}
        self._initialized: set[int] = set()
        op_count = sum(len(each.operators) for each in file.subgraphs)
        self._work_limit = _WORK_LIMIT + 4 * op_count
        self._work = 0
        self._open_choices = 0  # branches and loops that only a run decides

    # Tensors.

    def _constant(self, tensor: LiteTensor) -> Operand:
        has_data = tensor.data.size or not tensor.size
        is_dense = tensor.is_constant and has_data and not tensor.sparsity
        if is_dense and inference.can_hold_values(tensor, tensor.shape):
            flat = values.dense_values(self.file, tensor, 0, tensor.size)
            return Operand(tensor.shape, flat.reshape(tensor.shape))
        return Operand(tensor.shape)

    def _constants_of(self, number: int) -> Known:
        if number not in self._constants:
            tensors = self.file.subgraphs[number].tensors
            self._constants[number] = {
                index: self._constant(tensor)
                for index, tensor in enumerate(tensors)
                if tensor.is_constant or tensor.is_variable
            }
        return self._constants[number]

    def _has_stored_shape(self, tensor: LiteTensor) -> bool:
        is_stored = tensor.is_static and tensor.has_rank
        return is_stored and self._trusts_stored_shapes

    def _completed(self, made: Operand, number: int, index: int) -> Operand:
        """With what a run or the file says, where the rules say nothing."""
        if number == self.first and index in self.seen:
            return self.seen[index] if made.values is None else made
        tensor = self.file.subgraphs[number].tensors[index]
        if made.shape is None and self._has_stored_shape(tensor):
            return Operand(tensor.shape)
        return made

    # Ordinary ops.

    def _infer(self, call: OpCall, subgraph: Subgraph) -> list[Operand]:
        operator = call.operator
        tensors = [subgraph.tensors[index] for index in operator.outputs]
        if operator.builtin in _SIZED_BY_DATA and tensors[0].is_static:
            self._trusts_stored_shapes = False  # the file marks no free sizes
        are_stored = all(map(self._has_stored_shape, tensors))
        try:
            return inference.infer(call, subgraph, needs_rule=not are_stored)
        except Clash as clash:
            shapes = [show_shape(each.shape) for each in call.inputs if each]
            raise Clash(
                f"{operator.type} for {tensors[0].name[:100]} cannot take "
                f"{' and '.join(shapes[:3])}: {clash}"
            ) from None

    def _on_variable(self, call: OpCall, subgraph: Subgraph) -> State:
        """A variable has the shape of what was last assigned to it."""
        operator = call.operator
        name = subgraph.variable_names.get(operator.inputs[0])
        if name is None:  # its handle was passed to this subgraph
            return [Operand() for _ in operator.outputs]
        if operator.type == "ASSIGN_VARIABLE":
            assigned = subgraph.tensors[operator.inputs[1]]
            self.variables[name] = (assigned, call.operand(1).shape)
            return []
        _, shape = self.variables.get(name, (None, None))
        return [Operand(shape)]

    # Subgraphs.

    def run(self, number: int, inputs: State, times: Times = 1) -> State:
        """The outputs of a subgraph. With `times` at 0, it is only tried."""
        subgraph = self.file.subgraphs[number]
        if len(inputs) != len(subgraph.inputs):
            raise Damaged("a subgraph gets the wrong number of inputs")
        known = dict(self._constants_of(number))
        for index, operand in zip(subgraph.inputs, inputs, strict=True):
            known[index] = self._completed(operand, number, index)
        for operator in subgraph.operators:
            taken = [
                None if index == ABSENT else known.get(index, Operand())
                for index in operator.inputs
            ]
            call = OpCall(self.file, operator, taken)
            made = self._execute(call, number, times)
            if len(made) != len(operator.outputs):
                raise Damaged("an op has the wrong number of outputs")
            for index, operand in zip(operator.outputs, made, strict=True):
                known[index] = self._completed(operand, number, index)
            self._note(call, known, times)
        fullest = self.tensors.get(number, {})
        if times != 0 and _elements(known) >= _elements(fullest):
            self.tensors[number] = known
        return [known.get(index, Operand()) for index in subgraph.outputs]

    def _note(self, call: OpCall, known: Known, times: Times) -> None:
        self._work += 1
        if self._work > 4 * self._work_limit:
            raise UserError("This model's subgraphs are nested too deeply.")
        shapes = OpShapes(
            tuple(each.shape if each else () for each in call.inputs),
            tuple(known[index].shape for index in call.operator.outputs),
        )
        visit = self.visits[call.operator]
        visit.inputs = call.inputs
        if times != 0:
            visit.add(shapes, times)

    def _execute(self, call: OpCall, number: int, times: Times) -> State:
        operator = call.operator
        op_type = operator.builtin
        subgraph = self.file.subgraphs[number]
        if op_type in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            return self._on_variable(call, subgraph)
        if not operator.subgraphs:
            return self._infer(call, subgraph)

        inputs = [operand or Operand() for operand in call.inputs]
        if op_type in ("WHILE", "STABLEHLO_WHILE"):
            last = self.seen if number == self.first else {}
            ending = [last.get(index, Operand()) for index in operator.outputs]
            return self._loop(operator, inputs, times, ending)
        if op_type in ("IF", "STABLEHLO_CASE"):
            return self._branch(operator, inputs, times)
        (called,) = operator.subgraphs
        if op_type != "CALL_ONCE":
            return self.run(called, inputs, times)
        if called not in self._initialized:  # which is no part of a later run
            self._initialized.add(called)
            self.run(called, [], times=0)
        return []

    def _unknown(self, times: Times) -> Times:
        """How often something runs that only a run decides on."""
        self._open_choices += 1
        return 0 if times == 0 else None

    def _branch(self, operator: Operator, inputs: State, times: Times) -> State:
        choice, *passed = inputs
        branches = operator.subgraphs
        if choice.values is None or choice.values.size != 1:
            unknown = self._unknown(times)
            results = [self.run(each, passed, unknown) for each in branches]
            return [_common_form(list(r)) for r in zip(*results, strict=False)]
        place = int(choice.values.item())
        if operator.type == "IF":
            place = 0 if place else 1  # the true branch comes first
        elif not 0 <= place < len(branches):
            place = -1  # the last branch is the default
        return self.run(branches[place], passed, times)

    # Loops.

    def _goes_on(
        self, condition: int, state: State, times: Times
    ) -> bool | None:
        results = self.run(condition, state, times)
        verdict = results[0].values if results else None
        return None if verdict is None else bool(verdict.all())

    def _iterations_are_alike(self, body: int, state: State) -> bool:
        """Do all shapes of inputs to arithmetic follow without the counters?"""
        subgraph = self.file.subgraphs[body]
        open_choices = self._open_choices
        later = self.run(body, in_any_iteration(state, subgraph), times=0)
        if self._open_choices > open_choices:  # a counter may decide them
            return False
        if not all(map(Operand.has_form_of, later, state)):
            return False
        for number in self.file.reachable(body):
            for operator in self.file.subgraphs[number].operators:
                taken = [each for each in self.visits[operator].inputs if each]
                is_sized = all(each.shape is not None for each in taken)
                if not is_sized and operator.builtin != "CONCATENATION":
                    return False
        return True

    def _iterations_left(
        self, operator: Operator, state: State, ending: State
    ) -> int | None:
        """By the counters: from the condition, or from where a run left off."""
        condition, body = operator.subgraphs
        subgraph = self.file.subgraphs[body]
        steps = counter_steps(subgraph, self._constants_of(body))
        for place, step in steps.items():
            start = state[place].values
            end = ending[place].values
            if step and start is not None and end is not None:
                return int((end - start).flat[0]) // step

        def goes_on_after(iterations: int) -> bool | None:
            later = after_iterations(state, subgraph, steps, iterations)
            return self._goes_on(condition, later, times=0)

        return iterations_left(self.file.subgraphs[condition], goes_on_after)

    def _iterations_at_once(
        self, operator: Operator, state: State, times: Times, iterations: int
    ) -> State:
        condition, body = operator.subgraphs
        subgraph = self.file.subgraphs[body]
        steps = counter_steps(subgraph, self._constants_of(body))
        self.run(
            body,
            in_any_iteration(state, subgraph),
            _times(times, iterations),
        )
        state = after_iterations(state, subgraph, steps, iterations)
        self.run(condition, state, _times(times, iterations))
        return state

    def _unknown_iterations(
        self, operator: Operator, state: State, times: Times
    ) -> State:
        condition, body = operator.subgraphs
        state = in_any_iteration(state, self.file.subgraphs[body])
        unknown = self._unknown(times)
        self.run(condition, state, unknown)
        later = self.run(body, state, unknown)
        pairs = zip(state, later, strict=True)
        return [_common_form([before, after]) for before, after in pairs]

    def _loop(
        self, operator: Operator, state: State, times: Times, ending: State
    ) -> State:
        """The first iteration fills the lists. The others are taken at once if
        they are alike, and else one by one."""
        condition, body = operator.subgraphs
        variable_count = len(self.file.subgraphs[body].outputs)
        if len(state) != variable_count or len(ending) != variable_count:
            raise Damaged("a loop has the wrong number of variables")
        iterations = self._iterations_left(operator, state, ending)
        done = 0
        while True:
            goes_on = self._goes_on(condition, state, times)
            if iterations is not None:
                goes_on = done < iterations
            if goes_on is None or (goes_on and self._work > self._work_limit):
                return self._unknown_iterations(operator, state, times)
            if not goes_on:
                return state
            if (
                iterations
                and done == 1
                and self._iterations_are_alike(body, state)
            ):
                return self._iterations_at_once(
                    operator, state, times, iterations - 1
                )
            state = self.run(body, state, times)
            done += 1
