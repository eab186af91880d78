"""Flatten a graph: no function calls, and one kind of control flow.

Calls are replaced by their bodies, and While, If and Case by the Switch and
Merge nodes that TensorFlow itself runs them as. Grappler can do this too,
but it skips marked functions (every tf.keras LSTM), ties a call's outputs
together, and gives nodes names that change from one export to the next.
"""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from tfgauge.base import data_types
from tfgauge.base.errors import UserError
from tfgauge.graphdef import op_types
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import (
    Node,
    Nodes,
    arg_dtypes,
    attr,
    data_inputs,
    dtype_of,
    make_node,
    rewired,
)
from tfgauge.graphdef.op_types import op_def

MAX_NODES = 2_000_000
MAX_NESTING = 100
FROM_XLA = "_inlined_from_xla"  # an attribute that marks such nodes
CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
WHILES = {"While", "StatelessWhile"}
BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase"}


def is_compiled(node: Node, library: dict[str, Any]) -> bool:
    """Is this a call that TensorFlow hands to XLA?"""
    if node.op not in CALLS:
        return False
    holders: tuple[Any, Any] = (
        node,
        library.get(attr(node, "f").name, node),
    )
    key = "_XlaMustCompile"
    return any(key in h.attr and h.attr[key].b for h in holders)


class _Flattener:
    def __init__(self, graph: Any, keep_compiled: bool) -> None:
        self.library = {f.signature.name: f for f in graph.library.function}
        self.keep_compiled = keep_compiled
        self.taken = {node.name: 0 for node in graph.node}
        self.nodes: Nodes = {}
        self.moved: dict[str, str] = {}  # a call's output: where it is now

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.taken[wish] += 1
            name = f"{wish}_{self.taken[wish]}"
        self.taken[name] = 0
        return name

    def new(
        self, wish: str, op: str, inputs: list[str], T: int, **more: Any
    ) -> str:
        name = self.fresh(wish)
        typed = {"T": {"type": T}} if T else {}
        self.nodes[name] = make_node(name, op, inputs, **typed, **more)
        return name

    def function(self, name: str) -> Any:
        if name not in self.library:
            raise UserError(f"The graph is broken: it lacks function {name}.")
        return self.library[name]

    def size(
        self, nodes: Iterable[Node], known: dict[str, int], depth: int
    ) -> int:
        """How many nodes these become, worked out before any is made."""
        if depth > MAX_NESTING:
            raise UserError(
                f"The graph's functions are recursive, or nest more than "
                f"{MAX_NESTING} deep."
            )
        total = 0
        for node in nodes:
            total += 1
            for name in self.callees(node):
                if name not in known:
                    body = self.function(name).node_def
                    known[name] = self.size(body, known, depth + 1)
                total += known[name]
        return total

    def callees(self, node: Node) -> list[str]:
        if node.op in self.library:
            return [node.op]
        if node.op in CALLS:
            kept = self.keep_compiled and is_compiled(node, self.library)
            return [] if kept else [node.attr["f"].func.name]
        if node.op in WHILES:
            return [node.attr[key].func.name for key in ("cond", "body")]
        if node.op not in BRANCHES:
            return []
        if node.op.endswith("Case"):
            return [f.name for f in node.attr["branches"].list.func]
        return [node.attr[k].func.name for k in ("else_branch", "then_branch")]

    def add(self, node: Node, gate: list[str], local: str) -> None:
        """Add a node. `gate` holds the control inputs that tie whatever it
        expands to into the enclosing loop or branch."""
        functions = [self.function(name) for name in self.callees(node)]
        if not functions:
            self.nodes[node.name] = node
            return
        args = data_inputs(node)
        gate = list(dict.fromkeys([*gate, *node.input[len(args) :]]))
        if node.op in WHILES:
            outputs, done = self.loop(node, functions, args, gate, local)
        elif node.op in BRANCHES:
            outputs, done = self.branch(node, functions, args, gate, local)
        else:
            scope = re.sub(
                r"/?(Stateful)?PartitionedCall(_\d+)?$", "", node.name
            )
            count = len(self.nodes)
            outputs, done = self.call(functions[0], scope, args, gate, local)
            if is_compiled(node, self.library):
                for inner in itertools.islice(self.nodes.values(), count, None):
                    inner.attr[FROM_XLA].b = True
        for slot, tensor in enumerate(outputs):
            self.moved[tensor_name(node.name, slot)] = tensor
        self.nodes[node.name] = make_node(node.name, "NoOp", done + gate)

    def call(
        self,
        function: Any,
        scope: str,
        args: list[str],
        gate: list[str],
        local: str,
    ) -> tuple[list[str], list[str]]:
        """Copy a body in. Returns its outputs, and its side effects."""
        signature = function.signature
        if len(args) != len(signature.input_arg):
            raise UserError(
                f"The graph is broken: a bad call of {signature.name}."
            )
        prefix = scope and scope + "/"
        given = {
            a.name: t for a, t in zip(signature.input_arg, args, strict=True)
        }
        body = {node.name: node for node in function.node_def}
        # A body often repeats its caller's scope in its own names.
        repeats = local + "/", local.rpartition("/")[2] + "/"
        names = {}
        for name in body:
            repeat = next((r for r in repeats if name.startswith(r)), "")
            names[name] = self.fresh(prefix + name.removeprefix(repeat))

        def resolve(ref: str) -> str:
            name, _, output = ref.lstrip("^").partition(":")
            if name not in body and name not in given:
                raise UserError(f"The graph is broken: it lacks {name}.")
            if ref.startswith("^"):
                return "^" + node_of(names.get(name) or given[name])
            if name in given and (name not in body or not output):
                return given[name]
            return tensor_name(names[name], self.slot(body[name], output))

        for name, node in body.items():
            inputs = [resolve(ref) for ref in node.input]
            if not any(":" in ref for ref in node.input):  # only arguments
                inputs += gate
            copy = rewired(node, inputs)
            copy.name = names[name]
            self.add(copy, gate, name)
        done = ["^" + names[n] for n in sorted(function.control_ret.values())]
        if done:
            done = ["^" + self.new(prefix + "done", "NoOp", done, 0)]
        outputs = []
        for arg in signature.output_arg:
            tensor = resolve(function.ret[arg.name])
            if done or gate:
                inputs = [tensor, *done, *gate]
                tensor = self.new(
                    prefix + "output", "Identity", inputs, arg.type
                )
            outputs.append(tensor)
        return outputs, done

    def slot(self, node: Node, output: str) -> int:
        """A function's 'name:index' for an output, as a plain slot number."""
        name, _, index = output.partition(":")
        called = self.library.get(node.op)
        definition = called.signature if called else op_def(node.op)
        slot = int(index) if index.isdecimal() else 0
        for arg in definition.output_arg if definition else []:
            if arg.name == name:
                break
            slot += len(arg_dtypes(node, arg))
        return slot

    def loop(
        self,
        node: Node,
        functions: list[Any],
        args: list[str],
        gate: list[str],
        local: str,
    ) -> tuple[list[str], list[str]]:
        (cond, body), at = functions, node.name
        dtypes = attr(node, "T")
        frame = {
            "frame_name": {"s": at.encode()},
            "parallel_iterations": {"i": attr(node, "parallel_iterations")},
        }
        heads, backs = [], {}
        for i, (arg, dtype) in enumerate(zip(args, dtypes, strict=True)):
            fixed = dtype == data_types.RESOURCE and _passes_through(body, i)
            frame["is_constant"] = {"b": fixed}
            head = self.new(
                f"{at}/Enter", "Enter", [arg, *gate], dtype, **frame
            )
            if not fixed:
                backs[i] = self.fresh(f"{at}/NextIteration")
                inputs = [head, backs[i]]
                head = self.new(
                    f"{at}/Merge", "Merge", inputs, dtype, N={"i": 2}
                )
            heads.append(head)
        first = next(iter(backs))
        pivot = ["^" + heads[first]]
        (test,), _ = self.call(cond, f"{at}/cond", heads, pivot, local)
        test = self.as_bool(at, test, cond.signature.output_arg[0].type)
        test = self.new(f"{at}/LoopCond", "LoopCond", [test], 0)
        inside, outputs = list(heads), list(args)
        for i in backs:
            switch = self.new(
                f"{at}/Switch", "Switch", [heads[i], test], dtypes[i]
            )
            inside[i] = switch + ":1"
            outputs[i] = self.new(f"{at}/Exit", "Exit", [switch], dtypes[i])
        go = self.new(f"{at}/pivot", "Identity", [inside[first]], dtypes[first])
        results, _ = self.call(body, at, inside, ["^" + go], local)
        for i, name in backs.items():
            self.nodes[name] = make_node(
                name, "NextIteration", [results[i]], T={"type": dtypes[i]}
            )
        return outputs, ["^" + outputs[first]]

    def as_bool(self, at: str, tensor: str, dtype: int) -> str:
        if dtype == data_types.BOOL:
            return tensor
        return self.new(f"{at}/ToBool", "ToBool", [tensor], dtype)

    def branch(
        self,
        node: Node,
        functions: list[Any],
        args: list[str],
        gate: list[str],
        local: str,
    ) -> tuple[list[str], list[str]]:
        at, count = node.name, {"i": len(functions)}
        if node.op.endswith("Case"):
            op, more, kind, choice = (
                "_SwitchN",
                {"num_outs": count},
                data_types.INT32,
                args[0],
            )
            labels = [f"branch{i}" for i in range(len(functions))]
        else:
            op, more, kind, labels = (
                "Switch",
                {},
                data_types.BOOL,
                ["else", "then"],
            )
            choice = self.as_bool(at, args[0], attr(node, "Tcond"))
        dtypes = [kind, *attr(node, "Tin")]
        lead, *switches = (
            self.new(f"{at}/Switch", op, [arg, choice, *gate], dtype, **more)
            for arg, dtype in zip([choice, *args[1:]], dtypes, strict=True)
        )
        rows = []
        for side, function in enumerate(functions):
            scope = f"{at}/{labels[side]}"
            taken = tensor_name(lead, side)
            go = self.new(f"{scope}/pivot", "Identity", [taken], kind)
            inside = [tensor_name(switch, side) for switch in switches]
            outputs, done = self.call(
                function, scope, inside, ["^" + go], local
            )
            end = self.new(f"{scope}/end", "Identity", [go, *done], kind)
            rows.append([end, *outputs])
        dtypes = [kind, *attr(node, "Tout")]
        end, *outputs = (
            self.new(f"{at}/Merge", "Merge", list(column), dtype, N=count)
            for dtype, *column in zip(dtypes, *rows, strict=True)
        )
        return outputs, ["^" + end]

    def follow(self, tensor: str) -> str:
        tensor = tensor_name(*split_tensor(tensor))
        for _ in range(len(self.moved)):
            if tensor not in self.moved:
                break
            tensor = self.moved[tensor]
        return tensor


def _passes_through(body: Any, index: int) -> bool:
    """Does a loop's body return this variable as it got it?"""
    nodes = {node.name: node for node in body.node_def}
    ref = body.ret[body.signature.output_arg[index].name]
    for _ in nodes:
        node = nodes.get(ref.partition(":")[0])
        if node is None or node.op != "Identity":
            break
        ref = node.input[0]
    return bool(ref == body.signature.input_arg[index].name)


def flatten(
    graph: Any, nodes: Nodes, keep_compiled: bool = False
) -> tuple[Nodes, dict[str, str]]:
    """These nodes of the graph, flat; and where each call's outputs went."""
    flattener = _Flattener(graph, keep_compiled)
    if flattener.size(nodes.values(), {}, 0) > MAX_NODES:
        raise UserError(f"The graph has over {MAX_NODES:,} nodes, the limit.")
    raw_flow = any(node.op in op_types.SWITCHES for node in nodes.values())
    for node in nodes.values():
        gate = []
        if raw_flow and flattener.callees(node):
            # It may stand in a TF1 loop or branch: its body waits for it.
            for tensor in data_inputs(node):
                name, slot = split_tensor(tensor)
                if nodes[name].op in op_types.SWITCHES:
                    dtype = dtype_of(nodes, tensor)
                    name = flattener.new(
                        f"{name}/{slot}", "Identity", [tensor], dtype
                    )
                gate.append("^" + name)
        flattener.add(node, gate, node.name)
    flat = flattener.nodes
    for name, node in flat.items() if flattener.moved else ():
        inputs = [flattener.follow(tensor) for tensor in node.input]
        if inputs != node.input:
            flat[name] = rewired(node, inputs)
    return flat, {
        tensor: flattener.follow(tensor) for tensor in flattener.moved
    }
