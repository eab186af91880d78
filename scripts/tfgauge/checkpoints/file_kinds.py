"""Tell what a file is from its content. Suffixes are often wrong."""

import enum
import re
import zipfile

from tfgauge.base import files
from tfgauge.base.errors import UserError

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a LevelDB table
TABLE_FOOTER_SIZE = 48

_LFS_START = b"version https://git-lfs"
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d+\n")


class FileKind(enum.Enum):
    KERAS_ZIP = enum.auto()  # .keras
    HDF5 = enum.auto()  # .h5 or .weights.h5
    NPZ = enum.auto()
    TABLE = enum.auto()  # a V1 checkpoint, or a V2 checkpoint's .index
    STATE = enum.auto()  # the file `checkpoint`, which names the newest
    PROTO = enum.auto()  # a graph, if it is anything


KERAS_KINDS = (FileKind.KERAS_ZIP, FileKind.HDF5)


class LfsPointerError(UserError):
    """A file is only Git LFS's stand-in for the real one."""


def is_lfs_pointer(path: str) -> bool:
    return files.read(path, len(_LFS_START)) == _LFS_START


def pickle_error(what: str) -> UserError:
    return UserError(
        f"{what} is a Python pickle, which can run code and is never opened."
    )


def _kind_of_zip(path: str) -> FileKind:
    try:
        with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise UserError(f"{path} is a cut-off or damaged archive.") from None
    if "config.json" in names:
        return FileKind.KERAS_ZIP
    if all(name.endswith(".npy") for name in names):
        return FileKind.NPZ
    if any(name.endswith(".pkl") for name in names):
        raise pickle_error(path)
    raise UserError(f"{path} is a zip archive. Unpack it, and pass the model.")


def _ends_like_a_table(path: str) -> bool:
    size = files.size(path)
    if size < TABLE_FOOTER_SIZE:
        return False
    return files.read(path, start=size - len(TABLE_MAGIC)) == TABLE_MAGIC


def kind_of(path: str) -> FileKind:
    """The file's kind. For one that is known but not read, an error says so."""
    start = files.read(path, 256)
    if not start:
        raise UserError(f"{path} is empty.")
    if start.startswith(_LFS_START):
        raise LfsPointerError(
            f"{path} is a Git LFS pointer. Run `git lfs pull`."
        )
    if start.startswith(b"PK"):
        return _kind_of_zip(path)
    if start.startswith(b"\x89HDF"):
        return FileKind.HDF5
    if _ends_like_a_table(path):
        return FileKind.TABLE
    if _PICKLE_START.match(start):
        raise pickle_error(path)
    if start[4:8] == b"TFL3":
        raise UserError(
            f"{path} is a TFLite model. Pass what it was made from."
        )
    if start.startswith(b"\x1f\x8b"):
        raise UserError(f"{path} is a gzip archive. Unpack it first.")
    if "model_checkpoint_path" in files.decode(start):
        return FileKind.STATE
    return FileKind.PROTO
