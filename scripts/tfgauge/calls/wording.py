"""Messages name flags. A caller from Python is told of arguments instead."""

import re

# What stands for each flag, or for it and the placeholder after it.
_ARGUMENTS = {
    "--import FILE.py": 'imports="FILE.py"',
    "--import": "imports",
    "--allow_code": "allow_code=True",
    "--allow_side_effects": "allow_side_effects=True",
    "--train": "train=True",
    "--static": "static=True",
    "--sparsity": "sparsity=True",
    "--cpu": "cpu_only=True",
    "--model": "weights",
    "--op_library": "op_libraries",
    "--layer_output": "layer_outputs",
    "--fetch": "outputs",
    "-o": "outputs",
    "--set": "inputs",
    "-i": "inputs",
}
_SENTENCES = {
    "-i NAME=SHAPE sets sizes, and -i NAME=@FILE.npy a dtype too.": (
        "In inputs, a tf.TensorSpec or an array sets a dtype too."
    ),
    "--set NAME=VALUE or -i NAME=@FILE": "arrays as inputs",
    "--set or -i NAME=@FILE": "An array in inputs",
    "Pass each with -i, as in -i x=1,224,224,3.": (
        "Pass them, as in inputs=(1, 224, 224, 3)."
    ),
    "pass its inputs with -i NAME=SHAPE": "pass inputs",
    "pass them with -i NAME=SHAPE": "pass them as inputs",
    " Try --list_io.": "",
    "listed in --json": "listed in to_dict()",
}
_ASSIGNMENT = r"[^\s=]+=[^\s;]*[^\s;.,)]"
_ASSIGNMENTS = re.compile(
    rf"(?<![\w-])(-i|--set|--layer_output)((?: {_ASSIGNMENT})+)"
)
_WITH_VALUE = re.compile(r"--(?P<name>batch_size|depth) (?P<value>\d+|N\b)")
_FLAG = re.compile(r"(?<![\w/.-])(--import FILE\.py|--[a-z_]+|-[io])(?![\w-])")


def _as_python(value: str) -> str:
    if value.startswith("@"):
        return "ARRAY"
    if "," in value:
        return f"({value.replace(',', ', ')})"
    return f"({value},)" if value == "N" or value.isdecimal() else value


def _as_dictionary(match: re.Match[str]) -> str:
    pairs = [pair.partition("=") for pair in match[2].split()]
    items = [f'"{name}": {_as_python(value)}' for name, _, value in pairs]
    return f"{_ARGUMENTS[match[1]]}={{{', '.join(items)}}}"


def in_terms_of_arguments(message: str) -> str:
    for sentence, other in _SENTENCES.items():
        message = message.replace(sentence, other)
    message = _ASSIGNMENTS.sub(_as_dictionary, message)
    message = _WITH_VALUE.sub(r"\g<name>=\g<value>", message)
    return _FLAG.sub(
        lambda flag: _ARGUMENTS.get(flag[0], flag[0].lstrip("-")), message
    )
