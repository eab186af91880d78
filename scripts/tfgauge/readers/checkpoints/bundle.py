"""A V2 checkpoint, read without TensorFlow: its index, and then its data."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfgauge.base import files, tensor_types
from tfgauge.base.errors import BeingWritten, Damaged, UserError
from tfgauge.base.tensor_types import (
    Array,
    dtype_name,
    dtype_width,
    numpy_dtype,
)
from tfgauge.readers.checkpoints import encoding, store
from tfgauge.readers.checkpoints.encoding import (
    extend_crc,
    little_endian,
    masked_crc,
    read_fields,
    read_varint,
)
from tfgauge.readers.checkpoints.store import Store, Tensor
from tfgauge.readers.checkpoints.tensorflow_store import TensorFlowStore
from tfgauge.readers.file_kinds import TABLE_FOOTER_SIZE, TABLE_MAGIC, kind_of

# Read a V2 checkpoint's index without TensorFlow.
#
# The .index file is a LevelDB table: blocks of sorted keys and values, then a
# block that lists those blocks, then a footer that points at the list. The
# first value is a BundleHeaderProto. The others are BundleEntryProtos, which
# say where each tensor lies in the data shards.

# The fields of a BundleHeaderProto,
NUM_SHARDS = 1
_ENDIANNESS = 2
# of a BundleEntryProto,
_DTYPE = 1
_SHAPE = 2
SHARD_ID = 3
OFFSET = 4
SIZE = 5
CRC32C = 6
SLICES = 7
# and of a TensorShapeProto and its dimensions.
_DIM = 2
_DIM_SIZE = 1

_BLOCK_TRAILER_SIZE = 5  # a byte for its compression, and its checksum
_SNAPPY = 1
# Beyond these, a number is damage.
_LONGEST_KEY = 2**16
_MOST_DIMENSIONS = 254
_MOST_SHARDS = 99_999

_Message = dict[int, bytes | int]  # by field number


class Unsupported(Exception):
    """A valid index that only TensorFlow's reader can read."""


class Part(NamedTuple):
    """The bytes of a tensor, or of one slice of it, in a shard."""

    shard: int
    offset: int
    size: int
    crc: int
    shape: tuple[int, ...]
    start: tuple[int, ...] = ()  # of a slice, in each dimension


class Entry(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    parts: list[Part]


class Index(NamedTuple):
    shard_count: int
    entries: dict[str, Entry]  # by key


# The table.


def _block_at(table: bytes, start: int, size: int) -> bytes:
    end = start + size
    if size < 4 or end + _BLOCK_TRAILER_SIZE > len(table):
        raise Damaged("a block lies outside the file")
    if encoding.HAVE_CRC:
        stored = little_endian(table[end + 1 : end + _BLOCK_TRAILER_SIZE])
        if stored != masked_crc(extend_crc(0, table[start : end + 1])):
            raise Damaged("a block fails its checksum")
    compression = table[end]
    if compression == _SNAPPY:
        return encoding.unsnappy(table[start:end])
    if compression:
        raise Unsupported
    return table[start:end]


def _read_block(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A block's keys and values. Each key repeats the start of the last."""
    end = len(block)
    # It ends with 4-byte offsets for a binary search, and their count.
    offset_count = little_endian(block[end - 4 : end])
    end -= 4 * (offset_count + 1)
    position = 0
    key = b""
    while position < end:
        repeated, position = read_varint(block, position)
        key_size, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        key_end = position + key_size
        value_end = key_end + value_size
        if repeated > min(len(key), _LONGEST_KEY) or value_end > end:
            raise Damaged("an entry runs past its block")
        key = key[:repeated] + block[position:key_end]
        yield key, block[key_end:value_end]
        position = value_end


def read_table(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Every key and value, in order."""
    if len(table) < TABLE_FOOTER_SIZE or not table.endswith(TABLE_MAGIC):
        raise Damaged("it is cut off, or is no checkpoint index")
    position = len(table) - TABLE_FOOTER_SIZE
    for _ in range(2):  # the start and the size of a block that is not used
        _, position = read_varint(table, position)
    list_start, position = read_varint(table, position)
    list_size, position = read_varint(table, position)

    last_end = 0
    for _, place in _read_block(_block_at(table, list_start, list_size)):
        start, position = read_varint(place, 0)
        size, position = read_varint(place, position)
        if start < last_end:
            raise Damaged("its blocks overlap")
        last_end = start + size
        yield from _read_block(_block_at(table, start, size))


# Its entries.


def _number(message: _Message, field_number: int) -> int:
    value = message.get(field_number, 0)
    if not isinstance(value, int) or value >= 2**63:
        raise Damaged("an entry holds an impossible number")
    return value


@functools.lru_cache(maxsize=4096)  # a model has few different shapes
def _parse_shape(message: bytes | int) -> tuple[int, ...]:
    sizes = []
    for field_number, dim in read_fields(message):
        if field_number == _DIM:
            sizes.append(_number(dict(read_fields(dim)), _DIM_SIZE))
    return tuple(sizes)


def parse_entry(message: _Message, shard_count: int) -> tuple[int, Part]:
    """An entry's dtype, and where its bytes are."""
    dtype = _number(message, _DTYPE)
    part = Part(
        shard=_number(message, SHARD_ID),
        offset=_number(message, OFFSET),
        size=_number(message, SIZE),
        crc=_number(message, CRC32C),
        shape=_parse_shape(message.get(_SHAPE, b"")),
    )
    has_type = 0 < dtype < tensor_types.REFERENCE_OFFSET
    if not has_type or len(part.shape) > _MOST_DIMENSIONS:
        raise Damaged("an entry has no type or shape")
    if part.shard >= shard_count or shard_count > _MOST_SHARDS:
        raise Damaged("an entry names a shard that does not exist")
    if dtype not in tensor_types.BY_NUMBER:
        raise Unsupported
    return dtype, part


def _read_ordered_number(data: bytes, position: int) -> tuple[int, int]:
    """A number in the code that sorts as bytes, and the position after it.

    It starts with as many 1 bits as it has bytes. One that starts with a 0 is
    negative, which in a slice means "the whole"; that is read as 0.
    """
    first_bits = int.from_bytes(data[position : position + 2].ljust(2), "big")
    size = 16 - (first_bits ^ 0xFFFF).bit_length()
    if size == 0:
        return 0, position + 1
    value = int.from_bytes(data[position : position + size], "big")
    value_bits = 7 * size - 1
    return value % 2**value_bits, position + size


def _parse_slice_key(key: bytes) -> tuple[bytes, tuple[int, ...]]:
    """The key of a slice's tensor, and the slice's start in each dimension.

    A slice's key is a zero byte, the tensor's key, its rank, and then a start
    and a length for each dimension.
    """
    tensor_key, _, rest = key[1:].partition(b"\x00\x01")
    rank_size = rest[0] if rest else 0
    position = 1 + rank_size
    numbers = []
    while position < len(rest):
        number, position = _read_ordered_number(rest, position)
        numbers.append(number)
    return tensor_key, tuple(numbers[::2])


def tensor_of(key: bytes) -> str:
    """The name of the tensor that a key, or a slice's key, belongs to."""
    if key.startswith(b"\0"):
        key, _ = _parse_slice_key(key)
    return key.decode("utf-8", "backslashreplace")


def _check_entry(entry: Entry) -> None:
    """Do the parts' sizes and places agree with the dtype and the shape?"""
    if not entry.parts:
        raise Damaged("a partitioned tensor has no slices")
    width = dtype_width(entry.dtype)
    rank = len(entry.shape)
    for part in entry.parts:
        if width and part.size != width * math.prod(part.shape):
            raise Damaged("an entry's size contradicts its shape")
        if part.start and not len(part.start) == len(part.shape) == rank:
            raise Damaged("a slice has the wrong rank")


def read_index(table: bytes) -> Index:
    header: _Message = {}
    shard_count = 0
    entries = {}
    # Slices sort first, and wait here for the entry of their tensor.
    slices: dict[bytes, list[Part]] = defaultdict(list)
    for key, value in read_table(table):
        message = dict(read_fields(value))
        if not key:
            header = message
            shard_count = _number(header, NUM_SHARDS)
            continue
        dtype, part = parse_entry(message, shard_count)
        if key.startswith(b"\0"):
            tensor_key, start = _parse_slice_key(key)
            slices[tensor_key].append(part._replace(start=start))
            continue
        parts = slices.pop(key, []) if SLICES in message else [part]
        entry = Entry(dtype, part.shape, parts)
        _check_entry(entry)
        entries[tensor_of(key)] = entry
    if slices:
        raise Damaged("a slice belongs to no tensor")
    is_big_endian = _number(header, _ENDIANNESS)
    if is_big_endian:
        raise Unsupported
    return Index(shard_count, entries)


# A V2 checkpoint, read without TensorFlow and with its checksums verified.

_CHECKSUM_SIZE = 4


_FAILS_CHECKSUM = "its data fails its checksum"


def check_crc(crc: int, part: Part) -> None:
    if masked_crc(crc) != part.crc:
        raise Damaged(_FAILS_CHECKSUM)


def _read_length(data: bytes, position: int) -> tuple[int, int]:
    length, position = read_varint(data, position)
    if length > len(data):
        raise Damaged("a length in its data is impossible")
    return length, position


def _fixed_size(length: int) -> bytes:
    return length.to_bytes(4 if length < 2**32 else 8, "little")


def _split_strings(data: bytes, count: int) -> tuple[list[bytes], bytes]:
    """The elements of a string tensor, and the bytes that its CRC covers.

    It is stored as all the lengths, their checksum, and then all the bytes.
    The CRC takes each length as a number of fixed size.
    """
    lengths = []
    checked = []
    position = 0
    for _ in range(count):
        length, position = _read_length(data, position)
        lengths.append(length)
        checked.append(_fixed_size(length))
    checked.append(data[position:])
    position += _CHECKSUM_SIZE
    elements = []
    for length in lengths:
        elements.append(data[position : position + length])
        position += length
    return elements, b"".join(checked)


def _split_variants(data: bytes, count: int) -> tuple[list[bytes], bytes]:
    """The same for variants, each stored as length, bytes and checksum."""
    elements = []
    checked = []
    position = 0
    for _ in range(count):
        length, position = _read_length(data, position)
        end = position + length + _CHECKSUM_SIZE
        elements.append(data[position : position + length])
        checked.append(length.to_bytes(8, "little"))
        checked.append(data[position:end])
        position = end
    checked.append(data[position:])
    return elements, b"".join(checked)


class BundleStore(Store):
    """Raises bundle_index.Unsupported for what only TensorFlow can read."""

    def __init__(self, prefix: str) -> None:
        index_path = prefix + ".index"
        super().__init__(prefix, "V2 checkpoint", [index_path])
        kind_of(index_path)  # names an empty file, a pointer or a pickle
        try:
            index = read_index(files.read(index_path))
        except Damaged as error:
            raise UserError(f"{index_path} is damaged: {error}.") from None
        self.entries = index.entries
        self.shards = store.shard_paths(prefix + ".data", index.shard_count)
        self.add_shards(self.shards)
        for name, entry in self.entries.items():
            size = sum(part.size for part in entry.parts)
            self.add(name, dtype_name(entry.dtype), entry.shape, size)
        if not self.why_absent:
            self._find_cut_off()

    def _find_cut_off(self) -> None:
        shard_sizes = [files.size(shard) for shard in self.shards]
        for name, entry in self.entries.items():
            for part in entry.parts:
                if part.offset + part.size > shard_sizes[part.shard]:
                    self.cut_off.add(name)

    def _require_data(self, name: str) -> None:
        if self.why_absent:
            raise Damaged(self.why_absent)
        if name in self.cut_off:
            raise Damaged("its data is cut off")

    @functools.cached_property
    def _tensorflow_store(self) -> Store:
        return TensorFlowStore(self.path)

    def read_span(self, part: Part, start: int, stop: int) -> Iterator[bytes]:
        """Some of a part's bytes, in pieces. The caller checks their CRC."""
        with files.open_binary(self.shards[part.shard]) as file:
            file.seek(part.offset + start)
            for position in range(start, stop, store.PIECE_BYTES):
                wanted = min(store.PIECE_BYTES, stop - position)
                data = file.read(wanted)
                if len(data) < wanted:
                    raise Damaged("its data is cut off")
                yield data

    def read_parts(self, parts: list[Part]) -> list[bytes]:
        """The bytes of small parts of one shard. The caller checks the CRCs."""
        contents = []
        with files.open_binary(self.shards[parts[0].shard]) as file:
            for part in parts:
                file.seek(part.offset)
                contents.append(file.read(part.size))
                if len(contents[-1]) < part.size:
                    raise BeingWritten(f"{self.path} is being written.")
        return contents

    def _read_numbers(self, part: Part) -> Iterator[bytes]:
        """A part's bytes, in pieces. Their CRC is checked after the last."""
        crc = 0
        for data in self.read_span(part, 0, part.size):
            crc = extend_crc(crc, data)
            yield data
        check_crc(crc, part)

    def _read_opaque(self, part: Part, dtype: str) -> list[bytes]:
        data = b"".join(self.read_span(part, 0, part.size))
        split = _split_strings if dtype == "string" else _split_variants
        elements, checked = split(data, math.prod(part.shape))
        if encoding.stored_crc_of(checked) != part.crc:
            raise Damaged(_FAILS_CHECKSUM)
        return elements

    def _check_strings(self, part: Part) -> None:
        """Check the CRC that _split_strings() describes, a piece at a time."""
        left = math.prod(part.shape)
        crc = 0
        unread = b""
        for data in self.read_span(part, 0, part.size):
            data = unread + data
            position = 0
            checked = bytearray()
            # A length may go on in the next piece. The last has a checksum
            # after it.
            while left and position + _CHECKSUM_SIZE < len(data):
                length, position = read_varint(data, position)
                if length > part.size:
                    raise Damaged("a length in its data is impossible")
                checked += _fixed_size(length)
                left -= 1
            unread = data[position:] if left else b""
            crc = extend_crc(crc, bytes(checked))
            if not left:
                crc = extend_crc(crc, data[position:])
        check_crc(crc, part)

    def check_opaque(self, name: str) -> None:
        """Raise Damaged unless a tensor that holds no numbers is intact."""
        tensor = self.tensors[name]
        is_large = tensor.bytes > 16 * store.PIECE_BYTES
        if tensor.dtype != "string" or not is_large or not encoding.HAVE_CRC:
            self.array(name)
            return
        self._require_data(name)
        for part in self.entries[name].parts:
            self._check_strings(part)

    def _read_part(self, part: Part, dtype: str) -> Array:
        import numpy as np

        if dtype in tensor_types.OPAQUE:
            flat = np.array(self._read_opaque(part, dtype), object)
        else:
            data = b"".join(self._read_numbers(part))
            flat = np.frombuffer(data, numpy_dtype(dtype))
        return flat.reshape(part.shape)

    def _join_parts(self, tensor: Tensor, parts: list[Part]) -> Array:
        import numpy as np

        is_opaque = tensor.dtype in tensor_types.OPAQUE
        dtype = np.dtype(object) if is_opaque else numpy_dtype(tensor.dtype)
        whole = np.zeros(tensor.shape, dtype)
        for part in parts:
            window = tuple(
                slice(start, start + size)
                for start, size in zip(part.start, part.shape, strict=False)
            )
            values = self._read_part(part, tensor.dtype)
            if window:
                whole[window] = values
            else:  # the tensor is not sliced
                whole[...] = values
        return whole

    def array(self, name: str) -> Array:
        self._require_data(name)
        tensor = self.tensors[name]
        if tensor.dtype in tensor_types.NUMERIC and not encoding.HAVE_CRC:
            return self._tensorflow_store.array(name)
        parts = self.entries[name].parts
        count = sum(math.prod(part.shape) for part in parts)
        if count != math.prod(tensor.shape) or count > tensor.bytes:
            raise Damaged("its slices do not fill its shape")
        try:
            return self._join_parts(tensor, parts)
        except ValueError:
            raise Damaged("its slices do not fit its shape") from None

    def pieces(self, name: str) -> Iterator[Array]:
        import numpy as np

        self._require_data(name)
        dtype = self.tensors[name].dtype
        parts = self.entries[name].parts
        if (
            dtype in tensor_types.NUMERIC
            and len(parts) == 1
            and encoding.HAVE_CRC
        ):
            for data in self._read_numbers(parts[0]):
                yield np.frombuffer(data, numpy_dtype(dtype))
        else:
            yield from super().pieces(name)

    def text(self, name: str) -> bytes:
        """As in Store, but without the time that importing numpy takes."""
        self._require_data(name)
        part = self.entries[name].parts[0]
        return b"".join(self._read_opaque(part, "string"))
