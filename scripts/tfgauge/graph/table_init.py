"""What must run once before a job can: init ops and table initializers."""

import os
import re

from tfgauge.base import data_types, files
from tfgauge.graph.job import Job
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    attr,
    make_constant,
    make_node,
    output_dtypes,
    rewired,
)
from tfgauge.graphdef.op_types import op_def
from tfgauge.run import safety

_FILLS_TABLE = re.compile(r"InitializeTable\w*|LookupTableImport\w*")
PREFIX = "startup/"


def _empty_table(nodes: Nodes, fill: Node) -> list[Node]:
    """Nodes to take the place of `fill`. A table must have one entry."""
    table = nodes[node_of(walk.origin(nodes, fill.input[0]))]
    dtypes = [attr(table, f"{part}_dtype") for part in ("key", "value")]
    parts = [
        make_constant(
            f"{fill.name}/{i}", [b"" if d == data_types.STRING else 0], d
        )
        for i, d in enumerate(dtypes)
    ]
    op = "InitializeTableV2" if fill.op.endswith("V2") else "InitializeTable"
    inputs = [fill.input[0], *(part.name for part in parts)]
    types = {"Tkey": {"type": dtypes[0]}, "Tval": {"type": dtypes[1]}}
    return [*parts, make_node(fill.name, op, inputs, **types)]


def _find_vocabulary(job: Job, nodes: Nodes, fill: Node) -> list[Node]:
    """Replacement nodes, where a table's file is not where the graph says."""
    value = walk.const_value(nodes, fill.input[1])
    if value is None:
        return []
    path, folder = os.fsdecode(value.item()), os.path.dirname(job.model.path)
    name = re.split(r"[\\/]", path)[-1]
    places = [os.path.join(folder, name), os.path.join(folder, "assets", name)]
    if not files.has_scheme(path):
        places.insert(0, path)
    if found := next(filter(files.is_file, places), None):
        job.model.files.append(found)
        const = make_constant(f"{fill.name}/path", os.fsencode(found))
        inputs = [fill.input[0], const.name, *fill.input[2:]]
        return [const, rewired(fill, inputs)]
    if safety.is_remote(value.item()):
        return []  # safety.check names it
    job.warnings.append(
        f"The vocabulary {path} is missing; its table is empty."
    )
    return _empty_table(nodes, fill)


def _runnable(nodes: Nodes, root: str) -> bool:
    return all(
        op_def(node.op)
        and node.op != "Placeholder"
        and not node.op.startswith("Restore")
        for node in walk.prune(nodes, [root]).values()
    )


def attach(job: Job, nodes: Nodes) -> None:
    """Set job.setup and job.setup_ops from the whole flat graph."""
    nodes = dict(nodes)
    roots = [
        name for name in dict.fromkeys(job.model.init_ops) if name in nodes
    ]
    declared = walk.prune(nodes, roots)
    fills = [node for node in nodes.values() if _FILLS_TABLE.fullmatch(node.op)]
    filled: dict[str, str] = {}
    for fill in sorted(fills, key=lambda node: node.name not in declared):
        table = node_of(walk.origin(nodes, fill.input[0]))
        wanted = table in job.nodes and fill.name not in job.nodes
        if fill.name in declared or (wanted and table not in filled):
            if "TextFile" in fill.op:
                nodes |= {n.name: n for n in _find_vocabulary(job, nodes, fill)}
            if wanted and _runnable(nodes, fill.name):
                filled[table] = fill.name
    roots = [root for root in roots if _runnable(nodes, root)]
    done = walk.prune(nodes, roots)
    roots += [name for name in filled.values() if name not in done]
    # Only tables and variables are shared with the job's own nodes, so that
    # those can be rewritten freely.
    needed = walk.prune(nodes, roots)
    shared = {name for name, node in needed.items() if holds_state(node)}

    def renamed(tensor: str) -> str:
        name, slot = split_tensor(tensor)
        return tensor if name in shared else tensor_name(PREFIX + name, slot)

    for name, node in needed.items():
        copy = rewired(node, map(renamed, node.input))
        copy.name = renamed(name)
        job.setup[copy.name] = copy
    job.setup_ops = [renamed(root) for root in roots]


def holds_state(node: Node) -> bool:
    """Is this a variable, a table or another resource?"""
    if node.op in op_types.VARIABLES or "HashTable" in node.op:
        return True
    return not node.input and output_dtypes(node) == [data_types.RESOURCE]


def roots(nodes: Nodes, init_ops: list[str]) -> list[str]:
    """The nodes of a model's graph that attach() may need."""
    fills = [name for name, n in nodes.items() if _FILLS_TABLE.fullmatch(n.op)]
    return [name for name in init_ops if name in nodes] + fills
