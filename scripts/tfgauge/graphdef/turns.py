"""Find how many turns a loop takes, by bisection."""

import bisect
from collections.abc import Callable

_MOST_TURNS = 2**31 - 1


def first_false(goes_on_after: Callable[[int], bool | None]) -> int | None:
    """For a condition that stays false once it is. None is unknown."""
    at_first = goes_on_after(0)
    if at_first is False:
        return 0
    if at_first is None or goes_on_after(_MOST_TURNS) is not False:
        return None
    return bisect.bisect_left(
        range(_MOST_TURNS), True, key=lambda turns: not goes_on_after(turns)
    )
