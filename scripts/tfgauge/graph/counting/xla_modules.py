"""Count inside XlaCallModule ops: a record for each of their instructions."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from tfgauge.base.tensor_types import (
    Shape,
    byte_size,
    element_count,
    is_float_or_complex,
)
from tfgauge.core import pricing
from tfgauge.core.formulas import rules
from tfgauge.core.formulas.product_rules import (
    as_convolution,
    as_general_product,
    as_transposed_convolution,
)
from tfgauge.core.formulas.rules import Cost, NeedsRun, Unknown
from tfgauge.core.table import Executions, OpShapes, Record, Table
from tfgauge.graph.counting.hlo import (
    OP_TYPE,
    CannotCompile,
    HloStep,
    Inlined,
    arrays_of,
    inline_module,
)
from tfgauge.graph.counting.inference import Inference
from tfgauge.graph.job import GraphJob
from tfgauge.readers.checkpoints.graph_constants import is_weight_type
from tfgauge.readers.protos.nodes import (
    Node,
    UniqueNames,
    data_inputs,
    has_variables,
)

# What XLA's instructions cost, by the rules of equivalent TensorFlow ops.

# Those whose operands and results are as TensorFlow's op has them.
_SAME_AS = {
    "abs": "Abs",
    "acos": "Acos",
    "acosh": "Acosh",
    "add": "AddV2",
    "asin": "Asin",
    "asinh": "Asinh",
    "atan2": "Atan2",
    "atanh": "Atanh",
    "cbrt": "Pow",
    "ceil": "Ceil",
    "cholesky": "Cholesky",
    "clamp": "ClipByValue",
    "compare": "Less",
    "cosh": "Cosh",
    "cosine": "Cos",
    "divide": "RealDiv",
    "erf": "Erf",
    "exponential": "Exp",
    "exponential-minus-one": "Expm1",
    "floor": "Floor",
    "is-finite": "IsFinite",
    "log": "Log",
    "log-plus-one": "Log1p",
    "logistic": "Sigmoid",
    "maximum": "Maximum",
    "minimum": "Minimum",
    "multiply": "Mul",
    "negate": "Neg",
    "power": "Pow",
    "remainder": "Mod",
    "round-nearest-afz": "Round",
    "round-nearest-even": "Rint",
    "rsqrt": "Rsqrt",
    "sign": "Sign",
    "sine": "Sin",
    "sinh": "Sinh",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tan": "Tan",
    "tanh": "Tanh",
    "topk": "TopKV2",
    "TopK": "TopKV2",
    "ApproxTopK": "TopKV2",
    "triangular-solve": "MatrixTriangularSolve",
}
_FREE = set(
    """
    add-dependency after-all and bitcast bitcast-convert broadcast complex
    concatenate constant convert copy count-leading-zeros dynamic-reshape
    dynamic-slice dynamic-update-slice gather get-dimension-size imag iota not
    or pad parameter partition-id popcnt real reduce-precision replica-id
    reshape reverse rng rng-bit-generator rng-get-and-update-state select
    set-dimension-size shift-left shift-right-arithmetic shift-right-logical
    slice stochastic-convert transpose tuple get-tuple-element xor
    Sharding shape_assertion SPMDFullToShardShape SPMDShardToFullShape
    LayoutConstraint annotate_device_placement xla.sdy.FuncResultSharding
""".split()
)
_KEEPS_KERNEL = ("transpose", "reshape", "convert")


def type_of(instruction: Any) -> str:
    if instruction.opcode == "custom-call":
        return str(instruction.custom_call_target)
    return str(instruction.opcode)


def _sizes(instruction: Any) -> tuple[int, ...]:
    """Of its result, or of the first one."""
    _, shape = arrays_of(instruction.shape)[0]
    if shape is None:
        raise NeedsRun(rules.UNKNOWN_SHAPE)
    return shape


def _like(
    op_type: str, step: HloStep, inputs: list[Shape], **attrs: object
) -> Cost:
    outputs = (_sizes(step.instruction),)
    return rules.cost_as(op_type, tuple(inputs), outputs, attrs)


def _dot(step: HloStep) -> Cost:
    axes = step.instruction.dot_dimension_numbers
    return as_general_product(
        _sizes(step.operands[0]),
        math.prod(_sizes(step.instruction)),
        axes.lhs_batch_dimensions,
        axes.lhs_contracting_dimensions,
    )


def _is_transposed_at_stride_1(step: HloStep) -> bool:
    """True if its kernel is flipped, or is a weight with full padding."""
    sides = step.instruction.window.dimensions
    if any(side.stride > 1 for side in sides):
        return False
    kernel = step.sources[-1]
    while isinstance(kernel, HloStep) and kernel.opcode in _KEEPS_KERNEL:
        kernel = kernel.sources[0]
    if isinstance(kernel, HloStep) and kernel.opcode != "constant":
        return kernel.opcode == "reverse"
    for side in sides:
        full_padding = (side.size - 1) * side.window_dilation
        if not side.padding_low == side.padding_high == full_padding:
            return False
    return True


def _convolution(step: HloStep) -> Cost:
    """A transposed one dilates its input, and is counted by input positions."""
    instruction = step.instruction
    axes = instruction.convolution_dimension_numbers
    image, kernel = map(_sizes, step.operands)
    made = _sizes(instruction)
    sides = instruction.window.dimensions
    inputs = [image[axis] for axis in axes.input_spatial_dimensions]
    outputs = [made[axis] for axis in axes.output_spatial_dimensions]
    taps = [side.size for side in sides]
    batch = made[axes.output_batch_dimension]
    taken = kernel[axes.kernel_input_feature_dimension]
    filters = kernel[axes.kernel_output_feature_dimension]
    is_dilated = any(side.base_dilation > 1 for side in sides)
    is_transposed = is_dilated or (
        _is_transposed_at_stride_1(step)
        and math.prod(inputs) < math.prod(outputs)
    )
    if not is_transposed:
        groups = instruction.feature_group_count or 1
        return as_convolution(
            (batch, *inputs, groups * taken),
            (*taps, taken, filters),
            (batch, *outputs, filters),
            is_depthwise=groups > 1 and taken == 1,
        )
    # A kernel's gradient has an image in the place of the kernel.
    is_kernel_gradient = is_dilated and any(
        output <= (size - 1) * side.base_dilation < side.size
        for size, output, side in zip(inputs, outputs, sides, strict=True)
    )
    return as_transposed_convolution(
        (batch, *inputs, taken),
        (*(outputs if is_kernel_gradient else taps), filters, taken),
        (batch, *(taps if is_kernel_gradient else outputs), filters),
    )


def _reduce_window(step: HloStep) -> Cost:
    """JAX writes a running sum as a window as long as its axis."""
    sides = step.instruction.window.dimensions
    long_sides = [
        (side, size)
        for side, size in zip(sides, _sizes(step.operands[0]), strict=True)
        if side.size > 1
    ]
    is_running = len(long_sides) == 1 and all(
        side.size == size and size - 1 in (side.padding_low, side.padding_high)
        for side, size in long_sides
    )
    if is_running:
        return _like("Cumsum", step, [_sizes(step.operands[0])])
    window = [side.size for side in sides]
    return _like("MaxPool", step, [_sizes(step.operands[0])], ksize=window)


def _fft(step: HloStep) -> Cost:
    lengths = list(step.instruction.fft_length)
    transforms = math.prod(_sizes(step.instruction)[: -len(lengths)])
    is_real = step.instruction.fft_type >= 2  # RFFT or IRFFT
    shape = (transforms, math.prod(lengths))
    return rules.cost_as("IRFFT" if is_real else "FFT", (shape,), (shape,), {})


def _sort(step: HloStep) -> Cost:
    """Nominal: log2 of the length in comparisons, for each element."""
    shape = _sizes(step.operands[0])
    length = shape[step.instruction.dimensions[0]]
    return Cost(other=math.prod(shape) * math.ceil(math.log2(max(1, length))))


def _combines(instruction: Any, computations: dict[int, Any]) -> bool:
    """Does a scatter compute with what was there, and not only replace it?"""
    inner = computations[instruction.called_computation_ids[0]].instructions
    return any(each.opcode not in _FREE for each in inner)


def is_free(step: HloStep, computations: dict[int, Any]) -> bool:
    instruction = step.instruction
    op_type = type_of(instruction)
    if op_type in ("dot", "convolution"):
        return False
    if op_type == "scatter" and not _combines(instruction, computations):
        return True
    dtypes = [
        dtype
        for each in [instruction, *step.operands]
        for dtype, _ in arrays_of(each.shape)
    ]
    is_on_integers = not any(map(is_float_or_complex, dtypes))
    is_custom = instruction.opcode == "custom-call"
    return op_type in _FREE or (is_on_integers and not is_custom)


def _operands(step: HloStep) -> list[Shape]:
    return [_sizes(operand) for operand in step.operands]


def _scatter(step: HloStep) -> Cost:
    operands = _operands(step)
    return _like("TensorScatterAdd", step, [*operands[:2], operands[-1]])


def _pool_gradient(step: HloStep) -> Cost:
    window = [side.size for side in step.instruction.window.dimensions]
    return _like("MaxPoolGrad", step, _operands(step), ksize=window)


_FORMULAS: dict[str, Callable[[HloStep], Cost]] = {
    "dot": _dot,
    "convolution": _convolution,
    "reduce": lambda step: _like("Sum", step, _operands(step)),
    "reduce-window": _reduce_window,
    "scatter": _scatter,
    "select-and-scatter": _pool_gradient,
    "fft": _fft,
    "sort": _sort,
}


def formula_for(
    step: HloStep, computations: dict[int, Any]
) -> Callable[[object], Cost] | None:
    """None if the instruction is free. Raises Unknown if it has no rule."""
    if is_free(step, computations):
        return None
    op_type = type_of(step.instruction)
    if op_type in _SAME_AS:
        return lambda shapes: _like(_SAME_AS[op_type], step, _operands(step))
    if op_type in _FORMULAS:
        return lambda shapes: _FORMULAS[op_type](step)
    if step.opcode == "custom-call":
        raise Unknown("it runs code that is not in the module")
    raise Unknown("there is no rule for this op")


def is_module(node: Node) -> bool:
    """One that the user has no rule for."""
    return node.op == OP_TYPE and node.op not in rules.RULES


def _known_integers(node: Node, inferred: Inference) -> list[int | None]:
    numbers: list[int | None] = []
    for tensor in data_inputs(node):
        value = inferred.value(tensor) if inferred.shape(tensor) == () else None
        if value is not None and value.dtype.kind in "biu":  # bool or integer
            numbers.append(int(value))
        else:
            numbers.append(None)
    return numbers


def _price(record: Record, step: HloStep, module: Inlined, times: int) -> None:
    """`times` is how often the module runs."""
    made = arrays_of(step.instruction.shape)
    shapes = OpShapes(
        tuple(arrays_of(each.shape)[0][1] for each in step.operands),
        tuple(shape for _, shape in made),
    )
    record.runs = None if step.runs is None else times * step.runs
    size = sum(byte_size(*array) for array in made)
    executions = Executions({shapes: record.runs or 0})
    pricing.set_executions(record, executions, lambda _: size)
    pricing.price(record, lambda: formula_for(step, module.computations))
    if record.uncounted == rules.UNKNOWN_RUNS:
        record.uncounted = "how often it runs does not follow from constants"


def records_of(
    module: Inlined, caller: Record, times: int, names: UniqueNames
) -> dict[HloStep, Record]:
    """Each is named by the caller's scope, and then by JAX's."""
    outer_scope = caller.name.rpartition("/")[0]
    records: dict[HloStep, Record] = {}
    for step in module.steps:
        name = "/".join(filter(None, [outer_scope, step.scope, step.primitive]))
        inputs = [
            caller.inputs[each] if isinstance(each, int) else records[each].name
            for each in step.sources
        ]
        record = Record(
            names.take(name),
            type_of(step.instruction),
            inputs,
            inside=caller.name,
        )
        _price(record, step, module, times)
        records[step] = record
    return records


def _taken_by_products(module: Inlined) -> set[HloStep]:
    """The steps whose values a product takes, past any that only move them."""
    taken: set[HloStep] = set()
    for step in reversed(module.steps):
        is_product = step.opcode in ("dot", "convolution")
        moves = step in taken and is_free(step, module.computations)
        if is_product or moves:
            taken.update(s for s in step.sources if isinstance(s, HloStep))
    return taken


class _Opener:
    def __init__(self, table: Table, inferred: Inference) -> None:
        self._table = table
        self.inferred = inferred
        self.job = inferred.job
        self.names = UniqueNames(table.records)
        self._counted: set[bytes] = set()  # of the constants that are params

    def _add_params(
        self, module: Inlined, records: dict[HloStep, Record]
    ) -> None:
        """JAX bakes in the arrays that a function closes over. As in a graph,
        those beside variables are weights only if a product takes them.

        Their count is only a lower bound: equal arrays cannot be told apart,
        nor one of equal values from a scalar.
        """
        if self.job.model.layers:
            return
        candidates = set(records)
        if has_variables(self.job.nodes.values()):
            candidates = _taken_by_products(module)
        for step, record in records.items():
            if record.type != "constant":
                continue
            record.type = "Const"
            dtype, shape = arrays_of(step.instruction.shape)[0]
            is_weight = bool(shape) and is_weight_type(dtype)
            if not is_weight or step not in candidates:
                continue
            # Each function that uses an array has a copy of it.
            values = step.instruction.literal.SerializeToString()
            if (digest := hashlib.sha256(values).digest()) not in self._counted:
                self._counted.add(digest)
                self._table.lacks_params = True
                record.shape = shape
                record.params = element_count(shape)
                record.param_bytes = byte_size(dtype, shape)

    def open(self, caller: Record) -> list[Record]:
        """Its instructions' records; or none, and the caller says why."""
        node = self.job.nodes[caller.name]
        if caller.runs is None:
            caller.uncounted = rules.UNKNOWN_RUNS
            return []
        numbers = _known_integers(node, self.inferred)
        times_by_inputs: Counter[tuple[Shape, ...]] = Counter()
        for shapes, times in caller.executions.items():
            if times:
                times_by_inputs[shapes.inputs] += times
        found: list[Record] = []
        results = []
        try:
            for inputs, times in times_by_inputs.items():
                hlo = self.inferred.modules.hlo_of(node, inputs)
                module = inline_module(hlo, numbers)
                records = records_of(module, caller, times, self.names)
                self._add_params(module, records)
                found += records.values()
                results += [
                    records[s].name
                    for s in module.results
                    if isinstance(s, HloStep)
                ]
        except CannotCompile as reason:
            caller.uncounted = str(reason)
            return []
        caller.uncounted = ""
        caller.inputs += results
        return found


def _add_to_step(job: GraphJob, caller: Record, inner: list[Record]) -> None:
    """In a training step, a module's instructions are in its own phase."""
    if job.step and caller.name in job.step.phases:
        origin = job.step.origins.get(caller.name, "")
        for record in inner:
            job.step.phases[record.name] = job.step.phases[caller.name]
            job.step.origins[record.name] = origin


def _sum_into_caller(caller: Record, inner: list[Record]) -> None:
    caller.macs = sum(record.macs for record in inner)
    caller.flops = sum(record.flops for record in inner)
    reasons = [record.uncounted for record in inner if record.uncounted]
    caller.uncounted = max(reasons, default="")  # any one of them will do


def open_all(table: Table, inferred: Inference, as_one_op: bool) -> None:
    """With `as_one_op`, a module's own record gets the sums of its inside."""
    nodes = inferred.nodes
    if not any(map(is_module, nodes.values())):
        return
    opener = _Opener(table, inferred)
    records = {}
    for caller in table.records.values():
        if caller.uncounted and is_module(nodes[caller.name]):
            own_inputs = list(caller.inputs)  # open() adds the module's results
            inner = opener.open(caller)
            if inner and as_one_op:
                caller.inputs = own_inputs
                _sum_into_caller(caller, inner)
            else:
                records.update({record.name: record for record in inner})
                _add_to_step(inferred.job, caller, inner)
        records[caller.name] = caller
    table.records = records
