"""Errors for bad usage or bad input, and helpers to word their messages."""

import re
from collections.abc import Iterable

_LONGEST_LINE = 300
_MOST_NAMES_COMPARED = 20_000  # difflib is slow


class UserError(ValueError):
    """Bad usage or bad input: a few lines, no traceback, exit status 2.

    It reads as its cause, and then its advice on a line of its own.
    """

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause, advice)
        self.cause = cause
        self.advice = advice

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.cause, self.advice]))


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
