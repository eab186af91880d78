"""The kinds of op that give a graph its structure, and ops' definitions."""

import re
from typing import Any

from tfgauge.base import tf_private

PLACEHOLDERS = {"Placeholder", "PlaceholderV2"}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
ASSIGNS = {"Assign", "AssignVariableOp"}
IDENTITIES = {"Identity", "RefIdentity", "StopGradient", "PreventGradient"}

# Loops and branches; control_flow.py shows how they fit together.
ENTERS = {"Enter", "RefEnter"}
EXITS = {"Exit", "RefExit"}
MERGES = {"Merge", "RefMerge"}
SWITCHES = {"Switch", "RefSwitch", "_SwitchN"}
BACK_EDGES = {"NextIteration", "RefNextIteration"}

# Ops whose output is their first input, untouched.
ALIASES = {
    *IDENTITIES,
    *ENTERS,
    *EXITS,
    *SWITCHES,
    *BACK_EDGES,
    "PlaceholderWithDefault",
    "LoopCond",
}

# Ops whose result exists before a run.
STORED = {"Const", "Placeholder", *VARIABLES}
# Ops that hand on their input's buffer.
VIEWS = {
    *ALIASES,
    *MERGES,
    *"""
    Reshape Squeeze ExpandDims Bitcast EnsureShape IdentityN ReadVariableOp
    CheckNumerics NoOp TensorListGetItem TensorArrayReadV3 Assign AssignAdd
    AssignSub TensorListPopBack
    """.split(),
}

# Ops that need only the shape of their input, none of its values.
SHAPE_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}

# Ops that do a layer's main work: products, convolutions and recurrent cells.
LAYER = re.compile(
    r"\w*(MatMul|Conv[23]D|DepthwiseConv|Einsum|LSTM|GRU|RNN)\w*"
)


def any_of(patterns: str) -> re.Pattern[str]:
    """A regex for op types, from a list of them with spaces between."""
    return re.compile("|".join(patterns.split()))


# Ops that change the variable that is their first input.
WRITES_VARIABLE = any_of(r"""
    Assign(Add|Sub)?(VariableOp)? (Resource)?(Sparse)?Apply\w+
    ResourceScatter\w+ Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)
    (Resource)?StridedSliceAssign
""")


def is_layer_or_lookup(op: str) -> bool:
    return "Gather" in op or LAYER.fullmatch(op) is not None


_definitions: dict[str, Any] = {}


def op_def(op: str) -> Any:
    """The op's OpDef, or None if this TensorFlow does not have the op."""
    if _definitions.get(op) is None:  # a library may have added it since
        _definitions[op] = tf_private.op_def(op)
    return _definitions[op]
