"""An HLO module as one list of instructions, each with how often it runs."""

import dataclasses
from typing import Any, NamedTuple

from tfgauge.base.data_types import dtype_name
from tfgauge.graphdef.turns import first_false
from tfgauge.xla import compiling, counters, scopes
from tfgauge.xla.compiling import CannotCompile, HloModule
from tfgauge.xla.counters import Number

Times = int | None  # how often something runs; None is unknown

_MOST_INSTRUCTIONS = 2_000_000
_MOST_INSTRUCTIONS_FOLLOWED = 50_000  # in one loop


@dataclasses.dataclass(eq=False)
class HloStep:
    """One instruction, at one of the places from which it is called."""

    instruction: Any
    scope: str
    primitive: str
    operands: list[Any]  # their instructions
    sources: "list[HloStep | int]"  # an int is one of the module's inputs
    runs: Times

    @property
    def opcode(self) -> str:
        return str(self.instruction.opcode)


class Leaf(NamedTuple):
    """What is known of an array."""

    source: HloStep | int | None = None
    number: Number | None = None


Value = Leaf | list["Value"]  # a list is a tuple of HLO's


class Inlined(NamedTuple):
    steps: list[HloStep]
    results: list[HloStep | int]
    computations: dict[int, Any]  # by id


def _leaves(value: Value) -> list[Leaf]:
    if isinstance(value, Leaf):
        return [value]
    return [leaf for part in value for leaf in _leaves(part)]


def _element(whole: Value, place: int) -> Value:
    """One leaf stands for all results of an instruction that has several."""
    return whole if isinstance(whole, Leaf) else whole[place]


def _with_numbers(value: Value, numbers: list[Number | None]) -> Value:
    """The same tuples, with one of these in each leaf."""
    remaining = iter(numbers)

    def rebuilt(part: Value) -> Value:
        if isinstance(part, Leaf):
            return Leaf(part.source, next(remaining, None))
        return [rebuilt(each) for each in part]

    return rebuilt(value)


def _times(outer: Times, inner: Times) -> Times:
    if outer == 0 or inner == 0:
        return 0
    return None if outer is None or inner is None else outer * inner


def _changes_nothing(instruction: Any, operands: list[Any]) -> bool:
    """TensorFlow passes each input through a reshape to its own shape."""
    if instruction.opcode == "reshape":
        return bool(
            instruction.shape.dimensions == operands[0].shape.dimensions
        )
    return bool(instruction.opcode == "opt-barrier")


def _makes_one_integer(instruction: Any) -> bool:
    (dtype, shape), *others = compiling.arrays_of(instruction.shape)
    is_whole = "int" in dtype_name(dtype) or dtype_name(dtype) == "bool"
    return is_whole and not others and shape in ((), (1,))


class _Inliner:
    def __init__(self, module: HloModule) -> None:
        self.computations = {each.id: each for each in module.computations}
        self.steps: list[HloStep] = []
        self._work = 0
        self._is_bisecting = False

    def run(
        self, number: int, arguments: list[Value], times: Times, scope: str
    ) -> Value:
        """A computation's result. With `times` at 0, no step is listed."""
        computation = self.computations[number]
        self._work += len(computation.instructions)
        if self._work > _MOST_INSTRUCTIONS:
            raise CannotCompile("the module is too large to be inlined")
        by_id = {each.id: each for each in computation.instructions}
        values: dict[int, Value] = {}
        for instruction in computation.instructions:
            operands = [by_id[each] for each in instruction.operand_ids]
            taken = [values[each] for each in instruction.operand_ids]
            if instruction.opcode == "parameter":
                made = arguments[instruction.parameter_number]
            elif instruction.opcode == "tuple":
                made = taken
            elif _changes_nothing(instruction, operands):
                made = taken[0]
            elif instruction.opcode == "get-tuple-element":
                made = _element(taken[0], instruction.tuple_index)
            elif instruction.opcode in ("call", "while", "conditional"):
                made = self._call(instruction, operands, taken, times, scope)
            else:
                made = self._step(instruction, operands, taken, times, scope)
            values[instruction.id] = made
        return values[computation.root_id]

    def _step(
        self,
        instruction: Any,
        operands: list[Any],
        taken: list[Value],
        times: Times,
        outer_scope: str,
    ) -> Leaf:
        leaves = _leaves(taken)
        numbers = [leaf.number for leaf in leaves if leaf.number is not None]
        number = None
        if len(numbers) == len(operands) and _makes_one_integer(instruction):
            number = counters.result_of(
                instruction, numbers, self._is_bisecting
            )
        if times == 0:
            return Leaf(None, number)

        sources = [leaf.source for leaf in leaves if leaf.source is not None]
        scope, primitive = scopes.split(
            instruction.metadata.op_name, outer_scope
        )
        if scope is None:
            scope = _assumed_scope(instruction, sources, outer_scope)
        step = HloStep(
            instruction,
            scope,
            primitive or instruction.opcode,
            operands,
            sources,
            times,
        )
        self.steps.append(step)
        return Leaf(step, number)

    def _call(
        self,
        instruction: Any,
        operands: list[Any],
        taken: list[Value],
        times: Times,
        outer_scope: str,
    ) -> Value:
        scope, _ = scopes.split(instruction.metadata.op_name, outer_scope)
        if scope is None or instruction.metadata.op_type == compiling.OP_TYPE:
            scope = outer_scope
        called = list(instruction.called_computation_ids)
        if instruction.opcode == "call":
            return self.run(called[0], taken, times, scope)
        if instruction.opcode == "while":
            body, condition = called
            return self._loop(body, condition, taken[0], times, scope)

        return self._branch(called, operands[0], taken, times, scope)

    def _branch(
        self,
        branches: list[int],
        chooser: Any,
        taken: list[Value],
        times: Times,
        scope: str,
    ) -> Value:
        choice, *arguments = taken
        number = _leaves(choice)[0].number
        if number is None or number.variable is not None:
            for branch, argument in zip(branches, arguments, strict=True):
                result = self.run(
                    branch, [argument], _times(times, None), scope
                )
            return _with_numbers(result, [])
        place = number.amount
        ((dtype, _),) = compiling.arrays_of(chooser.shape)
        if dtype_name(dtype) == "bool":
            place = 0 if place else 1  # the true branch comes first
        elif not 0 <= place < len(branches):
            place = -1  # the last branch is the default
        return self.run(branches[place], [arguments[place]], times, scope)

    def _steps_of_variables(self, body: int, state: Value) -> dict[int, int]:
        """By how much each iteration raises each counter; 0 for one that
        stays."""
        places = range(len(_leaves(state)))
        unknown = _with_numbers(state, [Number(0, place) for place in places])
        later = _leaves(self.run(body, [unknown], times=0, scope=""))
        return {
            place: leaf.number.amount
            for place, leaf in enumerate(later)
            if leaf.number and leaf.number.variable == place
        }

    def _goes_on(self, condition: int, state: Value) -> bool | None:
        (verdict,) = _leaves(self.run(condition, [state], times=0, scope=""))
        return bool(verdict.number.amount) if verdict.number else None

    def _iterations_one_by_one(
        self, body: int, condition: int, state: Value
    ) -> int | None:
        """For a counter that doubles, say, or that must equal its limit."""
        give_up_at = self._work + _MOST_INSTRUCTIONS_FOLLOWED
        iterations = 0
        while self._work < give_up_at:
            goes_on = self._goes_on(condition, state)
            if not goes_on:
                return None if goes_on is None else iterations
            state = self.run(body, [state], times=0, scope="")
            iterations += 1
        return None

    def _loop(
        self, body: int, condition: int, state: Value, times: Times, scope: str
    ) -> Value:
        if times == 0:
            return _with_numbers(state, [])
        steps = self._steps_of_variables(body, state)
        starts = [leaf.number for leaf in _leaves(state)]

        def after(iterations: int | None) -> Value:
            """The state after so many iterations; with None, in any
            iteration."""
            numbers: list[Number | None] = [None] * len(starts)
            for place, step in steps.items():
                start = starts[place]
                if start is None:
                    continue
                if step == 0:
                    numbers[place] = Number(start.amount)
                elif iterations is not None:
                    numbers[place] = Number(start.amount + iterations * step)
            return _with_numbers(state, numbers)

        self._is_bisecting = True
        iterations = first_false(
            lambda done: self._goes_on(condition, after(done))
        )
        self._is_bisecting = False
        if iterations is None:
            iterations = self._iterations_one_by_one(body, condition, state)
        checks = None if iterations is None else iterations + 1
        self.run(condition, [after(None)], _times(times, checks), scope)
        if iterations == 0:
            return state
        result = self.run(body, [after(None)], _times(times, iterations), scope)
        last = [leaf.number for leaf in _leaves(after(iterations))]
        return _with_numbers(result, last)


def _assumed_scope(
    instruction: Any, sources: list[HloStep | int], outer: str
) -> str:
    """Functions such as relu lose their caller's scope. Such an op is taken to
    be in the scope of what it works on, unless it is a product."""
    if instruction.opcode in ("dot", "convolution"):
        return outer
    source_scopes = [
        step.scope for step in sources if isinstance(step, HloStep)
    ]
    for scope in source_scopes:
        if scope != outer and scope.startswith(outer):
            return scope
    return outer


def inline_module(module: HloModule, numbers: list[int | None]) -> Inlined:
    """`numbers` has the value of each input that is a known integer."""
    inliner = _Inliner(module)
    inputs: list[Value] = [
        Leaf(place, None if number is None else Number(number))
        for place, number in enumerate(numbers)
    ]
    result = inliner.run(module.entry_computation_id, inputs, 1, scope="")
    results = [
        leaf.source for leaf in _leaves(result) if leaf.source is not None
    ]
    return Inlined(inliner.steps, results, inliner.computations)
