"""Tell an input that is one sample from one that is a batch."""

from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import Nodes, attr
from tfgauge.graphdef.walk import Use, Users

# Ops that may scale an image before it gets its batch axis.
_KEEP_THE_RANK = {
    *op_types.ALIASES,
    *"Cast EnsureShape Add AddV2 Sub Mul Div RealDiv Pad ReverseV2".split(),
}


def _adds_leading_axis(nodes: Nodes, use: Use, rank: int) -> bool:
    node = use.node
    if node.op == "StridedSlice":
        return bool(attr(node, "new_axis_mask") & 1)
    if node.op == "Pack":
        return bool(attr(node, "N") == 1 and attr(node, "axis") == 0)
    if node.op not in ("ExpandDims", "Reshape"):
        return False
    value = walk.const_value(nodes, node.input[1])
    if value is None:
        return False
    if node.op == "ExpandDims":
        return value.size == 1 and value.item() in (0, -rank - 1)
    return bool(value.size == rank + 1 and value.flat[0] == 1)


def is_one_sample(nodes: Nodes, users: Users, name: str, rank: int) -> bool:
    """Does the graph itself give this input a batch axis, at every use?"""
    uses = [
        use
        for use in walk.final_uses(users, name, _KEEP_THE_RANK)
        if use.node.op not in op_types.SHAPE_ONLY
    ]
    return bool(uses) and all(
        _adds_leading_axis(nodes, use, rank) for use in uses
    )
