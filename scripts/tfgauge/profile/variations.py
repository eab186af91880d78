"""Count the rows of a table of models: each PATH at each size of --vary."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping

from tfgauge import common, profiling
from tfgauge.base.errors import UserError
from tfgauge.core.backend import Backend, Job
from tfgauge.core.request import ParsedRequest
from tfgauge.profile import models_table
from tfgauge.profile.models_table import Row, Sizes
from tfgauge.profiling import Counted, Settings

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
    is_alone: bool,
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
            if not is_alone:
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
            own = dataclasses.replace(asked, path=path)
            for each in _count_sizes(own, sizes, len(paths) == 1, count):
                found.append(
                    describe(each) if isinstance(each, Exception) else each
                )
        timer.measure()

    rows = []
    cases = itertools.product(paths, sizes)
    for (path, size), counted in zip(cases, found, strict=True):
        if isinstance(counted, str):
            rows.append(Row(path, size, models_table.failed(path, counted)))
        else:
            rows.append(Row(path, size, profiling.result_of(counted, settings)))
    return rows
