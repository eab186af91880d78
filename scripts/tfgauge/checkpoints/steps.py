"""The step or the epoch that a checkpoint's name gives."""

import re
from collections import defaultdict

_SUFFIX = re.compile(r"(\.weights)?\.(keras|h5|hdf5|npz|json|tflite)$", re.I)
_DATE = re.compile(
    r"(?<!\d)20\d\d[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])"
    r"([-_T ]?\d\d([-_:]?\d\d){1,2})?(?!\d)"
)
_THOUSANDS = re.compile(r"(?<=\d)[kK](?![a-zA-Z])")
# In 10.0.33, as in Keras's own examples, the numbers are 10 and 0.33.
_NUMBER = re.compile(r"(?:0|[1-9]\d*)\.\d+(?!\.?\d)|\d+")
_LABELLED = [
    re.compile(rf"(?:{word})[-_=.]?(\d+)", re.IGNORECASE)
    for word in ("step|iter", "epoch")
]
_LAST_NUMBER = re.compile(r"(?:^|[-_/]|(?<!\d)\.|ckpt)(\d+)(?:\.ckpt)?$")


def _stem(path: str, folder: str) -> str:
    name = _SUFFIX.sub("", path.removeprefix(folder).lstrip("/"))
    return _THOUSANDS.sub("000", _DATE.sub("", name))


def series_of(path: str, folder: str) -> str:
    """The name with # for each number, as one callback's files share it."""
    return _NUMBER.sub("#", _stem(path, folder))


def _matches(pattern: re.Pattern[str], stems: list[str]) -> list[str]:
    """The pattern's group in each stem that it matches."""
    return [match[1] for stem in stems if (match := pattern.search(stem))]


def _steps_of_series(stems: list[str]) -> list[int] | None:
    """The number that follows the word step or epoch; or else the first whole
    number in which they differ, as 12 in w.12-0.35; or else the last."""
    candidates = [_matches(pattern, stems) for pattern in _LABELLED]
    for column in zip(*map(_NUMBER.findall, stems), strict=True):
        if len(set(column)) > 1 and all(map(str.isdecimal, column)):
            candidates.append(list(column))
            break
    candidates.append(_matches(_LAST_NUMBER, stems))
    for numbers in candidates:
        if len(set(numbers)) == len(stems):
            return [int(number) for number in numbers]
    return None


def steps_by_name(folder: str, paths: list[str]) -> dict[str, int]:
    """The step of each path in a folder whose name gives one."""
    series = defaultdict(list)
    for path in paths:
        series[series_of(path, folder)].append(path)
    found: dict[str, int] = {}
    for alike in series.values():
        if numbers := _steps_of_series([_stem(path, folder) for path in alike]):
            found.update(zip(alike, numbers, strict=True))
    return found
