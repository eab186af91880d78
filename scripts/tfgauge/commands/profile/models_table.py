"""One row for each model and size, as a paper has it."""

import dataclasses
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from tfgauge import common
from tfgauge.base import machine, tables
from tfgauge.base.errors import UserError, how_many, without_advice
from tfgauge.base.tables import Cell
from tfgauge.base.tensor_types import show_shape
from tfgauge.commands.profile import profiling
from tfgauge.commands.profile.profile_report import (
    AT_LEAST,
    CONVENTION,
    partial_note,
    percent_cell,
)
from tfgauge.commands.profile.profiling import Counted, Settings
from tfgauge.core.backend import Backend, Job
from tfgauge.core.request import ParsedRequest
from tfgauge.core.result_keys import FailedResult, ProfileResult, TableResult
from tfgauge.core.results import (
    Completeness,
    new_result,
    optimizer_name,
    threads_in_words,
)

Sizes = dict[str, int]  # by letter

_LEFT_ALIGNED = ("Model", "Input", "Optimizer", "Threads", "Note")
_COUNT_UNITS = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_TIME_UNITS = {"us": 1e-3, "ms": 1.0, "s": 1e3}
# The unit of each column in papers, which CSV always has.
_USUAL_UNITS = {
    "Params": "M",
    "MACs": "G",
    "FLOPs": "G",
    "Non-zero params": "M",
    "Non-zero MACs": "G",
    "Latency": "ms",
    "Spread": "ms",
}


class Row(NamedTuple):
    path: str  # as it was typed
    sizes: Sizes
    result: ProfileResult | FailedResult

    @property
    def label(self) -> str:
        sizes = [f"{letter}={size}" for letter, size in self.sizes.items()]
        return " ".join([self.path, *sizes])

    @property
    def error(self) -> str:
        return cast(FailedResult, self.result).get("error", "")

    @property
    def profile(self) -> ProfileResult:
        """Of a row that has no error."""
        return cast(ProfileResult, self.result)


def failed(path: str, error: str) -> FailedResult:
    return {**new_result("model_prof", path, []), "error": error}


def make_result(rows: Sequence[Row]) -> TableResult:
    warnings = []
    for row in rows:
        if row.sizes:
            row.result["vary"] = row.sizes
        warnings += [f"{row.path}: {text}" for text in row.result["warnings"]]
    paths = ", ".join(dict.fromkeys(row.path for row in rows))
    first = next((row for row in rows if not row.error), rows[0])
    device = first.result["machine"]["device"]
    return {
        **new_result("model_prof", paths, warnings, device),
        "results": [row.result for row in rows],
    }


def _figure(number: float) -> str:
    """With two decimals, and at least three significant digits."""
    if not number:
        return "0"
    decimals = max(2, 2 - math.floor(math.log10(float(f"{number:.3g}"))))
    return f"{number:.{decimals}f}"


def _own_unit(amount: float, units: dict[str, float]) -> str:
    """The first in which it is below 1000 when rounded."""
    fitting = (unit for unit in units if round(amount / units[unit], 2) < 1000)
    return next(fitting, list(units)[-1])


def _units_of(title: str) -> dict[str, float]:
    return _TIME_UNITS if _USUAL_UNITS[title] == "ms" else _COUNT_UNITS


def _shared_unit(title: str, amounts: list[float]) -> str | None:
    """One in which all of a column lie from 0.1 to 1000, if there is one."""
    units = _units_of(title)
    for unit in _USUAL_UNITS[title], _own_unit(max(amounts), units):
        scaled = [amount / units[unit] for amount in amounts if amount]
        if all(number >= 0.1 and round(number, 2) < 1000 for number in scaled):
            return unit
    return None


def _amount_cell(
    title: str, amount: float, shared_unit: str | None, form: str
) -> dict[str, Cell]:
    """The unit is in the title if the column has one, and else in the cell."""
    units = _units_of(title)
    unit = _own_unit(amount, units) if shared_unit is None else shared_unit
    number = amount / units[unit]
    text = _figure(number) if unit else f"{number:.0f}"
    if not shared_unit:
        return {title: f"{text} {unit}".rstrip()}
    return {f"{title} ({unit})": number if form == "csv" else text}


def _amounts(result: ProfileResult) -> dict[str, float]:
    totals = result["totals"]
    amounts: dict[str, float] = {
        "Params": totals["params"],
        "MACs": totals["macs"],
        "FLOPs": totals["flops"],
    }
    if "nonzero_macs" in totals:
        amounts["Non-zero params"] = totals["nonzero_params"]
        amounts["Non-zero MACs"] = totals["nonzero_macs"]
    if "latency_ms" in result:
        amounts["Latency"] = result["latency_ms"]["median"]
        amounts["Spread"] = result["latency_ms"]["spread"]
    return amounts


def _column_units(
    results: list[ProfileResult], form: str
) -> Mapping[str, str | None]:
    if form == "csv":
        return _USUAL_UNITS
    alike = defaultdict(list)  # MACs and FLOPs share a unit, and so on
    for result in results:
        for title, amount in _amounts(result).items():
            if title != "Spread":
                alike[_USUAL_UNITS[title]].append(amount)
    return {
        title: _shared_unit(title, alike[usual])
        for title, usual in _USUAL_UNITS.items()
        if usual in alike
    }


def _figures(
    result: ProfileResult, units: Mapping[str, str | None], form: str
) -> dict[str, Cell]:
    shapes = ", ".join(map(show_shape, result["inputs"].values()))
    cells: dict[str, Cell] = {"Input": shapes}
    if "training" in result:
        cells["Optimizer"] = optimizer_name(result["training"])
    for title, amount in _amounts(result).items():
        cells |= _amount_cell(title, amount, units[title], form)
    if "latency_ms" in result:
        cells["Threads"] = threads_in_words(result).rpartition(" thread")[0]
        if cells["Threads"] == "default":
            cells["Threads"] = f"{result['machine']['cores']:g} (default)"
    for group in result.get("groups", []):
        title = f"{group['name']} (% of MACs)"
        cells[title] = percent_cell(group["percent"]["macs"], form)
    return cells


def _notes(results: list[ProfileResult]) -> list[str]:
    """The conventions behind the figures."""
    notes = ["k is a thousand, M a million and G a billion.", *CONVENTION]
    notes.append("Params include those that are not trained.")
    trainings = [
        result["training"] for result in results if "training" in result
    ]
    if trainings:
        notes.append(
            "Each row is one training step: forward, backward and update."
        )
    if not all(each["training_mode"] for each in trainings):
        notes.append(
            "In a SavedModel, dropout and batch norm may be as in inference."
        )
    if timed := [result for result in results if "latency_ms" in result]:
        runs = how_many(len(timed[0]["latency_ms"]["samples_ms"]), "run")
        notes.append(
            f"Latency is the median of {runs}, interleaved, on "
            f"{machine.in_words(timed[0]['machine'])}. The spread is their "
            "interquartile range."
        )
    if any(0 in each["threads"] and "runtime" not in each for each in timed):
        notes.append(
            "By default, TensorFlow's pools have a thread for each core."
        )
    runtimes = {result["runtime"] for result in timed if "runtime" in result}
    if runtimes:
        notes.append(f"TFLite models ran in {' and '.join(sorted(runtimes))}.")
    return notes


def _remark(complete: Completeness) -> str:
    if complete.macs and not complete.params:
        return f"params {AT_LEAST}"
    return partial_note(complete)


def _table(rows: Sequence[Row], form: str) -> str:
    units = _column_units([row.profile for row in rows if not row.error], form)
    body = []
    remarks = []
    for row in rows:
        cells: dict[str, Cell] = {"Model": row.path}
        cells |= {letter: str(size) for letter, size in row.sizes.items()}
        if row.error:
            remarks.append(f"failed: {without_advice(row.error)}")
        else:
            cells |= _figures(row.profile, units, form)
            remarks.append(_remark(Completeness.of(row.result)))
        body.append(cells)
    # Every row gets every column, though a failed one has no figures.
    blank_row = dict.fromkeys(title for cells in body for title in cells)
    body = [blank_row | cells for cells in body]
    if any(remarks):
        for cells, remark in zip(body, remarks, strict=True):
            cells["Note"] = remark
    return tables.render_dicts(body, form, _LEFT_ALIGNED)


def report(rows: Sequence[Row], form: str) -> str:
    table = _table(rows, form)
    notes = _notes([row.profile for row in rows if not row.error])
    if form == "csv":
        return table
    if form == "latex":
        text = "\n".join(map(tables.escape_latex, notes))
        return f"{table}\n\n{{\\footnotesize {text}\\par}}"
    if form == "markdown":
        notes = [tables.escape_markdown(note) for note in notes]
    return "\n".join([table, "", *notes])


# Count the rows of a table of models: each PATH at each size of --vary.

_MOST_SIZES = 1000
_LETTER = r"[A-WYZa-wyz_]"  # an x stands between two sizes


def _pattern(letter: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!{_LETTER}){letter}(?!{_LETTER})")


def parse_sizes(specs: list[str], asked: ParsedRequest) -> list[Sizes]:
    """Every combination of the letters' sizes. Without --vary, that is [{}]."""
    choices: dict[str, list[int]] = {}
    for spec in specs:
        match = re.fullmatch(rf"({_LETTER}+)=([1-9]\d*(?:, ?[1-9]\d*)*)", spec)
        if not match or match[1] == "None" or match[1] in choices:
            raise UserError(
                f"--vary {spec}: write it as N=128,256,512, once for each "
                "letter."
            )
        letter = match[1]
        shapes = [
            text.strip("([ ")
            for text in asked.shapes.values()
            if text[:1] != "@"
        ]
        if asked.batch_size and any(map(_pattern(letter).match, shapes)):
            raise UserError(
                f"--vary {spec} and --batch_size both set the batch size."
            )
        if not any(map(_pattern(letter).search, shapes)):
            raise UserError(
                f"--vary {spec}: no shape has {letter}. Use it as in "
                f"-i NAME=1,{letter}."
            )
        choices[letter] = list(dict.fromkeys(map(int, match[2].split(","))))
    if math.prod(map(len, choices.values())) > _MOST_SIZES:
        raise UserError(f"--vary makes over {_MOST_SIZES:,} sizes.")
    return [
        dict(zip(choices, sizes, strict=True))
        for sizes in itertools.product(*choices.values())
    ]


def _at_sizes(
    asked: ParsedRequest, sizes: Mapping[str, int | str]
) -> ParsedRequest:
    """With these in the place of the letters of its shapes."""
    shapes = dict(asked.shapes)
    for name, text in asked.shapes.items():
        if not text.startswith("@"):
            for letter, size in sizes.items():
                shapes[name] = _pattern(letter).sub(str(size), shapes[name])
    return dataclasses.replace(asked, shapes=shapes)


def _load_for_every_size(
    asked: ParsedRequest, sizes: list[Sizes]
) -> Backend | None:
    """None if it needs its sizes to load, as when weights depend on them."""
    try:
        return common.load(_at_sizes(asked, dict.fromkeys(sizes[0], "?")))
    except UserError:
        if not sizes[0]:
            raise
    return None


def _count_sizes(
    asked: ParsedRequest,
    sizes: list[Sizes],
    count: Callable[[Job], Counted],
) -> Iterator[Counted | Exception]:
    """One model at each size; the error where it fails."""
    try:
        shared = _load_for_every_size(asked, sizes)
    except Exception as error:
        yield from [error] * len(sizes)
        return
    for each in sizes:
        try:
            sized = _at_sizes(asked, each)
            model = shared or common.load(sized)
            if asked.is_for_several:
                sized = model.own_part_of(sized)
            yield count(model.plan(sized))
        except Exception as error:
            yield error


def count_all(
    asked: ParsedRequest,
    paths: list[str],
    sizes: list[Sizes],
    settings: Settings,
    is_timed: bool,
    describe: Callable[[Exception], str],
) -> list[Row]:
    """`describe` gives the message for a row that fails."""
    found: list[Counted | str] = []
    with profiling.Timer(settings) as timer:

        def count(job: Job) -> Counted:
            counted = profiling.count(job, settings)
            if is_timed:
                timer.add(counted)
            return counted

        for path in paths:
            own = dataclasses.replace(
                asked, path=path, is_for_several=len(paths) > 1
            )
            for each in _count_sizes(own, sizes, count):
                found.append(
                    describe(each) if isinstance(each, Exception) else each
                )
        timer.measure()

    rows = []
    cases = itertools.product(paths, sizes)
    for (path, size), counted in zip(cases, found, strict=True):
        if isinstance(counted, str):
            rows.append(Row(path, size, failed(path, counted)))
        else:
            rows.append(Row(path, size, profiling.result_of(counted, settings)))
    return rows
