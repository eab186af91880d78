"""Which of a graph's constants are weights, and a frozen graph as a Store."""

import math
import re
from collections.abc import Iterator

from tfgauge.base import tensor_types
from tfgauge.base.errors import Damaged, UserError, first_line
from tfgauge.base.tensor_types import (
    Array,
    dtype_name,
    dtype_width,
    is_float_or_complex,
    is_quantized,
    numpy_dtype,
)
from tfgauge.readers.checkpoints.store import (
    LARGE_BYTES,
    Run,
    Store,
    Tensor,
    check_can_be_spelled_out,
)
from tfgauge.readers.protos import op_types, proto_files, walk
from tfgauge.readers.protos.nodes import (
    Node,
    Nodes,
    by_name,
    constant_array,
    copy_node,
    data_inputs,
    declared_dtype,
    declared_shape,
    has_variables,
)
from tfgauge.readers.protos.walk import Users, reach

# The inputs at which each kind of layer takes its weights.
_WEIGHT_INPUTS = {
    r"\w*(MatMul|Conv[23]D|DepthwiseConv|BiasAdd|Einsum)\w*": (1,),
    r"Gather(V2)?": (0,),
    r"FusedBatchNorm\w*": (1, 2, 3, 4),
}
_AFTER_A_PRODUCT = set(
    "Add AddV2 BiasAdd Sub Mul Relu Relu6 Tanh Sigmoid".split()
)
# A TensorProto that lists one value, to be repeated, is smaller than this.
_REPEATED_VALUE_BYTES = 48
# What may stand between a weight and its layer.
_WEIGHT_CARRIERS = {
    *op_types.ALIASES,
    "Cast",
    "Dequantize",
    "Transpose",
    "ExpandDims",
}


def is_weight_type(dtype: int) -> bool:
    """Floats, and the small integers that weights are quantized to."""
    is_small_integer = dtype_name(dtype).endswith(("int2", "int4", "int8"))
    return is_float_or_complex(dtype) or is_quantized(dtype) or is_small_integer


def _was_a_variable(name: str, users: Users) -> bool:
    """Freezing leaves a variable's read op, or its name, behind."""
    if name.endswith("/resource"):
        return True
    for user, _ in users.get(name, []):
        is_a_read = user.name == name + "/read" or "ReadVariableOp" in user.name
        if user.op == "Identity" and is_a_read:
            return True
    return False


def _feeds_a_layer(name: str, users: Users) -> bool:
    for user, position in walk.final_uses(users, name, _WEIGHT_CARRIERS):
        for pattern, positions in _WEIGHT_INPUTS.items():
            if re.fullmatch(pattern, user.op) and position in positions:
                return True
    return False


def _looks_like_a_weight(node: Node) -> bool:
    """A scalar is an epsilon or a scale. A block of one repeated value may be
    an initial state."""
    value = node.attr["value"].tensor
    rank = len(value.tensor_shape.dim)
    if rank < 2:
        return rank == 1
    return (
        bool(value.tensor_content) or value.ByteSize() >= _REPEATED_VALUE_BYTES
    )


def _biases(nodes: Nodes, users: Users, kernels: set[str]) -> set[str]:
    """The constants that shift or scale what a constant kernel's layer made."""

    def next_steps(name: str) -> list[str]:
        after = [use.node for use in users.get(name, [])]
        return [node.name for node in after if node.op in _AFTER_A_PRODUCT]

    layers = [
        use.node.name
        for name in kernels
        for use in walk.final_uses(users, name, _WEIGHT_CARRIERS)
    ]
    found = set()
    for name in reach(layers, next_steps).difference(layers):
        for tensor in data_inputs(nodes[name]):
            source = walk.origin_node(nodes, tensor)
            if source is not None and source.op == "Const":
                is_vector = len(declared_shape(source) or ()) == 1
                if is_vector and is_weight_type(declared_dtype(source)):
                    found.add(source.name)
    return found


def weight_constants(nodes: Nodes, users: Users | None = None) -> set[str]:
    """The constants that are a model's weights, not its epsilons or shapes."""
    is_frozen = not has_variables(nodes.values())
    found = set()
    doubtful = []
    for name, node in nodes.items():
        if node.op != "Const" or not is_weight_type(declared_dtype(node)):
            continue
        if is_frozen and _looks_like_a_weight(node):
            found.add(name)
        else:
            doubtful.append(name)
    if not doubtful:
        return found
    users = users or walk.find_users(nodes)
    for name in doubtful:
        is_operand = declared_shape(nodes[name]) and _feeds_a_layer(name, users)
        if is_operand or _was_a_variable(name, users):
            found.add(name)
    if not is_frozen:
        found |= _biases(nodes, users, found)
    return found


def _value_of(node: Node, dtype: str) -> Array:
    try:
        value = constant_array(node)
    except (ValueError, TypeError) as error:
        raise Damaged(first_line(error)) from None
    return value if dtype == "string" else value.view(numpy_dtype(dtype))


class ConstantStore(Store):
    """The constants of a frozen graph, those in its functions included."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "graph constants", [path])
        graph = proto_files.parse(path).meta_graphs[0].graph_def
        if has_variables(graph.node):
            raise UserError(
                f"{path} is a graph whose variables are stored elsewhere, and "
                "no checkpoint of that name is beside it. Pass the checkpoint."
            )
        self.nodes = by_name(graph)
        for function in graph.library.function:
            for node in function.node_def:
                self.nodes[f"{function.signature.name}/{node.name}"] = node
        weights = weight_constants(self.nodes)
        for name, node in self.nodes.items():
            if node.op == "Const":
                tensor = self._add_constant(name, node)
                if name in weights:
                    tensor.role = "weights"
                elif tensor.bytes >= LARGE_BYTES:  # such as a vocabulary
                    tensor.role = "graph_constants"
                else:
                    tensor.role = "bookkeeping"

    def _add_constant(self, name: str, node: Node) -> Tensor:
        value = node.attr["value"].tensor
        dtype = value.dtype
        if dtype not in tensor_types.BY_NUMBER:
            dtype = tensor_types.VARIANT
        shape = declared_shape(node) or ()
        size = dtype_width(dtype) * math.prod(shape)
        if not size:
            size = sum(len(text) for text in value.string_val)
        size = min(size, value.ByteSize())  # a repeated value is stored once
        return self.add(name, dtype_name(dtype), shape, size)

    def array(self, name: str) -> Array:
        import numpy as np

        node = self.nodes[name]
        dtype = self.tensors[name].dtype
        if dtype in ("variant", "resource"):
            return np.array(node.SerializeToString(), object)
        check_can_be_spelled_out(self._implied_elements(name))
        return _value_of(node, dtype)

    def _implied_elements(self, name: str) -> int:
        """A constant may list its first values only; the last one repeats."""
        value = self.nodes[name].attr["value"].tensor
        if value.tensor_content:
            return 0
        most_listed = value.ByteSize()  # each takes a byte at least
        return max(0, math.prod(self.tensors[name].shape) - most_listed)

    def runs(self, name: str) -> Iterator[Run]:
        implied = self._implied_elements(name)
        if not implied:
            yield from super().runs(name)
            return
        tensor = self.tensors[name]
        shortened = copy_node(self.nodes[name])
        shape = shortened.attr["value"].tensor.tensor_shape
        shape.Clear()
        shape.dim.add(size=math.prod(tensor.shape) - implied)
        values = _value_of(shortened, tensor.dtype)
        yield Run(values)
        yield Run(values[-1:], implied)
