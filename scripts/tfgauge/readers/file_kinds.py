"""Tell what a file is from its content. Suffixes are often wrong."""

import enum
import json
import re
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import Damaged, NotRead, UserError
from tfgauge.base.files import Watch

TFLITE_IDENTIFIER = b"TFL3"  # which every such file has at byte 4
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a LevelDB table
TABLE_FOOTER_SIZE = 48
DEEPEST_JSON = 200

_LFS_START = b"version https://git-lfs"
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\]{]|"[\[{])')
_YAML_START = re.compile(r"(backend: \w+\n)?class_name: \w+\n")
# The length of its JSON header, and then that.
_SAFETENSORS_START = re.compile(rb'.{4}\0{4}\{\s*["}]', re.DOTALL)
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d+\n")
_UNPACK = "Unpack it first."
# Formats that are not read: how each starts, what it is, and what to do.
_OTHER_FORMATS = [
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (
        rb"BZh\d1AY|\xfd7zXZ\0|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
        "a compressed archive",
        _UNPACK,
    ),
    (
        # Its version, and then a field of a ModelProto. A SavedModel starts
        # with its version too, but that is 1.
        rb"\x08[\x03-\x14][\x12\x1a\x22\x28\x32\x3a]",
        "an ONNX model, which is not read",
        "Pass the TensorFlow or Keras model that it was made from.",
    ),
    (rb"GGUF", "a GGUF model, which is not read", "It is for llama.cpp."),
    (
        rb"\x93NUMPY",
        "a single numpy array",
        "Weights must be named, as in an .npz; -i NAME=@FILE feeds an array.",
    ),
    (
        rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        "a chunked SavedModel, which is not read",
        "Save it without experimental_image_format.",
    ),
    (
        # A plane, with its number and its name.
        rb"\x0a[\x80-\xff]*.(\x08[\x80-\xff]*.)?"
        rb"\x12.(/host:|/device:|Task Environment)",
        "a trace of TensorFlow's profiler (XPlane), and no model",
        "TensorBoard shows it.",
    ),
    (
        rb".{21}\x1a.brain\.Event",
        "a log of events, and no model",
        "TensorBoard shows it.",
    ),
    (
        rb"(?i)\s*<(!doctype html|html)",
        "a web page, and no model",
        "Did its download fail?",
    ),
]


class FileKind(enum.Enum):
    KERAS_ZIP = enum.auto()  # .keras
    HDF5 = enum.auto()  # .h5 or .weights.h5
    KERAS_JSON = enum.auto()  # an architecture, or a TF.js layers model
    KERAS_SHARDS = enum.auto()  # .weights.json, which names its shards
    NPZ = enum.auto()
    SAFETENSORS = enum.auto()
    SAFETENSORS_SHARDS = enum.auto()  # the .index.json that names them
    TFLITE = enum.auto()
    TABLE = enum.auto()  # a V1 checkpoint, or a V2 checkpoint's .index
    STATE = enum.auto()  # the file `checkpoint`, which names the newest
    PROTO = enum.auto()  # a graph, if it is anything


KERAS_KINDS = (FileKind.KERAS_ZIP, FileKind.HDF5)


class LfsPointerError(UserError):
    """A file is only Git LFS's stand-in for the real one."""


def is_lfs_pointer(path: str) -> bool:
    return files.read(path, len(_LFS_START)) == _LFS_START


def pickle_error(what: str) -> NotRead:
    return NotRead(
        f"{what} is a Python pickle, which can run code and is never opened."
    )


def _kind_of_zip(path: str) -> FileKind:
    from tfgauge.readers.checkpoints import archives

    try:
        with archives.errors_as_damage():
            members = archives.members(path)
    except Damaged as error:
        raise UserError(
            f"{path} is a cut-off or damaged archive: {error}."
        ) from None
    names = [name for name in members if not files.is_litter(name)]
    if "config.json" in names:
        return FileKind.KERAS_ZIP
    if all(name.endswith(".npy") for name in names):
        return FileKind.NPZ
    if any(name.endswith(".pkl") for name in names):
        raise pickle_error(path)
    raise NotRead(f"{path} is a zip archive. Unpack it, and pass the model.")


def too_deep(path: str) -> NotRead:
    return NotRead(
        f"The JSON in {path} is nested more than {DEEPEST_JSON} deep, which is "
        "the limit. A model inside another takes 3 or 4 levels."
    )


def read_json(path: str) -> Any:
    """People pass what to_json() returns through json.dump() once more."""
    try:
        content = json.loads(files.decode(files.read(path)))
        return json.loads(content) if isinstance(content, str) else content
    except RecursionError:
        raise too_deep(path) from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def _is_keras_config(content: Any) -> bool:
    """A model's entry, or only its config, or only its list of layers."""
    if isinstance(content, dict):
        content = content.get("layers", [content])
    if not isinstance(content, list) or not content:
        return False
    first = content[0]
    return isinstance(first, dict) and {"class_name", "config"} <= first.keys()


def _kind_of_json(path: str) -> FileKind:
    content = read_json(path)
    keys = content if isinstance(content, dict) else {}
    topology = keys.get("modelTopology")
    if isinstance(topology, dict) and "node" in topology:
        raise NotRead(
            f"{path} is a TF.js graph model, which is not read. Pass the "
            "SavedModel or Keras file that it was converted from."
        )
    if isinstance(topology, dict) or _is_keras_config(content):
        return FileKind.KERAS_JSON
    if isinstance(shards := keys.get("weight_map"), dict):
        if any(str(name).endswith(".safetensors") for name in shards.values()):
            return FileKind.SAFETENSORS_SHARDS
        return FileKind.KERAS_SHARDS
    raise NotRead(f"{path} is JSON, but not a Keras or TF.js model.")


def _refuse_other_formats(path: str, start: bytes) -> None:
    if _PICKLE_START.match(start):
        raise pickle_error(path)
    for pattern, what, advice in _OTHER_FORMATS:
        if re.match(pattern, start, re.DOTALL):
            raise NotRead(f"{path} is {what}. {advice}")
    if _YAML_START.match(files.decode(start)):
        raise NotRead(
            f"{path} is a Keras architecture in YAML, which can run code and "
            "is not read. Convert it to JSON."
        )


def ends_like_a_table(path: str) -> bool:
    size = files.size(path)
    if size < TABLE_FOOTER_SIZE:
        return False
    return files.read(path, start=size - len(TABLE_MAGIC)) == TABLE_MAGIC


def _kind_of(path: str) -> FileKind:
    start = files.read(path, 512)
    if not start:
        raise UserError(f"{path} is empty.")
    if start.startswith(_LFS_START):
        raise LfsPointerError(
            f"{path} is a Git LFS pointer. Run `git lfs pull`."
        )
    if start[4:8] == TFLITE_IDENTIFIER:
        return FileKind.TFLITE
    if _SAFETENSORS_START.match(start):
        return FileKind.SAFETENSORS
    if start.startswith(b"PK"):
        return _kind_of_zip(path)
    if start.startswith(b"\x89HDF"):
        return FileKind.HDF5
    if ends_like_a_table(path):
        return FileKind.TABLE
    _refuse_other_formats(path, start)
    # A GraphDef starts with a line feed and a length, which may read as '{'.
    is_binary = start.startswith(b"\n") and re.search(rb"[\0-\x08\x12]", start)
    if _JSON_START.match(files.decode(start)) and not is_binary:
        return _kind_of_json(path)
    if "model_checkpoint_path" in files.decode(start):
        return FileKind.STATE
    return FileKind.PROTO


def kind_of(path: str) -> FileKind:
    """The file's kind. For one that is known but not read, an error says so."""
    with Watch([path]):
        return _kind_of(path)
