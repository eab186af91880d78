"""What to compute: as a program or a script writes it, and parsed."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from tfgauge.base.tensor_types import Array, Shape


@dataclasses.dataclass
class Request:
    """What to compute, and how. Its fields mirror the shared flags."""

    path: str = ""
    weights: str | None = None
    feeds: list[str] = field(default_factory=list)  # NAME=SHAPE or NAME=@FILE
    values: list[str] = field(default_factory=list)  # NAME=VALUE
    outputs: list[str] = field(default_factory=list)
    batch_size: int | None = None
    signature: str | None = None
    tags: list[str] | None = None
    op_libraries: list[str] = field(default_factory=list)
    allow_side_effects: bool = False
    inter_op_threads: int = 0
    intra_op_threads: int = 0
    seed: int = 0
    timeout: float = 120
    cpu_only: bool = False

    # The flags for Keras models.
    imports: list[str] = field(default_factory=list)
    allow_code: bool = False
    layer_outputs: list[str] = field(default_factory=list)  # NAME=SHAPE

    # What if the Keras model were otherwise?
    dtype_policy: str | None = None
    lora: int | None = None  # the rank of the adapters that alone are trained
    decode: int | None = None  # one generated token, after a context this long

    train: bool = False  # a training step, and not only the outputs
    optimizer: Any = None  # a name, or from Python a Keras optimizer


class Purpose(enum.Enum):
    """What a job is for. Each but the first has one or two things to say."""

    COUNTING = enum.auto()
    # What the model hands to XLA stays compiled, so no trace can see into it.
    LATENCY = enum.auto()
    # Likewise, and made-up floats are 1, as the original benchmark had them.
    SERVING = enum.auto()
    # Loops and branches stay whole, as converters and compilers want them.
    CONVERTING = enum.auto()
    # With no outputs named, a graph's train op is taken, as the original did.
    COST_ANALYSIS = enum.auto()
    # With no outputs to go by, every node is taken. Nothing will run.
    VIEWS = enum.auto()


@dataclasses.dataclass
class Example:
    """An input as Python gives it: a shape, a TensorSpec or an array."""

    name: str
    is_named: bool  # by the caller; or else it is positional
    shape: Shape
    dtype: str | None = None
    value: Array | None = None


@dataclasses.dataclass(frozen=True)
class ParsedRequest:
    """A Request as the code below common.py reads it."""

    request: Request  # that it was parsed from
    purpose: Purpose
    path: str
    weights: str | None
    shapes: Mapping[str, str]  # of -i: a shape or @FILE, by name
    values: Mapping[str, str]  # of --set
    outputs: tuple[str, ...]
    batch_size: int | None
    signature: str | None
    tags: tuple[str, ...] | None
    op_libraries: tuple[str, ...]
    allow_side_effects: bool
    inter_op_threads: int
    intra_op_threads: int
    seed: int
    timeout: float
    cpu_only: bool
    imports: tuple[str, ...]
    allow_code: bool
    layer_outputs: Mapping[str, str]
    dtype_policy: str | None
    lora: int | None
    decode: int | None
    train: bool
    optimizer: Any

    # What only one of the tools can ask for.
    examples: tuple[Example, ...] = ()  # the inputs of a call from Python
    targets: tuple[Any, ...] = ()  # the labels and sample weights of a batch
    dataset: Any = None  # that those and the examples are the first batch of
    run_meta: Any = None  # a recorded run, to look at in place of a new one
    is_for_several: bool = False  # models, so a flag may be for another one
    cpu_devices: int = 1

    @property
    def must_be_runnable(self) -> bool:
        """A whole graph or a recorded run is only looked at, so it may have
        unknown ops, and inputs that can't be made up."""
        return self.purpose is not Purpose.VIEWS and self.run_meta is None

    @property
    def what_ifs(self) -> dict[str, str | int]:
        """Those that are asked, by their flags."""
        every = {
            "--dtype_policy": self.dtype_policy,
            "--lora": self.lora,
            "--decode": self.decode,
        }
        return {flag: value for flag, value in every.items() if value}

    def flags_used(self) -> list[str]:
        """Of those that some format cannot honour."""
        settings = {
            "--model": self.weights,
            "-o": self.outputs,
            "--tags": self.tags,
            "--train": self.train,
            "--op_library": self.op_libraries,
            "--import": self.imports,
            "--allow_code": self.allow_code,
            "--layer_output": self.layer_outputs,
            **self.what_ifs,
            "--inter_op_threads": self.inter_op_threads,
            "--run_meta": self.run_meta is not None,
        }
        return [flag for flag, value in settings.items() if value]
