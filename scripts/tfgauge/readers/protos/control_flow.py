"""Loops and branches, in the form in which TensorFlow runs them.

Each variable of a loop goes through five nodes:

    first value -> Enter -> Merge -> Switch -> Exit -> last value
                              ^        |
                              |     the body
                              |        v
                             NextIteration

The loop's test reads the Merges, and steers the Switches through a LoopCond.
A branch is a Switch for each input and a Merge for each output.
"""

import bisect
from collections.abc import Callable

from tfgauge.base.errors import UserError
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import Node, Nodes, all_inputs, attr, node_of

# Ops that pass a value through within one iteration of a loop.
_WITHIN_A_ITERATION = op_types.IDENTITIES | op_types.SWITCHES


def source_in_iteration(nodes: Nodes, tensor: str) -> Node:
    """The node behind a tensor, within the same iteration of a loop."""
    return nodes[node_of(walk.origin(nodes, tensor, _WITHIN_A_ITERATION))]


def back_edge(nodes: Nodes, merge: Node) -> Node | None:
    """The NextIteration of a loop's Merge; None for any other node."""
    if merge.op not in op_types.MERGES:
        return None
    for tensor in merge.input:
        source = nodes.get(node_of(tensor))
        if source is not None and source.op in op_types.BACK_EDGES:
            return source
    return None


def loop_merge(nodes: Nodes, node: Node) -> Node:
    """The Merge of the loop variable that a Switch or an Exit hands on."""
    return source_in_iteration(nodes, node.input[0])


def loop_entry(nodes: Nodes, merge: Node) -> Node:
    """The Enter that gives a loop's Merge its first value."""
    sources = (nodes[node_of(tensor)] for tensor in merge.input)
    return next(node for node in sources if node.op not in op_types.BACK_EDGES)


def loop_name(nodes: Nodes, merge: Node) -> str:
    """The name of the loop, or frame, that a Merge belongs to."""
    return str(attr(loop_entry(nodes, merge), "frame_name"))


def is_loop_invariant(nodes: Nodes, merge: Node) -> bool:
    """Is this a loop variable that the body returns unchanged?"""
    back = back_edge(nodes, merge)
    if back is None:
        return False
    return bool(source_in_iteration(nodes, back.input[0]).name == merge.name)


def waits_for(nodes: Nodes, node: Node) -> list[str]:
    """The nodes that a node waits for, if each loop runs only once."""
    names = [name for name in map(node_of, all_inputs(node)) if name in nodes]
    if node.op in op_types.MERGES:
        return [
            name for name in names if nodes[name].op not in op_types.BACK_EDGES
        ]
    if node.op in op_types.EXITS and names:
        back = back_edge(nodes, loop_merge(nodes, node))
        if back is not None:
            names.append(back.name)
    return names


def in_order(nodes: Nodes) -> list[Node]:
    """The nodes in topological order: each after those that it waits for.

    This is a depth-first search with no recursion, since a graph can be as
    deep as it is large.
    """
    done: Nodes = {}
    for root in nodes:
        if root in done:
            continue
        sources = waits_for(nodes, nodes[root])
        if all(source in done for source in sources):  # as in most files
            done[root] = nodes[root]
            continue
        # Each node on the way down, with the sources that it has yet to visit.
        path = {root: iter(sources)}
        while path:
            name = next(reversed(path))
            source = next((s for s in path[name] if s not in done), None)
            if source is None:
                path.popitem()
                done[name] = nodes[name]
            elif source in path:
                raise UserError(f"The graph is broken: {name} needs itself.")
            else:
                path[source] = iter(waits_for(nodes, nodes[source]))
    return list(done.values())


def enclosed(nodes: Nodes) -> set[str]:
    """The nodes inside a loop or a branch, which can't be fed or fetched."""
    openers = op_types.ENTERS | op_types.SWITCHES
    if not any(node.op in openers for node in nodes.values()):
        return set()
    depths: dict[str, int] = {}
    for node in in_order(nodes):
        sources = map(node_of, node.input)
        depth = max((depths.get(name, 0) for name in sources), default=0)
        if node.op in openers:
            depth += 1
        elif node.op in op_types.EXITS and node.input:
            depth = depths.get(loop_merge(nodes, node).name, 1) - 1
        elif node.op in op_types.MERGES and back_edge(nodes, node) is None:
            depth -= 1
        depths[node.name] = max(0, depth)
    return {name for name, depth in depths.items() if depth}


# Find a loop's number of iterations, by bisection.

_MOST_ITERATIONS = 2**31 - 1


def first_false(goes_on_after: Callable[[int], bool | None]) -> int | None:
    """The number of iterations after which a loop's condition is first false.

    The condition must stay false from then on. None means unknown, both from
    `goes_on_after` and as the result.
    """
    at_first = goes_on_after(0)
    if at_first is False:
        return 0
    if at_first is None or goes_on_after(_MOST_ITERATIONS) is not False:
        return None
    return bisect.bisect_left(
        range(_MOST_ITERATIONS),
        True,
        key=lambda iterations: not goes_on_after(iterations),
    )
