"""Text that names options, for a command's user and for a caller in Python.

    worded("{path} has no graph. Pass it as {--model}.", path="w.h5")

reads "w.h5 has no graph. Pass it as --model.", and in_python() of it ends in
"Pass it as weights." What is filled in is left as it is.
"""

import re
from collections.abc import Callable, Mapping, Sequence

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
