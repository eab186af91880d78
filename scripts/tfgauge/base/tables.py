"""Numbers and tables as text, Markdown, LaTeX or CSV. Names stay text."""

import csv
import io
import re
from collections.abc import Sequence

from tfgauge.base.errors import UserError

Cell = str | int | float | None
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}


def plain(text: str, keep: str = "") -> str:
    """Spell out the control characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text
    )


def markdown(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    for mark, entity in ("&", "amp"), ("<", "lt"), (">", "gt"), ("@", "#64"):
        text = text.replace(mark, f"&{entity};")
    return plain(text)


def count(number: float) -> str:
    """3857973248 as '3.86 G'."""
    for unit, scale in ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if abs(number) >= scale:
            return f"{number / scale:.2f} {unit}"
    return f"{number:g}"


def size(number: float) -> str:
    """1572864 as '1.50 MiB'."""
    for unit, power in ("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if abs(number) >= 2**power:
            return f"{number / 2**power:.2f} {unit}"
    return f"{number:.0f} B"


def parse_size(text: str) -> int:
    """'4GiB', '4G' (both 4 x 2**30), '500MB' (500 x 10**6) or '1024'."""
    match = re.fullmatch(
        r"(\d+\.?\d*|\.\d+) *(?:([KMGT])(I?B)?|B)?", text.upper()
    )
    if not match:
        raise UserError(f"'{text}' is no size. Write it as 4GiB or 500MB.")
    base = 1000 if match[3] == "B" else 1024
    return round(float(match[1]) * int(base ** " KMGT".index(match[2] or " ")))


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%" if whole else "-"


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.2f}" if abs(cell) >= 1 or not cell else f"{cell:.3f}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "-" if cell is None else cell


def _csv(cell: Cell) -> Cell:
    if isinstance(cell, str):  # a spreadsheet would run it as a formula
        return plain("'" + cell if cell.startswith(tuple("=+-@")) else cell)
    return float(f"{cell:.9g}") if isinstance(cell, float) else cell


def render(
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    form: str = "text",
    left: Sequence[int] = (0,),
) -> str:
    """A table. The columns in `left` hold words, the others figures."""
    table = [header, *rows]
    if form == "csv":
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        writer.writerows(map(_csv, row) for row in table)
        return out.getvalue().rstrip("\n")
    escape = markdown if form == "markdown" else plain
    cells = [[escape(_text(cell)) for cell in row] for row in table]
    sides = ["l" if i in left else "r" for i in range(len(header))]
    if form == "markdown":
        cells.insert(1, [":--" if side == "l" else "--:" for side in sides])
        return "\n".join("| " + " | ".join(row) + " |" for row in cells)
    if form == "latex":
        latex = str.maketrans(_LATEX)
        lines = [" & ".join(c.translate(latex) for c in row) for row in cells]
        head, *body = (line + r" \\" for line in lines)
        start = r"\begin{tabular}{" + "".join(sides) + "}"
        rule = r"\hline"
        return "\n".join(
            [start, rule, head, rule, *body, rule, r"\end{tabular}"]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if side == "l" else cell.rjust(width)
            for cell, width, side in zip(row, widths, sides, strict=True)
        ).rstrip()
        for row in cells
    )
