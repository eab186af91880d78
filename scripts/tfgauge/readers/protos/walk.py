"""Walk a graph: what a node needs, and what uses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple, TypeVar

from tfgauge.base.errors import UserError
from tfgauge.base.tensor_types import Array
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    all_inputs,
    canonical,
    constant_array,
    data_inputs,
    node_of,
    output_dtypes,
    split_tensor,
)

# Search any kind of graph.

T = TypeVar("T")


def reach(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    """Everything that repeated steps lead to, the starts included."""
    seen = set(starts)
    todo = list(seen)
    while todo:
        for following in step(todo.pop()):
            if following not in seen:
                seen.add(following)
                todo.append(following)
    return seen


# Follow a graph's edges: back to a tensor's source, or on to its uses.


class Use(NamedTuple):
    """A node that takes a tensor, and as which of its inputs."""

    node: Node
    position: int


Users = dict[str, list[Use]]  # by the name of the node that is used


def origin(
    nodes: Nodes, tensor: str, through: Container[str] = op_types.ALIASES
) -> str:
    """The tensor that this one is merely another name for."""
    for _ in range(len(nodes)):  # bounded, in case aliases form a cycle
        node = nodes.get(node_of(tensor))
        if node is None or node.op not in through or not node.input:
            break
        tensor = node.input[0]
    return canonical(tensor)


def origin_node(
    nodes: Nodes, tensor: str, through: Container[str] = op_types.ALIASES
) -> Node:
    """The node that makes origin(); None if it is not among these nodes."""
    return nodes.get(node_of(origin(nodes, tensor, through)))


def const_value(nodes: Nodes, tensor: str) -> Array | None:
    """The array behind a tensor, if that is a constant."""
    node = origin_node(nodes, tensor)
    if node is None or node.op != "Const":
        return None
    return constant_array(node)


def prune(nodes: Nodes, roots: Iterable[str]) -> Nodes:
    """The nodes that the roots need, in their old order."""

    def sources(name: str) -> list[str]:
        if name not in nodes:
            raise UserError(
                f"The graph is broken: it uses {name} but lacks it."
            )
        return [node_of(tensor) for tensor in all_inputs(nodes[name])]

    needed = reach(map(node_of, roots), sources)
    return {name: node for name, node in nodes.items() if name in needed}


def check_edges(nodes: Nodes) -> None:
    """Refuse an input that is no output of any of these nodes. It would pass
    for the dead side of a branch, and what follows it would not be counted."""
    for node in nodes.values():
        for tensor in all_inputs(node):
            name, slot = split_tensor(tensor)
            source = nodes.get(name)
            if source is not None and (
                slot < 1 or not op_types.op_def(source.op)
            ):
                continue
            if source is None or slot >= len(output_dtypes(source)):
                raise UserError(
                    f"The graph is broken: it uses {tensor} but lacks it."
                )


def find_users(nodes: Nodes) -> Users:
    """For each node, the consumers of its outputs."""
    users: Users = defaultdict(list)
    for node in nodes.values():
        for position, tensor in enumerate(data_inputs(node)):
            users[node_of(tensor)].append(Use(node, position))
    return users


def downstream(users: Users, names: Iterable[str]) -> set[str]:
    """These nodes, and all that their values reach."""
    return reach(
        names, lambda name: (use.node.name for use in users.get(name, []))
    )


def upstream(nodes: Nodes, names: Iterable[str]) -> set[str]:
    """These nodes, and all among `nodes` whose values reach them."""

    def sources(name: str) -> list[str]:
        return [n for n in map(node_of, data_inputs(nodes[name])) if n in nodes]

    return reach(names, sources)


def final_uses(users: Users, name: str, through: Container[str]) -> list[Use]:
    """The consumers of a node's value, looking past the ops in `through`."""

    def hands_on(use: Use) -> bool:
        is_predicate = use.node.op in op_types.SWITCHES and use.position == 1
        return use.node.op in through and not is_predicate

    def carriers_after(carrier: str) -> list[str]:
        uses = users.get(carrier, [])
        return [use.node.name for use in uses if hands_on(use)]

    found = []
    for carrier in sorted(reach([name], carriers_after)):
        found += [use for use in users.get(carrier, []) if not hands_on(use)]
    return found


def variable_writes(nodes: Nodes) -> dict[str, list[Node]]:
    """For each variable that is written, the ops that write it."""
    through = op_types.ALIASES | op_types.MERGES
    writes: dict[str, list[Node]] = {}
    for node in nodes.values():
        if op_types.WRITES_VARIABLE.fullmatch(node.op) and len(node.input) > 1:
            variable = node_of(origin(nodes, node.input[0], through))
            writes.setdefault(variable, []).append(node)
    return writes
