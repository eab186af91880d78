"""What a stored tensor is for: a weight, an optimizer's slot, or neither."""

import re

from tfgauge.base.data_types import dtype_name
from tfgauge.checkpoints.store import Tensor
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import Nodes

ROLES = ("weights", "optimizer", "moving_averages", "iterator", "bookkeeping")
_OPTIMIZERS = (
    r"(?:adam\w*|nadam|radam|lazyadam|ada(?:grad\w*|delta|factor|belief)"
    r"|rmsprop|ftrl|sgd|lamb|lars|lion|muon|proximaladagrad)"
    r"(?:optimizer)?(?:_\d+|_[mv])?"
)
_IN_OPTIMIZER = re.compile(
    rf"(^|/)({_OPTIMIZERS}|(\w+_)?optimizer(_weights|_\d+|s)?)/", re.I
)
_SLOT = re.compile(rf"/({_OPTIMIZERS}|(?-i:\w*Momentum)(_\d+)?)$", re.I)
_AVERAGE = re.compile(r"/(ExponentialMovingAverage|EMA|ema|average)(_\d+)?$")
_COUNTER = re.compile(
    r"(^|/)_?(global_step|step|epoch|iter(ations?)?|beta_?[12](_power)?|lr"
    r"|(current_)?learning_rate|(current_)?loss_scale|good_steps)(_\d+)?$"
)
_STATE = re.compile(r"(^|/)_?metrics/|seed_generator|rnn_state|(^|/)StateVar$")
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
# Inputs that take a layer's weights.
_WEIGHT_INPUTS = {
    r"\w*(MatMul|Conv[23]D|DepthwiseConv|BiasAdd|Einsum)\w*": (1,),
    r"Gather(V2)?": (0,),
    r"FusedBatchNorm\w*": (1, 2, 3, 4),
}


def _role(tensor: Tensor, tensors: dict[str, Tensor], owners: set[str]) -> str:
    key = tensor.name.removesuffix(_VALUE).removesuffix(":0")
    if tensor.dtype == "variant" and "iterator" in key.lower():
        return "iterator"
    if re.search(r"-(keys|values)$", key):  # a lookup table
        return "weights"
    if tensor.dtype in ("string", "variant"):
        return "bookkeeping"
    base = tensors.get(key.rpartition("/")[0])
    if _AVERAGE.search(key) and (base or ".OPTIMIZER_SLOT" in key):
        return "moving_averages"  # without its variable, it is the weight
    if ".OPTIMIZER_SLOT" in key or _SLOT.search(key):
        return "optimizer"
    if base and base.shape == tensor.shape != ():
        return "optimizer"
    # Keras 3 may reach the model's weights by way of the optimizer's lists.
    path = re.sub(r".*/_trainable_variables(_indices)?/", "", key)
    own = tensor.label if tensor.name.endswith(_VALUE) else ""
    owner = path.rpartition("/")[0]
    if (
        _IN_OPTIMIZER.search(path)
        or _IN_OPTIMIZER.search(own)
        or owners & {owner, owner.rpartition("/")[0]}
    ):
        return "optimizer" if tensor.shape else "bookkeeping"
    whole = tensor.dtype.startswith(("int", "uint", "bool"))
    if not tensor.shape and (whole or _COUNTER.search(key)):
        return "bookkeeping"
    seed = tensor.dtype == "uint32" and tensor.shape == (2,)
    state = seed or _STATE.search(key) or _STATE.search(own)
    return "bookkeeping" if state else "weights"


def assign(tensors: dict[str, Tensor]) -> None:
    """Set each tensor's role, from its name, dtype and shape."""
    counter = "/_iterations" + _VALUE  # marks an optimizer of any name
    owners = {k.removesuffix(counter) for k in tensors if k.endswith(counter)}
    for tensor in tensors.values():
        tensor.role = _role(tensor, tensors, owners)


def is_weight_type(dtype: int) -> bool:
    """Floats, and the small integers that weights are quantized to."""
    return bool(re.search("float|complex|^q|int[248]$", dtype_name(dtype)))


def weight_constants(nodes: Nodes) -> set[str]:
    """The constants that are a model's weights, not its epsilons or shapes."""
    frozen = not any(node.op in op_types.VARIABLES for node in nodes.values())
    users = walk.find_users(nodes)
    through = op_types.ALIASES | {
        "Cast",
        "Dequantize",
        "Transpose",
        "ExpandDims",
    }
    found = set()
    for name, node in nodes.items():
        if node.op != "Const" or not is_weight_type(node.attr["dtype"].type):
            continue
        value = node.attr["value"].tensor
        rank = len(value.tensor_shape.dim)
        readers = [user for user, _ in users.get(name, ())]
        if name.endswith("/resource") or any(
            user.op == "Identity"
            and (user.name == name + "/read" or "ReadVariableOp" in user.name)
            for user in readers
        ):
            found.add(name)  # it was a variable before freezing
        elif frozen and rank:
            # A block of one repeated value is a state, unless a layer uses it.
            repeated = not value.tensor_content and value.ByteSize() < 48
            if (rank == 1 or not repeated) or any(
                re.fullmatch(op, user.op) and index in slots
                for user, index in walk.final_uses(users, name, through)
                for op, slots in _WEIGHT_INPUTS.items()
            ):
                found.add(name)
    return found
