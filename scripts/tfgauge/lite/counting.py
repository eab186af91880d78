"""Make the per-op table of a TFLite job."""

import functools
import math
import re
from collections import Counter, defaultdict
from fractions import Fraction

from tfgauge.base.errors import CannotRunError, Damaged, UserError, worded
from tfgauge.base.tensor_types import FREE, Shape, shapes_fit
from tfgauge.core import feed_plans, pricing
from tfgauge.core.backend import Traffic
from tfgauge.core.feed_plans import Feed
from tfgauge.core.formulas.rules import Unknown
from tfgauge.core.table import Record, Table
from tfgauge.lite import costs, inference
from tfgauge.lite.interpreter import LiteRunner
from tfgauge.lite.jobs import LiteJob
from tfgauge.lite.operands import Clash, OpCall, Operand
from tfgauge.lite.walk import Known, Walk
from tfgauge.readers.protos.nodes import UniqueNames, node_of, tensor_name
from tfgauge.readers.tflite import schema, values, weights
from tfgauge.readers.tflite.schema import (
    LiteFile,
    LiteTensor,
    Operator,
    Subgraph,
)

# A name for each op. The file has none, but its tensors' names tell them.
#
# The converter names a tensor after all the ops that it fused, with semicolons
# between. Ops of other layers get in too, by constants that the layers share.

# Names that tell no layer: the model's outputs, and what the converter made.
_SAYS_NOTHING = re.compile(
    r"((Stateful)?PartitionedCall|Identity|tfl\.|arith\.|std\.)[^/]*|"
)
_PRODUCT = re.compile(
    r"(Conv[123]D|convolution|depthwise|conv\w*_transpose|separable_conv2d"
    r"|\w*MatMul|Einsum|dot_general|conv_general_dilated)[^/]*",
    re.IGNORECASE,
)


def _parts(name: str) -> list[str]:
    return [
        part for part in name.split(";") if not _SAYS_NOTHING.fullmatch(part)
    ]


def _scope(name: str) -> str:
    return name.rpartition("/")[0]


def _products_among(parts: list[str]) -> list[str]:
    return [part for part in parts if _PRODUCT.fullmatch(part.split("/")[-1])]


class _OpNamer:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.constants = weights.constants_behind(subgraph)
        self.readers = Counter(
            index for each in subgraph.operators for index in each.inputs
        )
        # In how many ops' names each scope has a product.
        self.mentions: Counter[str] = Counter()
        for operator in subgraph.operators:
            if weights.kernel_places(operator):
                products = _products_among(self._output_parts(operator))
                self.mentions.update(set(map(_scope, products)))

    def _output_parts(self, operator: Operator) -> list[str]:
        if not operator.outputs:
            return []
        return _parts(self.subgraph.tensors[operator.outputs[0]].name)

    def _constant_parts(self, operator: Operator) -> list[str]:
        """The kernel's name, or else that of a bias which no op shares."""
        kernels = weights.kernel_places(operator)
        for place, index in enumerate(operator.inputs):
            is_own = place in kernels or self.readers[index] == 1
            constant = self.constants.get(index)
            if is_own and constant and (parts := _parts(constant.name)):
                return parts
        return []

    def name_of(self, operator: Operator) -> str:
        if operator.is_custom and not operator.is_flex:
            return operator.type  # which may stand for many layers
        parts = self._output_parts(operator)
        if not weights.kernel_places(operator):
            return parts[0] if parts else operator.type.lower()
        parts = parts or self._constant_parts(operator)
        if products := _products_among(parts):
            return min(products, key=lambda name: self.mentions[_scope(name)])
        return parts[0] if parts else operator.type.lower()


def of_operators(subgraph: Subgraph) -> list[str]:
    """A name for each op, in order. The names need not be unique."""
    namer = _OpNamer(subgraph)
    return [namer.name_of(operator) for operator in subgraph.operators]


# Follow a TFLite job: from shapes, and what those leave open from one run.


def _fed(feed: Feed, tensor: LiteTensor) -> Operand:
    """Its values are a constant only if the user gave them."""
    if feed.fixed and inference.can_hold_values(tensor, feed.shape):
        return Operand(feed.shape, feed.make())
    return Operand(feed.shape)


def _walk(job: LiteJob, seen: Known) -> Walk:
    file = job.file
    first = job.signature.subgraph
    subgraph = file.subgraphs[first]
    feeds = {int(feed.node): feed for feed in job.feeds}
    is_resized = not all(
        shapes_fit(feed.shape, subgraph.tensors[index].signature)
        for index, feed in feeds.items()
    )
    walk = Walk(file, first, is_resized, seen)
    fed = [_fed(feeds[i], subgraph.tensors[i]) for i in subgraph.inputs]
    try:
        walk.run(first, fed)
    except Clash as clash:
        advice = feed_plans.advice_on(job.feeds)
        raise UserError(f"{clash}.", advice) from None
    except UserError:  # which is a ValueError too
        raise
    except (Damaged, Unknown, LookupError, ValueError) as error:
        why = error if isinstance(error, Damaged) else "an op is malformed"
        raise UserError(f"{job.backend.path} is damaged: {why}.") from None
    return walk


def from_shapes(job: LiteJob) -> Walk:
    return _walk(job, seen={})


def from_a_run(job: LiteJob) -> Walk | None:
    """None, with a warning, if the interpreter does not take the model."""
    try:
        runner = LiteRunner(job, keeps_tensors=True)
        runner.run()
    except CannotRunError as error:
        job.warnings.append(error.cause)
        return None
    job.warnings += feed_plans.made_up_warning(job.feeds)
    return _walk(job, runner.tensors())


def with_old_sizes(job: LiteJob, walk: Walk) -> list[Operator]:
    """Where the file fixes a size, the converter has built it into loops and
    into the slices of unrolled ones. On a longer input they would stop short.
    """
    subgraph = walk.file.subgraphs[walk.first]

    def is_resized(index: int, shape: Shape) -> bool:
        """Other than from a batch of one."""
        stored = subgraph.tensors[index].signature
        if shape is not None and stored[:1] == (1,):
            stored = (FREE, *stored[1:])
        has_rank = subgraph.tensors[index].has_rank
        return has_rank and not shapes_fit(shape, stored)

    if not any(is_resized(int(feed.node), feed.shape) for feed in job.feeds):
        return []
    found = []
    slices = defaultdict(list)
    known = walk.tensors[walk.first]
    for operator in subgraph.operators:
        if operator.builtin.endswith("WHILE"):
            found.append(operator)
        elif operator.builtin in ("STRIDED_SLICE", "SLICE", "GATHER"):
            whole = operator.inputs[0]
            (part,) = operator.outputs
            is_longer = is_resized(whole, known.get(whole, Operand()).shape)
            if is_longer and not is_resized(part, known[part].shape):
                slices[whole].append(operator)
    # One slice may be the first or the last step, of any number.
    return found + [each[0] for each in slices.values() if len(each) > 2]


_MOST_SETTINGS_BYTES = 1024  # a custom op that has more may hold weights
_ONLY_RENAMES = {"Output", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "SHAPE"}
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
        self._of_old_size = with_old_sizes(job, walk)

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
            subgraph.operators, of_operators(subgraph), strict=True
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
    built = TableBuilder(job, from_shapes(job))
    if built.needs_run and not static and (walk := from_a_run(job)):
        built = TableBuilder(job, walk)
        built.table.counted_from = "a run of the interpreter"
    pricing.undo_padding(built.table)
    if sparsity:
        _add_nonzeros(built)
    return built.table


def traffic(job: LiteJob, table: Table) -> Traffic:
    fed = {feed.name: feed_plans.bytes_of([feed]) for feed in job.feeds}

    def size_of(tensor: str) -> int:
        if tensor in fed:
            return fed[tensor]
        source = table.records[node_of(tensor)]
        outputs = (source.runs or 1) * max(1, len(source.output_shapes))
        return source.param_bytes or source.output_bytes // outputs

    op_bytes = {}
    for op in table.needed:
        read = (op.runs or 0) * sum(map(size_of, op.inputs))
        if op.picks_rows:
            read = op.output_bytes
        is_free = not op.inputs or op.type in _ONLY_RENAMES
        op_bytes[op.name] = 0 if is_free else read + op.output_bytes
    outputs = [op for op in table.needed if op.type == "Output"]
    return Traffic(
        op_bytes,
        {op.name: op.dtype.split(" x ") for op in table.needed if op.macs},
        sum(size_of(op.inputs[0]) for op in outputs),
    )
