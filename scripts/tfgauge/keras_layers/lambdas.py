"""The function of a Lambda layer, which a file holds as Python bytecode.

Nothing here is called unless the user has passed --allow_code.
"""

import base64
import binascii
import dis
import marshal
import math
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

from tfgauge.keras_files import values
from tfgauge.keras_layers.blocks import Unreadable, is_keras_3
from tfgauge.keras_layers.user_code import UserCode

_OTHER_PYTHON = "its code is for another version of Python"


def _bytecode(dumped: bytes) -> bytes | None:
    """The instructions of a dumped code object, if it starts as this Python's
    do: with a tag, some numbers, and then those bytes."""
    own = (lambda: None).__code__
    start = marshal.dumps(own).index(own.co_code)
    header = dumped[start - 5 : start]
    if len(header) < 5 or header[0] & 0x7F != ord("s"):
        return None
    (length,) = struct.unpack("<i", header[1:])
    return dumped[start : start + length]


def _cache_length(opcode: int) -> int:
    """Since Python 3.11, an instruction is followed by some empty ones."""
    lengths: Any = getattr(dis, "_inline_cache_entries", None)
    if isinstance(lengths, dict):
        return int(lengths.get(dis.opname[opcode], 0))
    return int(lengths[opcode]) if lengths else 0


def _fits_this_python(dumped: bytes) -> bool:
    """Bytecode of another version could crash the interpreter, and has no mark
    of its version. But nearly every version has changed the instructions."""
    bytecode = _bytecode(dumped)
    if not bytecode:
        return False
    opcodes = list(bytecode[::2])
    if sys.version_info >= (3, 11) and dis.opmap["RESUME"] not in opcodes:
        return False
    place = 0
    while place < len(opcodes):
        opcode = opcodes[place]
        end = place + 1 + _cache_length(opcode)
        is_known = opcode != 0 and opcode in dis.opmap.values()
        if not is_known or any(opcodes[place + 1 : end]):
            return False
        place = end
    return place == len(opcodes)


def _usual_globals() -> dict[str, Any]:
    """The names under which people import these, which a Lambda may use."""
    import keras
    import numpy as np
    import tensorflow as tf

    names = {
        "K": tf.keras.backend,
        "backend": tf.keras.backend,
        "keras": keras,
        "layers": keras.layers,
        "math": math,
        "np": np,
        "tensorflow": tf,
        "tf": tf,
    }
    if is_keras_3():
        names["ops"] = keras.ops
    return names


def load_lambda(stored: Any, code: UserCode) -> Callable[..., Any]:
    """`stored` has the bytecode, its defaults and its closure."""
    if isinstance(stored, dict):
        parts = values.decode_value(stored.get("config", stored))
        keys = ["code", "defaults", "closure"]
        stored = parts.get("value") or [parts.get(key) for key in keys]
    if isinstance(stored, str):  # Keras 1.0 and 1.1
        raise Unreadable(_OTHER_PYTHON)
    text, defaults, closure = stored
    try:
        dumped = base64.b64decode(text.encode("ascii"))
    except (UnicodeEncodeError, binascii.Error):  # before Keras 2.1
        raise Unreadable(_OTHER_PYTHON) from None
    if not _fits_this_python(dumped):
        raise Unreadable(_OTHER_PYTHON)
    try:
        return types.FunctionType(
            marshal.loads(dumped),
            _usual_globals() | code.names,
            argdefs=tuple(defaults or ()),
            closure=tuple(types.CellType(value) for value in closure or ()),
        )
    except (ValueError, EOFError, TypeError):
        raise Unreadable(_OTHER_PYTHON) from None
