"""Which tensors inference can surely do without.

A role is only a good guess. Nothing is dropped unless the file's structure
shows it to be training state, or, where a file has only names, it has both an
optimizer's suffix and its variable's shape.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from tfgauge.base.data_types import NUMERIC, Array
from tfgauge.base.errors import Damaged, UserError
from tfgauge.checkpoints import roles, structured_roles
from tfgauge.checkpoints.keras_shards import group_names, hdf5_files
from tfgauge.checkpoints.store import Store, Tensor

_KERAS_OPTIMIZER = re.compile(
    r"(n?adam(w|ax)?|ada(delta|factor|grad)|ftrl|lamb|lion|muon|rmsprop|sgd"
    r"|lossscaleoptimizer)\d*"
)
_SAMPLE = 256  # elements, by which a slot is compared with a weight


class Choice(NamedTuple):
    """Tensors by their keys."""

    dropped: set[str]
    averages: set[str]
    in_doubt: set[str]  # they look like training state, and are kept


def _slots_by_name(store: Store) -> set[str]:
    variables = {}  # the variable of each slot
    for name, tensor in store.tensors.items():
        variable = roles.variable_of(name, store.tensors)
        has_suffix = roles.SLOT_SUFFIX.fullmatch(name.rpartition("/")[2])
        if has_suffix and variable and variable.shape == tensor.shape:
            variables[name] = variable.name
    return variables.keys() - variables.values()  # those are trained themselves


def _of_keras_optimizers(store: Store) -> set[str]:
    """Keras calls its own attribute `optimizer`. One that the user added, as a
    GAN has two, must have the name of one of Keras's classes."""
    names = group_names(store)
    found = set()
    for key, tensor in store.tensors.items():
        group = tensor.optimizer
        counter = store.tensors.get(f"{group}/vars/0")
        counts_steps = (
            counter and roles.is_integer(counter) and not counter.shape
        )
        name = names.get(group, "").lower().replace("_", "")
        is_of_keras = group.rpartition("/")[2] == "optimizer" or (
            _KERAS_OPTIMIZER.fullmatch(name)
        )
        if (counts_steps and is_of_keras) or group == "optimizer_weights":
            found.add(key)
    return found


def _sample(store: Store, tensor: Tensor) -> Array:
    return next(store.pieces(tensor.name))[:_SAMPLE].astype(np.float64)


def _is_a_matrix(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and tensor.size > 0 and tensor.dtype in NUMERIC


def _unnamed_averages(
    store: Store, state: set[str]
) -> tuple[set[str], set[str]]:
    """Keras 3 only numbers its slots, but an average stays close to its weight.

    Returns the slots of the kinds that are averages, and the state of those
    optimizers that have one among slots whose kinds are not known.
    """
    weights = defaultdict(list)
    for tensor in filter(_is_a_matrix, store.tensors.values()):
        if tensor.role == "weights":
            weights[tensor.shape].append(_sample(store, tensor))
    slots = [store.tensors[key] for key in state]
    close = []
    for slot in filter(_is_a_matrix, slots):
        if candidates := weights[slot.shape]:
            with np.errstate(all="ignore"):
                gaps = np.linalg.norm(candidates - _sample(store, slot), axis=1)
                if (gaps < np.linalg.norm(candidates, axis=1) / 2).any():
                    close.append(slot)
    kinds = Counter(slot.slot_kind for slot in close if slot.slot_kind)
    unsorted = {slot.optimizer for slot in close if not slot.slot_kind}
    return (
        {slot.name for slot in slots if slot.slot_kind in kinds},
        {slot.name for slot in slots if slot.optimizer in unsorted},
    )


def choose(store: Store) -> Choice:
    tensors = store.tensors.values()
    averages = {t.name for t in tensors if t.role == "moving_averages"}
    if hdf5_files(store):
        state = _of_keras_optimizers(store) - averages
        unnamed, may_have_some = _unnamed_averages(store, state)
        averages |= unnamed
        state -= unnamed | may_have_some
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
    return Choice(state, averages, likely - state - averages)
