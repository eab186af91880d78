"""What a stored tensor is for: a weight, an optimizer's slot, or neither."""

import re

from tfgauge.checkpoints.store import Tensor

ROLES = ("weights", "optimizer", "moving_averages", "iterator", "bookkeeping")

_TF2_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"  # ends a variable's key
_TF2_SLOT = ".OPTIMIZER_SLOT"
_OPTIMIZER_NAME = (
    r"(?:adam\w*|nadam|radam|lazyadam|ada(?:grad\w*|delta|factor|belief)"
    r"|rmsprop|ftrl|sgd|lamb|lars|lion|muon|proximaladagrad)"
    r"(?:optimizer)?(?:_\d+|_[mv])?"
)
_OPTIMIZER_SCOPE = re.compile(
    rf"(^|/)({_OPTIMIZER_NAME}|(\w+_)?optimizer(_weights|_\d+|s)?)/", re.I
)
# Batch norm has a `momentum` too, so the capital matters there.
_SLOT_SUFFIX = re.compile(
    rf"/({_OPTIMIZER_NAME}|(?-i:\w*Momentum)(_\d+)?)$", re.I
)
_AVERAGE_SUFFIX = re.compile(
    r"/(ExponentialMovingAverage|EMA|ema|average)(_\d+)?$"
)
_COUNTER_NAME = re.compile(
    r"(^|/)_?(global_step|step|epoch|iter(ations?)?|beta_?[12](_power)?|lr"
    r"|(current_)?learning_rate|(current_)?loss_scale|good_steps)(_\d+)?$"
)
_STATE_NAME = re.compile(
    r"(^|/)_?metrics/|seed_generator|rnn_state|(^|/)StateVar$"
)


def _variable_name(tensor: Tensor) -> str:
    """The name that a TF2 checkpoint keeps beside a variable's key."""
    return tensor.label if tensor.name.endswith(_TF2_VALUE) else ""


def _is_slot(tensor: Tensor, key: str, parent: Tensor | None) -> bool:
    """A TF1 slot is named VARIABLE/SLOT, and has its variable's shape."""
    if _TF2_SLOT in key or _SLOT_SUFFIX.search(key):
        return True
    return bool(parent and tensor.shape and parent.shape == tensor.shape)


def _is_in_optimizer(tensor: Tensor, key: str, optimizers: set[str]) -> bool:
    # Keras 3 may reach the model's weights by way of the optimizer's lists.
    path = re.sub(r".*/_trainable_variables(_indices)?/", "", key)
    for name in path, _variable_name(tensor):
        if _OPTIMIZER_SCOPE.search(name):
            return True
    owner = path.rpartition("/")[0]
    return owner in optimizers or owner.rpartition("/")[0] in optimizers


def _is_bookkeeping(tensor: Tensor, key: str) -> bool:
    """Is this a counter, a metric, a seed or an RNN's state?"""
    is_whole_number = tensor.dtype.startswith(("int", "uint", "bool"))
    if not tensor.shape and (is_whole_number or _COUNTER_NAME.search(key)):
        return True
    is_seed = tensor.dtype == "uint32" and tensor.shape == (2,)
    names = [key, _variable_name(tensor)]
    return is_seed or any(_STATE_NAME.search(name) for name in names)


def _role(
    tensor: Tensor, tensors: dict[str, Tensor], optimizers: set[str]
) -> str:
    key = tensor.name.removesuffix(_TF2_VALUE).removesuffix(":0")
    if tensor.dtype == "variant" and "iterator" in key.lower():
        return "iterator"
    if key.endswith(("-keys", "-values")):  # a lookup table
        return "weights"
    if tensor.dtype in ("string", "variant"):
        return "bookkeeping"
    parent = tensors.get(key.rpartition("/")[0])
    # An average that is saved without its variable is the weight itself.
    if _AVERAGE_SUFFIX.search(key) and (parent or _TF2_SLOT in key):
        return "moving_averages"
    if _is_slot(tensor, key, parent):
        return "optimizer"
    if _is_in_optimizer(tensor, key, optimizers):
        return "optimizer" if tensor.shape else "bookkeeping"
    return "bookkeeping" if _is_bookkeeping(tensor, key) else "weights"


def assign(tensors: dict[str, Tensor]) -> None:
    """Set each tensor's role, from its name, dtype and shape."""
    counter = "/_iterations" + _TF2_VALUE  # marks an optimizer of any name
    optimizers = {
        key.removesuffix(counter) for key in tensors if key.endswith(counter)
    }
    for tensor in tensors.values():
        tensor.role = _role(tensor, tensors, optimizers)
