"""Read the members of a zip archive, as in a .keras or an .npz file.

Nothing is unpacked to disk, and nothing inflates without a limit.
"""

import contextlib
import errno
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from tfgauge.base import files
from tfgauge.base.errors import Damaged, NotRead, UserError, first_line
from tfgauge.base.tables import show_size
from tfgauge.readers import file_kinds
from tfgauge.readers.checkpoints.store import Store

CONFIG = "config.json"  # the members of a .keras file
WEIGHTS = "model.weights.h5"

_BLOCK_BYTES = 2**22
_BLOCKS_KEPT = 4
_ENCRYPTED = 1  # among the flags of a member
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends in two more lengths
# What is read whole may inflate to this size, or else by this factor.
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_MOST_INFLATION = 20
# What zipfile, numpy and h5py raise on a damaged file.
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    ValueError,
    KeyError,
    RuntimeError,
    TypeError,
    OverflowError,
)


@contextlib.contextmanager
def errors_as_damage() -> Iterator[None]:
    """Around a library's reading. An error of the system, such as a failing
    disk, is no damage; but a wild offset in the file gives EINVAL."""
    try:
        yield
    except UserError:
        raise
    except _READ_ERRORS as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        why = first_line(error)
        if isinstance(error, KeyError) and " " not in why:
            why = f"{why} is missing"
        raise Damaged(why) from None


def check_inflation(what: str, stored: int, inflated: int) -> None:
    if inflated > max(_ALWAYS_ALLOWED_BYTES, _MOST_INFLATION * stored):
        raise NotRead(
            f"{what} inflates from {show_size(stored)} to "
            f"{show_size(inflated)}. The limit is "
            f"{show_size(_ALWAYS_ALLOWED_BYTES)}, or else {_MOST_INFLATION} "
            "times its compressed size. Store it uncompressed."
        )


def config_of(path: str) -> Any:
    """The parsed config of a .keras file."""
    try:
        return json.loads(read(path, CONFIG))
    except RecursionError:
        raise file_kinds.too_deep(path) from None


def members(path: str) -> dict[str, zipfile.ZipInfo]:
    with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
        found = {each.filename: each for each in archive.infolist()}
    for member in found.values():
        if member.flag_bits & _ENCRYPTED:
            raise NotRead(f"{path} is encrypted. Unpack it first.")
        # zipfile inflates these with no bound on the memory that it takes.
        if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            raise NotRead(
                f"{path} is compressed with bzip2 or LZMA, which is not read. "
                "Zip it again in the usual way."
            )
    return found


def read(path: str, name: str) -> bytes:
    """The whole of a member, with its checksum verified."""
    with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
        member = archive.getinfo(name)
        size = member.file_size
        check_inflation(f"{name} in {path}", member.compress_size, size)
        with archive.open(member) as content:
            return content.read(size)


def damaged_members(path: str) -> list[str]:
    """Read each to its end, where its checksum is verified."""
    problems = []
    with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            try:
                with errors_as_damage(), archive.open(name) as content:
                    while content.read(_BLOCK_BYTES):
                        pass
            except Damaged as error:
                problems.append(f"{name} is damaged: {error}")
    return problems


class _StoredMember(io.RawIOBase):
    """A member that is not compressed, as a file of its own."""

    def __init__(self, file: BinaryIO, member: zipfile.ZipInfo) -> None:
        self._file = file
        file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        self._start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        self._size = member.file_size
        self._position = 0

    def close(self) -> None:
        self._file.close()
        super().close()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins.get(whence, 0) + offset
        return self._position

    def _read_at(self, position: int, count: int) -> bytes:
        """It may return fewer bytes."""
        self._file.seek(self._start + position)
        return self._file.read(count)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        wanted = min(len(target), self._size - self._position)
        done = 0
        while done < wanted:
            data = self._read_at(self._position + done, wanted - done)
            if not data:
                break
            target[done : done + len(data)] = data
            done += len(data)
        self._position += done
        return done


class _DeflatedMember(_StoredMember):
    """HDF5 seeks back and forth, and zipfile would inflate from the start each
    time. This keeps the inflater's state at the start of every block."""

    def __init__(self, file: BinaryIO, member: zipfile.ZipInfo) -> None:
        super().__init__(file, member)
        # For each block, the compressed bytes before it and the state there.
        self._states = [(0, zlib.decompressobj(-zlib.MAX_WBITS))]
        self._blocks: dict[int, bytes] = {}  # the last few that were used

    def _inflate(self, number: int) -> bytes:
        taken, state = self._states[number]
        inflater = state.copy()
        block = bytearray()
        while len(block) < _BLOCK_BYTES and not inflater.eof:
            data = super()._read_at(taken, io.DEFAULT_BUFFER_SIZE)
            if not data:
                break
            block += inflater.decompress(data, _BLOCK_BYTES - len(block))
            taken += len(data) - len(inflater.unconsumed_tail)
        if number + 1 == len(self._states):
            left = self._size - number * _BLOCK_BYTES
            if len(block) < min(_BLOCK_BYTES, left):
                raise EOFError("its compressed data ends too soon")
            self._states.append((taken, inflater))
        return bytes(block)

    def _read_at(self, position: int, count: int) -> bytes:
        number, offset = divmod(position, _BLOCK_BYTES)
        while len(self._states) <= number:
            self._inflate(len(self._states) - 1)
        block = self._blocks.pop(number, None) or self._inflate(number)
        self._blocks[number] = block
        if len(self._blocks) > _BLOCKS_KEPT:
            del self._blocks[next(iter(self._blocks))]
        return block[offset : offset + count]


def open_in_place(path: str, name: str) -> io.RawIOBase:
    """A member as a file to seek in. Its checksum is not verified."""
    member = members(path)[name]
    if member.compress_type == zipfile.ZIP_STORED:
        return _StoredMember(files.open_binary(path), member)
    return _DeflatedMember(files.open_binary(path), member)


# What a .keras file's config says about its tensors. It may say nothing.

Settings = dict[str, Any]


def config_of_store(store: Store) -> Settings:
    """Empty for any other format, and if it is damaged."""
    if store.format != "Keras archive":
        return {}
    with contextlib.suppress(Damaged), errors_as_damage():
        config = config_of(store.path)
        return config if isinstance(config, dict) else {}
    return {}


def optimizer_in_config(config: Settings, group: str) -> Settings:
    """The settings of the optimizer whose variables are in this group, with its
    `class_name`. Only the one that the model was compiled with has any."""
    if group not in ("optimizer", "optimizer/inner_optimizer"):
        return {}
    try:
        entry = config["compile_config"]["optimizer"]
        if isinstance(entry, str):
            return {"class_name": entry}
        # One that scales the loss holds another, and has that one's variables.
        entry = entry["config"].get("inner_optimizer", entry)
        return {**entry["config"], "class_name": str(entry["class_name"])}
    except (LookupError, TypeError, AttributeError):
        return {}
