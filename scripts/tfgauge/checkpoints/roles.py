"""What a stored tensor is for, where a file has nothing but names and shapes.

That is so for TF1 checkpoints and .npz files. People call their layers `adam`
and `lion`, so no name counts alone: a slot must have its variable beside it,
and an optimizer's scope must hold its step counter. structured_roles.py is for
the formats that record more.
"""

import re
from collections import Counter

from tfgauge.checkpoints.store import Tensor

ROLES = ("weights", "optimizer", "moving_averages", "iterator", "bookkeeping")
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
    inside: set[tuple[int, ...]] = set()
    outside: set[tuple[int, ...]] = set()
    for name, tensor in named.items():
        is_inside = name.startswith(scope + "/")
        if is_inside and name[len(scope) + 1 :] in RATES:
            return True
        if tensor.shape and is_inside:
            inside.add(tensor.shape)
        elif tensor.shape:
            outside.add(tensor.shape)
    return inside <= outside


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
