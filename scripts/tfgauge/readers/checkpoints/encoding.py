"""The bytes of TensorFlow's files: protocol buffers, Snappy and CRC32C.

Importing any of TensorFlow's own protos would take four seconds, so the
little that a checkpoint needs is decoded here.
"""

import math
import threading
from collections.abc import Iterator

from tfgauge.base import files, tf_logs
from tfgauge.base.errors import Damaged

try:
    import google_crc32c

    HAVE_CRC = True
except ImportError:  # TensorFlow then reads the data, and checks it
    HAVE_CRC = False

# Protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}

# The kinds of Snappy's elements. The other two are copies as well.
_SNAPPY_LITERAL = 0
_SNAPPY_SHORT_COPY = 1
_SNAPPY_DISTANCE_BYTES = {1: 1, 2: 2, 3: 4}  # by the kind of copy

# A polynomial is a 32-bit number here, whose top bit stands for x**0.
_CRC_POLYNOMIAL = 0x82F63B78
_X_TO_THE_8 = 1 << 23


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """A number, and the position after it."""
    if position < len(data) and data[position] < 0x80:  # as most are
        return data[position], position + 1
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            break
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise Damaged("a number runs past its end")


def varint_size(value: int) -> int:
    return max(1, math.ceil(value.bit_length() / 7))


def read_fields(message: bytes | int) -> Iterator[tuple[int, bytes | int]]:
    """The number and the value of each field of a protocol buffer."""
    if isinstance(message, int):
        raise Damaged("a number stands where a record should")
    position = 0
    end = len(message)
    while position < end:
        tag, position = read_varint(message, position)
        wire_type = tag & 7
        value: bytes | int
        if wire_type == _VARINT:
            value, position = read_varint(message, position)
        elif wire_type == _LENGTH_DELIMITED:
            size, position = read_varint(message, position)
            value = message[position : position + size]
            position += size
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
            value = little_endian(message[position : position + size])
            position += size
        else:
            raise Damaged("a record has an unknown kind of field")
        if position > end:
            raise Damaged("a record runs past its end")
        yield tag >> 3, value


def submessages(message: bytes, number: int) -> list[bytes]:
    """The messages or strings in the field of this number."""
    return [
        value
        for field_number, value in read_fields(message)
        if field_number == number and isinstance(value, bytes)
    ]


def text_field(message: bytes, number: int) -> str:
    return b"".join(submessages(message, number)).decode(errors="replace")


def little_endian(data: bytes) -> int:
    return int.from_bytes(data, "little")


def unsnappy(data: bytes) -> bytes:
    """Snappy's format is a length, and then literals and copies of what came
    before. The lowest two bits of each one's first byte tell its kind."""
    size, position = read_varint(data, 0)
    plain = bytearray()
    while position < len(data) and len(plain) <= size:
        high_bits, kind = divmod(data[position], 4)
        if kind == _SNAPPY_LITERAL:
            extra_bytes = max(0, high_bits - 59)  # which hold a long length
        else:
            extra_bytes = _SNAPPY_DISTANCE_BYTES[kind]
        extra = little_endian(data[position + 1 : position + 1 + extra_bytes])
        position += 1 + extra_bytes
        if kind == _SNAPPY_LITERAL:
            length = (extra if extra_bytes else high_bits) + 1
            plain += data[position : position + length]
            position += length
            continue
        if kind == _SNAPPY_SHORT_COPY:
            length = high_bits % 8 + 4
            distance = (high_bits // 8) * 256 + extra
        else:
            length = high_bits + 1
            distance = extra
        if not 0 < distance <= len(plain):
            raise Damaged("a compressed block points outside itself")
        start = len(plain) - distance
        repeats = math.ceil(length / distance)
        plain += (plain[start : start + length] * repeats)[:length]
    if len(plain) != size:
        raise Damaged("a compressed block has the wrong length")
    return bytes(plain)


def extend_crc(crc: int, data: bytes) -> int:
    """Update a running CRC32C with more data. Start from 0."""
    return int(google_crc32c.extend(crc, data))


def stored_crc_of(data: bytes) -> int:
    """The masked CRC32C. TensorFlow gives one only at the end of a TFRecord."""
    if HAVE_CRC:
        return masked_crc(extend_crc(0, data))
    tf_logs.import_tensorflow()
    import tensorflow as tf

    path = f"ram://tfgauge-{threading.get_ident()}"
    with tf.io.TFRecordWriter(path) as record:
        record.write(data)
    crc = little_endian(files.read(path)[-4:])
    tf.io.gfile.remove(path)
    return crc


def masked_crc(crc: int) -> int:
    """A CRC32C as TensorFlow stores it: rotated, plus a constant."""
    rotated = (crc >> 15) | (crc << 17)
    return (rotated + 0xA282EAD8) & 0xFFFFFFFF


def _multiply(first: int, second: int) -> int:
    """The product of two polynomials, modulo CRC32C's."""
    product = 0
    for bit in reversed(range(32)):
        if (first >> bit) & 1:
            product ^= second
        overflows = second & 1
        second >>= 1  # times x
        if overflows:
            second ^= _CRC_POLYNOMIAL
    return product


def join_crcs(first: int, second: int, second_size: int) -> int:
    """The CRC32C of two spans of bytes, from the CRC32C of each.

    That is first x (x**8)**second_size + second, by repeated squaring.
    """
    power = _X_TO_THE_8
    while first and second_size:
        if second_size & 1:
            first = _multiply(first, power)
        power = _multiply(power, power)
        second_size >>= 1
    return first ^ second
