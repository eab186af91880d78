"""Read a flatbuffer, checking every offset and length.

The readers that are generated from TFLite's schema check no bounds, cannot say
where in the file a value lies, and know only the ops of their own release.

A table's fields go by slot number, and a number's type by its `struct` code.
"""

import struct
from typing import Any, NamedTuple

from tfgauge.base.errors import Damaged

_OFFSET_BYTES = 4
_LAYOUTS = {code: struct.Struct(f"<{code}") for code in "bBHiIqQ"}


class Span(NamedTuple):
    """A range of the file's bytes."""

    start: int
    size: int


NOTHING = Span(0, 0)


class FlatBuffer:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.end = 0  # of all that has been looked at
        self._vtables: dict[int, tuple[int, ...]] = {}
        # Many tables may point at one long vector. This bounds the work.
        self._allowance = 4 * len(data) + 2**20

    def span(self, start: int, size: int) -> Span:
        if start < 0 or start + size > len(self.data):
            raise Damaged("it points past its own end")
        self.end = max(self.end, start + size)
        return Span(start, size)

    def view(self, span: Span) -> memoryview:
        return self.data[span.start : span.start + span.size]

    def numbers(self, code: str, start: int, count: int) -> tuple[Any, ...]:
        span = self.span(start, count * struct.calcsize(code))
        self._allowance -= span.size
        if self._allowance < 0:
            raise Damaged("its parts overlap")
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def number(self, code: str, start: int) -> int:
        layout = _LAYOUTS[code]
        end = start + layout.size
        if start < 0 or end > self.end:
            self.span(start, layout.size)  # which checks the bounds
        number: int = layout.unpack_from(self.data, start)[0]
        return number

    def field_offsets(self, vtable: int) -> tuple[int, ...]:
        """A vtable has two sizes, and then where each field is; 0 if absent."""
        if vtable not in self._vtables:
            size = self.number("H", vtable)
            if size < 4 or size % 2:
                raise Damaged("a table has no valid header")
            self._vtables[vtable] = self.numbers("H", vtable + 4, size // 2 - 2)
        return self._vtables[vtable]

    def root(self) -> "FlatTable":
        return FlatTable(self, self.number("I", 0))


class FlatTable:
    def __init__(self, buffer: FlatBuffer, start: int) -> None:
        self._buffer = buffer
        self._start = start
        vtable = start - buffer.number("i", start)
        self._offsets = buffer.field_offsets(vtable)
        buffer.span(start, buffer.number("H", vtable + 2))  # it must be whole

    def _field(self, slot: int) -> int | None:
        if slot >= len(self._offsets) or not self._offsets[slot]:
            return None
        return int(self._start + self._offsets[slot])

    def _target(self, slot: int) -> int | None:
        """Where a field that is a table or a vector points."""
        field = self._field(slot)
        if field is None:
            return None
        return field + self._buffer.number("I", field)

    def number(self, slot: int, code: str, default: int = 0) -> int:
        field = self._field(slot)
        return default if field is None else self._buffer.number(code, field)

    def table(self, slot: int) -> "FlatTable | None":
        start = self._target(slot)
        return None if start is None else FlatTable(self._buffer, start)

    def span(self, slot: int, width: int = 1) -> Span:
        """Where a vector's elements are. They are not read."""
        start = self._target(slot)
        if start is None:
            return NOTHING
        count = self._buffer.number("I", start)
        return self._buffer.span(start + _OFFSET_BYTES, count * width)

    def numbers(self, slot: int, code: str = "i") -> tuple[int, ...]:
        width = struct.calcsize(code)
        span = self.span(slot, width)
        return self._buffer.numbers(code, span.start, span.size // width)

    def text(self, slot: int) -> str:
        span = self.span(slot)
        (raw,) = self._buffer.numbers("s", span.start, span.size)
        return str(raw.decode(errors="replace"))

    def tables(self, slot: int) -> list["FlatTable"]:
        first = self.span(slot, _OFFSET_BYTES).start
        return [
            FlatTable(self._buffer, first + place * _OFFSET_BYTES + offset)
            for place, offset in enumerate(self.numbers(slot, "I"))
        ]
