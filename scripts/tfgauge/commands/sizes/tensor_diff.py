"""Pair the tensors of two checkpoints, and say how each has changed."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from tfgauge.base import tensor_types
from tfgauge.base.errors import Damaged
from tfgauge.base.tensor_types import Array
from tfgauge.commands.sizes.listing import KERAS_FORMATS
from tfgauge.core.result_keys import TensorChange
from tfgauge.readers.checkpoints.store import Store, Tensor
from tfgauge.readers.protos.nodes import without_numbers

# Which tensor of one checkpoint is which of another.
#
# A key with a number may be only a place in a list, which an inserted layer
# shifts: layers/dense_1/vars/0, optimizer/vars/7. There, the variable's own
# name says more. But Keras numbers its default names anew for each model that
# it builds.

Pair = tuple[Tensor | None, Tensor | None]  # None where one lacks it

_PLACE = re.compile(r"(^|/)(\d+|layer(_with_weights)?-\d+)(/|$)")
_NUMBERED_MODEL = re.compile(r"^(sequential|functional|model)_\d+(?=/.*/)")


def _name_of(tensor: Tensor) -> str:
    return _NUMBERED_MODEL.sub(r"\1", tensor.label)


def _by_label(store: Store) -> dict[str, Tensor]:
    """The tensors that have a unique label, and only a position for a key."""
    uses = Counter(map(_name_of, store.tensors.values()))
    is_of_keras = store.format in KERAS_FORMATS
    return {
        _name_of(tensor): tensor
        for tensor in store.tensors.values()
        if tensor.label
        and uses[_name_of(tensor)] == 1
        and (is_of_keras or _PLACE.search(tensor.name))
        and not _is_only_numbered(tensor)
    }


def _is_only_numbered(tensor: Tensor) -> bool:
    """A slot whose variable is not known."""
    if not tensor.optimizer:
        return False
    return bool(re.fullmatch(r"[^/]+/\d+", tensor.label))


def _shapes(store: Store) -> dict[str, tuple[int, ...]]:
    return {key: tensor.shape for key, tensor in store.tensors.items()}


def _partners(old: Store, new: Store) -> dict[str, str]:
    """The new key for each old key that has one."""
    old_labels = _by_label(old)
    new_labels = _by_label(new)
    is_renamed = old_labels.keys() != new_labels.keys()
    has_same_layout = _shapes(old) == _shapes(new)
    if is_renamed and has_same_layout:  # the same model, built again
        return {key: key for key in old.tensors}
    partners = {
        tensor.name: new_labels[label].name
        for label, tensor in old_labels.items()
        if label in new_labels
    }
    left = new.tensors.keys() - partners.values()
    for key in (old.tensors.keys() & left) - partners.keys():
        before = _name_of(old.tensors[key])
        after = _name_of(new.tensors[key])
        are_named = before in old_labels and after in new_labels
        are_alike = without_numbers(before) == without_numbers(after)
        if not are_named or are_alike:
            partners[key] = key
    return partners


def pair_up(
    old: Store, new: Store, old_keys: list[str], new_keys: list[str]
) -> list[Pair]:
    """The pairs that have one of these tensors."""
    partners = _partners(old, new)
    origins = {after: before for before, after in partners.items()}
    key_pairs: list[tuple[str | None, str | None]] = []
    key_pairs += [(key, partners.get(key)) for key in old_keys]
    key_pairs += [(origins.get(key), key) for key in new_keys]
    pairs = []
    for old_key, new_key in dict.fromkeys(key_pairs):
        before = None if old_key is None else old.tensors[old_key]
        after = None if new_key is None else new.tensors[new_key]
        pairs.append((before, after))
    return pairs


# What became of each tensor between two files.

_KINDS = "added removed reshaped retyped changed unchanged unread".split()


def _aligned(
    old_pieces: Iterator[Array], new_pieces: Iterator[Array]
) -> Iterator[tuple[Array, Array]]:
    """Two streams of pieces, cut again at the same places."""
    import numpy as np

    new: Array = np.empty(0)
    for old in old_pieces:
        while old.size:
            if not new.size:
                new = next(new_pieces)
            size = min(old.size, new.size)
            yield old[:size], new[:size]
            old = old[size:]
            new = new[size:]
    next(new_pieces, None)  # its checksum is verified at its end


@dataclasses.dataclass
class Movement:
    """How far a tensor's numbers moved, over the pieces seen so far."""

    is_same: bool = True  # bit for bit
    old_norm: float = 0.0
    step_norm: float = 0.0
    largest_step: float = 0.0
    non_finite: int = 0  # elements that became, or ceased to be, NaN or Inf

    def add(self, old: Array, new: Array) -> None:
        import numpy as np

        is_complex = "c" in (old.dtype.kind, new.dtype.kind)
        wide_type = np.complex128 if is_complex else np.float64
        wide_old = old.astype(wide_type)
        was_finite = np.isfinite(wide_old)
        norm = np.linalg.norm(wide_old[was_finite])
        self.old_norm = math.hypot(self.old_norm, norm)
        is_one_dtype = old.dtype == new.dtype
        if is_one_dtype and old.tobytes() == new.tobytes():
            return

        self.is_same = False
        wide_new = new.astype(wide_type)
        flipped = was_finite != np.isfinite(wide_new)
        self.non_finite += int(np.count_nonzero(flipped))
        if is_one_dtype and old.dtype.kind in "iu":
            # A float64 would lose the last digits of large integers.
            gaps = np.maximum(old, new) - np.minimum(old, new)
            steps = gaps.view(f"u{old.itemsize}")
        else:
            steps = np.abs(wide_new - wide_old)
        steps = steps[np.isfinite(steps)].astype(np.float64)
        self.largest_step = max(self.largest_step, float(steps.max(initial=0)))
        self.step_norm = math.hypot(self.step_norm, np.linalg.norm(steps))


def movement(old: Store, new: Store, before: Tensor, after: Tensor) -> Movement:
    """Of two tensors of numbers that have one shape."""
    import numpy as np

    moved = Movement()
    with np.errstate(all="ignore"):
        for pair in _aligned(old.pieces(before.name), new.pieces(after.name)):
            moved.add(*pair)
    return moved


def _change_of_values(
    old: Store, new: Store, before: Tensor, after: Tensor
) -> TensorChange | None:
    """How far a tensor moved; None if it is the same, bit for bit."""
    import numpy as np

    change = _entry(before, after)
    change["max_abs"] = None
    change["relative"] = None
    if before.dtype not in tensor_types.NUMERIC:
        is_same = np.array_equal(old.array(before.name), new.array(after.name))
        return None if is_same else change

    moved = movement(old, new, before, after)
    if moved.is_same:
        return None
    change["max_abs"] = moved.largest_step
    if moved.old_norm:
        change["relative"] = moved.step_norm / moved.old_norm
    if moved.non_finite:
        change["non_finite"] = moved.non_finite
    return change


def _entry(tensor: Tensor, partner: Tensor | None = None) -> TensorChange:
    entry: TensorChange = {"name": tensor.name}
    if tensor.label:
        entry["variable"] = tensor.label
    if tensor.role != "weights":
        entry["role"] = tensor.role
    if partner and partner.name != tensor.name:
        entry["new_name"] = partner.name
    return entry


def _changes(
    old: Store, new: Store, before: Tensor, after: Tensor
) -> Iterator[tuple[str, TensorChange]]:
    """The changes of a tensor that both have, each with its kind."""
    entry = _entry(before, after)
    if before.shape != after.shape:
        yield (
            "reshaped",
            {**entry, "old": list(before.shape), "new": list(after.shape)},
        )
    if before.dtype != after.dtype:
        yield "retyped", {**entry, "old": before.dtype, "new": after.dtype}
    if before.shape != after.shape or before.dtype != after.dtype:
        return
    try:
        change = _change_of_values(old, new, before, after)
    except Damaged as error:
        yield "unread", {**entry, "why": str(error)}
        return
    if change:
        yield "changed", change
    else:
        yield "unchanged", entry


def diff(
    old: Store, new: Store, pairs: Iterable[Pair]
) -> dict[str, list[TensorChange]]:
    """The changes of these tensors, by kind."""
    by_kind: dict[str, list[TensorChange]] = {kind: [] for kind in _KINDS}
    for before, after in pairs:
        if before and after:
            for kind, change in _changes(old, new, before, after):
                by_kind[kind].append(change)
        elif before:
            by_kind["removed"].append(_entry(before))
        elif after:
            by_kind["added"].append(_entry(after))
    return by_kind
