"""Errors for bad usage or bad input, and the wording of messages."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

# Errors for bad usage or bad input, and helpers to word their messages.

_LONGEST_LINE = 300
_MOST_NAMES_COMPARED = 20_000  # difflib is slow


class UserError(ValueError):
    """Bad usage or bad input: a few lines, no traceback, exit status 2.

    It reads as its cause, and then its advice on a line of its own.
    """

    def __init__(self, cause: object = "", advice: str = "") -> None:
        self.cause = cause if isinstance(cause, str) else str(cause)
        self.advice = advice
        super().__init__("\n".join(filter(None, [self.cause, advice])))


class NotRead(UserError):
    """A file is refused for a reason that says nothing against it."""


class BeingWritten(NotRead):
    """A file changed while it was read, or its writer has not finished."""


class CannotRunError(UserError):
    """A runtime does not take this model. It can still be counted."""


class Damaged(Exception):
    """The bytes are not what the format says they must be."""


def without_advice(message: str) -> str:
    """Of an error that a result holds as text, to quote in a sentence."""
    return message.splitlines()[0].rstrip(".")


def name_a_few(names: Iterable[str], most: int = 5) -> str:
    """A list that stays short: 'a, b, c and 7 more'."""
    names = list(names)
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def how_many(number: float, noun: str) -> str:
    """'1 core', '1.5 cores', '1,024 tensors'."""
    return f"{number:,.12g} {noun}{'' if number == 1 else 's'}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' with the nearest names, or nothing."""
    import difflib

    known = list(known)
    similar = difflib.get_close_matches(name, known[:_MOST_NAMES_COMPARED], 3)
    containing = [other for other in known if name.lower() in other.lower()]
    nearest = list(dict.fromkeys(similar + sorted(containing, key=len)))
    if not nearest:
        return ""
    return f" Did you mean {' or '.join(nearest[:3])}?"


def first_line(error: BaseException) -> str:
    """The line that matters in a long message from TensorFlow or Keras."""
    text = str(getattr(error, "message", error))
    text = re.sub(r"\x1b\[\d+m", "", text)  # colours
    text = re.sub(r"\{\{function_node [^}]*\}\}", "", text)
    # '{{node NAME}} = Op[...](inputs)' becomes NAME.
    text = re.sub(r"'?\{\{node ([^}]*)\}\}(?: = .*?\)')?", r"\1", text)

    preamble = ("Graph execution error", "Detected at node", "  ", "Node: ")
    lines = [
        line.strip()
        for line in text.splitlines()
        if line and not line.startswith(preamble)
    ]
    line = lines[0] if lines else type(error).__name__
    return line[:_LONGEST_LINE].rstrip(".")


# Text that names options, for a command's user and for a caller in Python.
#
#     worded("{path} has no graph. Pass it as {--model}.", path="w.h5")
#
# reads "w.h5 has no graph. Pass it as --model.", and in_python() of it ends in
# "Pass it as weights." What is filled in is left as it is.

# Any other option has its flag's name: --depth 2 is depth=2.
_ARGUMENTS = {
    "--import FILE.py": 'imports="FILE.py"',
    "--import": "imports",
    "--allow_code": "allow_code=True",
    "--allow_side_effects": "allow_side_effects=True",
    "--train": "train=True",
    "--static": "static=True",
    "--sparsity": "sparsity=True",
    "--json": "to_dict()",
    "--model": "weights",
    "--op_library": "op_libraries",
    "--op_library FILE.so": "op_libraries",
    "--layer_output": "layer_outputs",
    "--layer_output NAME=SHAPE": 'layer_outputs={"NAME": SHAPE}',
    "--fetch": "outputs",
    "-o": "outputs",
    "--set": "inputs",
    "-i": "inputs",
    "-i NAME=SHAPE": "inputs",
    "-i x=1,224,224,3": "inputs=(1, 224, 224, 3)",
    "--set or -i NAME=@FILE": "An array in inputs",
    "--set NAME=VALUE or -i NAME=@FILE": "arrays as inputs",
}
_SLOT = re.compile(r"\{([^{}]+)\}")

Say = Callable[[str], str]  # picks a Message's wording: str, or in_python


class Message(str):
    """It reads with flags, and keeps its other wording beside it."""

    with_arguments: str

    def __new__(cls, with_flags: str, with_arguments: str) -> "Message":
        message = super().__new__(cls, with_flags)
        message.with_arguments = with_arguments
        return message

    def __reduce__(self) -> tuple[type["Message"], tuple[str, str]]:
        return Message, (str(self), self.with_arguments)


def in_python(text: str) -> str:
    return text.with_arguments if isinstance(text, Message) else text


def option(flag: str) -> str:
    """A flag, with or without a value."""
    argument = flag.lstrip("-").replace(" ", "=", 1)
    return Message(flag, _ARGUMENTS.get(flag, argument))


def worded(template: str, **fields: object) -> str:
    """Each {slot} is a flag, or else a field, which may be a Message too."""

    def filling(slot: re.Match[str]) -> str:
        value = option(slot[1]) if slot[1][0] == "-" else fields[slot[1]]
        return value if isinstance(value, str) else str(value)

    return Message(
        _SLOT.sub(filling, template),
        _SLOT.sub(lambda slot: in_python(filling(slot)), template),
    )


def joined(separator: str, texts: Sequence[str]) -> str:
    return Message(separator.join(texts), separator.join(map(in_python, texts)))


def _as_python(value: str) -> str:
    if value.startswith("@"):
        return "ARRAY"
    if "," in value:
        return f"({value.replace(',', ', ')})"
    return f"({value},)" if value == "N" or value.isdecimal() else value


def assignments(flag: str, values: Mapping[str, str]) -> str:
    """-i x=1,N y=@FILE, which in Python is a dictionary."""
    pairs = [f"{name}={value}" for name, value in values.items()]
    items = [f'"{name}": {_as_python(value)}' for name, value in values.items()]
    return Message(
        " ".join([flag, *pairs]), f"{_ARGUMENTS[flag]}={{{', '.join(items)}}}"
    )
