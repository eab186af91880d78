"""One row for each model and size, as a paper has it."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from tfgauge import common
from tfgauge.base import machine, tables
from tfgauge.base.errors import UserError, without_advice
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
from tfgauge.core.results import Completeness, new_result, optimizer_name

Sizes = dict[str, int]  # by letter

_MILLION = 10**6
_BILLION = 10**9
_LEFT_ALIGNED = ("Model", "Input", "Optimizer", "Note")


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
    counted = [row.result for row in rows if not row.error] or [rows[0].result]
    device = counted[0]["machine"]["device"]
    return {
        **new_result("model_prof", paths, warnings, device),
        "results": [row.result for row in rows],
    }


def _figure(number: float, form: str) -> Cell:
    """With two decimals, and at least three significant digits."""
    if form == "csv":
        return float(number)
    if not number:
        return "0"
    decimals = max(2, 2 - math.floor(math.log10(number)))
    return f"{number:,.{decimals}f}"


def _figures(result: ProfileResult, form: str) -> dict[str, Cell]:
    totals = result["totals"]
    figures = {
        "Params (M)": totals["params"] / _MILLION,
        "MACs (G)": totals["macs"] / _BILLION,
        "FLOPs (G)": totals["flops"] / _BILLION,
    }
    if "nonzero_macs" in totals:
        figures["Non-zero params (M)"] = totals["nonzero_params"] / _MILLION
        figures["Non-zero MACs (G)"] = totals["nonzero_macs"] / _BILLION
    if "latency_ms" in result:
        figures["Latency (ms)"] = result["latency_ms"]["median"]
    shapes = ", ".join(map(show_shape, result["inputs"].values()))
    cells: dict[str, Cell] = {"Input": shapes}
    if "training" in result:
        cells["Optimizer"] = optimizer_name(result["training"])
    cells |= {title: _figure(figures[title], form) for title in figures}
    for group in result.get("groups", []):
        title = f"{group['name']} (% of MACs)"
        cells[title] = percent_cell(group["percent"]["macs"], form)
    return cells


def _notes(results: list[ProfileResult]) -> list[str]:
    """The conventions behind the figures."""
    notes = ["M is a million and G a billion.", *CONVENTION]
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
        about = timed[0]["machine"]
        runs = len(timed[0]["latency_ms"]["samples_ms"])
        device = about["device"]
        if not machine.is_gpu(device):
            device = f"{about['cpu']}, {about['cores']:g} core(s)"
        notes.append(
            f"Latency is the median of {runs} interleaved runs on {device}."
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
    body = []
    remarks = []
    for row in rows:
        cells: dict[str, Cell] = {"Model": row.path}
        cells |= {letter: str(size) for letter, size in row.sizes.items()}
        if row.error:
            remarks.append(f"failed: {without_advice(row.error)}")
        else:
            cells |= _figures(row.profile, form)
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
