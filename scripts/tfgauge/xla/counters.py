"""The whole numbers of an HLO module that decide its loops and branches."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class Number(NamedTuple):
    """A constant; or that much more than a loop variable was at first."""

    amount: int
    variable: int | None = None


# None of these can make a loop's condition true again once it is false.
_COMPARISONS = {
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
_OF_CONSTANTS: dict[str, Callable[..., int]] = {
    "and": operator.and_,
    "clamp": lambda least, value, most: min(max(value, least), most),
}
_COPIES = ("convert", "reshape", "copy", "bitcast")
_LITERAL_FIELDS = ("preds", "s32s", "s64s", "u32s", "u64s")


def _of_literal(literal: Any) -> Number | None:
    for field in _LITERAL_FIELDS:
        if len(getattr(literal, field)) == 1:
            return Number(int(getattr(literal, field)[0]))
    return None


def result_of(instruction: Any, operands: list[Number]) -> Number | None:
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
    if opcode == "compare" and instruction.comparison_direction in _COMPARISONS:
        return Number(_COMPARISONS[instruction.comparison_direction](*amounts))
    if opcode in _OF_CONSTANTS:
        return Number(_OF_CONSTANTS[opcode](*amounts))
    return None
