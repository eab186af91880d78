"""The keys of checkpoint_sizes's result."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from tfgauge.base.console import printable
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
    zero_share: NotRequired[float]
    damage: NotRequired[str]


class ScopeRow(TypedDict):
    name: str
    bytes: int
    tensors: int


class CheckedFile(TypedDict):
    path: str
    problems: list[str]
    not_checked: NotRequired[list[str]]  # tensors that cannot be decoded
    not_read: NotRequired[bool]  # the problem is no fault of the file's


class AttachmentRow(TypedDict):
    name: str
    role: str
    bytes: int


class TensorChange(TypedDict):
    name: str  # its key in the old file, unless it was added
    variable: NotRequired[str | None]
    new_name: NotRequired[str]  # if its key is another in the new file
    role: NotRequired[str]  # unless it is a weight
    # A tensor that was reshaped or retyped.
    old: NotRequired[list[int] | str]
    new: NotRequired[list[int] | str]
    # One whose values changed.
    max_abs: NotRequired[float | None]
    relative: NotRequired[float | None]
    non_finite: NotRequired[int]
    # One that could not be read.
    why: NotRequired[str]


class SavedCopy(TypedDict):
    """What --save_inference wrote."""

    path: str
    disk_bytes: int
    saved_bytes: int
    dropped: list[str]  # these three by key
    kept_in_doubt: list[str]
    kept_averages: list[str]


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
    attachments: NotRequired[list[AttachmentRow]]
    folder: NotRequired[str]  # these two if it has other checkpoints
    others_in_folder: NotRequired[int]
    zero_share: NotRequired[float | None]  # these two if the data was read
    weights_zero_share: NotRequired[float | None]
    saved: NotRequired[SavedCopy]
    tensors: list[TensorRow]
    scopes: NotRequired[list[ScopeRow]]
    checked: NotRequired[list[CheckedFile]]
    other: NotRequired[str]
    diff: NotRequired[dict[str, list[TensorChange]]]  # by kind of change


class CheckpointRow(TypedDict):
    """With --all. If it cannot be opened, only its size on disk is known."""

    path: str
    step: int | None
    tensor_count: int | None
    disk_bytes: int | None
    bytes_by_role: dict[str, int]
    inference_bytes: int | None
    is_damaged: bool
    # If its data was read, or could not be.
    problems: NotRequired[list[str]]
    broken: NotRequired[list[str]]  # the tensors that have those
    not_checked: NotRequired[list[str]]
    not_read: NotRequired[bool]  # the problem is no fault of the file's
    # With statistics.
    weight_norm: NotRequired[float | None]
    moved: NotRequired[float | None]  # from the checkpoint before it
    moved_relative: NotRequired[float | None]  # to that one's norm
    zero_share: NotRequired[float | None]  # of its weights


class RunResult(Result):
    """With --all."""

    checkpoints: list[CheckpointRow]
    is_filtered: NotRequired[bool]  # checks and statistics are of some tensors
    bytes_by_role: dict[str, int]
    total_bytes: int  # of the checkpoints
    disk_bytes: int  # of the folder


def has_failed(checked: CheckedFile | CheckpointRow) -> bool:
    """One that could not be read is neither clean nor failed."""
    return bool(checked.get("problems")) and not checked.get("not_read")


def title_of(row: TensorRow | TensorChange) -> str:
    """A tensor as a report names it. A Keras file's keys say nothing more than
    the user's names; a TF2 checkpoint's do."""
    variable = row.get("variable")
    if not variable:
        return printable(row["name"])
    if "/.ATTRIBUTES/" in row["name"]:
        return printable(f"{row['name']} ({variable})")
    return printable(variable)
