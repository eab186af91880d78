"""The section for model_prof's table of several models or sizes."""

import math
from collections import defaultdict
from typing import Any, cast

from tfgauge.base.errors import name_a_few
from tfgauge.base.tables import show_count, show_ms
from tfgauge.commands.page.section import (
    Section,
    at_least,
    model_name,
    new_section,
)
from tfgauge.core.result_keys import FailedResult, ProfileResult, TableResult
from tfgauge.core.results import Completeness, threads_in_words

Row = dict[str, Any]  # as the page draws it

_MOST_GROWTHS = 4  # that get a sentence


def _row_of(result: ProfileResult | FailedResult) -> Row:
    sizes = result.get("vary", {})
    words = [f"{letter}={size}" for letter, size in sizes.items()]
    row: Row = {
        "name": ", ".join([model_name(result), *words]),
        "model": model_name(result),
        "sizes": sizes,
    }
    if "error" in result:
        return row | {"remark": cast(FailedResult, result)["error"]}
    row["inputs"] = " and ".join(map(str, result.get("inputs", {}).values()))
    row["params"] = result["totals"]["params"]
    row["macs"] = result["totals"]["macs"]
    row["flops"] = result["totals"]["flops"]
    if latency := result.get("latency_ms"):
        row["time_us"] = 1000 * latency["median"]
        row["spread_us"] = 1000 * latency["spread"]
        row["threads"] = threads_in_words(result)
    partial = []  # the keys whose true amount may be larger
    complete = Completeness.of(result)
    if not complete.macs:
        partial += ["macs", "flops"]
    if not complete.params:
        partial.append("params")
    if latency and not complete.time:
        partial.append("time_us")
    row["partial"] = partial
    if partial:
        row["remark"] = "partial: at least this"
    return row


def _show(row: Row, key: str) -> str:
    if key == "macs":
        amount = f"{show_count(row[key])} {'MAC' if row[key] == 1 else 'MACs'}"
    else:
        amount = show_ms(row[key] / 1000)
    return at_least(amount, key in row["partial"])


def _sizes_of(row: Row, but: str = "") -> str:
    sizes = row["sizes"].items()
    return ", ".join(f"{name}={size}" for name, size in sizes if name != but)


def _clear_winner(rivals: list[Row], key: str) -> Row | None:
    """A partial figure may be any larger, and close times are noise."""
    first, second, *_ = sorted(rivals, key=lambda row: row[key])
    noise = 0 if key == "macs" else max(first["spread_us"], second["spread_us"])
    is_clear = second[key] - first[key] > noise
    return first if is_clear and key not in first["partial"] else None


def _who_wins(rows: list[Row], key: str, title: str) -> list[str]:
    """Models are compared at each size."""
    by_size = defaultdict(list)
    for row in rows:
        if key in row:
            by_size[_sizes_of(row)].append(row)
    contests = {size: each for size, each in by_size.items() if len(each) > 1}
    winners = {size: _clear_winner(contests[size], key) for size in contests}
    sizes_won = defaultdict(list)
    for size, winner in winners.items():
        sizes_won[winner["model"] if winner else ""].append(size)
    if len(sizes_won) > 1:
        unclear = sizes_won.pop("", [])
        parts = [
            f"{model} at {name_a_few(sizes, 3)}"
            for model, sizes in sizes_won.items()
        ]
        sentences = [f"The {title} is {'; '.join(parts)}."]
        if unclear:
            sentences.append(
                f"At {name_a_few(unclear, 3)}, none is shown to be."
            )
        return sentences
    if not contests:
        return []
    size = list(contests)[-1]
    if not winners[size]:
        return [f"No one model is shown to be the {title}."]
    first, second, *_ = sorted(contests[size], key=lambda row: row[key])
    where = " at every size" if len(contests) > 1 else ""
    at_size = f" at {size}" if size else ""
    return [
        f"{first['model']} is the {title}{where}: {_show(first, key)}"
        f"{at_size}, against {_show(second, key)} for {second['model']}."
    ]


def _as_a_power(small: Row, large: Row, letter: str) -> str:
    if "macs" in small["partial"] + large["partial"] or not small["macs"]:
        return ""
    size_ratio = large["sizes"][letter] / small["sizes"][letter]
    power = round(
        math.log(max(1, large["macs"]) / small["macs"], size_ratio), 1
    )
    known: dict[float, str] = {
        0: f", which hardly depend on {letter}",
        1: f", in proportion to {letter}",
        2: f", as the square of {letter}",
    }
    return known.get(power, f", as {letter} to the power of {power}")


def _growth(line: list[Row], letter: str) -> str:
    """`line` has one model's rows that differ only in this letter."""
    small, *_, large = sorted(line, key=lambda row: row["sizes"][letter])
    name = ", ".join(filter(None, [small["model"], _sizes_of(small, letter)]))
    sentence = (
        f"From {letter}={small['sizes'][letter]} to {large['sizes'][letter]}, "
        f"{name} goes from {_show(small, 'macs')} to {_show(large, 'macs')}"
        f"{_as_a_power(small, large, letter)}"
    )
    if "time_us" in small:
        times = [_show(row, "time_us") for row in (small, large)]
        sentence += f", and from {' to '.join(times)}"
    return f"{sentence}."


def _growths(rows: list[Row]) -> list[str]:
    """For each model and letter, at the first sizes of the other letters."""
    lines = defaultdict(list)
    for row in rows:
        for letter in row["sizes"]:
            lines[row["model"], letter, _sizes_of(row, but=letter)].append(row)
    sentences: dict[tuple[str, str], str] = {}
    for (model, letter, _), line in lines.items():
        if len(line) > 1:
            sentences.setdefault((model, letter), _growth(line, letter))
    return list(sentences.values())[:_MOST_GROWTHS]


def of_table(result: TableResult) -> Section:
    every = result["results"]
    has_sizes = any(each.get("vary") for each in every)
    title = "Cost against input size" if has_sizes else "Models side by side"
    section = new_section(result, "table", title)
    rows = [_row_of(each) for each in every]
    counted = [row for row in rows if "macs" in row]
    answer = _who_wins(counted, "macs", "cheapest")
    answer += _who_wins(counted, "time_us", "fastest") + _growths(counted)
    answer = answer or [f"{r['name']} has {_show(r, 'macs')}." for r in counted]
    if any("training" in each for each in every):
        answer.append("Each figure is of one training step.")
    if failed := len(rows) - len(counted):
        answer.append(f"{failed} could not be counted.")
    section["answer"] = answer
    section["data"] = {"rows": rows}
    return section
