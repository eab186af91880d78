"""Which tensors inference can surely do without.

A role is only a good guess. Nothing is dropped unless the file's structure
shows it to be training state, or, where a file has only names, it has both an
optimizer's suffix and its variable's shape, and no graph says otherwise.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from tfgauge.base.data_types import NUMERIC, Array
from tfgauge.base.errors import Damaged, UserError
from tfgauge.checkpoints import keras_config, roles, structured_roles
from tfgauge.checkpoints.keras_config import Settings
from tfgauge.checkpoints.keras_shards import group_names, hdf5_files
from tfgauge.checkpoints.store import OTHER_SLOT, Store, Tensor

_KERAS_OPTIMIZER = re.compile(
    r"(n?adam(w|ax)?|ada(delta|factor|grad)|ftrl|lamb|lion|muon|rmsprop|sgd"
    r"|lossscaleoptimizer)\d*"
)
_SAMPLE = 256  # elements, by which a slot is compared with a weight


class Dropping(NamedTuple):
    """Tensors by their keys."""

    dropped: set[str]
    averages: set[str]
    in_doubt: set[str]  # they look like training state, and are kept


def _slots_by_name(store: Store) -> set[str]:
    variables = {}  # the variable of each slot
    for name, tensor in store.tensors.items():
        variable = roles.variable_of(name, store.tensors)
        has_suffix = roles.SLOT_SUFFIX.fullmatch(name.rpartition("/")[2])
        is_slot = has_suffix and tensor.role == "optimizer"
        if is_slot and variable and variable.shape == tensor.shape:
            variables[name] = variable.name
    return variables.keys() - variables.values()  # those are trained themselves


def _is_keras_optimizer(
    store: Store, group: str, name: str, tensors: list[Tensor]
) -> bool:
    """A layer may count its steps too, and may be held as `optimizer`."""
    if group == "optimizer_weights":
        return True
    counter = store.tensors.get(f"{group}/vars/0")
    if not counter or counter.shape or not roles.is_integer(counter):
        return False
    if _KERAS_OPTIMIZER.fullmatch(name.lower().replace("_", "")):
        return True
    if group.rpartition("/")[2] == "optimizer":
        rate = store.tensors.get(f"{group}/vars/1")
        return not name or (rate is not None and not rate.shape)
    # Under any other name, it must have two slots for each of several weights.
    kinds = Counter(tensor.slot_kind for tensor in tensors if tensor.shape)
    return len(kinds) > 1 and "" not in kinds and min(kinds.values()) > 1


def _sample(store: Store, tensor: Tensor) -> Array:
    return next(store.pieces(tensor.name))[:_SAMPLE].astype(np.float64)


def _is_a_matrix(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and tensor.size > 0 and tensor.dtype in NUMERIC


class _Likeness:
    """Keras only numbers its slots, but an average resembles its weight."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._weights = defaultdict(list)
        for tensor in filter(_is_a_matrix, store.tensors.values()):
            if tensor.role == "weights":
                self._weights[tensor.shape].append(_sample(store, tensor))

    def _beside_weights(self, slot: Tensor) -> Iterator[tuple[Array, Array]]:
        if _is_a_matrix(slot):
            sample = _sample(self._store, slot)
            for weight in self._weights[slot.shape]:
                yield sample, weight

    def is_close(self, slot: Tensor) -> bool:
        return any(
            norm(own - weight) < norm(weight) / 2
            for own, weight in self._beside_weights(slot)
        )

    def has_the_scale(self, slot: Tensor) -> bool:
        """Could it be an average that lags far behind its weight?"""
        return any(
            norm(weight) / 8 < norm(own) < 8 * norm(weight) and own.min() < 0
            for own, weight in self._beside_weights(slot)
        )


def _sort_slots(
    tensors: list[Tensor], likeness: _Likeness, settings: Settings
) -> Dropping:
    """Decide which variables of one Keras optimizer can be dropped."""
    every = {tensor.name for tensor in tensors}
    if settings and not settings.get("use_ema"):
        return Dropping(every, set(), set())
    candidates = defaultdict(list)  # by kind, which is "" if it is not known
    for slot in tensors:
        kind = slot.slot_kind.rpartition("/")[2]
        if slot.shape and (not kind or kind.startswith(OTHER_SLOT)):
            candidates[kind].append(slot)
    averages: set[str] = set()
    in_doubt: set[str] = set()
    for kind, slots in candidates.items():
        names = {slot.name for slot in slots}
        is_close = any(map(likeness.is_close, slots))
        may_lag_behind = kind and any(map(likeness.has_the_scale, slots))
        # Settings that get this far have use_ema, so one kind is the averages.
        is_the_only_candidate = bool(settings) and len(candidates) == 1
        if kind and (is_close or is_the_only_candidate):
            averages |= names
        elif is_close or settings or may_lag_behind:
            in_doubt |= names
    if averages:  # it has only one kind of them
        in_doubt = set()
    return Dropping(every - averages - in_doubt, averages, in_doubt)


def _in_keras_file(store: Store, averages: set[str]) -> set[str]:
    """The training state. The averages that it finds are added to that set."""
    groups = defaultdict(list)
    for tensor in store.tensors.values():
        if tensor.optimizer and tensor.name not in averages:
            groups[tensor.optimizer].append(tensor)
    names = group_names(store)
    config = keras_config.config_of_store(store)
    likeness = _Likeness(store)
    state = set()
    for group, tensors in groups.items():
        if _is_keras_optimizer(store, group, names.get(group, ""), tensors):
            settings = keras_config.optimizer_in_config(config, group)
            with np.errstate(all="ignore"):
                own = _sort_slots(tensors, likeness, settings)
            state |= own.dropped
            averages |= own.averages
    return state


def choose_what_to_drop(store: Store) -> Dropping:
    tensors = store.tensors.values()
    averages = {t.name for t in tensors if t.role == "moving_averages"}
    if hdf5_files(store):
        state = _in_keras_file(store, averages)
    elif structured_roles.OBJECT_GRAPH in store.tensors:
        try:
            state = structured_roles.sure_training_state(store)
        except (Damaged, ValueError):
            raise UserError(
                f"{store.path} has a damaged object graph."
            ) from None
    else:
        state = _slots_by_name(store)
    likely = {t.name for t in tensors if t.role in ("optimizer", "iterator")}
    return Dropping(state, averages, likely - state - averages)
