"""What XLA's instructions cost, by the rules of equivalent TensorFlow ops."""

import math
from collections.abc import Callable
from typing import Any

from tfgauge.base.data_types import is_float_or_complex
from tfgauge.base.shapes import Shape
from tfgauge.formulas import rules
from tfgauge.formulas.product_rules import (
    as_convolution,
    as_general_product,
    as_transposed_convolution,
)
from tfgauge.formulas.rules import Cost, NeedsRun, Unknown
from tfgauge.xla.compiling import arrays_of
from tfgauge.xla.inlining import HloStep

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
