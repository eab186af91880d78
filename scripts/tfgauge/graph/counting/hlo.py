"""The inside of an XlaCallModule, as a flat list of XLA's instructions."""

import dataclasses
import functools
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tfgauge.base import tensor_types, tf_logs
from tfgauge.base.errors import first_line
from tfgauge.base.tensor_types import Shape, dtype_name
from tfgauge.readers.protos.control_flow import first_false
from tfgauge.readers.protos.nodes import GraphDef, Node, attr, graph_of

# Have TensorFlow turn a module into HLO with static shapes. Nothing runs.

OP_TYPE = "XlaCallModule"

HloModule = Any  # an HloModuleProto
HloShape = Any  # a ShapeProto

_DTYPE_PREFIXES = {
    "PRED": "bool",
    "BF": "bfloat",
    "F8": "float8_",
    "F4": "float4_",
    "F": "float",
    "S": "int",
    "U": "uint",
    "C": "complex",
}


class CannotCompile(Exception):
    """The message says why."""


@functools.cache
def _dtype_of(element_type: int) -> int:
    from tensorflow.compiler.xla import xla_data_pb2

    if element_type in xla_data_pb2.PrimitiveType.values():
        name = xla_data_pb2.PrimitiveType.Name(element_type)
        for xla_prefix, tf_prefix in _DTYPE_PREFIXES.items():
            if name.startswith(xla_prefix):
                tf_name = tf_prefix + name.removeprefix(xla_prefix).lower()
                return tensor_types.NUMBERS.get(tf_name, tensor_types.UNKNOWN)
    return tensor_types.UNKNOWN


def arrays_of(shape: HloShape) -> list[tuple[int, Shape]]:
    """The dtype and the shape of an array, or of each one in a tuple."""
    if shape.tuple_shapes:
        return [each for part in shape.tuple_shapes for each in arrays_of(part)]
    is_dynamic = any(shape.is_dynamic_dimension)  # then it has only a bound
    sizes = None if is_dynamic else tuple(shape.dimensions)
    return [(_dtype_of(shape.element_type), sizes)]


def entry_of(module: HloModule) -> Any:
    return next(
        computation
        for computation in module.computations
        if computation.id == module.entry_computation_id
    )


def output_shapes(module: HloModule) -> list[Shape]:
    result = entry_of(module).program_shape.result
    return [shape for _, shape in arrays_of(result)]


def to_hlo(function: Any, specs: list[Any]) -> HloModule:
    """Of a Python function of tensors, as it stands before any optimizing."""
    import tensorflow as tf
    from tensorflow.compiler.xla.service import hlo_pb2

    compiled = tf.function(function, jit_compile=True, autograph=False)
    # The caller may be building a graph.
    with tf.init_scope(), tf_logs.native_output_silenced():
        stages = compiled.experimental_get_compiler_ir(*specs)
        serialized = stages(stage="hlo_serialized")
    return hlo_pb2.HloModuleProto.FromString(serialized)


def compile_node(
    node: Node, shapes: tuple[Shape, ...], graph: GraphDef
) -> HloModule:
    """`graph` has the functions of TensorFlow's that the module may call."""
    import tensorflow as tf

    attrs = {
        key: value
        for key, value in node.attr.items()
        if not key.startswith("_")
    }
    if attr(node, "version", 0) >= 6:  # one for a TPU counts the same here
        attrs["disabled_checks"] = tf.compat.v1.AttrValue(
            list={"s": [*attr(node, "disabled_checks", []), b"platform"]}
        )
    functions = graph_of([node], graph)
    del functions.node[:]

    def call(*inputs: Any) -> Any:
        tf.import_graph_def(functions, name="")
        building = tf.compat.v1.get_default_graph()
        return building.create_op(OP_TYPE, list(inputs), attrs=attrs).outputs

    dtypes = attr(node, "Tin", [])
    try:
        return to_hlo(call, list(map(tf.TensorSpec, shapes, dtypes)))
    except (ValueError, TypeError, RuntimeError, tf.errors.OpError) as error:
        raise CannotCompile(first_line(error)) from None


class Modules:
    """The HLO of a graph's modules, compiled once for each set of shapes."""

    def __init__(self, graph: GraphDef) -> None:
        self._graph = graph
        self._compiled: dict[object, HloModule | CannotCompile] = {}

    def hlo_of(self, node: Node, shapes: tuple[Shape, ...]) -> HloModule:
        if None in shapes:
            raise CannotCompile("a shape is known only at run time")
        key = (node.attr["module"].s, shapes)
        if key not in self._compiled:
            try:
                self._compiled[key] = compile_node(node, shapes, self._graph)
            except CannotCompile as error:
                why = f"this TensorFlow cannot open the module: {error}"
                self._compiled[key] = CannotCompile(why)
        if isinstance(found := self._compiled[key], CannotCompile):
            raise found
        return found


# An instruction's name, from the scopes that JAX recorded for it.

# What JAX itself puts among the user's scopes.
_NO_SCOPE = re.compile(
    r"(p?jit|xla_computation|shard_map)(\(.*\))?|\w+\(\)|.*->.*"
    r"|closed_call|core_call|checkpoint|remat\d*|rematted_computation"
    r"|custom_(jvp|vjp)_call\w*|body_pred|"
)
_CONTROL_FLOW = re.compile(r"while/(body|cond)/|cond/branch_\d+_fun/")
# A transformation wraps the scope that follows it: vmap(jvp(encoder)).
_WRAPPED = re.compile(r"(?:(?:vmap|jvp|transpose)\()+([^()]*)\)+")
_ARGUMENTS = re.compile(r"\[.*", re.DOTALL)  # older releases list them


def _joined(outer_scope: str, scopes: list[str]) -> str:
    """Inside a loop, a name repeats the scopes that the loop's own name has."""
    outer = outer_scope.split("/") if outer_scope else []
    for shared in range(min(len(outer), len(scopes)), 0, -1):
        if outer[-shared:] == scopes[:shared]:
            return "/".join(outer + scopes[shared:])
    return "/".join(outer + scopes)


def split(op_name: str, outer_scope: str) -> tuple[str | None, str]:
    """An instruction's scope, and the name of its JAX primitive.

    In a function that JAX shares among its callers, names start afresh, and go
    under `outer_scope`. The scope is None if such a name has none.
    """
    op_name = op_name.partition(";")[0]  # of the instructions that were merged
    op_name = _CONTROL_FLOW.sub("", _ARGUMENTS.sub("", op_name))
    *parts, primitive = op_name.replace(":", "_").split("/")
    is_whole = bool(parts) and re.match(r"p?jit\(", parts[0]) is not None
    parts = [_WRAPPED.sub(r"\1", part) for part in parts]
    scopes = [part for part in parts if not _NO_SCOPE.fullmatch(part)]
    if is_whole:
        return "/".join(scopes), primitive
    if not scopes:
        return None, primitive
    return _joined(outer_scope, scopes), primitive


# The whole numbers of an HLO module that decide its loops and branches.


class Number(NamedTuple):
    """A constant; or, with a variable, an offset from that loop variable."""

    amount: int
    variable: int | None = None


# None of these can make a loop's condition true again once it is false.
_THRESHOLDS: dict[str, Callable[..., int]] = {
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "and": operator.and_,
}
_OF_CONSTANTS: dict[str, Callable[..., int]] = _THRESHOLDS | {
    "EQ": operator.eq,
    "NE": operator.ne,
    "or": operator.or_,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
    "clamp": lambda least, value, most: min(max(value, least), most),
    "select": lambda condition, yes, no: yes if condition else no,
}
_COPIES = ("convert", "reshape", "copy", "bitcast")
_LITERAL_FIELDS = ("preds", "s32s", "s64s", "u32s", "u64s")
_LITERAL_BYTES = ("s8s", "u8s", "s16s", "u16s")


def _of_literal(literal: Any) -> Number | None:
    for field in _LITERAL_FIELDS:
        if len(getattr(literal, field)) == 1:
            return Number(int(getattr(literal, field)[0]))
    for field in _LITERAL_BYTES:
        if raw := getattr(literal, field):
            return Number(int.from_bytes(raw, "little", signed=field[0] == "s"))
    return None


def result_of(
    instruction: Any, operands: list[Number], thresholds_only: bool
) -> Number | None:
    """Of an instruction that makes one integer, from known operands."""
    opcode = instruction.opcode
    if opcode == "constant":
        return _of_literal(instruction.literal)
    if opcode in _COPIES:
        return operands[0]
    amounts = [number.amount for number in operands]
    variables = [n.variable for n in operands if n.variable is not None]
    if opcode == "add" and len(variables) < 2:
        return Number(sum(amounts), *variables)
    if opcode == "subtract" and operands[1].variable is None:
        return Number(amounts[0] - amounts[1], *variables)
    if variables:
        return None
    name = instruction.comparison_direction if opcode == "compare" else opcode
    known = _THRESHOLDS if thresholds_only else _OF_CONSTANTS
    return Number(known[name](*amounts)) if name in known else None


# An HLO module as one list of instructions, each with how often it runs.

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
    (dtype, shape), *others = arrays_of(instruction.shape)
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
            number = result_of(instruction, numbers, self._is_bisecting)
        if times == 0:
            return Leaf(None, number)

        sources = [leaf.source for leaf in leaves if leaf.source is not None]
        scope, primitive = split(instruction.metadata.op_name, outer_scope)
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
        scope, _ = split(instruction.metadata.op_name, outer_scope)
        if scope is None or instruction.metadata.op_type == OP_TYPE:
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
        ((dtype, _),) = arrays_of(chooser.shape)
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
