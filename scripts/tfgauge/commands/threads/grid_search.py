"""Search a grid for the lowest cost, when each measurement is noisy.

First a coarse grid, then ever smaller steps around the best so far. Every
comparison is a race, in which clear losers are not measured again. A look is
one short measurement of a point.

Along a growing axis, such as the batch size, a large value makes even one look
slow. Such an axis is doubled from below, before the coarse grid of the others.
"""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

Point = tuple[int, ...]
Axis = Sequence[int]
Measure = Callable[[list[Point]], list[float]]  # one look at each, side by side

_MOST_COARSE_POINTS = 32
_MOST_LOOKS = 4
_CLEARLY_WORSE = 0.3  # in log cost after one look; it narrows with more looks
_STEPS = (2, 2**0.5, 2**0.25, 2**0.125)  # the factors between neighbours
_MOST_MOVES = 3  # at each step


def _race(
    points: list[Point], measure: Measure, has_time: Callable[[], bool]
) -> Point:
    """The best of these points. Each look drops at least the worse half."""
    log_costs = dict.fromkeys(points, 0.0)  # summed over the looks
    for look in range(1, _MOST_LOOKS + 1):
        if len(points) == 1 or (look > 1 and not has_time()):
            break
        for point, cost in zip(points, measure(points), strict=True):
            log_costs[point] += math.log(cost)
        ranked = sorted(points, key=lambda point: log_costs[point])
        limit = log_costs[ranked[0]] + _CLEARLY_WORSE * math.sqrt(look)
        better_half = ranked[: max(2, len(ranked) // 2)]
        points = [point for point in better_half if log_costs[point] <= limit]
    return points[0]


def _positive(value: int) -> float:
    """Distances are ratios, so 0 is taken to lie a step below 1."""
    return max(value, 0.5)


def _nearest(axis: Axis, wanted: float) -> int:
    return min(axis, key=lambda value: abs(math.log(_positive(value) / wanted)))


def _coarse_points(axes: Sequence[Axis]) -> list[Point]:
    """Powers of 4 along each axis, and its end."""
    coarse_axes = []
    for axis in axes:
        values = {_nearest(axis, 4**power) for power in range(7)}
        coarse_axes.append(sorted(values | {max(axis)}))
    points = list(itertools.product(*coarse_axes))
    random.Random(0).shuffle(points)  # any first few are spread over the grid
    return points[:_MOST_COARSE_POINTS]


def _grown(
    point: Point,
    index: int,
    axis: Axis,
    measure: Measure,
    has_time: Callable[[], bool],
) -> Point:
    """The best point that doubling one value finds, before it gets clearly
    worse."""
    log_costs: dict[Point, float] = {}
    while point not in log_costs and has_time():
        log_costs[point] = math.log(measure([point])[0])
        if log_costs[point] > min(log_costs.values()) + _CLEARLY_WORSE:
            break
        doubled = [value for value in axis if value >= 2 * point[index]]
        value = min(doubled, default=max(axis))
        point = (*point[:index], value, *point[index + 1 :])
    return min(log_costs, key=lambda each: log_costs[each], default=point)


def _neighbourhood(
    point: Point, axes: Sequence[Axis], step: float
) -> list[Point]:
    """The point, and its neighbours along one or two axes at a time."""
    points = [point]
    for directions in itertools.product((0, 1, -1), repeat=len(axes)):
        moved_axes = len(axes) - directions.count(0)
        if moved_axes in (1, 2):
            moves = zip(axes, point, directions, strict=True)
            neighbour = [
                _nearest(axis, _positive(value) * step**direction)
                for axis, value, direction in moves
            ]
            points.append(tuple(neighbour))
    return list(dict.fromkeys(points))


class Found(NamedTuple):
    best: Point
    is_cut_short: bool  # before even the coarse grid had been covered


def search(
    axes: Sequence[Axis],
    measure: Measure,
    has_time: Callable[[], bool],
    growing: Sequence[int] = (),
    start: Point = (),
) -> Found:
    """The best point that is found before has_time() turns false. `growing`
    has the positions of the growing axes, which come first, from `start`."""
    best = start
    for index in growing:
        if len(axes[index]) > 1:
            best = _grown(best, index, axes[index], measure, has_time)
    points = _coarse_points(
        [[best[i]] if i in growing else axis for i, axis in enumerate(axes)]
    )
    if growing and not has_time():
        return Found(best, is_cut_short=True)
    best = _race(points, measure, has_time)
    races = [set(points)]
    for step in _STEPS:
        for _ in range(_MOST_MOVES):
            points = _neighbourhood(best, axes, step)
            if not has_time() or any(race.issuperset(points) for race in races):
                break
            races.append(set(points))
            best = _race(points, measure, has_time)
    return Found(best, is_cut_short=False)
