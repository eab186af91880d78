"""Read a TFLite file, and check that its parts fit together."""

import mmap
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError
from tfgauge.base.files import Watch
from tfgauge.base.tensor_types import FREE
from tfgauge.readers.file_kinds import TFLITE_IDENTIFIER
from tfgauge.readers.tflite import schema
from tfgauge.readers.tflite.flatbuffer import (
    NOTHING,
    FlatBuffer,
    FlatTable,
    Span,
)
from tfgauge.readers.tflite.schema import (
    ABSENT,
    LiteFile,
    LiteSignature,
    LiteTensor,
    Operator,
    Quantization,
    SparseLevel,
    Sparsity,
    Subgraph,
)

# Refuse a TFLite file whose parts do not fit together.

MOST_ELEMENTS = 2**60
_DEEPEST_CALLS = 50


def _check_tensor(tensor: LiteTensor) -> None:
    if min(tensor.shape, default=0) < 0 or tensor.size > MOST_ELEMENTS:
        raise Damaged("a tensor has no valid shape")
    needed = schema.packed_bytes(tensor.dtype, tensor.size)
    if 0 < tensor.data.size < needed and not tensor.sparsity:
        raise Damaged("a tensor's shape needs more data than it has")


def check_subgraph(subgraph: Subgraph) -> None:
    for tensor in subgraph.tensors:
        _check_tensor(tensor)
    named = {*subgraph.inputs, *subgraph.outputs}
    to_be_made: set[int] = set()
    for operator in subgraph.operators:
        named.update(set(operator.inputs) - {ABSENT}, operator.outputs)
        to_be_made.update(operator.outputs)
    if any(not 0 <= index < len(subgraph.tensors) for index in named):
        raise Damaged("it names a tensor that it does not have")

    to_be_made -= set(subgraph.inputs)
    for operator in subgraph.operators:
        for index in to_be_made.intersection(operator.inputs):
            if not subgraph.tensors[index].is_variable:
                raise Damaged("an op takes a tensor before it is made")
        to_be_made.difference_update(operator.outputs)


def check_calls(file: LiteFile) -> None:
    """Find cycles, by removing in rounds the subgraphs that call no other."""
    left = {
        number: {called for op in each.operators for called in op.subgraphs}
        for number, each in enumerate(file.subgraphs)
    }
    if any(called - left.keys() for called in left.values()):
        raise Damaged("it calls a subgraph that it does not have")
    for _ in range(_DEEPEST_CALLS):
        left = {
            number: called
            for number, called in left.items()
            if any(other in left for other in called)
        }
    if left:
        raise Damaged("its subgraphs call each other without end")


# Read a TFLite file. The numbers here are the slots of the schema's tables.

T = TypeVar("T")

_BLOCKWISE = 2  # these are kinds of quantization
_MULTI_AXIS = 3
_INDEX_TYPES = {1: ("int32", 4), 2: ("uint16", 2), 3: ("uint8", 1)}
_ZIP_START = b"PK\x03\x04"
_MOST_PADDING = 64
_MOST_DIMENSIONS = 64

QUANTIZATION = "quantization parameters"


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise Damaged(f"it has no {what} {index}")
    return items[index]


def _op_code(table: FlatTable) -> tuple[str, bool]:
    """An op's type, and whether it is custom."""
    code = max(table.number(0, "b"), table.number(3, "i"))  # old and new
    custom_type = table.text(1)
    if not 0 <= code < len(schema.BUILTIN_OPS):
        return f"BUILTIN_{code}", False
    if schema.BUILTIN_OPS[code] == "CUSTOM":
        return custom_type or "CUSTOM", True
    return schema.BUILTIN_OPS[code], False


def _dtype(table: FlatTable) -> str:
    code = table.number(1, "B")
    return schema.DTYPES[code] if code < len(schema.DTYPES) else f"type_{code}"


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.buffer = FlatBuffer(data)
        self.model = self.buffer.root()
        if (version := self.model.number(0, "I")) != schema.VERSION:
            raise Damaged(f"its schema is of version {version}")
        self.parts: dict[str, set[Span]] = defaultdict(set)
        self.op_codes = [_op_code(table) for table in self.model.tables(1)]
        self.buffers = [
            self._bytes(table, slot=0, offset_slot=1)
            for table in self.model.tables(4)
        ]
        # By id: the file, the offset and the length of data that is elsewhere.
        self.external_buffers = {
            table.number(0, "I"): (
                table.number(1, "I"),
                table.number(2, "Q"),
                table.number(3, "Q"),
            )
            for table in self.model.tables(9)
        }

    def _bytes(self, table: FlatTable, slot: int, offset_slot: int) -> Span:
        """A vector of bytes. In a file of over 2 GiB it lies after the
        flatbuffer, and the table has its offset and size."""
        start = table.number(offset_slot, "Q")
        if start > 1:
            return self.buffer.span(start, table.number(offset_slot + 1, "Q"))
        return table.span(slot)

    def _data(self, tensor: FlatTable) -> Span:
        number = tensor.number(2, "I")
        return _item(self.buffers, number, "buffer") if number else NOTHING

    def _blockwise(
        self, details: FlatTable, tensors: list[FlatTable]
    ) -> Quantization:
        """Its scales and zero points are tensors."""
        scales = _item(tensors, details.number(0, "i"), "tensor")
        found = Quantization(
            self._data(scales),
            NOTHING,
            block_size=details.number(2, "i"),
            scale_dtype=_dtype(scales),
        )
        if (number := details.number(1, "i")) >= 0:
            zero_points = _item(tensors, number, "tensor")
            found = found._replace(
                zero_points=self._data(zero_points),
                zero_point_dtype=_dtype(zero_points),
            )
        return found

    def _quantization(
        self, table: FlatTable, tensors: list[FlatTable]
    ) -> Quantization | None:
        details = table.table(5)
        kind = table.number(4, "B")
        if details and kind in (_BLOCKWISE, _MULTI_AXIS):
            found = self._blockwise(details, tensors)
            found = found._replace(is_known=kind == _BLOCKWISE)
        else:
            found = Quantization(
                scales=table.span(2, width=4),
                zero_points=table.span(3, width=8),
                axis=table.number(6, "i"),
                is_known=details is None,
            )
        ranges = [table.span(0, width=4), table.span(1, width=4)]
        self.parts[QUANTIZATION].update(ranges)
        self.parts[QUANTIZATION].update([found.scales, found.zero_points])
        return found if found.scales.size or details else None

    def _index_vector(
        self, level: FlatTable, type_slot: int
    ) -> tuple[Span, str]:
        vector = level.table(type_slot + 1)
        known = _INDEX_TYPES.get(level.number(type_slot, "B"))
        if vector is None or known is None:
            raise Damaged("a sparse tensor lacks its indices")
        dtype, width = known
        span = vector.span(0, width)
        self.parts["sparse indices"].add(span)
        return span, dtype

    def _sparse_level(self, table: FlatTable) -> SparseLevel:
        is_dense = table.number(0, "b") == 0
        if is_dense:
            return SparseLevel(table.number(1, "i"), NOTHING, "", NOTHING, "")
        segments = self._index_vector(table, 2)
        indices = self._index_vector(table, 4)
        return SparseLevel(0, *segments, *indices)

    def _tensor(self, table: FlatTable, tensors: list[FlatTable]) -> LiteTensor:
        shape = table.numbers(0)
        signature = table.numbers(7)
        if len(signature) != len(shape):  # absent, or left from an earlier form
            signature = shape
        if len(shape) > _MOST_DIMENSIONS:
            raise Damaged("a tensor has no valid shape")
        tensor = LiteTensor(
            name=table.text(3),
            dtype=_dtype(table),
            shape=tuple(1 if size == FREE else size for size in shape),
            signature=signature,
            has_rank=bool(shape or table.number(8, "B")),
            is_variable=bool(table.number(5, "B")),
            data=self._data(table),
            external=self.external_buffers.get(table.number(10, "I") or -1),
        )
        if quantization := table.table(4):
            tensor.quantization = self._quantization(quantization, tensors)
        if sparsity := table.table(6):
            levels = [self._sparse_level(each) for each in sparsity.tables(2)]
            tensor.sparsity = Sparsity(
                sparsity.numbers(0), sparsity.numbers(1), levels
            )
        return tensor

    def _operator(self, table: FlatTable) -> Operator:
        op_type, is_custom = _item(
            self.op_codes, table.number(0, "I"), "op code"
        )
        custom_options = self._bytes(table, slot=5, offset_slot=9)
        self.parts["custom ops' data"].add(custom_options)
        options = {}
        if not is_custom:
            stored = table.table(4) or table.table(12)
            options = schema.read_options(op_type, stored)
        return Operator(
            op_type,
            is_custom,
            inputs=table.numbers(1),
            outputs=table.numbers(2),
            options=options,
            custom_options=custom_options,
        )

    def subgraph(self, table: FlatTable) -> Subgraph:
        tensors = table.tables(0)
        subgraph = Subgraph(
            tensors=[self._tensor(each, tensors) for each in tensors],
            operators=[self._operator(each) for each in table.tables(3)],
            inputs=table.numbers(1),
            outputs=table.numbers(2),
        )
        check_subgraph(subgraph)
        _mark_constants(subgraph)
        return subgraph

    def signatures(self, subgraphs: list[Subgraph]) -> dict[str, LiteSignature]:
        def tensor_map(tables: list[FlatTable]) -> dict[str, int]:
            return {each.text(0): each.number(1, "I") for each in tables}

        found = {}
        for table in self.model.tables(7):
            number = table.number(4, "I")
            subgraph = _item(subgraphs, number, "subgraph")
            inputs = tensor_map(table.tables(0))
            outputs = tensor_map(table.tables(1))
            found[table.text(2)] = LiteSignature(
                key=table.text(2),
                subgraph=number,
                inputs=_up_to_date(inputs, subgraph, subgraph.inputs),
                outputs=_up_to_date(outputs, subgraph, subgraph.outputs),
            )
        return found

    def add_metadata(self) -> None:
        numbers = [table.number(1, "I") for table in self.model.tables(6)]
        numbers += self.model.numbers(5)
        for number in numbers:
            self.parts["metadata"].add(_item(self.buffers, number, "buffer"))
        self.parts["metadata"].add(self.model.span(3))  # the description

    def add_attached_files(self, path: str) -> None:
        """Labels and vocabularies are in a zip archive after the model."""
        data = self.buffer.data
        end = self.buffer.end
        padding = bytes(data[end : end + _MOST_PADDING]).find(_ZIP_START)
        if padding < 0:
            return
        if path:
            with files.open_binary(path) as file:
                if not zipfile.is_zipfile(file):
                    raise Damaged(
                        "the archive of its attached files ends early"
                    )
        start = end + padding
        self.parts["attached files"].add(Span(start, len(data) - start))


def _mark_constants(subgraph: Subgraph) -> None:
    """A constant has data; or, in a file that has been stripped of it, is taken
    by a builtin op and made by none. To a custom op, that is scratch space."""
    taken: set[int] = set()
    made = set(subgraph.inputs)
    for operator in subgraph.operators:
        if not operator.is_custom or operator.is_flex:
            taken.update(operator.inputs)
        made.update(operator.outputs)
    for index, tensor in enumerate(subgraph.tensors):
        if index not in made and not tensor.is_variable:
            tensor.is_constant = bool(tensor.data.size) or index in taken


def _by_own_names(
    subgraph: Subgraph, indexes: tuple[int, ...]
) -> dict[str, int]:
    named: dict[str, int] = {}
    for index in indexes:
        name = subgraph.tensors[index].name
        if not name or name in named:
            name = f"{name or 'tensor'}_{index}"
        named[name] = index
    return named


def _up_to_date(
    keys: dict[str, int], subgraph: Subgraph, ends: tuple[int, ...]
) -> dict[str, int]:
    """A signature's tensors, among the subgraph's inputs or outputs. Tools that
    change a model's input or output type add an op there, and may leave the
    signature pointing to the wrong side of it, or nowhere."""
    if set(keys.values()) <= set(ends):
        return keys
    moved = {end: end for end in ends}
    for operator in subgraph.operators:
        if operator.builtin in ("QUANTIZE", "DEQUANTIZE", "CAST"):
            sides = {*operator.inputs, *operator.outputs}
            for end in sides.intersection(ends):
                moved = dict.fromkeys(sides, end) | moved
    if set(keys.values()) <= moved.keys():
        return {key: moved[index] for key, index in keys.items()}
    return _by_own_names(subgraph, ends)


def _unnamed_signature(subgraph: Subgraph) -> LiteSignature:
    """What a file with no signatures runs: its first subgraph."""
    inputs = _by_own_names(subgraph, subgraph.inputs)
    return LiteSignature(
        "", 0, inputs, _by_own_names(subgraph, subgraph.outputs)
    )


def _parse(data: memoryview, path: str) -> LiteFile:
    if data[4:8] != TFLITE_IDENTIFIER:
        raise Damaged("it does not start as a TFLite file does")
    reader = _Reader(data)
    subgraphs = [reader.subgraph(table) for table in reader.model.tables(2)]
    first = _item(subgraphs, 0, "subgraph")
    signatures = reader.signatures(subgraphs) or {"": _unnamed_signature(first)}
    reader.add_metadata()
    reader.add_attached_files(path)

    used = {t.data for subgraph in subgraphs for t in subgraph.tensors}
    unused = set(reader.buffers).difference(used, *reader.parts.values())
    reader.parts["unused buffers"] = unused
    file = LiteFile(path, data, subgraphs, signatures, dict(reader.parts))
    check_calls(file)
    return file


def parse(data: bytes | mmap.mmap, path: str = "") -> LiteFile:
    try:
        return _parse(memoryview(data), path)
    except Damaged as error:
        raise UserError(
            f"{path or 'The TFLite model'} is cut off or damaged: {error}."
        ) from None


def read(path: str) -> LiteFile:
    """The file is mapped, so its weights are read only if they are used."""
    if files.has_scheme(path):
        return parse(files.read(path), path)
    with Watch([path]), files.open_binary(path) as file:
        return parse(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path)
