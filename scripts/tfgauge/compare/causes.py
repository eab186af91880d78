"""Which layers or tensors changed, although Keras numbers them anew."""

from __future__ import annotations

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict, cast

from tfgauge.compare.figures import COUNTS, Component

if TYPE_CHECKING:
    from typing_extensions import NotRequired

Pair = tuple[
    Component | None, Component | None
]  # old and new; None where one lacks it

_NUMBERING = re.compile(r"(?:[_-]\d+)+(?=[/:]|$)")
_MANY_PARTS = 2000  # above this, difflib uses its faster heuristic


class Cause(TypedDict):
    name: str
    old_name: str | None
    kind: str  # added, removed or changed
    # By how much, for the metrics that these parts have.
    macs: NotRequired[int]
    flops: NotRequired[int]
    params: NotRequired[int]
    nonzero_macs: NotRequired[int]
    nonzero_params: NotRequired[int]
    bytes: NotRequired[int]


def _order_made(part: Component) -> list[list[int]]:
    """A sort key for dense, dense_1, ..., dense_10, in each scope."""
    numbers = []
    for scope in part.name.split("/"):
        numbering = _NUMBERING.search(scope)
        digits = re.findall(r"\d+", numbering[0]) if numbering else []
        numbers.append([int(number) for number in digits])
    return numbers


def _by_bare_name(
    parts: list[Component], without_model: bool = False
) -> dict[str, list[Component]]:
    groups = defaultdict(list)
    for part in sorted(parts, key=_order_made):
        name = part.name.split("/", 1)[-1] if without_model else part.name
        groups[_NUMBERING.sub("", name)].append(part)
    return groups


def _align(old: list[Component], new: list[Component]) -> Iterator[Pair]:
    """Parts with the same figures are aligned first, and the rest in order."""
    if len(old) == len(new):
        yield from zip(old, new, strict=True)
        return
    matcher = difflib.SequenceMatcher(
        a=[tuple(part.amounts.values()) for part in old],
        b=[tuple(part.amounts.values()) for part in new],
        autojunk=len(old) > _MANY_PARTS,
    )
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from itertools.zip_longest(
            old[old_start:old_end], new[new_start:new_end]
        )


def pair_up(old: list[Component], new: list[Component]) -> Iterator[Pair]:
    """Pair the parts whose names differ only by their numbers, or by the
    model's own scope, which an export's names have and a Keras file's lack."""
    choices = [
        (_by_bare_name(old), _by_bare_name(new)),
        (_by_bare_name(old, without_model=True), _by_bare_name(new)),
        (_by_bare_name(old), _by_bare_name(new, without_model=True)),
    ]
    old_groups, new_groups = max(
        choices, key=lambda both: len(both[0].keys() & both[1].keys())
    )
    for name in old_groups | new_groups:
        yield from _align(old_groups.get(name, []), new_groups.get(name, []))


def _cause(old: Component | None, new: Component | None) -> Cause:
    named = new or old
    assert named is not None
    kind = "changed"
    if old is None:
        kind = "added"
    elif new is None:
        kind = "removed"
    cause: dict[str, object] = {
        "name": named.name,
        "old_name": old.name if old else None,
        "kind": kind,
    }
    for metric in named.amounts:
        before = old.amounts[metric] if old else 0
        after = new.amounts[metric] if new else 0
        cause[metric] = after - before
    return cast(Cause, cause)


def changes_of(cause: Cause) -> dict[str, int]:
    """By metric."""
    return {
        key: cast(int, value) for key, value in cause.items() if key in COUNTS
    }


def _with_metrics_of(
    others: list[Component], parts: list[Component]
) -> list[Component]:
    """One result may have non-zero counts, and the other not."""
    if not others:
        return parts
    shared = others[0].amounts.keys()
    return [
        Component(name, {key: amounts[key] for key in amounts if key in shared})
        for name, amounts in parts
    ]


def find_causes(old: list[Component], new: list[Component]) -> list[Cause]:
    """The parts that differ, largest change first."""

    def sizes(cause: Cause) -> list[int]:
        return [abs(change) for change in changes_of(cause).values()]

    pairs = pair_up(_with_metrics_of(new, old), _with_metrics_of(old, new))
    causes = [_cause(*pair) for pair in pairs]
    changed = [cause for cause in causes if any(sizes(cause))]
    return sorted(changed, key=sizes, reverse=True)
