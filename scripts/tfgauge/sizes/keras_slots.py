"""Which variable each of a Keras optimizer's numbered slots belongs to.

An optimizer makes its slots in passes over the trained variables: one slot a
variable, or in the main pass of some, two. Shapes show where each pass starts.
Among variables of one shape, the order in which the model made them decides.
A slot that this leaves in doubt keeps its number.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from tfgauge.checkpoints.hdf5_store import H5Store
from tfgauge.checkpoints.keras_config import Settings
from tfgauge.checkpoints.store import OTHER_SLOT, Tensor
from tfgauge.keras_files.hdf5_weights import split_path

# The slots of each optimizer's main pass, by the name that Keras gives it.
_MAIN_SLOTS = {
    "adam": ["momentum", "velocity"],
    "adamw": ["momentum", "velocity"],
    "nadam": ["momentum", "velocity"],
    "lamb": ["momentum", "velocity"],
    "adamax": ["momentum", "norm"],
    "adadelta": ["accumulated_grad", "accumulated_delta_var"],
    "ftrl": ["accumulator", "linear"],
    "sgd": ["momentum"],
    "lion": ["momentum"],
    "rmsprop": ["velocity"],
    "adagrad": ["accumulator"],
}
_UNKNOWN_PAIR = ["first_slot", "second_slot"]
_MOST_OTHER_PASSES = 4  # for averages, accumulated gradients, AMSGrad and so on
# Keras stores a layer's attributes alphabetically, but makes them in this
# order.
_ATTRIBUTES = """
    query_dense key_dense value_dense output_dense forward_layer backward_layer
""".split()

Columns = list[list[Tensor]]  # for each kind of slot, one for each variable


class _InDoubt(Exception):
    """The file does not say which of two variables was made first."""


class Order:
    """The order in which a model made its variables."""

    def __init__(self, parts: list[H5Store]) -> None:
        self._parts = parts
        self._objects = {
            "/".join(split_path(group))
            for part in parts
            for group in part.group_names
        }

    def _place(self, tensor: Tensor) -> tuple[int, int]:
        """Tensors of one size lie in the files in the order of their
        writing."""
        for number, part in enumerate(self._parts):
            if tensor.name in part.tensors:
                return number, part.file[tensor.name].id.get_offset() or 0
        raise _InDoubt

    def _compare(self, first: Tensor, second: Tensor) -> int:
        pairs = zip(
            split_path(first.name), split_path(second.name), strict=False
        )
        shared = []
        for own, other in pairs:
            if own != other:
                break
            shared.append(own)
        # These are the first parts in which the two paths differ.
        own = own.lstrip("_")
        other = other.lstrip("_")
        if own in _ATTRIBUTES and other in _ATTRIBUTES:
            return _ATTRIBUTES.index(own) - _ATTRIBUTES.index(other)
        # Only the members of a list are written in the order of their making.
        if not shared or "/".join(shared) in self._objects:
            raise _InDoubt
        return -1 if self._place(first) < self._place(second) else 1

    def of(self, same_shape: list[Tensor]) -> list[Tensor]:
        """In order; or none, if that is in doubt."""
        try:
            return sorted(same_shape, key=functools.cmp_to_key(self._compare))
        except _InDoubt:
            return []


def _arrangements(
    slots: list[Tensor], main: int
) -> Iterator[tuple[Columns, int]]:
    """Each way to split the slots into passes whose shapes agree, with the
    number of columns before the main pass, which has `main` slots a variable.
    """
    for others in range(_MOST_OTHER_PASSES + 1):
        count, rest = divmod(len(slots), main + others)
        if rest or not count:
            continue
        for before in range(others + 1):
            columns = [
                slots[i : i + count] for i in range(0, len(slots), count)
            ]
            # The main pass interleaves its slots, variable by variable.
            together = slots[before * count : (before + main) * count]
            columns[before : before + main] = [
                together[i::main] for i in range(main)
            ]
            shapes = {tuple(slot.shape for slot in each) for each in columns}
            if len(shapes) == 1:
                yield columns, before


def main_slots(name: str, settings: Settings) -> list[str]:
    """The slots of this optimizer class's main pass; none if not known."""
    name = name.lower().rstrip("_0123456789").replace("_", "")
    if name == "sgd" and not settings.get("momentum"):
        return []  # a slot may as well be an average
    return _MAIN_SLOTS.get(name, [])


def _kinds(columns: Columns, before: int, main: list[str]) -> list[str]:
    kinds = [f"{OTHER_SLOT}{number}" for number in range(len(columns))]
    # Among several passes of one slot each, any may be the main one.
    if len(main) > 1 or len(columns) == 1:
        kinds[before : before + len(main)] = main
    return kinds


def _find_passes(
    slots: list[Tensor], main: list[str], shapes: Counter[tuple[int, ...]]
) -> dict[str, list[Tensor]]:
    """The slots of each kind, in the arrangement that has the most variables.
    `shapes` are those of the trained variables."""
    found: dict[str, list[Tensor]] = {}
    most = 0
    possible_mains = [main] if main else [[f"{OTHER_SLOT}0"], _UNKNOWN_PAIR]
    for names in possible_mains:
        for columns, before in _arrangements(slots, len(names)):
            fits = Counter(slot.shape for slot in columns[0]) <= shapes
            if fits and len(columns[0]) > most:
                most = len(columns[0])
                kinds = _kinds(columns, before, names)
                found = dict(zip(kinds, columns, strict=True))
    return found


def label(
    tensors: dict[int, Tensor],
    group: str,
    main: list[str],
    trained: list[Tensor],
    order: Order,
) -> None:
    """`tensors` are those of the optimizer that has this group, by number."""
    for number, tensor in tensors.items():
        own_name = "iteration" if number == 0 else str(number)
        tensor.label = f"{group}/{own_name}"
    rate = tensors.get(1)
    if main and rate and not rate.shape and "float" in rate.dtype:
        rate.label = f"{group}/learning_rate"

    by_shape = defaultdict(list)
    for variable in trained:
        if variable.shape:
            by_shape[variable.shape].append(variable)
    shapes = Counter({shape: len(each) for shape, each in by_shape.items()})
    slots = [tensor for tensor in tensors.values() if tensor.shape]
    passes = _find_passes(slots, main, shapes)
    first_pass = next(iter(passes.values()), [])
    with_slots = Counter(slot.shape for slot in first_pass)
    variables = {
        shape: order.of(each)
        for shape, each in by_shape.items()
        if with_slots[shape] == len(each)  # or else some of them are frozen
    }
    for kind, column in passes.items():
        owners = {shape: iter(each) for shape, each in variables.items()}
        for slot in column:
            slot.slot_kind = f"{group}/{kind}"
            if slot.shape not in owners:
                continue
            if owner := next(owners[slot.shape], None):
                slot.label = f"{group}/{owner.label}/{kind}"
