"""A V2 checkpoint, read without TensorFlow and with its checksums verified."""

import functools
import math
from collections.abc import Iterator

from tfgauge.base import data_types, files
from tfgauge.base.data_types import Array, dtype_name, numpy_dtype
from tfgauge.base.errors import BeingWritten, Damaged, UserError
from tfgauge.checkpoints import bundle_index, encoding, store
from tfgauge.checkpoints.bundle_index import Part
from tfgauge.checkpoints.encoding import extend_crc, masked_crc, read_varint
from tfgauge.checkpoints.file_kinds import kind_of
from tfgauge.checkpoints.store import Store, Tensor
from tfgauge.checkpoints.tensorflow_store import TensorFlowStore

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
            index = bundle_index.read_index(files.read(index_path))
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

        if dtype in data_types.OPAQUE:
            flat = np.array(self._read_opaque(part, dtype), object)
        else:
            data = b"".join(self._read_numbers(part))
            flat = np.frombuffer(data, numpy_dtype(dtype))
        return flat.reshape(part.shape)

    def _join_parts(self, tensor: Tensor, parts: list[Part]) -> Array:
        import numpy as np

        is_opaque = tensor.dtype in data_types.OPAQUE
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
        if tensor.dtype in data_types.NUMERIC and not encoding.HAVE_CRC:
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
            dtype in data_types.NUMERIC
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
