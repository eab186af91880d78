"""Figures in the units that people use, and tables of them."""

import csv
import io
import re
from collections.abc import Callable, Container, Mapping, Sequence

from tfgauge.base.console import printable
from tfgauge.base.errors import UserError

# Counts, sizes and shares in the units that people use.

_POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}
_SIZE = re.compile(
    r"(?P<number>\d+\.?\d*|\.\d+) *(?:(?P<prefix>[KMGT])(?P<suffix>I?B)?|B)?"
)


def _with_unit(number: float, base: int, units: Sequence[str]) -> str:
    """In the first unit in which it is still below `base` when rounded."""
    for unit in units:
        number /= base
        text = f"{number:.2f} {unit}"
        if abs(round(number, 2)) < base:
            break
    return text


def show_count(number: float) -> str:
    """3857973248 as '3.86 G'."""
    if abs(number) < 1000:
        return f"{number:g}"
    return _with_unit(number, 1000, ["k", "M", "G", "T", "P", "E"])


def show_known_size(size: int | None) -> str:
    return "unknown" if size is None else show_size(size)


def show_size(number: float) -> str:
    """1572864 as '1.50 MiB'."""
    if abs(number) < 1024:
        return f"{number:.0f} B"
    return _with_unit(number, 1024, ["KiB", "MiB", "GiB", "TiB"])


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


def show_duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"


# Tables as text, Markdown, LaTeX, CSV or HTML. A name in a cell stays text.

Cell = str | int | float | None

_LATEX_ESCAPES = {
    "&": r"\&",
    "%": r"\%",
    "$": r"\$",
    "#": r"\#",
    "_": r"\_",
    "{": r"\{",
    "}": r"\}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}
_HTML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;"}
# An underscore between two letters or digits is no markup.
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def escape_markdown(text: str) -> str:
    text = _MARKDOWN_MARKUP.sub(r"\\\g<0>", text)
    return printable(text.translate(str.maketrans(_HTML_ENTITIES)))


def escape_latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX_ESCAPES))


def paragraph(lines: Sequence[str], form: str) -> str:
    """Lines that stay apart, as text or as Markdown."""
    if form == "markdown":
        return "  \n".join(map(escape_markdown, lines))
    return "\n".join(map(printable, lines))


def _show_cell(cell: Cell) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int):
        return f"{cell:,}"
    if 0 < abs(cell) < 1:
        return f"{cell:.3f}"
    return f"{cell:,.2f}"


def _show_cells(
    table: Sequence[Sequence[Cell]], escape: Callable[[str], str]
) -> list[list[str]]:
    return [[escape(_show_cell(cell)) for cell in row] for row in table]


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, float):
        return float(f"{cell:.9g}")
    if not isinstance(cell, str):
        return cell
    if cell.startswith(("=", "+", "-", "@")):
        cell = "'" + cell  # or a spreadsheet would run it as a formula
    return printable(cell)


def _as_csv(table: Sequence[Sequence[Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in table:
        writer.writerow([_csv_cell(cell) for cell in row])
    return text.getvalue().rstrip("\n")


def _as_markdown(table: Sequence[Sequence[Cell]], is_left: list[bool]) -> str:
    rows = _show_cells(table, escape_markdown)
    rows.insert(1, [":--" if left else "--:" for left in is_left])
    return "\n".join("| " + " | ".join(row) + " |" for row in rows)


def _as_latex(table: Sequence[Sequence[Cell]], is_left: list[bool]) -> str:
    rows = _show_cells(table, escape_latex)
    header, *body = [" & ".join(row) + r" \\" for row in rows]
    columns = "".join("l" if left else "r" for left in is_left)
    lines = [
        r"\begin{tabular}{" + columns + "}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _as_html(table: Sequence[Sequence[Cell]], is_left: list[bool]) -> str:
    import html

    rows = _show_cells(table, lambda text: html.escape(printable(text)))
    sides = ["left" if left else "right" for left in is_left]
    lines = ["<table>"]
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        cells = [
            f'<{tag} style="text-align: {side}">{cell}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        ]
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join([*lines, "</table>"])


def _as_text(table: Sequence[Sequence[Cell]], is_left: list[bool]) -> str:
    rows = _show_cells(table, printable)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(width) if left else cell.rjust(width)
            for cell, width, left in zip(row, widths, is_left, strict=True)
        ]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def render(
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    form: str = "text",
    left: Sequence[int] = (0,),
) -> str:
    """A table. The columns in `left` hold words, the others figures."""
    table = [header, *rows]
    is_left = [column in left for column in range(len(header))]
    if form == "csv":
        return _as_csv(table)
    if form == "markdown":
        return _as_markdown(table, is_left)
    if form == "latex":
        return _as_latex(table, is_left)
    if form == "html":
        return _as_html(table, is_left)
    return _as_text(table, is_left)


def render_dicts(
    rows: Sequence[Mapping[str, Cell]], form: str, left: Container[str]
) -> str:
    """The same, from rows that hold their cells by the columns' titles."""
    header = list(dict.fromkeys(title for row in rows for title in row))
    cells = [[row.get(title) for title in header] for row in rows]
    places = [place for place, title in enumerate(header) if title in left]
    return render(header, cells, form, places)
