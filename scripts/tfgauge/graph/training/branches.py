"""Make a step that branches into the step that updates its weights.

With gradient accumulation, loss scaling or a user's own tf.cond, only some
steps update. Each such branch is fixed here, so that the count, the times and
the memory are all of one that does:

    all_finite -> Switch          all_finite -> Identity -.-> true -> Switch

The condition is still computed, since a real step pays for it.
"""

from collections.abc import Container, Iterator

from tfgauge.base import tensor_types
from tfgauge.graph.training import phases
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    make_constant,
    make_node,
    node_of,
    rewired,
    split_tensor,
)


def _is_branch(nodes: Nodes, node: Node) -> bool:
    """A loop has Switch ops too."""
    is_switch = node.op in op_types.SWITCHES
    return is_switch and nodes[node_of(node.input[1])].op != "LoopCond"


def _conditions_of(nodes: Nodes, write: Node) -> Iterator[tuple[str, bool]]:
    """What must hold for the op to get its variable."""
    name, slot = split_tensor(write.input[0])
    while (node := nodes[name]).op in op_types.ALIASES:
        if _is_branch(nodes, node):
            yield node.input[1], bool(slot)
        name, slot = split_tensor(node.input[0])


def _choices(nodes: Nodes, weights: Container[str]) -> dict[str, bool]:
    """By condition. An optimizer's other branches are for what is rare: a new
    loss scale, weights replaced by their average, a division by zero."""
    chosen: dict[str, bool] = {}
    for variable, writes in walk.variable_writes(nodes).items():
        if variable in weights:
            ways = [dict(_conditions_of(nodes, write)) for write in writes]
            chosen = min(ways, key=len) | chosen
    for name, node in nodes.items():
        if _is_branch(nodes, node) and phases.is_of_optimizer(name):
            chosen.setdefault(node.input[1], False)
    return chosen


def updating(nodes: Nodes, weights: Container[str]) -> Nodes:
    """The nodes, with each branch fixed that decides on updating `weights`."""
    chosen = _choices(nodes, weights)
    fixed: Nodes = {}
    for name, node in nodes.items():
        if _is_branch(nodes, node) and (condition := node.input[1]) in chosen:
            stem = condition.replace(":", "_")
            computed = make_node(
                f"{stem}/computed",
                "Identity",
                [condition],
                T={"type": tensor_types.BOOL},
            )
            choice = make_constant(f"{stem}/chosen", chosen[condition])
            choice.input.append(f"^{computed.name}")
            fixed.setdefault(computed.name, computed)
            fixed.setdefault(choice.name, choice)
            node = rewired(node, [node.input[0], choice.name, *node.input[2:]])
        fixed[name] = node
    return fixed
