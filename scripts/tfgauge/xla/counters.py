"""The whole numbers of an HLO module that decide its loops and branches."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple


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
