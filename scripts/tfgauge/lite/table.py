"""Make the per-op table of a TFLite job."""

import functools
import math
from fractions import Fraction

from tfgauge.base.errors import Damaged, UserError
from tfgauge.base.shapes import Shape
from tfgauge.base.wording import worded
from tfgauge.core import dilation, pricing
from tfgauge.core.table import Record, Table
from tfgauge.graphdef.names import UniqueNames, tensor_name
from tfgauge.lite import costs, following, names
from tfgauge.lite.jobs import LiteJob
from tfgauge.lite.operands import OpCall
from tfgauge.lite.walk import Walk
from tfgauge.lite_files import schema, values, weights
from tfgauge.lite_files.contents import LiteFile, LiteTensor, Operator, Subgraph

_MOST_SETTINGS_BYTES = 1024  # a custom op that has more may hold weights
_OLD_SIZE = "it is made for the size that the file fixes, not the one given"


def tensor_bytes(tensor: LiteTensor, shape: Shape) -> int:
    if shape is None:
        return 0
    return schema.packed_bytes(tensor.dtype, math.prod(shape))


def _only_converts(operator: Operator, subgraph: Subgraph) -> bool:
    """Between two kinds of float, quantizing is a cast."""
    tensors = [subgraph.tensors[i] for i in operator.inputs + operator.outputs]
    is_quantizing = operator.builtin in ("QUANTIZE", "DEQUANTIZE")
    return is_quantizing and all("float" in each.dtype for each in tensors)


def _formula_for(call: OpCall, subgraph: Subgraph) -> pricing.CostOfOne | None:
    """None if the op is free."""
    operator = call.operator
    indexes = [i for i in operator.inputs + operator.outputs if i >= 0]
    is_real = any(weights.is_real(subgraph.tensors[i]) for i in indexes)
    if costs.is_free(operator, is_real) or _only_converts(operator, subgraph):
        return None
    return functools.partial(costs.cost_of, call)


class TableBuilder:
    """Puts each constant, input and op in the table, in the order of a run."""

    def __init__(self, job: LiteJob, walk: Walk) -> None:
        self.file = walk.file
        self.walk = walk
        self.table = Table({}, has_dtypes=True)
        self.needs_run = False  # which could complete the count
        self.op_records: dict[Operator, Record] = {}
        self.constants: dict[str, LiteTensor] = {}  # by record
        self.kernels: dict[
            str, list[LiteTensor]
        ] = {}  # that each product takes
        self.stored_bytes = 0  # of all constants, weights or not
        self._names = UniqueNames()
        self._stored: dict[object, Record] = {}  # by data, which may be shared
        self._added: set[int] = set()
        self._read_variables = _variables_read(self.file, walk.first)
        self._of_old_size = following.with_old_sizes(job, walk)

        sources = {}
        for feed in job.feeds:
            record = self._add(feed.name, "Placeholder", [])
            record.output_shapes = (feed.shape,)
            sources[int(feed.node)] = record.name
        self._add_subgraph(walk.first, sources, {})
        for name, index in job.signature.outputs.items():
            if index in sources:
                self._add(name, "Output", [sources[index]])

    def _add(self, name: str, op_type: str, inputs: list[str]) -> Record:
        record = Record(self._names.take(name), op_type, inputs, runs=1)
        self.table.records[record.name] = record
        return record

    def _constant(
        self, tensor: LiteTensor, is_weight: bool, user: str
    ) -> Record:
        """A weight is named after the op that first takes it."""
        key = tensor.data if tensor.data.size else tensor.external or tensor
        size = tensor.data.size or tensor_bytes(tensor, tensor.shape)
        if key not in self._stored:
            kind = "weights" if is_weight else "constant"
            record = self._add(f"{user}/{kind}", "Const", [])
            record.output_shapes = (tensor.shape,)
            self._stored[key] = record
            self.stored_bytes += size
        record = self._stored[key]
        if is_weight and not record.params:
            record.shape = tensor.shape
            record.params = tensor.size
            record.param_bytes = size
            self.constants[record.name] = tensor
        return record

    def _add_subgraph(
        self,
        number: int,
        sources: dict[int, str],
        passed: dict[int, LiteTensor],
    ) -> None:
        """`sources` names the record behind each of its inputs, and `passed`
        has the constants among them."""
        self._added.add(number)
        subgraph = self.file.subgraphs[number]
        its_weights = weights.find(self.file, subgraph)
        its_weights -= _unread_values(subgraph, self._read_variables)
        behind = weights.constants_behind(subgraph, passed)
        for operator, name in zip(
            subgraph.operators, names.of_operators(subgraph), strict=True
        ):
            for index in operator.inputs:
                tensor = subgraph.tensors[index]
                if index >= 0 and tensor.is_constant:
                    is_weight = tensor in its_weights
                    user = name.rpartition("/")[0] or name
                    constant = self._constant(tensor, is_weight, user)
                    sources[index] = constant.name
            inputs = [sources[i] for i in operator.inputs if i in sources]
            for called in operator.subgraphs:
                self._add_called(called, operator, sources, behind)
            record = self._add(name, operator.type, inputs)
            self._fill(record, operator, subgraph, behind)
            for slot, index in enumerate(operator.outputs):
                sources[index] = tensor_name(record.name, slot)

    def _add_called(
        self,
        number: int,
        caller: Operator,
        sources: dict[int, str],
        behind: dict[int, LiteTensor],
    ) -> None:
        """A subgraph takes its caller's last inputs."""
        if number in self._added:
            return
        inner = reversed(self.file.subgraphs[number].inputs)
        pairs = list(zip(inner, reversed(caller.inputs), strict=False))
        self._add_subgraph(
            number,
            {own: sources[outer] for own, outer in pairs if outer in sources},
            {own: behind[outer] for own, outer in pairs if outer in behind},
        )

    def _fill(
        self,
        record: Record,
        operator: Operator,
        subgraph: Subgraph,
        behind: dict[int, LiteTensor],
    ) -> None:
        self.op_records[operator] = record
        visit = self.walk.visits[operator]
        record.runs = None if visit.may_run_more else visit.executions.total()
        if record.runs == 0:
            return
        made = [subgraph.tensors[index] for index in operator.outputs]
        pricing.set_executions(
            record,
            visit.executions,
            lambda shapes: sum(map(tensor_bytes, made, shapes)),
        )

        is_decoder = operator.builtin in weights.DECODERS
        if is_decoder and behind.keys() & operator.inputs:
            return  # the interpreter does that once, when it loads
        call = OpCall(self.file, operator, visit.inputs)
        self.needs_run |= pricing.price(
            record, lambda: _formula_for(call, subgraph)
        )
        if operator in self._of_old_size:
            record.uncounted = _OLD_SIZE
        if record.macs:
            self._note_operands(record, operator, subgraph, behind)
        blobs = [operator.custom_options]
        blobs += [behind[i].data for i in operator.inputs if i in behind]
        has_data = max(blob.size for blob in blobs) > _MOST_SETTINGS_BYTES
        is_opaque = operator.is_custom and not operator.is_flex
        if record.uncounted and has_data and is_opaque:
            self.table.lacks_params = True

    def _note_operands(
        self,
        record: Record,
        operator: Operator,
        subgraph: Subgraph,
        behind: dict[int, LiteTensor],
    ) -> None:
        """A product's dtype is that of its data, and of its stored weights."""
        indexes = dict(enumerate(operator.inputs))
        places = weights.kernel_places(operator) or (1,)
        operands = [indexes[p] for p in places if indexes.get(p, -1) >= 0]
        data = indexes[2 if operator.type in weights.TRANSPOSED else 0]
        dtypes = [
            behind.get(index, subgraph.tensors[index]).dtype
            for index in [data, *operands[:1]]
        ]
        record.dtype = " x ".join(dict.fromkeys(dtypes))
        self.kernels[record.name] = [behind[i] for i in operands if i in behind]


def _variables_read(file: LiteFile, first: int) -> set[object]:
    """Those that some op other than an assignment takes."""
    found: set[object] = set()
    for number in file.reachable(first):
        subgraph = file.subgraphs[number]
        variables = subgraph.variable_names
        for operator in subgraph.operators:
            if operator.builtin != "ASSIGN_VARIABLE":
                found.update(
                    variables[i] for i in operator.inputs if i in variables
                )
    return found


def _unread_values(subgraph: Subgraph, read: set[object]) -> set[LiteTensor]:
    """The first values of variables that only other signatures read."""
    variables = subgraph.variable_names
    unread = set()
    needed = set()
    for operator in subgraph.operators:
        tensors = {subgraph.tensors[i] for i in operator.inputs if i >= 0}
        is_assignment = operator.builtin == "ASSIGN_VARIABLE"
        if is_assignment and variables.get(operator.inputs[0]) not in read:
            unread |= tensors
        else:
            needed |= tensors
    return unread - needed


def _add_nonzeros(built: TableBuilder) -> None:
    """As for a graph: a product's MACs, times the share of its weights."""
    tensors = set(built.constants.values())
    for kernels in built.kernels.values():
        tensors.update(kernels)
    try:
        nonzeros = {
            tensor: values.count_nonzero(built.file, tensor)
            for tensor in tensors
        }
    except Damaged as error:
        raise UserError(
            worded("{--sparsity} cannot read a weight: {error}.", error=error)
        ) from None
    for name, record in built.table.records.items():
        record.nonzero_params = 0
        record.nonzero_macs = record.macs
        if name in built.constants:
            record.nonzero_params = nonzeros[built.constants[name]]
        kernels = built.kernels.get(name, [])
        if size := sum(kernel.size for kernel in kernels):
            share = Fraction(sum(nonzeros[kernel] for kernel in kernels), size)
            record.nonzero_macs = round(record.macs * share)


def count(job: LiteJob, static: bool, sparsity: bool = False) -> Table:
    """From shapes; what they leave open from one run, unless `static`."""
    built = TableBuilder(job, following.from_shapes(job))
    if built.needs_run and not static and (walk := following.from_a_run(job)):
        built = TableBuilder(job, walk)
        built.table.counted_from = "a run of the interpreter"
    dilation.undo_padding(built.table)
    if sparsity:
        _add_nonzeros(built)
    return built.table
