"""Work out, without running, each op's shapes and how often it runs.

The ops are made one by one in a scratch graph, so TensorFlow's own shape
functions do the arithmetic. Loops and branches are followed here: a branch
is skipped if its predicate is constant, and a loop's body is made once and
multiplied by its trip count, if that follows from a counter and constants.
"""

import inspect
import math
from typing import Any

from tfgauge.base.errors import UserError, first_line
from tfgauge.base.shapes import Shape, is_known, shape_of, show_shape
from tfgauge.graph import description
from tfgauge.graph.job import Job
from tfgauge.graphdef import control_flow, op_types, walk
from tfgauge.graphdef.names import node_of, split_tensor, tensor_name
from tfgauge.graphdef.nodes import Node, attr, data_inputs, output_dtypes
from tfgauge.graphdef.op_types import op_def
from tfgauge.run import safety

# The conditions under which a tensor exists: (loop, "head" or "body") and
# (predicate, side). None is a tensor of a branch that is not taken.
Where = frozenset[tuple[str, str | int]] | None
_SMALL = 1024  # elements; larger constants and feeds matter only by shape
_MIXED = (-1,)  # the element shape of a list whose elements differ


def _shape(tensor: Any) -> Shape:
    known = tensor is not None and tensor.shape.is_fully_defined()
    return tuple(tensor.shape.as_list()) if known else None


class Static:
    """Shapes, values and run counts of a job; None where they are unknown."""

    def __init__(self, job: Job) -> None:
        import tensorflow as tf

        self.job, self.nodes = job, job.nodes
        self.feeds = {feed.node: feed for feed in job.feeds}
        self.varying: set[str] = set()  # loop variables that change shape
        self.create_op = inspect.unwrap(
            tf.Graph.create_op
        )  # twice as fast bare
        order = control_flow.in_order(self.nodes)
        while True:
            self.tensors: dict[str, Any] = {}
            self.where: dict[str, Where] = {}  # by tensor, and by '^node'
            self.lists: dict[int, tuple[Shape, int]] = {}  # element, length
            self.trips: dict[str, int | None] = {}
            self.graph = tf.Graph()
            with self.graph.as_default():
                for node in order:
                    self.visit(node)
            changed = set(filter(self.changes_shape, self.nodes)) - self.varying
            if not changed:
                break
            self.varying |= changed

    def get(self, tensor: str) -> Any:
        return self.tensors.get(tensor_name(*split_tensor(tensor)))

    def shape(self, tensor: str) -> Shape:
        return _shape(self.get(tensor))

    def value(self, tensor: str) -> Any:
        from tensorflow.python.framework import tensor_util

        made = self.get(tensor)
        if (shape := _shape(made)) is None or math.prod(shape) > _SMALL:
            return None
        return tensor_util.try_evaluate_constant(made)

    def runs(self, name: str) -> int | None:
        where = self.where["^" + name]
        if where is None:
            return 0
        factors = []
        for key, part in where:
            trips = self.trips.get(key) if isinstance(part, str) else None
            if part != "head":
                factors.append(trips)
            elif (key, "body") not in where:  # the test runs once more
                factors.append(None if trips is None else trips + 1)
        if 0 in factors:
            return 0
        return None if None in factors else math.prod(filter(None, factors))

    def opaque(self, dtype: Any, shape: Any = None, like: Any = None) -> Any:
        """A tensor of which no value is known."""
        import tensorflow as tf

        tensor = tf.compat.v1.placeholder(dtype or tf.variant, shape)
        if id(like) in self.lists:
            self.lists[id(tensor)] = self.lists[id(like)]
        return tensor

    def visit(self, node: Node) -> None:
        states = [
            self.where.get(tensor_name(*split_tensor(t))) for t in node.input
        ]
        data = data_inputs(node)
        inputs = [self.get(tensor) for tensor in data]
        alive = [state for state in states if state is not None]
        self.where["^" + node.name] = None
        if node.op in op_types.MERGES:
            return self.merge(
                node, [t for t in inputs if t is not None], states
            )
        if len(alive) < len(states) and node.op != "ControlTrigger":
            return None
        where: Any = frozenset().union(*alive)
        self.where["^" + node.name] = where
        if node.op in op_types.SWITCHES:
            return self.switch(node, inputs[0], data[1], where)
        if node.op in op_types.EXITS:
            return self.leave(node, inputs[0])
        if node.op in op_types.ENTERS and attr(node, "is_constant"):
            where |= {(attr(node, "frame_name"), "head")}
        if node.op in op_types.ALIASES or node.op == "IdentityN":
            return self.put(node, inputs, where)
        return self.put(node, self.make(node, inputs, certain=not where), where)

    def put(self, node: Node, outputs: list[Any], where: Where) -> None:
        for slot, tensor in enumerate(outputs):
            self.tensors[tensor_name(node.name, slot)] = tensor
            self.where[tensor_name(node.name, slot)] = where

    def make(self, node: Node, inputs: list[Any], certain: bool) -> list[Any]:
        import tensorflow as tf

        dtypes = output_dtypes(node)
        if feed := self.feeds.get(node.name):
            if (
                feed.fixed
                and is_known(feed.shape)
                and math.prod(feed.shape or ()) <= _SMALL
            ):
                return [tf.constant(feed.make(None), feed.dtype)]
            shape = feed.shape and [None if n < 0 else n for n in feed.shape]
            return [self.opaque(feed.dtype, shape)]
        if node.op == "Const":
            shape = shape_of(node.attr["value"].tensor.tensor_shape)
            if math.prod(shape or ()) > _SMALL:
                return [self.opaque(dtypes[0], shape)]
        if node.op in ("Shape", "ShapeN") and None not in map(_shape, inputs):
            return [
                tf.constant(_shape(t), dtypes[0], [t.shape.rank])
                for t in inputs
            ]
        if not op_def(node.op):
            return [self.opaque(tf.float32) for _ in range(8)]
        # Shape functions may evaluate their inputs, so some ops are not made.
        if not safety.reaches_outside(node):
            attrs = {
                k: v for k, v in node.attr.items() if not k.startswith("_")
            }
            try:
                made = self.create_op(
                    self.graph, node.op, inputs, name="op", attrs=attrs
                )
            except (ValueError, TypeError, tf.errors.OpError) as error:
                if certain and "with input shapes" in str(error):
                    self.complain(node, inputs, error)
            else:
                self.track_list(node, inputs, made.outputs)
                return list(made.outputs)
        return [self.opaque(dtype) for dtype in dtypes]

    def complain(self, node: Node, inputs: list[Any], error: Exception) -> None:
        if self.job.request.whole_graph or "attr" in first_line(error).lower():
            return
        shapes = " and ".join(show_shape(_shape(t)) for t in inputs[:4])
        cause = first_line(error).partition(" for ")[0]
        raise UserError(
            f"{node.name} ({node.op}) cannot take {shapes}: {cause}.\n"
            + description.input_advice(self.job, node)
        )

    def track_list(
        self, node: Node, inputs: list[Any], outputs: list[Any]
    ) -> None:
        """Follow the element shape of TensorLists and TensorArrays, which
        TensorFlow loses when the batch size was free."""
        op = node.op.removesuffix("V3")
        if not op.startswith(("TensorList", "TensorArray")) or not outputs:
            return
        array = op.startswith("TensorArray")  # goes by its flow tensor
        element, length = self.lists.get(id(inputs[-array]), (None, -1))
        if op in ("TensorListReserve", "TensorArray"):
            size = self.value(node.input[not array])
            fixed = size is not None and not attr(node, "dynamic_size")
            self.lists[id(outputs[-1])] = None, int(size) if fixed else -1
        elif op == "TensorListFromTensor" and (whole := _shape(inputs[0])):
            self.lists[id(outputs[0])] = whole[1:], whole[0]
        elif op in (
            "TensorListSetItem",
            "TensorArrayWrite",
            "TensorArrayScatter",
        ):
            item = _shape(inputs[2])
            item = item[1:] if item and op.endswith("Scatter") else item
            same = item is not None and element in (None, item)
            grows = attr(node, "resize_if_index_out_of_bounds")
            self.lists[id(outputs[0])] = (
                item if same else _MIXED,
                -1 if grows else length,
            )
        elif op == "TensorArraySize" and length >= 0:
            import tensorflow as tf

            outputs[0] = tf.constant(length)
        elif element not in (None, _MIXED):
            if op == "TensorArrayGather":
                length = (_shape(inputs[1]) or (-1,))[0]
            if op in ("TensorListGetItem", "TensorArrayRead"):
                outputs[0] = self.opaque(outputs[0].dtype, element)
            elif op in ("TensorListStack", "TensorArrayGather") and length >= 0:
                outputs[0] = self.opaque(
                    outputs[0].dtype, (length, *(element or ()))
                )

    def merge(self, node: Node, inputs: list[Any], states: list[Where]) -> None:
        import tensorflow as tf

        alive = [s for s in states[: len(data_inputs(node))] if s is not None]
        if not inputs:
            return
        where, first = frozenset.intersection(*alive), inputs[0]
        if back := control_flow.back_edge(self.nodes, node):
            where |= {(self.loop_of(node), "head")}
            if self.source(back.input[0]) != node.name:  # it changes
                steady = node.name not in self.varying
                first = self.opaque(
                    first.dtype.base_dtype,
                    first.shape if steady else None,
                    steady and first,
                )
        elif len(inputs) > 1:
            same = (
                len({(_shape(t), self.lists.get(id(t))) for t in inputs}) == 1
            )
            first = self.opaque(
                first.dtype.base_dtype,
                _shape(first) if same else None,
                same and first,
            )
        self.where["^" + node.name] = where
        self.put(node, [first, self.opaque(tf.int32, ())], where)

    def source(self, tensor: str) -> str:
        """The node behind a tensor, within the same turn of a loop."""
        through = op_types.IDENTITIES | {"Switch", "RefSwitch"}
        return node_of(walk.origin(self.nodes, tensor, through))

    def loop_of(self, merge: Node) -> str:
        return str(
            attr(control_flow.loop_entry(self.nodes, merge), "frame_name")
        )

    def switch(self, node: Node, data: Any, predicate: str, where: Any) -> None:
        test, sides = (
            self.nodes[node_of(predicate)],
            attr(node, "num_outs", 2),
        )
        self.put(node, [data] * sides, where)
        if test.op == "LoopCond":
            loop = self.loop_of(self.nodes[self.source(node.input[0])])
            if loop not in self.trips:
                trips = self.trip_count(test.input[0], loop)
                self.trips[loop] = (
                    None if trips in (None, math.inf) else int(trips or 0)
                )
            self.where[node.name + ":1"] = where | {(loop, "body")}
            return
        value = self.value(predicate)
        for side in range(sides):
            name = tensor_name(node.name, side)
            if value is None:
                self.where[name] = where | {(self.get(predicate).name, side)}
            elif side != (int(value) if 0 <= int(value) < sides else sides - 1):
                self.where[name] = self.tensors[name] = None

    def leave(self, node: Node, tensor: Any) -> None:
        merge = control_flow.loop_merge(self.nodes, node)
        back = control_flow.back_edge(self.nodes, merge)
        if back and id(last := self.get(back.name)) in self.lists:
            tensor = self.opaque(tensor.dtype, tensor.shape, last)
        where = self.where.get(control_flow.loop_entry(self.nodes, merge).name)
        self.where["^" + node.name] = where
        self.put(node, [tensor], where)

    def trip_count(self, test: str, loop: str) -> float | None:
        """How often a loop's test holds before it first fails."""
        if (value := self.value(test)) is not None:
            return math.inf if value else 0
        node = self.nodes[self.source(test)]
        if node.op == "LogicalAnd":
            first, second = (self.trip_count(t, loop) for t in node.input[:2])
            return (
                None if first is None or second is None else min(first, second)
            )
        if node.op not in ("Less", "LessEqual", "Greater", "GreaterEqual"):
            return None
        low, high = (self.counter(t, loop) for t in node.input[:2])
        if low is None or high is None:
            return None
        if node.op.startswith("Greater"):
            low, high = high, low
        gap, closing = (
            high[0] - low[0] + node.op.endswith("Equal"),
            low[1] - high[1],
        )
        return 0 if gap <= 0 else -(-gap // closing) if closing > 0 else None

    def counter(self, tensor: str, loop: str) -> tuple[int, int] | None:
        """(start, step) of an integer that moves evenly through this loop."""
        start, step = self.value(tensor), 0
        merge = self.nodes[self.source(tensor)]
        back = control_flow.back_edge(self.nodes, merge)
        if start is None and back and self.loop_of(merge) == loop:
            update = self.nodes[self.source(back.input[0])]
            if (
                update.op in ("Add", "AddV2", "Sub")
                and self.source(update.input[0]) == merge.name
            ):
                start = self.value(
                    control_flow.loop_entry(self.nodes, merge).name
                )
                step = self.step(update.input[1])
                step = (
                    -step if step is not None and update.op == "Sub" else step
                )
        if (
            start is None
            or step is None
            or start.dtype.kind != "i"
            or start.ndim
        ):
            return None
        return int(start), int(step)

    def step(self, tensor: str) -> Any:
        """A constant in a loop's body, which has not been made yet. It may come
        in as a loop variable that never changes."""
        node = self.nodes[node_of(walk.origin(self.nodes, tensor))]
        back = control_flow.back_edge(self.nodes, node)
        if back and self.source(back.input[0]) == node.name:
            return self.step(control_flow.loop_entry(self.nodes, node).name)
        return walk.const_value(self.nodes, node.name)

    def changes_shape(self, name: str) -> bool:
        """Is this a loop variable whose next turn has another shape?"""
        back = control_flow.back_edge(self.nodes, self.nodes[name])
        first, last = self.get(name), back and self.get(back.name)
        if first is None or last is None:
            return False
        before, after = (
            self.lists.get(id(t), (None, -1)) for t in (first, last)
        )
        listed = before[0] in (None, after[0]) and before[1] in (-1, after[1])
        return not listed or not last.shape.is_subtype_of(first.shape)
