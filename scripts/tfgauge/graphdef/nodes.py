"""Walk a GraphDef: names, attributes, dtypes, order and pruning."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, TypeVar

from tfgauge.base.errors import UserError
from tfgauge.checkpoints.bundle import DTYPES

T = TypeVar("T")
Node = Any  # a NodeDef
Nodes = dict[str, Node]
Shape = tuple[int, ...] | None  # None is an unknown rank, -1 a free size

FLOAT, INT32, STRING, BOOL, RESOURCE, VARIANT = 1, 3, 7, 10, 20, 21
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
ASSIGNS = {"Assign", "AssignVariableOp"}
ENTERS = {"Enter", "RefEnter"}
EXITS = {"Exit", "RefExit"}
MERGES = {"Merge", "RefMerge"}
SWITCHES = {"Switch", "RefSwitch", "_SwitchN"}
BACK_EDGES = {"NextIteration", "RefNextIteration"}
IDENTITIES = {"Identity", "RefIdentity", "StopGradient", "PreventGradient"}
# Ops whose output is their first input, untouched.
ALIASES = IDENTITIES | ENTERS | EXITS | SWITCHES | BACK_EDGES
ALIASES |= {"PlaceholderWithDefault", "LoopCond"}


def split(tensor: str) -> tuple[str, int]:
    """'a:10' as ('a', 10), 'a' as ('a', 0), and '^a' as ('a', -1)."""
    if tensor.startswith("^"):
        return tensor[1:], -1
    name, _, slot = tensor.rpartition(":")
    return (name, int(slot)) if name and slot.isdecimal() else (tensor, 0)


def join(name: str, slot: int) -> str:
    return f"{name}:{slot}" if slot > 0 else name if slot == 0 else "^" + name


def node_of(tensor: str) -> str:
    return split(tensor)[0]


def data_inputs(node: Node) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def by_name(graph: Any) -> Nodes:
    return {node.name: node for node in graph.node}


def make_node(
    name: str, op: str, inputs: Iterable[str] = (), **attrs: Any
) -> Node:
    """A NodeDef. Each attribute is a dict of AttrValue's fields."""
    from tensorflow.core.framework.attr_value_pb2 import AttrValue
    from tensorflow.core.framework.node_def_pb2 import NodeDef

    values = {key: AttrValue(**fields) for key, fields in attrs.items()}
    return NodeDef(name=name, op=op, input=inputs, attr=values)


def constant(name: str, value: Any, dtype: Any = None) -> Node:
    import tensorflow as tf

    proto = tf.make_tensor_proto(value, dtype)
    return make_node(
        name, "Const", dtype={"type": proto.dtype}, value={"tensor": proto}
    )


def placeholder(name: str, dtype: int, shape: Shape) -> Node:
    dims = {"dim": [{"size": size} for size in shape or ()]}
    proto = {"unknown_rank": True} if shape is None else dims
    return make_node(
        name, "Placeholder", dtype={"type": dtype}, shape={"shape": proto}
    )


def rewired(node: Node, inputs: Iterable[str]) -> Node:
    """A copy of the node with other inputs."""
    copy = type(node)()
    copy.CopyFrom(node)
    copy.input[:] = list(inputs)
    return copy


def graph_of(nodes: Iterable[Node], like: Any) -> Any:
    """A GraphDef of these nodes, with the functions that they refer to,
    and without their recorded output shapes, which are often stale."""
    graph = type(like)(node=nodes, versions=like.versions)
    for node in graph.node:
        node.attr.pop("_output_shapes", None)
    graph.library.function.extend(functions_of(graph.node, like))
    return graph


def functions_of(nodes: Iterable[Node], graph: Any) -> list[Any]:
    """The library's functions that these nodes reach."""
    library = {f.signature.name: f for f in graph.library.function}
    todo, found = list(nodes) if library else [], []
    while todo:
        node = todo.pop()
        names = [node.op]
        for value in node.attr.values():
            names += [value.func.name, *(f.name for f in value.list.func)]
        for name in names:
            if name in library:
                found.append(library.pop(name))
                todo += found[-1].node_def
    return found


def op_def(op: str) -> Any:
    """The op's definition, or None if this TensorFlow does not have it."""
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(op)


@functools.cache
def _defaults(op: str) -> dict[str, Any]:
    return {a.name: a.default_value for a in op_def(op).attr}


def raw_attr(node: Node, name: str) -> Any:
    if name in node.attr:
        return node.attr[name]
    return _defaults(node.op).get(name) if op_def(node.op) else None


def attr(node: Node, name: str, default: Any = None) -> Any:
    """An attribute as a Python value; the op's default where it is left out."""
    value = raw_attr(node, name)
    kind = value.WhichOneof("value") if value is not None else None
    if kind == "list":
        return [item for _, items in value.list.ListFields() for item in items]
    if kind == "s":
        return value.s.decode(errors="replace")
    return getattr(value, kind) if kind else default


def shape_of(proto: Any) -> Shape:
    if proto is None or proto.unknown_rank:
        return None
    return tuple(max(-1, dim.size) for dim in proto.dim)


def declared_shape(node: Node) -> Shape:
    """The shape of a placeholder or a variable."""
    return shape_of(attr(node, "shape"))


def is_known(shape: Shape) -> bool:
    return shape is not None and -1 not in shape


def fits(a: Shape, b: Shape) -> bool:
    """Could one tensor have both shapes?"""
    if a is None or b is None:
        return True
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and all(x == y or -1 in (x, y) for x, y in pairs)


def show(shape: Shape) -> str:
    if shape is None:
        return "[unknown rank]"
    return "[" + ", ".join("?" if n < 0 else str(n) for n in shape) + "]"


def arg_dtypes(node: Node, arg: Any) -> list[int]:
    """The dtype of each tensor in one input or output argument of an op."""
    if arg.type_list_attr:
        return [dtype % 100 for dtype in attr(node, arg.type_list_attr, [])]
    dtype = arg.type or attr(node, arg.type_attr, 0)
    count = attr(node, arg.number_attr, 0) if arg.number_attr else 1
    return [dtype % 100] * min(count, 100_000)  # 100 more is a reference


def output_dtypes(node: Node) -> list[int]:
    definition = op_def(node.op)
    args = definition.output_arg if definition else []
    return [dtype for arg in args for dtype in arg_dtypes(node, arg)]


def dtype_name(dtype: int) -> str:
    return DTYPES.get(dtype, ("unknown", 0))[0]


def byte_size(dtype: int, shape: Shape) -> int:
    """A tensor's bytes; 0 where its shape or its dtype does not say."""
    if shape is None or -1 in shape:
        return 0
    return DTYPES.get(dtype, ("", 0))[1] * math.prod(shape)


def dtype_of(nodes: Nodes, tensor: str) -> int:
    """A tensor's DataType, or 0 if its op is unknown."""
    name, slot = split(tensor)
    dtypes = output_dtypes(nodes[name])
    return dtypes[slot] if 0 <= slot < len(dtypes) else 0


def origin(nodes: Nodes, tensor: str, through: Container[str] = ALIASES) -> str:
    """The tensor that this one is merely another name for."""
    for _ in nodes:  # bounded, in case aliases form a ring
        node = nodes.get(node_of(tensor))
        if node is None or node.op not in through or not node.input:
            break
        tensor = node.input[0]
    return join(*split(tensor))


def const_value(nodes: Nodes, tensor: str) -> Any:
    """The array behind a constant tensor, or None."""
    import tensorflow as tf

    node = nodes.get(node_of(origin(nodes, tensor)))
    if node is None or node.op != "Const":
        return None
    return tf.make_ndarray(node.attr["value"].tensor)


def reach(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    """Everything that repeated steps lead to, the starts included."""
    seen = set(starts)
    todo = list(seen)
    while todo:
        for name in step(todo.pop()):
            if name not in seen:
                seen.add(name)
                todo.append(name)
    return seen


def prune(nodes: Nodes, roots: Iterable[str]) -> Nodes:
    """The nodes that the roots need, in their old order."""

    def inputs(name: str) -> Iterator[str]:
        if name not in nodes:
            raise UserError(
                f"The graph is broken: it uses {name} but lacks it."
            )
        return map(node_of, nodes[name].input)

    needed = reach(map(node_of, roots), inputs)
    return {name: node for name, node in nodes.items() if name in needed}


def consumers(nodes: Nodes) -> dict[str, list[tuple[Node, int]]]:
    """For each node, who takes its data, and as which input."""
    found = defaultdict(list)
    for node in nodes.values():
        for index, tensor in enumerate(data_inputs(node)):
            found[node_of(tensor)].append((node, index))
    return found


def uses(
    users: dict[str, list[tuple[Node, int]]], name: str, through: Container[str]
) -> list[tuple[Node, int]]:
    """Who takes a node's value in the end, past ops that only hand it on."""

    def hands_on(node: Node, index: int) -> bool:
        steers = node.op in SWITCHES and index == 1
        return node.op in through and not steers

    def step(name: str) -> list[str]:
        return [n.name for n, i in users.get(name, ()) if hands_on(n, i)]

    passed = sorted(reach([name], step))
    return [u for n in passed for u in users.get(n, ()) if not hands_on(*u)]


def back_edge(nodes: Nodes, merge: Node) -> Node | None:
    """The NextIteration of a loop's Merge; None for any other node."""
    if merge.op not in MERGES:
        return None
    sources = (nodes.get(node_of(tensor)) for tensor in merge.input)
    return next((n for n in sources if n and n.op in BACK_EDGES), None)


def loop_merge(nodes: Nodes, leave: Node) -> Node:
    """The Merge of the loop variable that an Exit hands out."""
    tensor = origin(nodes, leave.input[0], IDENTITIES | SWITCHES)
    return nodes[node_of(tensor)]


def loop_entry(nodes: Nodes, merge: Node) -> Node:
    """The Enter that gives a loop's Merge its first value."""
    sources = (nodes[node_of(tensor)] for tensor in merge.input)
    return next(node for node in sources if node.op not in BACK_EDGES)


def before(nodes: Nodes, node: Node) -> Iterator[str]:
    """What a node waits for, if each loop is taken as one turn."""
    names = [name for name in map(node_of, node.input) if name in nodes]
    if node.op in MERGES:
        names = [name for name in names if nodes[name].op not in BACK_EDGES]
    elif node.op in EXITS and names:
        back = back_edge(nodes, loop_merge(nodes, node))
        names += [back.name] if back else []
    return iter(names)


def ordered(nodes: Nodes) -> list[Node]:
    """Each node after what it waits for."""

    done: Nodes = {}
    for root in nodes:
        path = {} if root in done else {root: before(nodes, nodes[root])}
        while path:
            name = next(reversed(path))
            following = next((n for n in path[name] if n not in done), None)
            if following is None:
                done[name] = nodes[path.popitem()[0]]
            elif following in path:
                raise UserError(f"The graph is broken: {name} needs itself.")
            else:
                path[following] = before(nodes, nodes[following])
    return list(done.values())


def enclosed(nodes: Nodes) -> set[str]:
    """The nodes inside a loop or a branch, which can't be fed or fetched."""
    depth: dict[str, int] = {}
    for node in ordered(nodes):
        level = max((depth.get(node_of(t), 0) for t in node.input), default=0)
        if node.op in ENTERS or node.op in SWITCHES:
            level += 1
        elif node.op in EXITS and node.input:
            level = depth.get(loop_merge(nodes, node).name, 1) - 1
        elif node.op in MERGES and not back_edge(nodes, node):
            level -= 1
        depth[node.name] = max(0, level)
    return {name for name, level in depth.items() if level}
