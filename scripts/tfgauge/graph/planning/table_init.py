"""What must run once before a job can: init ops and table initializers."""

import os
import re
from typing import NamedTuple

from tfgauge.base import files, tensor_types
from tfgauge.graph.job import GraphModel
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    attr,
    make_constant,
    make_node,
    node_of,
    output_dtypes,
    rewired,
    split_tensor,
    tensor_name,
)
from tfgauge.readers.protos.op_types import op_def

_PREFIX = "startup/"  # of the copies of the nodes that they need
_FILLS_TABLE = re.compile(r"InitializeTable\w*|LookupTableImport\w*")


def holds_state(node: Node) -> bool:
    """Is this a variable, a table or another resource?"""
    if node.op in op_types.VARIABLES or "HashTable" in node.op:
        return True
    return not node.input and output_dtypes(node) == [tensor_types.RESOURCE]


def _table_fillers(nodes: Nodes) -> list[Node]:
    return [node for node in nodes.values() if _FILLS_TABLE.fullmatch(node.op)]


def possible_roots(nodes: Nodes, init_ops: list[str]) -> list[str]:
    """The nodes of a model's graph that setup_for() may need."""
    roots = [name for name in init_ops if name in nodes]
    return roots + [filler.name for filler in _table_fillers(nodes)]


def _fill_with_nothing(nodes: Nodes, filler: Node) -> list[Node]:
    """Nodes to take the place of `filler`. A table must have one entry."""
    table = walk.origin_node(nodes, filler.input[0])
    key_type = attr(table, "key_dtype")
    value_type = attr(table, "value_dtype")
    entry = []
    for i, dtype in enumerate([key_type, value_type]):
        blank = b"" if dtype == tensor_types.STRING else 0
        entry.append(make_constant(f"{filler.name}/{i}", [blank], dtype))
    replacement = make_node(
        filler.name,
        "InitializeTableV2" if filler.op.endswith("V2") else "InitializeTable",
        [filler.input[0], *(constant.name for constant in entry)],
        Tkey={"type": key_type},
        Tval={"type": value_type},
    )
    return [*entry, replacement]


def _find_vocabulary(model: GraphModel, written: str) -> str | None:
    """A table's file: where the graph says, or else beside the model."""
    folder = os.path.dirname(model.path)
    name = re.split(r"[\\/]", written)[-1]
    places = [os.path.join(folder, name), os.path.join(folder, "assets", name)]
    if not files.has_scheme(written):
        places.insert(0, written)
    return next(filter(files.is_file, places), None)


def _fill_from_here(
    model: GraphModel, nodes: Nodes, filler: Node, notes: list[str]
) -> list[Node]:
    """Nodes to take the place of a filler that reads its author's disk."""
    value = walk.const_value(nodes, filler.input[1])
    if value is None:
        return []
    written = os.fsdecode(value.item())
    if found := _find_vocabulary(model, written):
        path = make_constant(f"{filler.name}/path", os.fsencode(found))
        inputs = [filler.input[0], path.name, *filler.input[2:]]
        return [path, rewired(filler, inputs)]
    if files.is_remote(written):
        return []  # the safety check names it
    notes.append(f"The vocabulary {written} is missing; its table is empty.")
    return _fill_with_nothing(nodes, filler)


def _can_run(nodes: Nodes, root: str) -> bool:
    """Does it need no unknown op, no feed and no checkpoint?"""
    return all(
        op_def(node.op)
        and node.op != "Placeholder"
        and not node.op.startswith("Restore")
        for node in walk.prune(nodes, [root]).values()
    )


def _choose_fillers(
    model: GraphModel,
    own: Nodes,
    nodes: Nodes,
    init_ops: list[str],
    notes: list[str],
) -> list[str]:
    """One filler for each table in the job's `own` nodes. The init ops' are
    preferred. Those that read a file are rewritten in `nodes`."""
    in_init_ops = walk.prune(nodes, init_ops)
    fillers = _table_fillers(nodes)
    fillers.sort(key=lambda filler: filler.name not in in_init_ops)
    chosen: dict[str, str] = {}  # by table
    for filler in fillers:
        table = node_of(walk.origin(nodes, filler.input[0]))
        is_wanted = table in own and filler.name not in own
        is_first = is_wanted and table not in chosen
        if filler.name not in in_init_ops and not is_first:
            continue
        if "TextFile" in filler.op:
            for node in _fill_from_here(model, nodes, filler, notes):
                nodes[node.name] = node
        if is_wanted and _can_run(nodes, filler.name):
            chosen[table] = filler.name
    return list(chosen.values())


class Setup(NamedTuple):
    nodes: Nodes
    ops: list[str]
    warnings: list[str]


def setup_for(model: GraphModel, own: Nodes, whole_graph: Nodes) -> Setup:
    """What must run before a job with its `own` nodes."""
    notes: list[str] = []
    nodes = dict(whole_graph)
    init_ops = [op for op in dict.fromkeys(model.init_ops) if op in nodes]
    fillers = _choose_fillers(model, own, nodes, init_ops, notes)
    roots = [name for name in init_ops if _can_run(nodes, name)]
    covered = walk.prune(nodes, roots)
    roots += [name for name in fillers if name not in covered]

    # Only tables and variables are shared with the job's own nodes, so that
    # those can be rewritten freely.
    needed = walk.prune(nodes, roots)
    shared = {name for name, node in needed.items() if holds_state(node)}

    def renamed(tensor: str) -> str:
        name, slot = split_tensor(tensor)
        return tensor if name in shared else tensor_name(_PREFIX + name, slot)

    copies = {}
    for name, node in needed.items():
        duplicate = rewired(node, map(renamed, node.input))
        duplicate.name = renamed(name)
        copies[duplicate.name] = duplicate
    return Setup(copies, [renamed(root) for root in roots], notes)
