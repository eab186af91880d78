"""Counts, sizes and shares in the units that people use."""

import re

from tfgauge.base.errors import UserError

_COUNT_UNITS = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}
_SIZE_UNITS = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}
_SIZE = re.compile(
    r"(?P<number>\d+\.?\d*|\.\d+) *(?:(?P<prefix>[KMGT])(?P<suffix>I?B)?|B)?"
)


def show_count(number: float) -> str:
    """3857973248 as '3.86 G'."""
    for unit, scale in _COUNT_UNITS.items():
        if abs(number) >= scale:
            return f"{number / scale:.2f} {unit}"
    return f"{number:g}"


def show_known_size(size: int | None) -> str:
    return "unknown" if size is None else show_size(size)


def show_size(number: float) -> str:
    """1572864 as '1.50 MiB'."""
    for unit, scale in _SIZE_UNITS.items():
        if abs(number) >= scale:
            return f"{number / scale:.2f} {unit}"
    return f"{number:.0f} B"


def parse_size(text: str) -> int:
    """'4GiB', '4G' (both 4 x 2**30), '500MB' (500 x 10**6) or '1024'."""
    match = _SIZE.fullmatch(text.upper())
    if not match:
        raise UserError(f"'{text}' is no size. Write it as 4GiB or 500MB.")
    base = 1000 if match["suffix"] == "B" else 1024
    scale: int = base ** _POWERS[match["prefix"]]
    return round(float(match["number"]) * scale)


def show_share(part: float, whole: float) -> str:
    """1 of 8 as '12.5%'."""
    return f"{100 * part / whole:.1f}%" if whole else "-"


def show_ms(millis: float) -> str:
    return f"{millis:,.0f} ms" if millis >= 100 else f"{millis:.3g} ms"
