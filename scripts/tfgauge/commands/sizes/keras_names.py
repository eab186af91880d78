"""The user's names for the tensors of a Keras file, and for their slots."""

import contextlib
import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tfgauge.readers.checkpoints import archives
from tfgauge.readers.checkpoints.archives import Settings
from tfgauge.readers.checkpoints.hdf5 import H5Store, group_names, hdf5_files
from tfgauge.readers.checkpoints.store import OTHER_SLOT, Store, Tensor
from tfgauge.readers.keras.stored_weights import (
    item_names,
    plain_name,
    split_path,
)
from tfgauge.readers.protos.nodes import without_number

# Which variable each of a Keras optimizer's numbered slots belongs to.
#
# An optimizer makes its slots in passes over the trained variables: one slot a
# variable, or in the main pass of some, two. Shapes show where each pass
# starts. Among variables of one shape, the order in which the model made them
# decides. A slot that this leaves in doubt keeps its number.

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


# The user's names for the tensors of a Keras file: head/kernel.
#
# Keras 3 stores layers/dense/vars/0. The layer's name is in an attribute of its
# group, or else in the config. A variable's own name is nowhere, and is told
# from the layer's class.

_STATISTICS = ["moving_mean", "moving_variance"]
# The setting that turns off each variable of a normalization layer.
_SWITCHES = {"gamma": "scale", "beta": "center"}
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies")
# By the name of the class, as Keras writes it without its number.
_VARIABLES = {
    r"(sync_)?batch_?normalization": ["gamma", "beta", *_STATISTICS],
    r"(layer|group)_?normalization": ["gamma", "beta"],
    r"rms_?normalization": ["scale"],
    r"normalization": ["mean", "variance", "count"],
    r"embedding": ["embeddings"],
    r"p_?re_?lu": ["alpha"],
    r"separable_?conv[12]_?d": ["depthwise_kernel", "pointwise_kernel", "bias"],
    r"((conv_?)?lstm|gru|simple_?rnn)?_?cell": [
        "kernel",
        "recurrent_kernel",
        "bias",
    ],
    r"(einsum_?)?dense|(depthwise_?)?conv[123]_?d(_?transpose)?": [
        "kernel",
        "bias",
    ],
}


def _plain(path: str) -> str:
    return "/".join(map(plain_name, split_path(path)))


def _add_layers(
    settings: Settings, path: str, found: dict[str, Settings]
) -> None:
    entries = settings.get("layers", [])
    names = item_names([entry["class_name"] for entry in entries])
    for name, entry in zip(names, entries, strict=True):
        group = f"{path}layers/{name}"
        found[group] = entry["config"]
        _add_layers(entry["config"], f"{group}/", found)


def _settings_by_group(config: Settings) -> dict[str, Settings]:
    found: dict[str, Settings] = {}
    with contextlib.suppress(
        LookupError, TypeError, AttributeError, RecursionError
    ):
        _add_layers(config["config"], "", found)
    return found


def layers_without_weights(store: Store, config: Settings) -> list[str]:
    """The products and embeddings of a plain model that the file lacks. One
    whose name occurs twice may be shared, and stored in its other place."""
    stored = {_plain(key.rpartition("/vars/")[0]) for key in store.tensors}
    if not any(group.startswith("layers/") for group in stored):
        return []
    if config.get("class_name") not in ("Functional", "Sequential"):
        return []
    settings = {
        group: each
        for group, each in _settings_by_group(config).items()
        if re.fullmatch(
            r"layers/(dense|embedding|conv[123]d)", without_number(group)
        )
    }
    names = [
        str(each.get("name"))
        for group, each in settings.items()
        if group not in stored
    ]
    text = json.dumps(config) if names else ""
    return [n for n in names if text.count(f'{{"name": {json.dumps(n)}') == 1]


def _by_shapes(tensors: list[Tensor], hints: str) -> list[str]:
    """For a layer that is an attribute of another, whose class is not
    stored."""
    shapes = [tensor.shape for tensor in tensors]
    if len(shapes) == 4 and len(set(shapes)) == 1 and len(shapes[0]) == 1:
        is_batch_norm = re.search("bn|batch_?norm", hints, re.IGNORECASE)
        return ["gamma", "beta", *_STATISTICS] if is_batch_norm else []
    if len(shapes) == 2 and len(shapes[0]) > len(shapes[1]) > 0:
        is_bias = shapes[0][-len(shapes[1]) :] == shapes[1]
        return ["kernel", "bias"] if is_bias else []
    return []


def _variable_names(
    group: list[str], layer_name: str, tensors: list[Tensor], settings: Settings
) -> list[str]:
    """The names of a layer's variables in order, as far as they are known."""
    is_in_list = group[-2:-1] == ["layers"]
    kinds = [group[-1]] if is_in_list else [*group[-1:], layer_name]
    names: list[str] = []
    for kind in kinds:
        kind = without_number(kind.lstrip("_"))
        for pattern, known in _VARIABLES.items():
            if not names and re.fullmatch(pattern, kind):
                names = known
    if not names and not is_in_list:
        names = _by_shapes(tensors, " ".join(kinds))
    if "gamma" in names and len(tensors) < len(names):
        turned_off = [
            name
            for name, switch in _SWITCHES.items()
            if not settings.get(switch, True)
        ]
        names = [name for name in names if name not in turned_off]
        return names if len(names) == len(tensors) else []
    is_quantized = "int" in tensors[0].dtype  # then scales follow the kernel
    return names[:1] if is_quantized or len(tensors) > len(names) else names


class _Namer:
    def __init__(self, store: Store) -> None:
        self.config = archives.config_of_store(store)
        self.settings = _settings_by_group(self.config)
        self.names = {
            "/".join(split_path(group)): name
            for group, name in group_names(store).items()
        }

    def layer_path(self, group: list[str]) -> list[str]:
        """The names of a layer and of those around it, less the model's own."""
        names = []
        for depth, part in enumerate(group, start=1):
            path = "/".join(group[:depth])
            configured = self.settings.get(_plain(path), {}).get("name")
            name = self.names.get(path) or configured
            is_list = path not in self.names and depth < len(group)
            if isinstance(name, str):
                names.append(name)
            elif not is_list or part not in _LAYER_LISTS:
                names.append(part)
        return names

    def is_trained(self, group: list[str]) -> bool:
        """In Keras 3, a frozen model's unfrozen layers train when it is part of
        another."""
        paths = ["/".join(group[: depth + 1]) for depth in range(len(group))]
        chain = [self.settings.get(_plain(path), {}) for path in paths]
        if self._is_of_keras_3:
            chain = [settings for settings in chain if "layers" not in settings]
        return all(settings.get("trainable", True) for settings in chain)

    @functools.cached_property
    def _is_of_keras_3(self) -> bool:
        """Only that calls the shape of an input `batch_shape`."""
        return any("batch_shape" in each for each in self.settings.values())


def _label_numbered(store: Store, parts: list[H5Store]) -> None:
    namer = _Namer(store)
    groups: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for key, tensor in store.tensors.items():
        *group, _, last = split_path(key)
        if last.isdecimal():
            groups["/".join(group)][int(last)] = tensor

    trained = []
    optimizers = {}
    for path, by_number in groups.items():
        group = split_path(path)
        tensors = [by_number[number] for number in sorted(by_number)]
        if tensors[0].optimizer:
            optimizers[path] = dict(sorted(by_number.items()))
            continue
        layer = namer.layer_path(group)
        settings = namer.settings.get(_plain(path), {})
        names = _variable_names(group, "".join(layer[-1:]), tensors, settings)
        for number, tensor in by_number.items():
            name = names[number] if number < len(names) else str(number)
            tensor.label = "/".join([*layer, name])
            is_statistic = name in (*_STATISTICS, "mean", "variance")
            if (
                tensor.role == "weights"
                and not is_statistic
                and namer.is_trained(group)
            ):
                trained.append(tensor)

    order = Order(parts)
    for path, by_number in optimizers.items():
        settings = archives.optimizer_in_config(namer.config, path)
        name = settings.get("class_name") or namer.names.get(path, "")
        main = main_slots(name, settings)
        label(by_number, path, main, trained, order)
    if not namer.settings and not any(namer.names.values()):
        store.warnings.append(
            "The file has no layer names. Layers go by their class and place."
        )


def _label_named(store: Store) -> None:
    """The older layout has LAYER/SCOPES/LAYER/kernel:0, under model_weights."""
    for key, tensor in store.tensors.items():
        path = key.removesuffix(":0").removeprefix("model_weights/")
        layer, *inner = path.split("/")
        if layer == "optimizer_weights":
            layer = "optimizer"
        elif layer in inner[:-1]:
            inner = inner[inner.index(layer) + 1 :]
        tensor.label = "/".join([layer, *inner])


def add_labels(store: Store) -> None:
    """Set each tensor's label. A file that is not Keras's gets none."""
    parts = hdf5_files(store)
    if all(split_path(key)[-2:-1] == ["vars"] for key in store.tensors):
        _label_numbered(store, parts)
        return
    groups = parts[0].groups
    if "model_weights" in groups or "layer_names" in groups[""]:
        _label_named(store)
