"""Which figures of a result are complete. Any other is only a lower bound.

The text, --strict, the Python result, the tables, the gate and the page all
read it from here.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Completeness(NamedTuple):
    macs: bool  # and FLOPs
    params: bool
    time: bool  # as measured
    prediction: bool
    memory: bool
    # A stand-in's shape was guessed, so the counts may be too high as well.
    rests_on_a_guess: bool

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> "Completeness":
        """Of any tool's result. A figure that it lacks is complete."""
        stand_ins = result.get("stand_ins", [])
        return cls(
            macs=not result.get("uncounted"),
            params=not result.get("params_partial"),
            time=not stand_ins,
            prediction=not result.get("partial"),
            memory=not result.get("unsized") and not stand_ins,
            rests_on_a_guess=any(
                layer["shape_is_guessed"] for layer in stand_ins
            ),
        )

    @property
    def counts(self) -> bool:
        return self.macs and self.params

    @property
    def work(self) -> bool:
        """All but the params."""
        return self.macs and self.time and self.prediction and self.memory
