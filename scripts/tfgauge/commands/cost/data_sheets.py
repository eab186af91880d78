"""Accelerators by their makers' figures.

The rates are dense ones. NVIDIA's headline figures are twice these, for
matrices in which half the weights are zero.
"""

import math
import os
from typing import NamedTuple

from tfgauge.base.errors import UserError
from tfgauge.base.tables import parse_size
from tfgauge.core.result_keys import DataSheet


class _Row(NamedTuple):
    title: str
    # TFLOPS of matrix products; 0 where it has no units for that dtype.
    float64: float
    float32: float
    float16: float
    bfloat16: float
    int8: float
    gbps: float  # of its memory
    gib: float
    float32_as: str  # the units that TensorFlow runs float32 products on
    source: str


_CUDA = "CUDA cores"
_TF32 = "TF32 on tensor cores"
_BF16 = "bfloat16 in the matrix units"

# fmt: off
_DEVICES = {
    "t4": _Row("NVIDIA T4", 0.25, 8.1, 65, 0, 130, 320, 16, _CUDA,
               "NVIDIA Turing architecture whitepaper"),
    "v100": _Row("NVIDIA V100 SXM2 16 GB", 7.8, 15.7, 125, 0, 0, 900, 16, _CUDA,
                 "NVIDIA V100 datasheet"),
    "l4": _Row("NVIDIA L4", 0.47, 60, 121, 121, 242.5, 300, 24, _TF32,
               "NVIDIA L4 datasheet"),
    "a10": _Row("NVIDIA A10", 0.98, 62.5, 125, 125, 250, 600, 24, _TF32,
                "NVIDIA A10 datasheet"),
    "l40s": _Row("NVIDIA L40S", 1.4, 183, 362, 362, 733, 864, 48, _TF32,
                 "NVIDIA L40S datasheet"),
    "rtx4090": _Row("NVIDIA GeForce RTX 4090", 1.3, 82.6, 165.2, 165.2, 660.6,
                    1008, 24, _TF32, "NVIDIA Ada architecture whitepaper"),
    "a100_40gb": _Row("NVIDIA A100 40 GB", 19.5, 156, 312, 312, 624, 1555, 40,
                      _TF32, "NVIDIA A100 datasheet"),
    "a100": _Row("NVIDIA A100 SXM 80 GB", 19.5, 156, 312, 312, 624, 2039, 80,
                 _TF32, "NVIDIA A100 datasheet"),
    "h100": _Row("NVIDIA H100 SXM", 67, 494.7, 989.4, 989.4, 1978.9, 3350, 80,
                 _TF32, "NVIDIA H100 architecture whitepaper"),
    "tpu_v5e": _Row("Google TPU v5e, one chip", 0, 197, 0, 197, 393, 819, 16,
                    _BF16, "Cloud TPU v5e documentation"),
}
# fmt: on
NAMES = list(_DEVICES)
_DTYPES = "float64", "float32", "float16", "bfloat16", "int8"
_BY_HAND = "tflops=100,gbps=1000,memory=16GiB"


def _of_row(row: _Row) -> DataSheet:
    rates = {dtype: getattr(row, dtype) for dtype in _DTYPES}
    return {
        "name": row.title,
        "tflops": {dtype: rate for dtype, rate in rates.items() if rate},
        "float32_as": row.float32_as,
        "gbps": row.gbps,
        "memory_bytes": round(row.gib * 2**30),
        "source": row.source,
    }


def _by_hand(text: str) -> DataSheet:
    """Its one rate serves every dtype."""
    try:
        pairs = [part.split("=") for part in text.split(",")]
        given = {key.strip().lower(): value for key, value in pairs}
        tflops = float(given.pop("tflops"))
        gbps = float(given.pop("gbps"))
        memory = parse_size(given.pop("memory").strip())
        if given or not all(0 < x < math.inf for x in (tflops, gbps, memory)):
            raise ValueError
    except (ValueError, KeyError):
        raise UserError(f"--device {text}: write it as {_BY_HAND}.") from None
    return {
        "name": "the device given",
        "tflops": dict.fromkeys(_DTYPES, tflops),
        "float32_as": "",
        "gbps": gbps,
        "memory_bytes": memory,
        "source": "--device",
    }


def _plain(name: str) -> str:
    letters = "".join(filter(str.isalnum, name.lower()))
    return letters.removeprefix("nvidia").removeprefix("tpu")


def find(text: str | None) -> DataSheet | None:
    """What --device says; None unless that is a data sheet."""
    if not text or os.path.isfile(text):
        return None
    if "=" in text:
        return _by_hand(text)
    for name, row in _DEVICES.items():
        if _plain(name) == (_plain(text) or "v5e"):
            return _of_row(row)
    if not set(text) & {".", os.sep}:
        raise UserError(
            f"--device {text} is no file, and none of {', '.join(NAMES)}.",
            f"Give any other by its figures: --device {_BY_HAND}.",
        )
    return None


def rate_for(sheet: DataSheet, dtype: str) -> str:
    """The dtype whose rate a product of this one gets."""
    is_byte = "int" in dtype or dtype.startswith("float8")
    choices = ["int8", "float16"] if is_byte else [dtype]
    return next(
        (each for each in choices if each in sheet["tflops"]), "float32"
    )
