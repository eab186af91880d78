"""Find a loop's number of iterations, by bisection."""

import bisect
from collections.abc import Callable

_MOST_ITERATIONS = 2**31 - 1


def first_false(goes_on_after: Callable[[int], bool | None]) -> int | None:
    """The number of iterations after which a loop's condition is first false.

    The condition must stay false from then on. None means unknown, both from
    `goes_on_after` and as the result.
    """
    at_first = goes_on_after(0)
    if at_first is False:
        return 0
    if at_first is None or goes_on_after(_MOST_ITERATIONS) is not False:
        return None
    return bisect.bisect_left(
        range(_MOST_ITERATIONS),
        True,
        key=lambda iterations: not goes_on_after(iterations),
    )
