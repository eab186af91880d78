"""What bounds a model, and where the most time can be won."""

from collections import defaultdict
from collections.abc import Container

from tfgauge.cost.prediction import Prediction
from tfgauge.results.cost_keys import DtypeCost, OpCost, OpTimes, Win

_ADVICE = {
    "compute": "fewer FLOPs, or a better shape",
    "memory": "fuse, or move fewer bytes",
    "overhead": "fewer, larger ops; a larger batch",
}
_MOST_WINS = 30
_NOTABLE_SHARE = 0.2  # of all the time, for a dtype to be blamed


def best_known_us(times: OpTimes) -> float:
    """The measured time, or else the predicted one."""
    measured = times["time_us"]
    return times["predicted_us"] if measured is None else measured


def time_by_bound(ops: list[OpCost]) -> dict[str, float]:
    """Shares of these ops' time, largest first."""
    by_bound: dict[str, float] = defaultdict(float)
    for op in ops:
        by_bound[op["bound"]] += best_known_us(op)
    whole = sum(by_bound.values())
    ranked = sorted(by_bound.items(), key=lambda item: -item[1])
    return {bound: us / whole for bound, us in ranked if us}


def slow_dtypes(predicted: Prediction) -> dict[str, DtypeCost]:
    """The dtypes that make the model notably slower than float32 would."""
    costs: dict[str, DtypeCost] = {}
    for estimate in predicted.estimates.values():
        cost = costs.setdefault(
            estimate.dtype, {"predicted_us": 0, "as_float32_us": 0}
        )
        cost["predicted_us"] += estimate.kernel
        cost["as_float32_us"] += estimate.kernel / (estimate.slowdown or 1)
    whole = sum(estimate.time for estimate in predicted.estimates.values())
    return {
        dtype: cost
        for dtype, cost in costs.items()
        if cost["predicted_us"] - cost["as_float32_us"] > _NOTABLE_SHARE * whole
    }


def ops_in_dtypes(predicted: Prediction, dtypes: Container[str]) -> set[str]:
    """The ops that one of these dtypes makes notably slower."""
    return {
        name
        for name, estimate in predicted.estimates.items()
        if estimate.dtype in dtypes and (estimate.slowdown or 1) > 1.5
    }


def _win(ops: list[OpCost], scale: float, slow_ops: Container[str]) -> Win:
    now_us = scale * sum(best_known_us(op) for op in ops)
    best_us = sum(op["compute_us"] for op in ops)
    first = ops[0]
    advice = _ADVICE[first["bound"]]
    if first["name"] in slow_ops:
        advice = "use float32 on this CPU"
    return {
        "name": first["name"] if len(ops) == 1 else f"{len(ops)} nodes",
        "type": first["type"],
        "bound": first["bound"],
        "time_us": now_us,
        "gain_us": max(0, now_us - best_us),
        "advice": advice,
    }


def best_wins(
    ops: list[OpCost], latency_ms: float, slow_ops: Container[str]
) -> list[Win]:
    """Where the time is furthest above that of the arithmetic at the best rate.

    Ops that do little arithmetic count together, by type. Where ops overlap,
    each is charged only its share of the latency.
    """
    whole_us = sum(best_known_us(op) for op in ops)
    scale = min(1, 1000 * latency_ms / whole_us) if whole_us else 1
    groups = defaultdict(list)
    for op in ops:
        own_name = op["name"] if op["bound"] == "compute" else None
        groups[op["type"], op["bound"], own_name].append(op)
    wins = [_win(group, scale, slow_ops) for group in groups.values()]
    return sorted(wins, key=lambda win: -win["gain_us"])[:_MOST_WINS]
