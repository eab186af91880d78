"""The keys of checkpoint_sizes's result."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.results.common_keys import Result

if TYPE_CHECKING:
    from typing_extensions import NotRequired


class TensorStats(TypedDict):
    """The first four are of the finite values, and None if there are none."""

    min: float | None
    mean: float | None
    max: float | None
    std: float | None
    nan: int
    inf: int
    zeros: int


class TensorRow(TypedDict):
    name: str
    variable: str | None
    dtype: str
    shape: list[int]
    bytes: int
    role: str
    stats: NotRequired[TensorStats | None]  # if the data was read
    damage: NotRequired[str]


class ScopeRow(TypedDict):
    name: str
    bytes: int
    tensors: int


class CheckedFile(TypedDict):
    path: str
    problems: list[str]


class TensorChange(TypedDict):
    name: str
    # A tensor that was reshaped or retyped.
    old: NotRequired[list[int] | str]
    new: NotRequired[list[int] | str]
    # One whose values changed.
    max_abs: NotRequired[float | None]
    relative: NotRequired[float | None]
    non_finite: NotRequired[int]
    # One that could not be read.
    why: NotRequired[str]


class SizesResult(Result):
    model_format: str
    tensor_count: int
    total_bytes: int
    disk_bytes: int | None
    inference_bytes: int
    roles_from: str
    bytes_by_role: dict[str, int]
    bytes_by_dtype: dict[str, int]
    overhead_by_kind: NotRequired[dict[str, int]]
    tensors: list[TensorRow]
    scopes: NotRequired[list[ScopeRow]]
    checked: NotRequired[list[CheckedFile]]
    other: NotRequired[str]
    diff: NotRequired[dict[str, list[TensorChange]]]  # by kind of change
