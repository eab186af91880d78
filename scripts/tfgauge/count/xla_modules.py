"""Count inside XlaCallModule ops: a record for each of their instructions."""

import hashlib
from collections import Counter

from tfgauge.base.shapes import Shape, byte_size, element_count
from tfgauge.checkpoints.graph_constants import is_weight_type
from tfgauge.core import pricing
from tfgauge.core.table import Executions, OpShapes, Record, Table
from tfgauge.formulas import hlo_rules, rules
from tfgauge.graph.job import GraphJob
from tfgauge.graphdef.names import UniqueNames
from tfgauge.graphdef.nodes import Node, data_inputs, has_variables
from tfgauge.shapes.inference import Inference
from tfgauge.xla import compiling, inlining
from tfgauge.xla.compiling import CannotCompile
from tfgauge.xla.inlining import HloStep, Inlined


def is_module(node: Node) -> bool:
    """One that the user has no rule for."""
    return node.op == compiling.OP_TYPE and node.op not in rules.RULES


def _known_integers(node: Node, inferred: Inference) -> list[int | None]:
    numbers: list[int | None] = []
    for tensor in data_inputs(node):
        value = inferred.value(tensor) if inferred.shape(tensor) == () else None
        if value is not None and value.dtype.kind in "biu":  # bool or integer
            numbers.append(int(value))
        else:
            numbers.append(None)
    return numbers


def _price(record: Record, step: HloStep, module: Inlined, times: int) -> None:
    """`times` is how often the module runs."""
    made = compiling.arrays_of(step.instruction.shape)
    shapes = OpShapes(
        tuple(compiling.arrays_of(each.shape)[0][1] for each in step.operands),
        tuple(shape for _, shape in made),
    )
    record.runs = None if step.runs is None else times * step.runs
    size = sum(byte_size(*array) for array in made)
    executions = Executions({shapes: record.runs or 0})
    pricing.set_executions(record, executions, lambda _: size)
    pricing.price(
        record, lambda: hlo_rules.formula_for(step, module.computations)
    )
    if record.uncounted == rules.UNKNOWN_RUNS:
        record.uncounted = "how often it runs does not follow from constants"


def records_of(
    module: Inlined, caller: Record, times: int, names: UniqueNames
) -> dict[HloStep, Record]:
    """Each is named by the caller's scope, and then by JAX's."""
    outer_scope = caller.name.rpartition("/")[0]
    records: dict[HloStep, Record] = {}
    for step in module.steps:
        name = "/".join(filter(None, [outer_scope, step.scope, step.primitive]))
        inputs = [
            caller.inputs[each] if isinstance(each, int) else records[each].name
            for each in step.sources
        ]
        record = Record(
            names.take(name),
            hlo_rules.type_of(step.instruction),
            inputs,
            inside=caller.name,
        )
        _price(record, step, module, times)
        records[step] = record
    return records


def _taken_by_products(module: Inlined) -> set[HloStep]:
    """The steps whose values a product takes, past any that only move them."""
    taken: set[HloStep] = set()
    for step in reversed(module.steps):
        is_product = step.opcode in ("dot", "convolution")
        moves = step in taken and hlo_rules.is_free(step, module.computations)
        if is_product or moves:
            taken.update(s for s in step.sources if isinstance(s, HloStep))
    return taken


class _Opener:
    def __init__(self, table: Table, inferred: Inference) -> None:
        self._table = table
        self.inferred = inferred
        self.job = inferred.job
        self.names = UniqueNames(table.records)
        self._counted: set[bytes] = set()  # of the constants that are params

    def _add_params(
        self, module: Inlined, records: dict[HloStep, Record]
    ) -> None:
        """JAX bakes in the arrays that a function closes over. As in a graph,
        those beside variables are weights only if a product takes them.

        Their count is only a lower bound: equal arrays cannot be told apart,
        nor one of equal values from a scalar.
        """
        if self.job.model.layers:
            return
        candidates = set(records)
        if has_variables(self.job.nodes.values()):
            candidates = _taken_by_products(module)
        for step, record in records.items():
            if record.type != "constant":
                continue
            record.type = "Const"
            dtype, shape = compiling.arrays_of(step.instruction.shape)[0]
            is_weight = bool(shape) and is_weight_type(dtype)
            if not is_weight or step not in candidates:
                continue
            # Each function that uses an array has a copy of it.
            values = step.instruction.literal.SerializeToString()
            if (digest := hashlib.sha256(values).digest()) not in self._counted:
                self._counted.add(digest)
                self._table.lacks_params = True
                record.shape = shape
                record.params = element_count(shape)
                record.param_bytes = byte_size(dtype, shape)

    def open(self, caller: Record) -> list[Record]:
        """Its instructions' records; or none, and the caller says why."""
        node = self.job.nodes[caller.name]
        if caller.runs is None:
            caller.uncounted = rules.UNKNOWN_RUNS
            return []
        numbers = _known_integers(node, self.inferred)
        times_by_inputs: Counter[tuple[Shape, ...]] = Counter()
        for shapes, times in caller.executions.items():
            if times:
                times_by_inputs[shapes.inputs] += times
        found: list[Record] = []
        results = []
        try:
            for inputs, times in times_by_inputs.items():
                hlo = self.inferred.modules.hlo_of(node, inputs)
                module = inlining.inline_module(hlo, numbers)
                records = records_of(module, caller, times, self.names)
                self._add_params(module, records)
                found += records.values()
                results += [
                    records[s].name
                    for s in module.results
                    if isinstance(s, HloStep)
                ]
        except CannotCompile as reason:
            caller.uncounted = str(reason)
            return []
        caller.uncounted = ""
        caller.inputs += results
        return found


def _add_to_step(job: GraphJob, caller: Record, inner: list[Record]) -> None:
    """In a training step, a module's instructions are in its own phase."""
    if job.step and caller.name in job.step.phases:
        origin = job.step.origins.get(caller.name, "")
        for record in inner:
            job.step.phases[record.name] = job.step.phases[caller.name]
            job.step.origins[record.name] = origin


def _sum_into_caller(caller: Record, inner: list[Record]) -> None:
    caller.macs = sum(record.macs for record in inner)
    caller.flops = sum(record.flops for record in inner)
    reasons = [record.uncounted for record in inner if record.uncounted]
    caller.uncounted = max(reasons, default="")  # any one of them will do


def open_all(table: Table, inferred: Inference, as_one_op: bool) -> None:
    """With `as_one_op`, a module's own record gets the sums of its inside."""
    nodes = inferred.nodes
    if not any(map(is_module, nodes.values())):
        return
    opener = _Opener(table, inferred)
    records = {}
    for caller in table.records.values():
        if caller.uncounted and is_module(nodes[caller.name]):
            own_inputs = list(caller.inputs)  # open() adds the module's results
            inner = opener.open(caller)
            if inner and as_one_op:
                caller.inputs = own_inputs
                _sum_into_caller(caller, inner)
            else:
                records.update({record.name: record for record in inner})
                _add_to_step(inferred.job, caller, inner)
        records[caller.name] = caller
    table.records = records
