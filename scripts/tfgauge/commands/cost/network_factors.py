"""How much longer kernels take inside a network, from small whole ones.

A kernel is timed alone on constants, again and again. In a network its weights
are variables, for which oneDNN has slower kernels; its data is in other caches;
and the pool's threads may be asleep, or busy with another branch. How much each
of these matters depends on the machine. So a few factors are fitted, by which
the predictions for these networks come closest to their times.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfgauge.base.tensor_types import Array
from tfgauge.commands.cost.device_files import InNetworks
from tfgauge.commands.cost.prediction import KernelsAlone

_FITTED = (
    *("convolutions", "frozen_convolutions", "products"),
    *("others", "loops", "waking"),
)
# Small networks branch too little to show this. It is from large ones.
_BESIDE = {"beside": 1.5}
_PULL = 0.15  # towards a factor of 1, against the error of one network
_STEPS = 12
_NUDGE = 0.05  # of a factor's logarithm, for the slope


class Timed(NamedTuple):
    network: KernelsAlone
    latency_ms: float


def fit(timed: Sequence[Timed]) -> InNetworks:
    """By Gauss-Newton steps, with the errors and the factors as logarithms."""
    import numpy as np

    def as_factors(logs: Array) -> InNetworks:
        return dict(zip(_FITTED, map(math.exp, logs), strict=True)) | _BESIDE

    def errors(logs: Array) -> Array:
        factors = as_factors(logs)
        ratios = [
            network.in_a_network(factors).latency_ms / latency_ms
            for network, latency_ms in timed
        ]
        return np.concatenate([np.log(ratios), _PULL * logs])

    logs = np.zeros(len(_FITTED))
    for _ in range(_STEPS):
        now = errors(logs)
        nudges = _NUDGE * np.eye(len(logs))
        slopes = [(errors(logs + nudge) - now) / _NUDGE for nudge in nudges]
        step, *_ = np.linalg.lstsq(np.transpose(slopes), -now, rcond=None)
        logs += step.clip(-1, 1)
    return {name: round(value, 3) for name, value in as_factors(logs).items()}
