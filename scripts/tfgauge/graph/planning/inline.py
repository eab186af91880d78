"""Flatten a graph's function calls, loops and branches."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfgauge.base import tensor_types
from tfgauge.base.errors import UserError
from tfgauge.readers.protos import op_types
from tfgauge.readers.protos.nodes import (
    FunctionDef,
    GraphDef,
    Node,
    Nodes,
    UniqueNames,
    arg_dtypes,
    attr,
    canonical,
    data_inputs,
    dtype_of,
    is_control,
    make_node,
    node_of,
    rewired,
    split_tensor,
    tensor_name,
)
from tfgauge.readers.protos.op_types import op_def

# A graph's library of functions: who calls which, and how a body is wired.

MAX_NODES = 2_000_000  # after inlining
MAX_NESTING = 100

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
WHILES = {"While", "StatelessWhile"}
IFS = {"If", "StatelessIf"}
CASES = {"Case", "StatelessCase"}
BRANCHES = IFS | CASES


def _must_compile(holder: Node | FunctionDef) -> bool:
    key = "_XlaMustCompile"
    return key in holder.attr and bool(holder.attr[key].b)


class Library:
    """A graph's functions, and which of them are inlined.

    `keep_compiled` leaves XLA's functions as calls, and `keep_flow` leaves
    loops and branches as While, If and Case.
    """

    def __init__(
        self, graph: GraphDef, keep_compiled: bool, keep_flow: bool = False
    ) -> None:
        self.functions = {
            function.signature.name: function
            for function in graph.library.function
        }
        self.keep_compiled = keep_compiled
        self.keep_flow = keep_flow

    def is_compiled(self, node: Node) -> bool:
        """Is this a call that TensorFlow hands to XLA?"""
        if node.op not in CALLS:
            return False
        function = self.functions.get(attr(node, "f").name)
        if function is not None and _must_compile(function):
            return True
        return _must_compile(node)

    def _names_called_by(self, node: Node) -> list[str]:
        if node.op in self.functions:
            return [node.op]
        if node.op in CALLS:
            if self.keep_compiled and self.is_compiled(node):
                return []
            return [node.attr["f"].func.name]
        if self.keep_flow:
            return []
        if node.op in WHILES:
            return [node.attr["cond"].func.name, node.attr["body"].func.name]
        if node.op in IFS:  # in the order of a Switch's outputs
            sides = [node.attr["else_branch"], node.attr["then_branch"]]
            return [side.func.name for side in sides]
        if node.op in CASES:
            return [side.name for side in node.attr["branches"].list.func]
        return []

    def called_by(self, node: Node) -> list[FunctionDef]:
        """The functions that are to be inlined in place of this node."""
        names = self._names_called_by(node)
        for name in names:
            if name not in self.functions:
                raise UserError(
                    f"The graph is broken: it lacks function {name}."
                )
        return [self.functions[name] for name in names]

    def check_size(self, nodes: Iterable[Node]) -> None:
        """Refuse nodes that would inline to too many, before any is made."""
        if not self.functions:
            return
        body_sizes: dict[str, int] = {}

        def inlined_size(body: Iterable[Node], depth: int) -> int:
            if depth > MAX_NESTING:
                raise UserError(
                    "The graph's functions are recursive, or nest more than "
                    f"{MAX_NESTING} deep."
                )
            total = 0
            for node in body:
                total += 1
                for function in self.called_by(node):
                    name = function.signature.name
                    if name not in body_sizes:
                        size = inlined_size(function.node_def, depth + 1)
                        body_sizes[name] = size
                    total += body_sizes[name]
            return total

        if inlined_size(nodes, depth=0) > MAX_NODES:
            raise UserError(
                f"The graph has over {MAX_NODES:,} nodes, the limit."
            )


class Body:
    """One copy of a function's body, with its arguments and its nodes' names.

    Inside a function, an input is 'argument', 'node:output:index' or '^node'.
    """

    def __init__(
        self,
        library: Library,
        function: FunctionDef,
        args: list[str],
        new_names: dict[str, str],
    ) -> None:
        signature = function.signature
        if len(args) != len(signature.input_arg):
            raise UserError(
                f"The graph is broken: a bad call of {signature.name}."
            )
        self.library = library
        self.nodes = {node.name: node for node in function.node_def}
        self.new_names = new_names
        arg_names = [arg.name for arg in signature.input_arg]
        self.args = dict(zip(arg_names, args, strict=True))

    def resolve(self, reference: str) -> str:
        """What an input inside the function is called in the flat graph."""
        name, _, output = reference.lstrip("^").partition(":")
        if name not in self.nodes and name not in self.args:
            raise UserError(f"The graph is broken: it lacks {name}.")
        if is_control(reference):
            return "^" + node_of(self.new_names.get(name) or self.args[name])
        if name in self.args and not (output and name in self.nodes):
            return self.args[name]
        slot = self._slot(self.nodes[name], output)
        return tensor_name(self.new_names[name], slot)

    def _slot(self, node: Node, output: str) -> int:
        """A node's 'output:index' as a plain slot number."""
        output_name, _, index = output.partition(":")
        slot = int(index) if index.isdecimal() else 0
        if node.op in self.library.functions:
            definition = self.library.functions[node.op].signature
        else:
            definition = op_def(node.op)
        if definition:
            for arg in definition.output_arg:
                if arg.name == output_name:
                    break
                slot += len(arg_dtypes(node, arg))
        return slot


def hands_back(body: FunctionDef, position: int) -> bool:
    """Does a loop's body return this variable unchanged?"""
    nodes = {node.name: node for node in body.node_def}
    reference = body.ret[body.signature.output_arg[position].name]
    for _ in range(len(nodes)):  # bounded, in case of a cycle
        node = nodes.get(reference.partition(":")[0])
        if node is None or node.op != "Identity":
            break
        reference = node.input[0]
    return bool(reference == body.signature.input_arg[position].name)


# Flatten a graph: no function calls, and one kind of control flow.
#
# Calls are replaced by their bodies, and While, If and Case by the Switch and
# Merge nodes that TensorFlow itself runs them as (see control_flow.py).
# Grappler can do this too, but it skips marked functions (every tf.keras LSTM),
# ties a call's outputs together, and gives nodes names that change from one
# export to the next.

FROM_XLA = "_inlined_from_xla"  # marks nodes of a function that XLA compiles
COPY_OF = "_copy_of"  # on a constant from a function: which one it is

# How TensorFlow names a node of a function when it inlines that itself: after
# the calls that lead to it, as in ("PartitionedCall", "while/body", "MatMul").
CallPath = tuple[str, ...]


class FlatGraph(NamedTuple):
    nodes: Nodes
    moved: dict[str, str]  # each output of a call, loop or branch: its new name
    call_paths: dict[str, CallPath]  # of each node that was in a function


class _Site(NamedTuple):
    """Where a function's body is to be copied in."""

    scope: str  # what the copies' names start with
    args: list[str]
    gate: list[str]  # control inputs that tie it into its loop or branch
    caller: str  # the calling node's name, as its own function has it
    path: CallPath  # of the calling node

    def part(self, label: str) -> CallPath:
        """The path of one function of a loop or a branch."""
        return (*self.path[:-1], f"{self.path[-1]}/{label}")


class _Expansion(NamedTuple):
    """What has taken the place of a call, a loop or a branch."""

    outputs: list[str]
    done: list[str]  # control inputs that wait for its side effects


def _without_caller_scope(name: str, caller: str) -> str:
    """A body often repeats its caller's scope in its own names."""
    for scope in caller, caller.rpartition("/")[2]:
        if name.startswith(scope + "/"):
            return name.removeprefix(scope + "/")
    return name


class _Flattener:
    def __init__(self, graph: GraphDef, library: Library) -> None:
        self.library = library
        self.nodes: Nodes = {}
        self.moved: dict[str, str] = {}
        self.call_paths: dict[str, CallPath] = {}
        self.names = UniqueNames(node.name for node in graph.node)

    def new_node(
        self,
        wanted_name: str,
        op: str,
        inputs: list[str],
        dtype: int | None = None,
        /,
        **attrs: Mapping[str, object],
    ) -> str:
        """Add a node that was in no function, and return its name."""
        name = self.names.take(wanted_name)
        if dtype:
            attrs["T"] = {"type": dtype}
        self.nodes[name] = make_node(name, op, inputs, **attrs)
        return name

    def add(self, node: Node, gate: list[str], path: CallPath) -> None:
        """Add a node, or else all that it expands to."""
        functions = self.library.called_by(node)
        if not functions:
            self.nodes[node.name] = node
            return
        args = data_inputs(node)
        controls = node.input[len(args) :]
        gate = list(dict.fromkeys([*gate, *controls]))
        site = _Site(node.name, args, gate, caller=path[-1], path=path)
        if node.op in WHILES:
            expansion = self.expand_loop(node, functions, site)
        elif node.op in BRANCHES:
            expansion = self.expand_branch(node, functions, site)
        else:
            expansion = self.expand_call(node, functions[0], site)
        for slot, tensor in enumerate(expansion.outputs):
            self.moved[tensor_name(node.name, slot)] = tensor
        # It stays as a NoOp, for whatever has it as a control input.
        waits = expansion.done + gate
        self.nodes[node.name] = make_node(node.name, "NoOp", waits)

    # Calls.

    def expand_call(
        self, node: Node, function: FunctionDef, site: _Site
    ) -> _Expansion:
        scope = re.sub(r"/?(Stateful)?PartitionedCall(_\d+)?$", "", node.name)
        first_new = len(self.nodes)
        expansion = self.copy_body(function, site._replace(scope=scope))
        if self.library.is_compiled(node):
            for inner in itertools.islice(self.nodes.values(), first_new, None):
                inner.attr[FROM_XLA].b = True
        return expansion

    def copy_body(self, function: FunctionDef, site: _Site) -> _Expansion:
        prefix = f"{site.scope}/" if site.scope else ""
        new_names = {}
        for node in function.node_def:
            short_name = _without_caller_scope(node.name, site.caller)
            new_names[node.name] = self.names.take(prefix + short_name)
        body = Body(self.library, function, site.args, new_names)
        copy_number = len(self.call_paths)

        for node in function.node_def:
            inputs = [body.resolve(reference) for reference in node.input]
            # Only an output of another node of the body has a colon.
            if not any(":" in reference for reference in node.input):
                inputs += site.gate
            duplicate = rewired(node, inputs)
            duplicate.name = new_names[node.name]
            if node.op in op_types.ENTERS:  # each copy is a loop of its own
                duplicate.attr["frame_name"].s += f"/{copy_number}".encode()
            elif node.op == "Const":
                origin = f"{function.signature.name}/{node.name}"
                duplicate.attr[COPY_OF].s = origin.encode()
            self.call_paths[duplicate.name] = (*site.path, node.name)
            self.add(duplicate, site.gate, self.call_paths[duplicate.name])

        done = []
        if effects := sorted(function.control_ret.values()):
            waits = ["^" + new_names[name] for name in effects]
            done.append("^" + self.new_node(prefix + "done", "NoOp", waits))
        outputs = []
        for arg in function.signature.output_arg:
            tensor = body.resolve(function.ret[arg.name])
            if done or site.gate:
                inputs = [tensor, *done, *site.gate]
                tensor = self.new_node(
                    prefix + "output", "Identity", inputs, arg.type
                )
            outputs.append(tensor)
        return _Expansion(outputs, done)

    # Loops.

    def enter_loop(
        self, node: Node, body: FunctionDef, site: _Site
    ) -> tuple[list[str], dict[int, str]]:
        """Each loop variable as the test sees it; and for each that may change,
        by its position, the name that its NextIteration is to have."""
        variables = []
        back_edges = {}
        dtypes = attr(node, "T")
        for i, (arg, dtype) in enumerate(zip(site.args, dtypes, strict=True)):
            is_constant = dtype == tensor_types.RESOURCE and hands_back(body, i)
            variable = self.new_node(
                f"{site.scope}/Enter",
                "Enter",
                [arg, *site.gate],
                dtype,
                frame_name={"s": site.scope.encode()},
                parallel_iterations={"i": attr(node, "parallel_iterations")},
                is_constant={"b": is_constant},
            )
            if not is_constant:
                back_edges[i] = self.names.take(f"{site.scope}/NextIteration")
                inputs = [variable, back_edges[i]]
                variable = self.new_node(
                    f"{site.scope}/Merge", "Merge", inputs, dtype, N={"i": 2}
                )
            variables.append(variable)
        return variables, back_edges

    def expand_loop(
        self, node: Node, functions: list[FunctionDef], site: _Site
    ) -> _Expansion:
        cond, body = functions
        scope = site.scope
        dtypes = attr(node, "T")
        variables, back_edges = self.enter_loop(node, body, site)
        first = next(iter(back_edges))  # gates the test and the body

        gate = ["^" + variables[first]]
        cond_site = _Site(
            f"{scope}/cond", variables, gate, site.caller, site.part("cond")
        )
        (test,) = self.copy_body(cond, cond_site).outputs
        test = self.as_bool(scope, test, cond.signature.output_arg[0].type)
        test = self.new_node(f"{scope}/LoopCond", "LoopCond", [test])

        body_args = list(variables)
        outputs = list(site.args)
        for i in back_edges:
            switch = self.new_node(
                f"{scope}/Switch", "Switch", [variables[i], test], dtypes[i]
            )
            body_args[i] = tensor_name(switch, 1)
            outputs[i] = self.new_node(
                f"{scope}/Exit", "Exit", [switch], dtypes[i]
            )

        pivot = self.new_node(
            f"{scope}/pivot", "Identity", [body_args[first]], dtypes[first]
        )
        body_site = _Site(
            scope, body_args, ["^" + pivot], site.caller, site.part("body")
        )
        next_values = self.copy_body(body, body_site).outputs
        for i, name in back_edges.items():
            self.nodes[name] = make_node(
                name, "NextIteration", [next_values[i]], T={"type": dtypes[i]}
            )
        return _Expansion(outputs, done=["^" + outputs[first]])

    def as_bool(self, scope: str, tensor: str, dtype: int) -> str:
        if dtype == tensor_types.BOOL:
            return tensor
        return self.new_node(f"{scope}/ToBool", "ToBool", [tensor], dtype)

    # Branches. The selector goes through them as one more input and output, so
    # that a branch with neither still has something to wait for.

    def expand_branch(
        self, node: Node, functions: list[FunctionDef], site: _Site
    ) -> _Expansion:
        selector, *args = site.args
        count = {"i": len(functions)}
        if node.op in CASES:
            selector_type = tensor_types.INT32
            labels = [f"branch{i}" for i in range(len(functions))]
            switch_op = "_SwitchN"
            switch_attrs = {"num_outs": count}
        else:
            selector = self.as_bool(site.scope, selector, attr(node, "Tcond"))
            selector_type = tensor_types.BOOL
            labels = ["else", "then"]
            switch_op = "Switch"
            switch_attrs = {}

        switches = []
        input_types = [selector_type, *attr(node, "Tin")]
        for arg, dtype in zip([selector, *args], input_types, strict=True):
            inputs = [arg, selector, *site.gate]
            name = f"{site.scope}/Switch"
            switches.append(
                self.new_node(name, switch_op, inputs, dtype, **switch_attrs)
            )

        sides = []
        for side, function in enumerate(functions):
            side_site = site._replace(
                scope=f"{site.scope}/{labels[side]}",
                args=[tensor_name(switch, side) for switch in switches],
                path=site.part(labels[side]),
            )
            sides.append(self.copy_side(function, side_site, selector_type))

        merges = []
        for i, dtype in enumerate([selector_type, *attr(node, "Tout")]):
            inputs = [outputs[i] for outputs in sides]
            name = f"{site.scope}/Merge"
            merges.append(self.new_node(name, "Merge", inputs, dtype, N=count))
        return _Expansion(outputs=merges[1:], done=["^" + merges[0]])

    def copy_side(
        self, function: FunctionDef, site: _Site, selector_type: int
    ) -> list[str]:
        """One side of a branch. Its first input and output are the selector."""
        selector, *args = site.args
        pivot = self.new_node(
            f"{site.scope}/pivot", "Identity", [selector], selector_type
        )
        body = self.copy_body(
            function, site._replace(args=args, gate=["^" + pivot])
        )
        end = self.new_node(
            f"{site.scope}/end", "Identity", [pivot, *body.done], selector_type
        )
        return [end, *body.outputs]

    # The graph as a whole.

    def gate_of_inputs(self, nodes: Nodes, node: Node) -> list[str]:
        """Control inputs that keep a call inside a TF1 loop or branch."""
        gate = []
        for tensor in data_inputs(node):
            source, slot = split_tensor(tensor)
            if nodes[source].op in op_types.SWITCHES:  # wait for that side only
                dtype = dtype_of(nodes, tensor)
                source = self.new_node(
                    f"{source}/{slot}", "Identity", [tensor], dtype
                )
            gate.append("^" + source)
        return gate

    def final_name(self, tensor: str) -> str:
        """Where a tensor is now. A call's output may be another call's."""
        tensor = canonical(tensor)
        for _ in range(len(self.moved)):  # bounded, in case of a cycle
            if tensor not in self.moved:
                break
            tensor = self.moved[tensor]
        return tensor

    def finish(self) -> FlatGraph:
        """Point every input at where its tensor is now."""
        if self.moved:
            for name, node in self.nodes.items():
                inputs = [self.final_name(tensor) for tensor in node.input]
                if inputs != node.input:
                    self.nodes[name] = rewired(node, inputs)
        moved = {tensor: self.final_name(tensor) for tensor in self.moved}
        return FlatGraph(self.nodes, moved, self.call_paths)


def flatten(
    graph: GraphDef,
    nodes: Nodes,
    keep_compiled: bool = False,
    keep_flow: bool = False,
) -> FlatGraph:
    """These nodes of the graph, flat. XLA's functions may be kept as calls, and
    loops and branches as While and If."""
    library = Library(graph, keep_compiled, keep_flow)
    library.check_size(nodes.values())
    flattener = _Flattener(graph, library)
    has_tf1_flow = any(node.op in op_types.SWITCHES for node in nodes.values())
    for node in nodes.values():
        gate = []
        if has_tf1_flow and library.called_by(node):
            gate = flattener.gate_of_inputs(nodes, node)
        flattener.add(node, gate, (node.name,))
    return flattener.finish()
