"""How a GraphDef names a node's inputs.

'a:1' is output 1 of node a, and 'a' is the same as 'a:0'. '^a' is a control
input: it waits for a, and takes no data from it.
"""

import re
from collections import Counter
from collections.abc import Iterable

CONTROL = -1  # the slot of a control input


def is_control(tensor: str) -> bool:
    return tensor.startswith("^")


def split_tensor(tensor: str) -> tuple[str, int]:
    """'a:10' as ('a', 10), 'a' as ('a', 0), and '^a' as ('a', CONTROL)."""
    if tensor.startswith("^"):
        return tensor[1:], CONTROL
    name, _, slot = tensor.rpartition(":")
    if name and slot.isdecimal():
        return name, int(slot)
    return tensor, 0


def tensor_name(node: str, slot: int) -> str:
    """The reverse of split_tensor()."""
    if slot == CONTROL:
        return "^" + node
    return f"{node}:{slot}" if slot else node


def canonical(tensor: str) -> str:
    """The one spelling under which a tensor is looked up: 'a', not 'a:0'."""
    if ":" not in tensor:
        return tensor
    return tensor_name(*split_tensor(tensor))


def node_of(tensor: str) -> str:
    if ":" not in tensor:
        return tensor.removeprefix("^")
    return split_tensor(tensor)[0]


class UniqueNames:
    """Gives out names that differ, and that do not look like a tensor's."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        wanted = wanted.replace(":", "_").lstrip("^") or "unnamed"
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


# Keras and TensorFlow both number a name that is used again: dense, dense_1.


def without_number(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def without_numbers(path: str) -> str:
    """In all of its scopes."""
    return re.sub(r"_\d+", "", path)
