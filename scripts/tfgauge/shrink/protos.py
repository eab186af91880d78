"""Edit protocol buffers as bytes, so that fields that are not known stay."""

from collections.abc import Container

from tfgauge.checkpoints.encoding import read_fields, read_varint

_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_LENGTH_DELIMITED = 2


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number_field(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def bytes_field(number: int, value: bytes) -> bytes:
    return varint(number << 3 | _LENGTH_DELIMITED) + varint(len(value)) + value


def split(message: bytes) -> list[tuple[int, bytes]]:
    """Each field's number, and all its bytes."""
    fields = []
    position = 0
    while position < len(message):
        start = position
        tag, position = read_varint(message, position)
        if tag & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[tag & 7]
        else:
            value, position = read_varint(message, position)
            if tag & 7 == _LENGTH_DELIMITED:
                position += value
        fields.append((tag >> 3, message[start:position]))
    return fields


def without_fields(message: bytes, numbers: Container[int]) -> bytes:
    return b"".join(
        raw for number, raw in split(message) if number not in numbers
    )


def content(field: bytes) -> bytes:
    """The message or the string in one field."""
    ((_, value),) = read_fields(field)
    return value if isinstance(value, bytes) else b""
