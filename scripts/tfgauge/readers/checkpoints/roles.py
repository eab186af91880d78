"""The role of each stored tensor: from structure, or else from names."""

import dataclasses
import re
from collections import Counter
from collections.abc import Container, Iterable

from tfgauge.base.errors import Damaged
from tfgauge.readers.checkpoints.encoding import (
    read_fields,
    submessages,
    text_field,
)
from tfgauge.readers.checkpoints.store import Store, Tensor
from tfgauge.readers.protos.walk import reach

# What a stored tensor is for, where a file has nothing but names and shapes.
#
# That is so for TF1 checkpoints and .npz files. People call their layers `adam`
# and `lion`, so no name counts alone: a slot must have its variable beside it,
# and an optimizer's scope must hold its step counter. The formats that record
# more come further down.

ROLES = (
    "weights",
    "copies",
    "optimizer",
    "moving_averages",
    "iterator",
    "bookkeeping",
)
FOR_INFERENCE = ("weights", "assets", "graph_constants")

SLOT_SUFFIX = re.compile(
    r"((Lazy|R)?Adam(W|ax|WeightDecay)?|Nadam|adam_[mv]|RMSProp|Ftrl|LAMB|LARS"
    r"|Ada(grad(DA)?|delta|factor|Belief|Max)|ProximalAdagrad"
    r"|(Keras|Nesterov|SGD|LARS)?MomentumW?)"
    r"(Optimizer)?(_\d+)?"
)
_AVERAGE_SUFFIX = re.compile(
    r"(ExponentialMovingAverage|EMA|ema|average)(_\d+)?"
)
_PARTITION = re.compile(r"/(t|part)_\d+$")
_STEP_COUNTER = re.compile(r"_?iter(ations?)?(_\d+)?")
RATES = """
    lr decay learning_rate _learning_rate current_learning_rate
    _current_learning_rate
""".split()
_SETTING = re.compile(
    r"_?(global_step|step|epoch|beta_?[12](_power)?|lr|decay"
    r"|(current_)?learning_rate|(current_)?loss_scale|good_steps)(_\d+)?"
)


def is_integer(tensor: Tensor) -> bool:
    return tensor.dtype.startswith(("int", "uint", "bool"))


def role_by_type(tensor: Tensor) -> str | None:
    """The role that a tensor's dtype and shape determine, in any format."""
    if tensor.dtype in ("string", "variant"):
        return "bookkeeping"
    is_counter = is_integer(tensor) and not tensor.shape
    is_seed = tensor.dtype == "uint32" and tensor.shape == (2,)
    return "bookkeeping" if is_counter or is_seed else None


def role_in_optimizer(tensor: Tensor) -> str:
    return "optimizer" if tensor.shape else "bookkeeping"


def is_table_part(key: str) -> bool:
    """TensorFlow saves a lookup table as NAME-keys and NAME-values."""
    return key.endswith(("-keys", "-values"))


def _is_an_optimizer(scope: str, named: dict[str, Tensor]) -> bool:
    """A model may count steps too. An optimizer also has its learning rate, or
    else nothing but copies of weights that are outside it."""
    has_a_rate = any(f"{scope}/{rate}" in named for rate in RATES)
    return has_a_rate or _holds_only_copies(f"{scope}/", named)


def optimizer_scopes(named: dict[str, Tensor]) -> set[str]:
    """The scopes of Keras's optimizers, each of which counts its steps."""
    scopes = set()
    for name, tensor in named.items():
        scope, _, last = name.rpartition("/")
        is_counter = is_integer(tensor) and not tensor.shape
        if scope and is_counter and _STEP_COUNTER.fullmatch(last):
            scopes.add(scope)
    return {scope for scope in scopes if _is_an_optimizer(scope, named)}


def is_in_scope(name: str, scopes: set[str]) -> bool:
    """Old Keras puts `training/` before its optimizer's scope."""
    name = re.sub(r"^training(_\d+)?/", "", name)
    for scope in scopes:
        last_part = scope.rpartition("/")[2]
        if name.startswith((f"{scope}/", f"{last_part}/")):
            return True
    return False


def variable_of(name: str, named: dict[str, Tensor]) -> Tensor | None:
    """For VARIABLE/SUFFIX, that variable. Its optimizer may have been made in a
    scope, which then stands in front."""
    scopes = _PARTITION.sub("", name.rpartition("/")[0]).split("/")
    for start in range(len(scopes)):
        if variable := named.get("/".join(scopes[start:])):
            return variable
    return None


def _fits(slot: Tensor, variable: Tensor | None, suffix: str) -> bool:
    """A slot has its variable's shape. Adafactor's may lack one of its axes."""
    if variable is None:
        return False
    shape = variable.shape
    if suffix.startswith("Adafactor"):
        return slot.shape in (shape, shape[:-1], shape[:-2] + shape[-1:])
    return slot.shape == shape


def _shared_suffixes(named: dict[str, Tensor]) -> set[str]:
    """An optimizer of any name gives several variables a slot of one suffix."""
    counts: Counter[str] = Counter()
    for name, tensor in named.items():
        variable = named.get(name.rpartition("/")[0])
        if variable and tensor.shape and variable.shape == tensor.shape:
            counts[name.rpartition("/")[2]] += 1
    return {suffix for suffix, count in counts.items() if count > 1}


def assign_by_names(tensors: dict[str, Tensor]) -> None:
    named = {key.removesuffix(":0"): tensor for key, tensor in tensors.items()}
    optimizers = optimizer_scopes(named)
    shared_suffixes = _shared_suffixes(named)

    def role_of(name: str, tensor: Tensor) -> str:
        if tensor.dtype == "variant" and "iterator" in name.lower():
            return "iterator"
        if is_table_part(name):
            return "weights"
        if role := role_by_type(tensor):
            return role
        suffix = name.rpartition("/")[2]
        # Without its variable, an average is the weight itself.
        if _AVERAGE_SUFFIX.fullmatch(suffix) and variable_of(name, named):
            return "moving_averages"
        is_slot = suffix in shared_suffixes or SLOT_SUFFIX.fullmatch(suffix)
        if is_slot and _fits(tensor, variable_of(name, named), suffix):
            return "optimizer"
        if is_in_scope(name, optimizers):
            return role_in_optimizer(tensor)
        if not tensor.shape and _SETTING.fullmatch(suffix):
            return "bookkeeping"
        return "weights"

    for name, tensor in named.items():
        tensor.role = role_of(name, tensor)


# Each tensor's role, in the formats that record what it belongs to.

# A TF2 checkpoint's TrackableObjectGraph, and the fields that are read of it.
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_OBJECTS = 1
_CHILDREN = 1
_CHILD_ID = 1
_CHILD_NAME = 2
_ATTRIBUTES = 2
_ATTRIBUTE_FULL_NAME = 2
_ATTRIBUTE_KEY = 3
_SLOTS = 3

# These are names that TensorFlow and Keras give, never a layer's own.
_SLOT_MARK = "/.OPTIMIZER_SLOT/"
_ITERATOR_STATE = "/.ATTRIBUTES/ITERATOR"
_STEP_COUNTERS = ("iter", "iterations", "_iterations")
_TRAINED_LISTS = ("_trainable_variables", "_trainable_variables_indices")
_METRIC_LISTS = ("metrics", "_metrics", "layer_metrics", "_compile_metrics")
_KERAS_METRICS = re.compile(r"keras_api/|_metrics/")
_AVERAGE_SLOTS = re.compile(
    r"/(average|ExponentialMovingAverage|ema|EMA|shadow)/\.ATTRIBUTES/"
)
_AVERAGE_LISTS = ("_model_variables_moving_average",)
_NAMED_AVERAGE = re.compile(r"_average(:0)?$|/average(/|:0$)")  # in an .h5 file


@dataclasses.dataclass
class _Object:
    """A Python object that a TF2 checkpoint has saved."""

    children: dict[str, int]  # by attribute: its place in the list of objects
    tensors: list[Tensor]
    has_slots: bool


def _read_objects(store: Store) -> list[_Object]:
    """The object graph. Each tensor gets its variable's own name from it."""
    objects = []
    for message in submessages(store.text(OBJECT_GRAPH), _OBJECTS):
        children = {}
        for child in submessages(message, _CHILDREN):
            place = dict(read_fields(child)).get(_CHILD_ID, 0)
            if isinstance(place, int):
                children[text_field(child, _CHILD_NAME)] = place
        tensors = []
        for attribute in submessages(message, _ATTRIBUTES):
            key = text_field(attribute, _ATTRIBUTE_KEY)
            if tensor := store.tensors.get(key):
                tensor.label = text_field(attribute, _ATTRIBUTE_FULL_NAME)
                tensors.append(tensor)
        has_slots = bool(submessages(message, _SLOTS))
        objects.append(_Object(children, tensors, has_slots))
    return objects


def _objects_from_keys(store: Store) -> list[_Object]:
    """Where only the index is there: each key is a path through the objects."""
    objects = [_Object({}, [], has_slots=False)]
    for key, tensor in store.tensors.items():
        current = objects[0]
        for attribute in key.partition("/.ATTRIBUTES/")[0].split("/"):
            if attribute not in current.children:
                current.children[attribute] = len(objects)
                objects.append(_Object({}, [], has_slots=False))
            current = objects[current.children[attribute]]
        current.tensors.append(tensor)
    return objects


class _ObjectGraph:
    """An object goes by its place in the list. The root is at 0."""

    def __init__(self, objects: list[_Object]) -> None:
        self.objects = objects
        self.places = range(len(objects))

    def children(self, place: int, names: Container[str]) -> list[int]:
        """The children of these names."""
        children = self.objects[place].children
        wanted = [children[name] for name in children if name in names]
        return [child for child in wanted if child < len(self.objects)]

    def all_children(self, place: int) -> list[int]:
        return self.children(place, self.objects[place].children)

    def children_of_each(
        self, places: Iterable[int], names: Container[str]
    ) -> list[int]:
        return [
            child for place in places for child in self.children(place, names)
        ]

    def tensors_of(self, places: Iterable[int]) -> list[Tensor]:
        """Those that these objects hold themselves."""
        return [
            tensor for place in places for tensor in self.objects[place].tensors
        ]

    def tensors_under(
        self, places: Iterable[int], avoid: Container[int] = ()
    ) -> set[str]:
        """The keys of the tensors of these objects and their descendants."""

        def step(place: int) -> list[int]:
            children = self.all_children(place)
            return [child for child in children if child not in avoid]

        return {tensor.name for tensor in self.tensors_of(reach(places, step))}

    def is_optimizer(self, place: int) -> bool:
        if self.objects[place].has_slots:
            return True
        counters = self.tensors_of(self.children(place, _STEP_COUNTERS))
        counts_steps = any(
            is_integer(counter) and not counter.shape for counter in counters
        )
        # A model may count steps too, but it has no rate and trains nothing.
        trains = self.children(place, [*RATES, *_TRAINED_LISTS])
        return counts_steps and bool(trains) and place != 0

    def optimizer_state(self) -> set[str]:
        """What optimizers hold, less the model's weights that they list."""
        optimizers = list(filter(self.is_optimizer, self.places))
        trained_lists = self.children_of_each(optimizers, _TRAINED_LISTS)
        of_the_model = self.tensors_under([0], avoid=set(optimizers))
        of_the_model |= self.tensors_under(trained_lists)
        return self.tensors_under(optimizers) - of_the_model

    def averages(self) -> set[str]:
        lists = self.children_of_each(self.places, _AVERAGE_LISTS)
        return self.tensors_under(lists)

    def held_by_optimizers(self) -> set[str]:
        """What is surely an optimizer's: the scalars of one that has slots, and
        the list of variables that one of Keras's keeps."""
        held = []
        for place in filter(self.is_optimizer, self.places):
            own_lists = self.children(place, ["_variables"])
            if not own_lists and not self.objects[place].has_slots:
                continue
            variables = self.tensors_of(self.all_children(place))
            held += [tensor for tensor in variables if not tensor.shape]
            for own_list in own_lists:
                held += self.tensors_of(self.all_children(own_list))
        return {tensor.name for tensor in held} & self.optimizer_state()

    def metric_state(self) -> set[str]:
        lists = self.children_of_each(self.places, _METRIC_LISTS)
        # A layer that happens to be called `metrics` is no list.
        return self.tensors_under(filter(self._is_list, lists))

    def _is_list(self, place: int) -> bool:
        """Does it hold objects, and no variables of its own? Outside Keras's
        own lists of metrics, a member that has a matrix is a layer."""
        members = self.all_children(place)
        if self.tensors_of(members):
            return False
        for member in members:
            for tensor in self.tensors_of(self.all_children(member)):
                is_of_keras = _KERAS_METRICS.search(tensor.name)
                if len(tensor.shape) > 1 and not is_of_keras:
                    return False
        return True


def sure_training_state(store: Store) -> set[str]:
    """The tensors that the object graph shows to be an optimizer's or a
    dataset iterator's. It raises Damaged if the graph is."""
    held = _ObjectGraph(_read_objects(store)).held_by_optimizers()
    return {
        key
        for key, tensor in store.tensors.items()
        if (key in held or _SLOT_MARK in key or _ITERATOR_STATE in key)
        and tensor.role != "moving_averages"
    }


def _mark_copies(tensors: dict[str, Tensor]) -> None:
    """Some versions of Keras 3 export each weight twice: in `variables`, and
    as another variable of the same name in `_all_variables`."""
    listed = {
        (tensor.label, tensor.shape)
        for key, tensor in tensors.items()
        if tensor.label and not key.startswith("_all_variables/")
    }
    for key, tensor in tensors.items():
        is_again = (tensor.label, tensor.shape) in listed
        is_weight = tensor.role == "weights"
        if key.startswith("_all_variables/") and is_again and is_weight:
            tensor.role = "copies"


def assign_in_tf2_checkpoint(store: Store) -> None:
    """Roles from the graph of objects that the checkpoint was saved from."""
    try:
        objects = _read_objects(store)
    except (Damaged, ValueError):
        objects = []
    graph = _ObjectGraph(objects or _objects_from_keys(store))
    in_optimizers = graph.optimizer_state()
    in_metrics = graph.metric_state()
    averages = graph.averages()
    # An export keeps only a flat list. There, an optimizer's variables share
    # the scope of its count of steps.
    labelled = {t.label: t for t in store.tensors.values() if t.label}
    scopes = set() if in_optimizers else optimizer_scopes(labelled)

    def is_in_an_optimizers_scope(label: str) -> bool:
        """A layer may share that scope. Its weights have slots, named after
        them."""
        scope = label.rpartition("/")[0]
        slot = f"{scope}/{label.replace('/', '_')}_"
        return scope in scopes and not any(
            other.startswith(slot) for other in labelled
        )

    def role_of(key: str, tensor: Tensor) -> str:
        if tensor.dtype == "variant" and "iterator" in key.lower():
            return "iterator"
        if is_table_part(key):
            return "weights"
        if role := role_by_type(tensor):
            return role
        if key in averages:
            return "moving_averages"
        if _SLOT_MARK in key:
            is_average = _AVERAGE_SLOTS.search(key)
            return "moving_averages" if is_average else "optimizer"
        if key in in_optimizers or is_in_an_optimizers_scope(tensor.label):
            return role_in_optimizer(tensor)
        return "bookkeeping" if key in in_metrics else "weights"

    for key, tensor in store.tensors.items():
        tensor.role = role_of(key, tensor)
    _mark_copies(store.tensors)


def _holds_only_copies(group: str, tensors: dict[str, Tensor]) -> bool:
    """Is each of its tensors a scalar, or of the shape of one outside it?"""
    inside = set()
    outside = set()
    for key, tensor in tensors.items():
        if key.startswith(group):
            inside.add(tensor.shape)
        else:
            outside.add(tensor.shape)
    return inside <= outside | {()}


def _keras_3_optimizers(tensors: dict[str, Tensor]) -> tuple[str, ...]:
    """Their groups. An optimizer's first variable is its count of steps."""
    groups = ["optimizer/"]
    for key, tensor in tensors.items():
        is_counter = is_integer(tensor) and not tensor.shape
        owner = key.removesuffix("vars/0")
        is_a_layer = re.search(r"(^|/)layers/[^/]+/$", owner)
        if is_counter and owner not in (key, "") and not is_a_layer:
            rate = tensors.get(owner + "vars/1")
            has_a_rate = rate is not None and not rate.shape
            if has_a_rate or _holds_only_copies(owner, tensors):
                groups.append(owner)
    return tuple(groups)


def assign_in_keras_file(tensors: dict[str, Tensor]) -> None:
    """Roles from Keras's own groups.

    Keras 3 names them by attribute and class, with each object's variables
    under `vars`. The older format has two: model_weights and optimizer_weights.
    """
    is_keras_3 = all(re.search(r"(^|/)vars/[^/]+$", key) for key in tensors)
    optimizers: tuple[str, ...] = ("optimizer_weights/",)
    if is_keras_3:
        optimizers = _keras_3_optimizers(tensors)
    for key, tensor in tensors.items():
        owners = key.split("/")[:-2]
        for group in filter(key.startswith, optimizers):
            tensor.optimizer = group.rstrip("/")
        if tensor.dtype == "string" and tensor.shape and not tensor.optimizer:
            tensor.role = "assets"  # a vocabulary, as Keras 2 stores it
        elif role := role_by_type(tensor):
            tensor.role = role
        elif tensor.optimizer:
            if tensor.shape and _NAMED_AVERAGE.search(key):
                tensor.role = "moving_averages"
            else:
                tensor.role = role_in_optimizer(tensor)
        elif is_keras_3 and not set(owners[:-1]).isdisjoint(_METRIC_LISTS):
            tensor.role = "bookkeeping"
