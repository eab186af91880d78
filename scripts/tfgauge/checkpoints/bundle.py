"""Read a V2 checkpoint's index without TensorFlow.

The .index file is a LevelDB table. Its first value is a BundleHeaderProto
and the others are BundleEntryProtos, which say where each tensor lies in
the data shards. This file holds the little of both formats that it takes.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfgauge.checkpoints.locate import TABLE_MAGIC

# Extends a CRC32C over more bytes. Without it, TensorFlow reads the data.
extend_crc: Any
try:
    from google_crc32c import extend as extend_crc
except ImportError:
    extend_crc = None

# The DataType enum: (name, bytes an element, 0 where that varies).
DTYPES = {
    1: ("float32", 4), 2: ("float64", 8), 3: ("int32", 4), 4: ("uint8", 1),
    5: ("int16", 2), 6: ("int8", 1), 7: ("string", 0), 8: ("complex64", 8),
    9: ("int64", 8), 10: ("bool", 1), 11: ("qint8", 1), 12: ("quint8", 1),
    13: ("qint32", 4), 14: ("bfloat16", 2), 15: ("qint16", 2),
    16: ("quint16", 2), 17: ("uint16", 2), 18: ("complex128", 16),
    19: ("float16", 2), 20: ("resource", 0), 21: ("variant", 0),
    22: ("uint32", 4), 23: ("uint64", 8), 24: ("float8_e5m2", 1),
    25: ("float8_e4m3fn", 1), 26: ("float8_e4m3fnuz", 1),
    27: ("float8_e4m3b11fnuz", 1), 28: ("float8_e5m2fnuz", 1),
    29: ("int4", 1), 30: ("uint4", 1), 31: ("int2", 1), 32: ("uint2", 1),
    33: ("float4_e2m1fn", 1),
}  # fmt: skip


class Damaged(Exception):
    """The bytes are not what the format says they must be."""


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


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise Damaged("a number runs past its end")


def fields(data: Any) -> Iterator[tuple[int, Any]]:
    """The (field number, int or bytes) pairs of a protocol buffer."""
    if isinstance(data, int):
        raise Damaged("a number stands where a record should")
    at, end = 0, len(data)
    while at < end:
        tag, at = varint(data, at)
        value: Any
        if tag & 7 == 0:
            value, at = varint(data, at)
        elif tag & 7 == 2:
            size, at = varint(data, at)
            value, at = data[at : at + size], at + size
        elif tag & 7 in (1, 5):
            size = 8 if tag & 7 == 1 else 4
            value, at = (
                int.from_bytes(data[at : at + size], "little"),
                at + size,
            )
        else:
            raise Damaged("a record has an unknown kind of field")
        if at > end:
            raise Damaged("a record runs past its end")
        yield tag >> 3, value


def _numbers(record: dict[int, Any], *keys: int) -> list[int]:
    values = [record.get(key, 0) for key in keys]
    if not all(isinstance(v, int) and v < 2**63 for v in values):
        raise Damaged("an entry holds an impossible number")
    return values


def masked(crc: int) -> int:
    """A CRC32C as TensorFlow stores it."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _multiply(a: int, b: int) -> int:
    """The product of two polynomials modulo CRC32C's."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= b if a >> bit & 1 else 0
        b = (b >> 1) ^ (0x82F63B78 if b & 1 else 0)
    return product


def join_crcs(first: int, second: int, second_size: int) -> int:
    """The CRC32C of two spans of bytes, from the CRC32C of each."""
    power = 1 << 23  # x**8: the shift by one byte
    while first and second_size:
        if second_size & 1:
            first = _multiply(first, power)
        power, second_size = _multiply(power, power), second_size >> 1
    return first ^ second


def _block(
    table: bytes, offset: int, size: int
) -> Iterator[tuple[bytes, bytes]]:
    end = offset + size
    if size < 4 or end + 5 > len(table):
        raise Damaged("a block lies outside the file")
    crc = int.from_bytes(table[end + 1 : end + 5], "little")
    if extend_crc and crc != masked(extend_crc(0, table[offset : end + 1])):
        raise Damaged("a block fails its checksum")
    if table[end]:
        raise Unsupported
    end -= 4 + 4 * int.from_bytes(table[end - 4 : end], "little")
    at, key = offset, b""
    while at < end:
        shared, at = varint(table, at)
        fresh, at = varint(table, at)
        length, at = varint(table, at)
        if shared > len(key) or at + fresh + length > end or shared > 2**16:
            raise Damaged("an entry runs past its block")
        key = key[:shared] + table[at : at + fresh]
        at += fresh + length
        yield key, table[at - length : at]


def _rows(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(table) < 48 or not table.endswith(TABLE_MAGIC):
        raise Damaged("it is cut off, or is no checkpoint index")
    at, footer = len(table) - 48, []
    for _ in range(4):
        number, at = varint(table, at)
        footer.append(number)
    done = 0
    for _, handle in _block(table, footer[2], footer[3]):
        offset, at = varint(handle, 0)
        if offset < done:
            raise Damaged("its blocks overlap")
        done = offset + varint(handle, at)[0]
        yield from _block(table, offset, done - offset)


def _slice_key(key: bytes) -> tuple[bytes, tuple[int, ...]]:
    """A slice's tensor and start, from its order-preserving key."""
    name, _, rest = key[1:].partition(b"\x00\x01")
    numbers, at = [], 1 + (rest[0] if rest else 0)  # skip the rank
    while at < len(rest):
        # Leading 1 bits give the length. A leading 0 is -1, "the whole".
        bits = f"{int.from_bytes(rest[at : at + 2].ljust(2), 'big'):016b}"
        size = max(1, len(bits) - len(bits.lstrip("1")))
        value = int.from_bytes(rest[at : at + size], "big")
        numbers.append(value % (1 << 7 * size - 1) if bits[0] == "1" else 0)
        at += size
    return name, tuple(numbers[::2])


def _check(entry: Entry) -> None:
    """Do the parts' sizes and places agree with the dtype and the shape?"""
    width = DTYPES[entry.dtype][1]
    for part in entry.parts:
        if width and part.size != width * math.prod(part.shape):
            raise Damaged("an entry's size contradicts its shape")
        if part.start and not len(part.start) == len(part.shape) == len(
            entry.shape
        ):
            raise Damaged("a slice has the wrong rank")


def read_index(table: bytes) -> tuple[int, dict[str, Entry]]:
    """The number of data shards, and the entries by key."""
    shard_count, big_endian, entries = 0, 0, {}
    slices: dict[bytes, list[Part]] = {}
    shapes: dict[bytes, tuple[int, ...]] = {}
    for key, value in _rows(table):
        record = dict(fields(value))
        if not key:
            shard_count, big_endian = _numbers(record, 1, 2)
            continue
        dtype, shard, offset, size, crc = _numbers(record, 1, 3, 4, 5, 6)
        if (dims := record.get(2, b"")) not in shapes:
            sizes = [dict(fields(dim)) for n, dim in fields(dims) if n == 2]
            shapes[dims] = tuple(_numbers(dim, 1)[0] for dim in sizes)
        if not 0 < dtype < 100 or len(shapes[dims]) > 254:
            raise Damaged("an entry has no type or shape")
        if not shard < shard_count < 100_000:
            raise Damaged("an entry names a shard that does not exist")
        if dtype not in DTYPES:
            raise Unsupported
        part = Part(shard, offset, size, crc, shapes[dims])
        if key[0] == 0:
            name, start = _slice_key(key)
            slices.setdefault(name, []).append(part._replace(start=start))
            continue
        parts = slices.pop(key, []) if 7 in record else [part]
        if not parts:
            raise Damaged("a partitioned tensor has no slices")
        entry = Entry(dtype, part.shape, parts)
        _check(entry)
        entries[key.decode("utf-8", "backslashreplace")] = entry
    if slices:
        raise Damaged("a slice belongs to no tensor")
    if big_endian:
        raise Unsupported
    return shard_count, entries
