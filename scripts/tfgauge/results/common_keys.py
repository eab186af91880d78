"""The keys that the results of several tools share. docs/json.md has them all.

Keys may be added, but none may change its meaning: people keep their results.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypedDict

from tfgauge import __version__
from tfgauge.base import devices, machine
from tfgauge.base.machine import Machine
from tfgauge.base.shapes import Shape
from tfgauge.base.statistics import Summary

if TYPE_CHECKING:
    from typing_extensions import NotRequired

FORMAT_VERSION = 1


class Result(TypedDict):
    """What every result holds."""

    tool: str
    format_version: int
    tfgauge_version: str
    model: str
    machine: Machine
    warnings: list[str]


class StandInEntry(TypedDict):
    """A layer whose work is not seen. Any time or memory figure is partial."""

    name: str
    type: str
    reason: str
    assumption: str  # about its output
    shape_is_guessed: bool  # so later layers' counts may be too high or low


class Training(TypedDict):
    """What a training step is made of."""

    loss: str
    optimizer: str
    training_mode: bool  # of dropout and batch norm


def optimizer_name(training: Training) -> str:
    """Without the remark on where it came from."""
    return training["optimizer"].partition(" (")[0]


class Computation(TypedDict):
    """What was computed, in the result of a tool that loads a graph."""

    model_format: str
    weights: str
    inputs: dict[str, Shape]
    input_values: dict[str, str]
    outputs: list[str]
    stand_ins: NotRequired[list[StandInEntry]]
    training: NotRequired[Training]
    runtime: NotRequired[str]  # the interpreter, if one ran a TFLite model


class RunSettings(TypedDict):
    """In the result of a tool that runs its graph in one way only."""

    batch_size: int
    threads: list[int]  # inter-op, intra-op


class Timing(Summary):
    """A latency in ms, with the samples behind it."""

    samples_ms: list[float]
    probe_ms: list[float]  # the time of a fixed product, after each sample


def new_result(
    tool: str, model: str, warnings: Iterable[str], device: str = devices.CPU
) -> Result:
    return {
        "tool": tool,
        "format_version": FORMAT_VERSION,
        "tfgauge_version": __version__,
        "model": model,
        "machine": machine.describe(device),
        "warnings": list(dict.fromkeys(warnings)),
    }
