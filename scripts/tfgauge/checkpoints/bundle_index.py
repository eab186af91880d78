"""Read a V2 checkpoint's index without TensorFlow.

The .index file is a LevelDB table: blocks of sorted keys and values, then a
block that lists those blocks, then a footer that points at the list. The
first value is a BundleHeaderProto. The others are BundleEntryProtos, which
say where each tensor lies in the data shards.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfgauge.base import data_types
from tfgauge.base.data_types import dtype_width
from tfgauge.base.errors import Damaged
from tfgauge.checkpoints import encoding
from tfgauge.checkpoints.encoding import (
    extend_crc,
    little_endian,
    masked_crc,
    read_fields,
    read_varint,
)
from tfgauge.checkpoints.file_kinds import TABLE_FOOTER_SIZE, TABLE_MAGIC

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
    has_type = 0 < dtype < data_types.REFERENCE_OFFSET
    if not has_type or len(part.shape) > _MOST_DIMENSIONS:
        raise Damaged("an entry has no type or shape")
    if part.shard >= shard_count or shard_count > _MOST_SHARDS:
        raise Damaged("an entry names a shard that does not exist")
    if dtype not in data_types.BY_NUMBER:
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
