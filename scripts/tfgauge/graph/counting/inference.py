"""Work out, without running, each op's shapes and how often it runs.

The ops are made one by one in a scratch graph, so TensorFlow's own shape
functions do the arithmetic. Loops and branches are followed here. A branch is
skipped if its predicate is constant. A loop's body is made once, and
loops.py says how often it runs.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from tfgauge.base import tensor_types
from tfgauge.base.errors import UserError, first_line
from tfgauge.base.tensor_types import (
    Array,
    Shape,
    element_count,
    is_known,
    show_shape,
)
from tfgauge.core.request import Purpose
from tfgauge.core.table import FORWARD, OpShapes
from tfgauge.graph.counting import loops, scratch_graph
from tfgauge.graph.counting.hlo import (
    OP_TYPE,
    CannotCompile,
    Modules,
    output_shapes,
)
from tfgauge.graph.counting.loops import (
    Conditions,
    InBody,
    InBranch,
    InLoop,
    ListTracker,
    SymbolicTensor,
    known_shape,
    unknown_tensor,
)
from tfgauge.graph.counting.scratch_graph import SMALL, ScratchGraph
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import failures, safety
from tfgauge.readers.protos import control_flow, op_types
from tfgauge.readers.protos.nodes import (
    Node,
    all_inputs,
    attr,
    canonical,
    data_inputs,
    declared_dtype,
    declared_shape,
    node_of,
    output_dtypes,
    output_tensors,
    tensor_name,
)
from tfgauge.readers.protos.op_types import op_def

_OUTPUTS_OF_UNKNOWN_OP = 8  # a guess, since there is no definition to ask


class Inference:
    """Shapes, values and run counts of a job; None where they are unknown.

    `varying` names the loop variables whose shape changes from iteration to
    iteration. Call infer(), which finds them.
    """

    def __init__(
        self,
        job: GraphJob,
        order: list[Node],
        varying: set[str],
        modules: Modules,
    ) -> None:
        self.job = job
        self.nodes = job.nodes
        self.order = order  # each node after what it waits for
        self.modules = modules
        self._varying = varying
        self._feeds = {feed.node: feed for feed in job.feeds}
        self._lists = ListTracker(self.value)
        self._trip_counts: dict[str, int | None] = {}  # by loop
        self._has_huge_tensors = False

        # What is on a branch that is not taken is dead, and in neither map.
        self._tensors: dict[str, SymbolicTensor] = {}  # by tensor
        # By tensor, and by '^node' for the node itself.
        self._conditions: dict[str, Conditions] = {}
        # Most float constants are weights, whose values nothing asks for. So
        # they wait here, by tensor, and a placeholder stands for them.
        self._unread: dict[str, Node] = {}

        self._scratch = ScratchGraph()
        with self._scratch.graph.as_default():
            for node in order:
                self._visit(node)

    # What was found.

    def shape(self, tensor: str) -> Shape:
        return self._scratch.shape(self._tensors.get(canonical(tensor)))

    def op_shapes(self, node: Node) -> OpShapes:
        return OpShapes(
            tuple(map(self.shape, data_inputs(node))),
            tuple(map(self.shape, output_tensors(node))),
        )

    def value(self, tensor: str) -> Array | None:
        """The value of a small tensor that follows from constants."""
        return self._scratch.value(self._tensor(tensor))

    def conditions(self, name: str) -> Conditions | None:
        """The loops and branches that a node is in; None if it is dead."""
        return self._conditions.get("^" + name)

    def runs(self, name: str) -> int | None:
        """How often a node runs."""
        return self.runs_of_tensor("^" + name)

    def runs_of_tensor(self, tensor: str) -> int | None:
        conditions = self._conditions.get(tensor)
        if conditions is None:
            return 0
        if not conditions:
            return 1
        return loops.runs_under(conditions, self._trip_counts)

    def changes_shape(self, node: Node) -> bool:
        """Is this a loop variable whose next iteration has another shape?"""
        back_edge = control_flow.back_edge(self.nodes, node)
        if back_edge is None:
            return False
        first = self._tensor(node.name)
        second = self._tensor(back_edge.name)
        if first is None or second is None:
            return False
        if not self._lists.contents(first).admits(self._lists.contents(second)):
            return True
        return not second.shape.is_subtype_of(first.shape)

    # Visiting the nodes.

    def _tensor(self, name: str) -> SymbolicTensor | None:
        name = canonical(name)
        if name in self._unread:
            constant = self._unread.pop(name)
            (self._tensors[name],) = self._scratch.outputs_of(constant, [])
        return self._tensors.get(name)

    def _inputs_of(self, node: Node) -> list[SymbolicTensor]:
        """Constants stay unread if another input is data of unknown values."""
        names = [canonical(tensor) for tensor in data_inputs(node)]
        takes_data = any(
            self._scratch.is_data(self._tensors[name])
            for name in names
            if name not in self._unread
        )
        if takes_data and node.op != "IdentityN":
            return [self._tensors[name] for name in names]
        return [self._tensor(name) for name in names]

    def _leave_unread(self, node: Node, conditions: Conditions) -> bool:
        """Put a placeholder for a float constant or its alias, if it is one."""
        constant = node
        if node.op in op_types.IDENTITIES and node.input:
            constant = self._unread.get(canonical(node.input[0]), node)
        if constant.op != "Const" or node.name in self._feeds:
            return False
        dtype = declared_dtype(constant)
        shape = declared_shape(constant)
        if not tensor_types.is_float(dtype) or not is_known(shape):
            return False
        self._put(node.name, self._scratch.data(dtype, shape), conditions)
        if element_count(shape) <= SMALL:
            self._unread[node.name] = constant
        return True

    def _conditions_of(self, tensors: Iterable[str]) -> list[Conditions]:
        """The conditions of each of these tensors that is not dead."""
        names = [canonical(tensor) for tensor in tensors]
        return [self._conditions[n] for n in names if n in self._conditions]

    def _put(
        self, tensor: str, made: SymbolicTensor, conditions: Conditions
    ) -> None:
        self._tensors[tensor] = made
        self._conditions[tensor] = conditions

    def _visit(self, node: Node) -> None:
        if node.op in op_types.MERGES:
            self._visit_merge(node)
            return
        sources = all_inputs(node)
        alive = self._conditions_of(sources)
        if len(alive) < len(sources) and node.op != "ControlTrigger":
            return  # a dead input makes it dead
        conditions: Conditions = frozenset().union(*alive)
        self._conditions["^" + node.name] = conditions
        if node.op in op_types.SWITCHES:
            self._visit_switch(node, conditions)
            return
        if node.op in op_types.EXITS:
            self._visit_exit(node)
            return
        if node.op in op_types.ENTERS and attr(node, "is_constant"):
            conditions |= {InLoop(attr(node, "frame_name"))}

        if self._leave_unread(node, conditions):
            return
        inputs = self._inputs_of(node)
        if node.op in op_types.ALIASES or node.op == "IdentityN":
            outputs = inputs
        else:
            outputs = self._make(node, inputs, is_sure_to_run=not conditions)
        for slot, output in enumerate(outputs):
            self._put(tensor_name(node.name, slot), output, conditions)

    # Ordinary ops.

    def _make(
        self, node: Node, inputs: list[SymbolicTensor], is_sure_to_run: bool
    ) -> list[SymbolicTensor]:
        """The node's outputs in the scratch graph."""
        import tensorflow as tf

        dtypes = output_dtypes(node)
        if node.name in self._feeds:
            return [self._scratch.fed(self._feeds[node.name])]
        if node.op == "Const" and element_count(declared_shape(node)) > SMALL:
            return [unknown_tensor(dtypes[0], declared_shape(node))]
        if self._overflows(node, inputs):
            return [unknown_tensor(dtypes[0])]
        if constants := scratch_graph.of_op(node, inputs, self.value):
            return [self._scratch.constant(c, dtypes[0]) for c in constants]
        if node.op == OP_TYPE:
            with contextlib.suppress(CannotCompile):
                hlo = self.modules.hlo_of(node, tuple(map(known_shape, inputs)))
                shapes = output_shapes(hlo)
                return list(map(unknown_tensor, dtypes, shapes))
        if not op_def(node.op):
            dtypes = [tensor_types.FLOAT] * _OUTPUTS_OF_UNKNOWN_OP
        # A shape function may run the stateless ops behind its inputs.
        elif op_def(node.op).is_stateful or safety.is_harmless(node):
            try:
                return self._create(node, inputs)
            except (ValueError, TypeError, tf.errors.OpError) as error:
                if (
                    is_sure_to_run
                    and self.job.asked.purpose is not Purpose.VIEWS
                ):
                    self._refuse_if_shapes_clash(node, inputs, error)
        return [unknown_tensor(dtype) for dtype in dtypes]

    def _overflows(self, node: Node, inputs: list[SymbolicTensor]) -> bool:
        """Graphs compute sizes in int32, which wraps around without a word."""
        if node.op in op_types.SHAPE_ONLY:
            sizes = [element_count(known_shape(t) or ()) for t in inputs]
            self._has_huge_tensors |= max(sizes) > scratch_graph.LARGEST_INT32
        return self._has_huge_tensors and scratch_graph.overflows(
            node, inputs, self.value
        )

    def _finds_rows_to_update(self, node: Node) -> bool:
        """An optimizer adds up the gradients of equal ids of an embedding. The
        ids are taken to be all different, which is the most there can be."""
        step = self.job.step
        is_training = step is not None and step.phase_of(node.name) != FORWARD
        return is_training and node.op == "Unique"

    def _create(
        self, node: Node, inputs: list[SymbolicTensor]
    ) -> list[SymbolicTensor]:
        if self._finds_rows_to_update(node):
            outputs = self._scratch.create(node, inputs)
            outputs[0].set_shape(inputs[0].shape)
            return outputs
        if self._lists.concerns(node, inputs):  # tracked by id: not shared
            outputs = self._scratch.create(node, inputs)
            return self._lists.follow(node, inputs, outputs)
        return self._scratch.outputs_of(node, inputs)

    def _unknown_like(
        self, source: SymbolicTensor, shape: Any
    ) -> SymbolicTensor:
        """Of unknown values, but the same list if the source is one."""
        is_list = self._lists.is_list(source)
        if not is_list and self._scratch.can_be_data(source):
            return self._scratch.as_data(source)
        made = unknown_tensor(source.dtype.base_dtype, shape)
        self._lists.copy(source, made)
        return made

    def _refuse_if_shapes_clash(
        self, node: Node, inputs: list[SymbolicTensor], error: Exception
    ) -> None:
        """The op could not be made. If it can be on inputs of unknown shape,
        their shapes are at fault; else it is merely not understood."""
        if not self._scratch.can_create_without_shapes(node, inputs):
            return
        shapes = [show_shape(known_shape(tensor)) for tensor in inputs[:4]]
        # TensorFlow goes on to describe the scratch op, which is called `op`.
        cause = re.split(r" for '?op(?:_\d+)?\b", first_line(error))[0]
        raise UserError(
            f"{node.name} ({node.op}) cannot take {' and '.join(shapes)}: "
            f"{cause}.",
            f"{failures.input_advice(self.job, node)}",
        )

    # Loops and branches.

    def _visit_merge(self, node: Node) -> None:
        import tensorflow as tf

        tensors = [self._tensor(tensor) for tensor in data_inputs(node)]
        alive = [tensor for tensor in tensors if tensor is not None]
        if not alive:
            return
        conditions = frozenset.intersection(
            *self._conditions_of(data_inputs(node))
        )
        if control_flow.back_edge(self.nodes, node):
            conditions |= {InLoop(control_flow.loop_name(self.nodes, node))}
            merged = self._loop_variable(node, first_value=alive[0])
        else:
            merged = self._either_of(alive)
        self._conditions["^" + node.name] = conditions
        self._put(node.name, merged, conditions)
        which_input = unknown_tensor(tf.int32, ())
        self._put(tensor_name(node.name, 1), which_input, conditions)

    def _loop_variable(
        self, merge: Node, first_value: SymbolicTensor
    ) -> SymbolicTensor:
        """A tensor that stands for a loop variable in any iteration."""
        if control_flow.is_loop_invariant(self.nodes, merge):
            return first_value
        if merge.name in self._varying:
            return unknown_tensor(first_value.dtype.base_dtype)
        return self._unknown_like(first_value, first_value.shape)

    def _either_of(self, sides: list[SymbolicTensor]) -> SymbolicTensor:
        """A tensor that stands for the result of whichever side is taken."""
        first = sides[0]
        if len(sides) == 1:
            return first
        kinds = {(known_shape(t), self._lists.contents(t)) for t in sides}
        if len(kinds) > 1:
            return unknown_tensor(first.dtype.base_dtype)
        return self._unknown_like(first, known_shape(first))

    def _visit_switch(self, node: Node, conditions: Conditions) -> None:
        data = self._tensor(node.input[0])
        predicate = self.nodes[node_of(node.input[1])]
        if predicate.op != "LoopCond":
            self._visit_branch_switch(node, data, conditions)
            return
        merge = control_flow.loop_merge(self.nodes, node)
        loop = control_flow.loop_name(self.nodes, merge)
        if loop not in self._trip_counts:
            self._trip_counts[loop] = loops.trip_count(
                self.nodes, loop, predicate.input[0], self.value
            )
        self._put(node.name, data, conditions)  # on to the Exit
        self._put(tensor_name(node.name, 1), data, conditions | {InBody(loop)})

    def _visit_branch_switch(
        self, node: Node, data: SymbolicTensor, conditions: Conditions
    ) -> None:
        side_count = len(output_dtypes(node))
        value = self.value(node.input[1])
        if value is None:
            predicate = self._tensors[canonical(node.input[1])].name
            for side in range(side_count):
                on_side = conditions | {InBranch(predicate, side)}
                self._put(tensor_name(node.name, side), data, on_side)
            return
        taken = int(value)
        if not 0 <= taken < side_count:  # a Case's default is its last branch
            taken = side_count - 1
        self._put(tensor_name(node.name, taken), data, conditions)

    def _last_count(self, merge: Node) -> int | None:
        loop = control_flow.loop_name(self.nodes, merge)
        iterations = self._trip_counts.get(loop)
        if iterations is None:
            return None
        return loops.last_value(
            self.nodes, loop, merge.name, iterations, self.value
        )

    def _visit_exit(self, node: Node) -> None:
        import tensorflow as tf

        result: SymbolicTensor = self._tensor(node.input[0])
        merge = control_flow.loop_merge(self.nodes, node)
        back_edge = control_flow.back_edge(self.nodes, merge)
        last_value = self._tensor(back_edge.name) if back_edge else None
        if self._lists.is_list(last_value):  # with what the body put into it
            result = self._unknown_like(last_value, result.shape)
        elif (count := self._last_count(merge)) is not None:
            result = tf.constant(count, result.dtype.base_dtype)
        entry = control_flow.loop_entry(self.nodes, merge)
        outside = self._conditions[entry.name]
        self._conditions["^" + node.name] = outside
        self._put(node.name, result, outside)


def infer(job: GraphJob) -> Inference:
    """Each loop variable is first taken to keep its shape. Where one iteration
    shows that it does not, the graph is gone through again without that."""
    order = control_flow.in_order(job.nodes)
    varying: set[str] = set()
    modules = Modules(job.model.graph)
    while True:
        inference = Inference(job, order, varying, modules)
        changing = {
            node.name for node in order if inference.changes_shape(node)
        }
        if changing <= varying:
            return inference
        varying |= changing
