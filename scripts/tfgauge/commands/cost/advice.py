"""The steps that would make a graph faster, each with its likely gain.

There is no advice where neither can be named.
"""

from tfgauge.base import machine
from tfgauge.base.errors import how_many
from tfgauge.base.tensor_types import STRING
from tfgauge.commands.cost.cost_findings import TO_TFLITE, best_known_us
from tfgauge.commands.cost.prediction import Prediction
from tfgauge.core.result_keys import DtypeCost, OpCost, Win
from tfgauge.graph.converting import writing
from tfgauge.graph.job import GraphJob
from tfgauge.graph.training import phases
from tfgauge.readers.protos import op_types

_TO_FLOAT32 = "use float32 on this CPU"
# Shares of the time.
_NOTABLE = 0.2
_MOST_TO_PROMISE = 0.8  # TFLite has overhead too

_FUSED_INTO_A_PRODUCT = op_types.any_of(r"BiasAdd Relu6? _?FusedBatchNorm\w*")
_PARTS_OF_A_BATCH_NORM = ("Mul", "AddV2", "Sub")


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
        if cost["predicted_us"] - cost["as_float32_us"] > _NOTABLE * whole
    }


def _win(ops: list[OpCost], time_us: float, gain_us: float, step: str) -> Win:
    slowest = max(ops, key=best_known_us)
    return {
        "name": how_many(len(ops), "node"),
        "type": slowest["type"],
        "bound": slowest["bound"],
        "time_us": time_us,
        "gain_us": gain_us,
        "advice": step,
    }


def _by_float32(ops: list[OpCost], predicted: Prediction) -> list[Win]:
    wins = []
    for dtype, cost in slow_dtypes(predicted).items():
        own = [
            op for op in ops if predicted.estimates[op["name"]].dtype == dtype
        ]
        gain_us = cost["predicted_us"] - cost["as_float32_us"]
        wins.append(_win(own, cost["predicted_us"], gain_us, _TO_FLOAT32))
    return wins


def _tflite_avoids(op: OpCost) -> bool:
    """It starts an op at almost no cost, and folds a bias, a batch norm and a
    ReLU into the product before them. It is not assumed to have any faster
    kernel, though it often has."""
    if op_types.LAYER.fullmatch(op["type"]):
        return False
    if op["bound"] == "overhead" or _FUSED_INTO_A_PRODUCT.fullmatch(op["type"]):
        return True
    is_by_channel = any(
        shape is not None and sum(size > 1 for size in shape) <= 1
        for shape in op["input_shapes"]
    )
    return op["type"] in _PARTS_OF_A_BATCH_NORM and is_by_channel


def _may_convert(job: GraphJob, predicted: Prediction) -> bool:
    trains = job.training or phases.weight_updates(job)
    if trains or job.stand_ins or machine.is_gpu(job.device):
        return False
    dtypes = {estimate.dtype for estimate in predicted.estimates.values()}
    takes_text = any(feed.dtype == STRING for feed in job.feeds)
    return (
        dtypes == {"float32"}
        and not takes_text
        and not writing.why_not_written(job)
    )


def _is_product_in_a_loop(op: OpCost) -> bool:
    return op["runs"] != 1 and bool(op_types.LAYER.fullmatch(op["type"]))


def by_tflite(ops: list[OpCost], latency_ms: float) -> list[Win]:
    """Where ops overlap, each is charged only its share of the latency, since
    TFLite can spread one op over the same cores. A loop's products are too
    small for that, so they are charged in full."""
    latency_us = 1000 * latency_ms
    scale = latency_us / max(latency_us, sum(map(best_known_us, ops)))
    kept_us = sum(
        best_known_us(op) * (1 if _is_product_in_a_loop(op) else scale)
        for op in ops
        if not _tflite_avoids(op)
    )
    share = min(_MOST_TO_PROMISE, 1 - kept_us / latency_us)
    if share < _NOTABLE:
        return []
    return [_win(ops, latency_us, share * latency_us, TO_TFLITE)]


def wins(
    job: GraphJob, ops: list[OpCost], predicted: Prediction, latency_ms: float
) -> list[Win]:
    """From a complete prediction of the calibrated estimator."""
    if ops and _may_convert(job, predicted):
        return by_tflite(ops, latency_ms)
    return _by_float32(ops, predicted)
