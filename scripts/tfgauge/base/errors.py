"""The error that a user can mend, and the wording of its message."""

import difflib
import re
from collections.abc import Iterable


class UserError(ValueError):
    """Bad usage or bad input: a few lines, no traceback, exit status 2."""


def some(names: Iterable[str], most: int = 5) -> str:
    """A list that stays short: 'a, b, c and 7 more'."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' with the nearest names, or nothing."""
    known = list(known)
    inside = [k for k in known if name.lower() in k.lower()]
    near = difflib.get_close_matches(name, known[:20_000], 3)
    found = list(dict.fromkeys(near + sorted(inside, key=len)))[:3]
    return f" Did you mean {' or '.join(found)}?" if found else ""


def gist(error: BaseException) -> str:
    """The line that matters in a long message from TensorFlow or Keras."""
    text = str(getattr(error, "message", error))
    text = re.sub(r"\x1b\[\d+m|\{\{function_node [^}]*\}\}", "", text)
    text = re.sub(r"'?\{\{node ([^}]*)\}\}(?: = .*?\)')?", r"\1", text)
    stack = ("Graph execution error", "Detected at node", "  ", "Node: ")
    lines = [s for s in text.splitlines() if s and not s.startswith(stack)]
    line = lines[0].strip() if lines else type(error).__name__
    return (line[:300] + "..." if len(line) > 300 else line).rstrip(".")
