"""Pair the layers of two models, although Keras numbers them anew."""

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]
_NUMBER = re.compile(r"(?:[_-]\d+)+(?=[/:]|$)")


def _order(row: Row) -> list[list[int]]:
    """dense, dense_1, ..., dense_10: the order in which they were made."""
    endings = (_NUMBER.search(part) for part in row["name"].split("/"))
    return [
        [int(n) for n in re.findall(r"\d+", e[0])] if e else [] for e in endings
    ]


def pair(
    old: list[Row], new: list[Row], keys: list[str]
) -> Iterator[tuple[Row, Row]]:
    """(old row, new row) for each layer; {} on the side that lacks it.

    Among rows whose names differ only by numbers, those with the same
    figures are aligned first, and the rest are paired in order.
    """
    groups: dict[str, tuple[list[Row], list[Row]]] = defaultdict(
        lambda: ([], [])
    )
    for side, rows in enumerate((old, new)):
        for row in sorted(rows, key=_order):
            groups[_NUMBER.sub("", row["name"])][side].append(row)
    for a, b in groups.values():
        if len(a) == len(b):
            yield from zip(a, b, strict=True)
            continue
        x, y = (
            [tuple(row.get(key) for key in keys) for row in side]
            for side in (a, b)
        )
        for _, i, j, k, m in difflib.SequenceMatcher(
            None, x, y, len(a) > 2000
        ).get_opcodes():
            yield from itertools.zip_longest(a[i:j], b[k:m], fillvalue={})
