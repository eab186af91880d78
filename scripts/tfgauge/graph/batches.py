"""Tell an input that is one sample from one that is a batch."""

from tfgauge.base.reach import reach
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.nodes import Nodes, attr
from tfgauge.graphdef.walk import Use, Users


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
        return value.size == 1 and value.item() == 0
    return bool(value.size == rank + 1 and value.flat[0] == 1)


def is_one_sample(nodes: Nodes, users: Users, name: str, rank: int) -> bool:
    """Does the graph give this input a batch axis on each way to a layer?"""

    def still_unbatched(source: str) -> list[str]:
        if op_types.is_layer_or_lookup(nodes[source].op):
            return []
        return [
            use.node.name
            for use in users.get(source, [])
            if use.node.op not in op_types.SHAPE_ONLY
            and not _adds_leading_axis(nodes, use, rank)
        ]

    reached = reach([name], still_unbatched)
    if any(op_types.is_layer_or_lookup(nodes[each].op) for each in reached):
        return False
    return any(
        _adds_leading_axis(nodes, use, rank)
        for each in reached
        for use in users.get(each, [])
    )
