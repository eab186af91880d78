"""Search a grid of settings for the lowest cost, when each look is noisy.

First a coarse grid, then ever smaller steps around the best so far. Every
comparison is a race, in which clear losers are not measured again.
"""

import itertools
import math
import random
from collections.abc import Callable, Sequence

Point = tuple[int, ...]
Measure = Callable[[list[Point]], list[float]]  # one look at each, side by side
COARSE_POINTS = 32
CLEARLY_WORSE = 0.3  # in log cost after one look; it narrows with more looks


def race(
    points: list[Point],
    measure: Measure,
    go_on: Callable[[], bool],
    looks: int = 4,
) -> Point:
    """The best of these points."""
    totals = dict.fromkeys(points, 0.0)
    for look in range(1, looks + 1):
        if len(totals) == 1 or (look > 1 and not go_on()):
            break
        for point, cost in zip(totals, measure(list(totals)), strict=True):
            totals[point] += math.log(cost)
        ranked = sorted(totals, key=totals.__getitem__)
        limit = totals[ranked[0]] + CLEARLY_WORSE * math.sqrt(look)
        kept = ranked[: max(2, len(ranked) // 2)]
        totals = {
            point: totals[point] for point in kept if totals[point] <= limit
        }
    return next(iter(totals))


def _nearest(axis: Sequence[int], wanted: float) -> int:
    return min(axis, key=lambda value: abs(math.log(max(value, 0.5) / wanted)))


def _around(
    point: Point, axes: Sequence[Sequence[int]], step: float
) -> list[Point]:
    """The point, and its neighbours along one or two axes at a time."""
    found = [point]
    for signs in itertools.product((0, 1, -1), repeat=len(axes)):
        if 0 < sum(map(abs, signs)) <= 2:
            moved = zip(axes, point, signs, strict=True)
            found.append(
                tuple(_nearest(a, max(v, 0.5) * step**s) for a, v, s in moved)
            )
    return list(dict.fromkeys(found))


def search(
    axes: Sequence[Sequence[int]], measure: Measure, go_on: Callable[[], bool]
) -> Point:
    """The best point that is found before go_on() turns false."""
    ladders = [
        sorted({max(axis), *(_nearest(axis, 4**n) for n in range(7))})
        for axis in axes
    ]
    coarse = list(itertools.product(*ladders))
    random.Random(0).shuffle(coarse)  # any first few are spread over the grid
    best = race(coarse[:COARSE_POINTS], measure, go_on)
    raced = [set(coarse[:COARSE_POINTS])]
    for step in 2, 2**0.5, 2**0.25, 2**0.125:
        for _ in range(3):
            points = _around(best, axes, step)
            if not go_on() or any(old.issuperset(points) for old in raced):
                break
            raced.append(set(points))
            best = race(points, measure, go_on)
    return best
