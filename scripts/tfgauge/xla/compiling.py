"""Have TensorFlow turn a module into HLO with static shapes. Nothing runs."""

import functools
from typing import Any

from tfgauge.base import data_types, tf_logs
from tfgauge.base.errors import first_line
from tfgauge.base.shapes import Shape
from tfgauge.graphdef.nodes import (
    GraphDef,
    Node,
    attr,
    graph_of,
)

OP_TYPE = "XlaCallModule"

HloModule = Any  # an HloModuleProto
HloShape = Any  # a ShapeProto

_DTYPE_PREFIXES = {
    "PRED": "bool",
    "BF": "bfloat",
    "F8": "float8_",
    "F4": "float4_",
    "F": "float",
    "S": "int",
    "U": "uint",
    "C": "complex",
}


class CannotCompile(Exception):
    """The message says why."""


@functools.cache
def _dtype_of(element_type: int) -> int:
    from tensorflow.compiler.xla import xla_data_pb2

    if element_type in xla_data_pb2.PrimitiveType.values():
        name = xla_data_pb2.PrimitiveType.Name(element_type)
        for xla_prefix, tf_prefix in _DTYPE_PREFIXES.items():
            if name.startswith(xla_prefix):
                tf_name = tf_prefix + name.removeprefix(xla_prefix).lower()
                return data_types.NUMBERS.get(tf_name, data_types.UNKNOWN)
    return data_types.UNKNOWN


def arrays_of(shape: HloShape) -> list[tuple[int, Shape]]:
    """The dtype and the shape of an array, or of each one in a tuple."""
    if shape.tuple_shapes:
        return [each for part in shape.tuple_shapes for each in arrays_of(part)]
    is_dynamic = any(shape.is_dynamic_dimension)  # then it has only a bound
    sizes = None if is_dynamic else tuple(shape.dimensions)
    return [(_dtype_of(shape.element_type), sizes)]


def entry_of(module: HloModule) -> Any:
    return next(
        computation
        for computation in module.computations
        if computation.id == module.entry_computation_id
    )


def output_shapes(module: HloModule) -> list[Shape]:
    result = entry_of(module).program_shape.result
    return [shape for _, shape in arrays_of(result)]


def to_hlo(function: Any, specs: list[Any]) -> HloModule:
    """Of a Python function of tensors, as it stands before any optimizing."""
    import tensorflow as tf
    from tensorflow.compiler.xla.service import hlo_pb2

    compiled = tf.function(function, jit_compile=True, autograph=False)
    # The caller may be building a graph.
    with tf.init_scope(), tf_logs.native_output_silenced():
        stages = compiled.experimental_get_compiler_ir(*specs)
        serialized = stages(stage="hlo_serialized")
    return hlo_pb2.HloModuleProto.FromString(serialized)


def compile_node(
    node: Node, shapes: tuple[Shape, ...], graph: GraphDef
) -> HloModule:
    """`graph` has the functions of TensorFlow's that the module may call."""
    import tensorflow as tf

    attrs = {
        key: value
        for key, value in node.attr.items()
        if not key.startswith("_")
    }
    if attr(node, "version", 0) >= 6:  # one for a TPU counts the same here
        attrs["disabled_checks"] = tf.compat.v1.AttrValue(
            list={"s": [*attr(node, "disabled_checks", []), b"platform"]}
        )
    functions = graph_of([node], graph)
    del functions.node[:]

    def call(*inputs: Any) -> Any:
        tf.import_graph_def(functions, name="")
        building = tf.compat.v1.get_default_graph()
        return building.create_op(OP_TYPE, list(inputs), attrs=attrs).outputs

    dtypes = attr(node, "Tin", [])
    try:
        return to_hlo(call, list(map(tf.TensorSpec, shapes, dtypes)))
    except (ValueError, TypeError, RuntimeError, tf.errors.OpError) as error:
        raise CannotCompile(first_line(error)) from None


class Modules:
    """The HLO of a graph's modules, compiled once for each set of shapes."""

    def __init__(self, graph: GraphDef) -> None:
        self._graph = graph
        self._compiled: dict[object, HloModule | CannotCompile] = {}

    def hlo_of(self, node: Node, shapes: tuple[Shape, ...]) -> HloModule:
        if None in shapes:
            raise CannotCompile("a shape is known only at run time")
        key = (node.attr["module"].s, shapes)
        if key not in self._compiled:
            try:
                self._compiled[key] = compile_node(node, shapes, self._graph)
            except CannotCompile as error:
                why = f"this TensorFlow cannot open the module: {error}"
                self._compiled[key] = CannotCompile(why)
        if isinstance(found := self._compiled[key], CannotCompile):
            raise found
        return found
