"""Flags as people type them, rewritten as absl wants them.

The tools that tfgauge replaces used argparse, so their commands have
`--print-flops`, `-stats 1` and `-i a=1,3 b=1,5`.
"""

import os
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from absl import flags

from tfgauge.base.errors import UserError, did_you_mean

_TRUTH_VALUES = {"true", "false", "1", "0"}


def define_alias(defined: flags.FlagValues, name: str, original: str) -> None:
    """Another name for a flag."""
    flags.DEFINE_alias(name, original, defined)
    defined[name].name = original  # to_absl() and the help go by this


def _unknown_flag(
    defined: flags.FlagValues, typed: str, name: str
) -> UserError:
    known = [f"--{flag}" for flag in defined if len(flag) > 1]
    hint = did_you_mean(f"--{name}", known) or " See --help."
    return UserError(f"There is no flag {typed}.{hint}")


def _take_value(typed: str, is_boolean: bool, rest: list[str]) -> str:
    """Take a flag's value from the words that follow it."""
    if is_boolean:
        if rest and rest[0].lower() in _TRUTH_VALUES:
            return rest.pop(0)
        return "true"
    if not rest or re.match(r"--?[a-zA-Z]", rest[0]):
        raise UserError(f"{typed} needs a value.")
    return rest.pop(0)


def _is_a_path(word: str) -> bool:
    """Could it be the model's? A checkpoint's prefix is one, though no file has
    that name, and so is CODE:NAME. A Python file alone is not."""
    if re.search(r"\w:[A-Za-z_][\w.]*$", word):
        return True
    if word.endswith(".py"):
        return False
    path = os.path.expanduser(word)
    return "://" in word or any(
        os.path.exists(path + suffix) for suffix in ("", ".index", ".meta")
    )


def _is_another_value(word: str, first_value: str, have_path: bool) -> bool:
    """Is this word one more value of a list flag, or the model's path?"""
    if word.startswith("-"):
        return False
    takes_assignments = re.match(r"[^(]*=", first_value)
    if takes_assignments:
        return "=" in word and not os.path.exists(word)
    return have_path or not _is_a_path(word)


def _take_list(first_value: str, rest: list[str], have_path: bool) -> list[str]:
    """Take all the values of a list flag from the words that follow it."""
    values = [first_value]
    while rest:
        cut_by_the_shell = re.search(r"=[(\[].*,$", values[-1])  # x=[1, 2]
        if cut_by_the_shell:
            values[-1] += rest.pop(0)
        elif _is_another_value(rest[0], first_value, have_path):
            values.append(rest.pop(0))
        else:
            break
    return values


def _take_flag(
    defined: flags.FlagValues, word: str, rest: list[str], have_path: bool
) -> list[str]:
    """One flag, with its values taken from `rest`, as absl's words."""
    typed, equals, value = word.partition("=")
    name = typed.lstrip("-").replace("-", "_")
    if name not in defined:
        negated = re.sub("^no_?", "", name)
        if negated in defined and not equals:
            return [f"--no{negated}"]
        raise _unknown_flag(defined, typed, name)

    flag = defined[defined[name].name]  # the original, if this is an alias
    if not equals:
        value = _take_value(typed, flag.boolean, rest)
    values = [value]
    if isinstance(flag, flags.MultiFlag):
        values = _take_list(value, rest, have_path)
    return [f"--{flag.name}={value}" for value in values]


def to_absl(defined: flags.FlagValues, words: Sequence[str]) -> list[str]:
    """The command line as --name=value words, then `--`, then the paths."""
    rest = list(words)
    flag_words: list[str] = []
    paths: list[str] = []
    while rest:
        word = rest.pop(0)
        if word == "--":
            paths += rest
            break
        if word.startswith("-") and word != "-":
            flag_words += _take_flag(defined, word, rest, bool(paths))
        else:
            paths.append(word)
    return [*flag_words, "--", *paths]


def help_text(defined: flags.FlagValues, docstring: str) -> str:
    """A script's docstring, with its flags listed before the examples."""
    about, _, examples = docstring.partition("Examples:")
    about = about.partition("To copy it by hand")[0].rstrip()

    spellings: dict[str, list[str]] = defaultdict(list)
    for name in defined:
        dashes = "-" if len(name) == 1 else "--"
        spellings[defined[name].name].append(dashes + name)

    lines = [about, "", "Flags:"]
    for name, words in spellings.items():
        flag = defined[name]
        # absl adds these words to the help of every list flag.
        text = (flag.help or "").partition(";\n    repeat this option")[0]
        if flag.default and not flag.boolean:
            text += f" (default: {flag.default_as_str})"
        lines.append("  " + ", ".join(words))
        lines.append(textwrap.indent(textwrap.fill(text, 72), " " * 6))
    lines.append("  --flagfile FILE, --version, -h, --help")
    return "\n".join([*lines, "", "Examples:" + examples.rstrip()])
