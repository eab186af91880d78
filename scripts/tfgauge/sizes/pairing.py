"""Which tensor of one checkpoint is which of another.

A key with a number may be only a place in a list, which an inserted layer
shifts: layers/dense_1/vars/0, optimizer/vars/7. There, the variable's own name
says more. But Keras numbers its default names anew for each model that it
builds.
"""

import re
from collections import Counter

from tfgauge.checkpoints.store import Store, Tensor
from tfgauge.graphdef.names import without_numbers
from tfgauge.sizes.listing import KERAS_FORMATS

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
