"""A graph's library of functions: who calls which, and how a body is wired."""

from collections.abc import Iterable

from tfgauge.base.errors import UserError
from tfgauge.graphdef.names import is_control, node_of, tensor_name
from tfgauge.graphdef.nodes import FunctionDef, GraphDef, Node, arg_dtypes, attr
from tfgauge.graphdef.op_types import op_def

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
