"""The page's controls and pictures, in real browsers."""

import json
import os
from pathlib import Path

import pytest

from support.browsers import assert_quiet, show
from support.tools import STORED_TOOLS, error, stored

ENTER = "\ue007"
NASTY = "</script><img src=x onerror=alert(1)>{{data}}<!--"


def profile(ops):
    rows = [
        {"name": name, "macs": macs, "params": params}
        for name, macs, params in ops
    ]
    return stored("model_prof") | {"ops": rows, "layers": rows}


def test_zoom_switch_sort_and_search(browser):
    find = show(
        browser, profile([("a/x", 10, 5), ("a/y", 30, 1), ("b/z", 60, 2)])
    )

    def boxes():
        return {box.text: box for box in find(".icicle button")}

    def names():
        return [cell.text for cell in find("tbody td:first-child")]

    width = boxes()["all · 100"].size["width"]
    assert boxes()["y · 30"].size["width"] == pytest.approx(0.3 * width, abs=2)
    boxes()["a · 40"].click()
    assert boxes()["y · 30"].size["width"] == pytest.approx(0.75 * width, abs=2)
    assert "z · 60" not in boxes()
    find(".bar button")[1].click()
    assert "x · 5" in boxes()
    assert names() == ["b/z", "a/y", "a/x"]
    find("th")[2].click()
    assert names() == ["a/x", "b/z", "a/y"]
    find("input")[0].send_keys("A/")
    assert names() == ["a/x", "a/y"]
    assert_quiet(browser)


def test_every_section(browser):
    found = [stored(tool) for tool in STORED_TOOLS]
    found[1]["tensors"][0]["stats"]["nan"] = 3
    for row in found[3]["results"]:
        row["tie"] = True
    find = show(browser, *found)
    assert [
        section.get_attribute("class") for section in find("section")
    ] == list(STORED_TOOLS)
    assert "3 NaN" in find(".checkpoint_sizes")[0].text and find(
        ".icicle .broken"
    )
    working = sum(op["flops"] > 0 for op in found[2]["ops"])
    assert 0 < len(find(".cost_analysis .dot")) <= working
    assert "peak" in find(".cost_analysis svg")[1].text
    assert (
        len(find(".heat .tie, .heat .best"))
        == len(find(".thread_bench .dot"))
        == len(found[3]["results"])
    )
    assert_quiet(browser)


def test_names_stay_text_and_a_large_model_draws_little(browser):
    ops = [(f"block_{i // 100}/op_{i}", 1, 0) for i in range(20_000)]
    find = show(
        browser,
        profile([*ops, (NASTY, 9, 0)]) | {"model": NASTY, "warnings": [NASTY]},
    )
    assert find("h1")[0].text == find("tbody td")[0].text == NASTY
    assert not find("img") and len(find("main *")) < 3000
    assert_quiet(browser)


def test_search_takes_what_the_icicle_shows(browser):
    names = [f"conv{i // 8}_layer{i}" for i in range(24)]
    find = show(browser, profile([(name, 10, 1) for name in names]))
    assert "conv1_* · 80" in [box.text for box in find(".icicle button")]
    find("input")[0].send_keys("conv1_*")
    assert [cell.text for cell in find("tbody td:first-child")] == names[8:16]


def test_the_keyboard_keeps_its_place(browser):
    find = show(browser, profile([("a/x", 10, 5), ("b/z", 60, 2)]))
    for selector, place in (
        (".icicle button", 1),
        (".bar button", 1),
        ("th button", 2),
    ):
        control = find(selector)[place]
        words = control.text
        control.send_keys(ENTER)
        assert browser.switch_to.active_element.text == words


def test_a_phone_can_read_it(browser):
    find = show(browser, *map(stored, STORED_TOOLS), width=390)
    width = browser.execute_script(
        "return document.documentElement.scrollWidth"
    )
    assert width <= 390
    assert (
        min(cell.size["width"] for cell in find("tbody td:first-child")) > 150
    )
    for svg in find("svg"):
        ticks = svg.find_elements("css selector", "text")[:3]
        assert all(tick.size["height"] >= 11 for tick in ticks)
    find(".thread_bench svg")[0].click()  # which is near to some dot
    assert "samples a second" in find(".thread_bench .readout")[0].text
    find(".icicle button")[1].click()
    assert " of all" in find(".readout")[0].text


def test_bad_input_writes_nothing():
    Path("a.json").write_text(json.dumps(stored("model_prof") | {"ops": 3}))
    assert "a.json is not as tfgauge wrote" in error("html_report", "a.json")
    assert os.listdir() == ["a.json"]
