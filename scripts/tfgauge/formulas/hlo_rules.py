"""What XLA's instructions cost, by the rules of equivalent TensorFlow ops."""

import math
from typing import Any

from tfgauge.base.data_types import is_float_or_complex
from tfgauge.base.shapes import Shape
from tfgauge.formulas import rules
from tfgauge.formulas.rules import Cost, Unknown
from tfgauge.xla.compiling import arrays_of
from tfgauge.xla.inlining import Step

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
        raise Unknown(rules.UNKNOWN_SHAPE)
    return shape


def _like(
    op_type: str, step: Step, inputs: list[Shape], **attrs: object
) -> Cost:
    outputs = (_sizes(step.instruction),)
    return rules.cost_as(op_type, tuple(inputs), outputs, attrs)


def _dot(step: Step) -> Cost:
    axes = step.instruction.dot_dimension_numbers.lhs_contracting_dimensions
    inner = math.prod(_sizes(step.operands[0])[axis] for axis in axes)
    return _like("MatMul", step, [(inner,)])


def _is_transposed_at_stride_1(step: Step) -> bool:
    """True if its kernel is flipped, or is a weight with full padding."""
    sides = step.instruction.window.dimensions
    if any(side.stride > 1 for side in sides):
        return False
    kernel = step.sources[-1]
    while isinstance(kernel, Step) and kernel.opcode in _KEEPS_KERNEL:
        kernel = kernel.sources[0]
    if isinstance(kernel, Step) and kernel.opcode != "constant":
        return kernel.opcode == "reverse"
    for side in sides:
        full_padding = (side.size - 1) * side.window_dilation
        if not side.padding_low == side.padding_high == full_padding:
            return False
    return True


def _convolution(step: Step) -> Cost:
    """A transposed one dilates its input, and is counted by input positions."""
    instruction = step.instruction
    axes = instruction.convolution_dimension_numbers
    image, kernel = map(_sizes, step.operands)
    made = _sizes(instruction)
    sides = instruction.window.dimensions
    inputs = [image[axis] for axis in axes.input_spatial_dimensions]
    outputs = [made[axis] for axis in axes.output_spatial_dimensions]
    taps = [side.size for side in sides]
    channels = math.prod(kernel) // max(1, math.prod(taps))
    # The MACs for one position and one tap of the kernel.
    macs_per_tap = made[axes.output_batch_dimension] * channels

    if any(side.base_dilation > 1 for side in sides):
        # A kernel's gradient has an image in the place of the kernel.
        is_kernel_gradient = any(
            output <= (size - 1) * side.base_dilation < side.size
            for size, output, side in zip(inputs, outputs, sides, strict=True)
        )
        others = outputs if is_kernel_gradient else taps
        return Cost(macs=macs_per_tap * math.prod(inputs) * math.prod(others))
    positions = math.prod(outputs)
    if _is_transposed_at_stride_1(step):
        positions = min(positions, math.prod(inputs))
    return Cost(macs=macs_per_tap * positions * math.prod(taps))


def _reduce_window(step: Step) -> Cost:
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
        return _like("Cumsum", step, [])
    return _like("MaxPool", step, [], ksize=[side.size for side in sides])


def _fft(step: Step) -> Cost:
    lengths = list(step.instruction.fft_length)
    transforms = math.prod(_sizes(step.instruction)[: -len(lengths)])
    is_real = step.instruction.fft_type >= 2  # RFFT or IRFFT
    shape = (transforms, math.prod(lengths))
    return rules.cost_as("IRFFT" if is_real else "FFT", (), (shape,), {})


def _sort(step: Step) -> Cost:
    """Nominal: log2 of the length in comparisons, for each element."""
    shape = _sizes(step.operands[0])
    length = shape[step.instruction.dimensions[0]]
    return Cost(other=math.prod(shape) * math.ceil(math.log2(max(1, length))))


def _combines(instruction: Any, computations: dict[int, Any]) -> bool:
    """Does a scatter compute with what was there, and not only replace it?"""
    inner = computations[instruction.called_computation_ids[0]].instructions
    return any(each.opcode not in _FREE for each in inner)


def is_free(step: Step, computations: dict[int, Any]) -> bool:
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


def cost_of(step: Step) -> Cost:
    """Of one execution of an instruction that is not free."""
    op_type = type_of(step.instruction)
    inputs: list[Shape] = [_sizes(operand) for operand in step.operands]
    if op_type in _SAME_AS:
        return _like(_SAME_AS[op_type], step, inputs)
    if op_type == "reduce":
        return _like("Sum", step, inputs)
    if op_type == "scatter":
        return _like("TensorScatterAdd", step, [None, None, inputs[-1]])
    if op_type == "select-and-scatter":
        window = [side.size for side in step.instruction.window.dimensions]
        return _like("MaxPoolGrad", step, inputs, ksize=window)
    formulas = {
        "dot": _dot,
        "convolution": _convolution,
        "reduce-window": _reduce_window,
        "fft": _fft,
        "sort": _sort,
    }
    if op_type in formulas:
        return formulas[op_type](step)
    if step.opcode == "custom-call":
        raise Unknown("it runs code that is not in the module")
    raise Unknown("there is no rule for this op")
