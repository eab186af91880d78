"""The page's controls and pictures, in real browsers."""

import json
import os
from pathlib import Path

import pytest

from support.browsers import assert_quiet, press, show
from support.tools import STORED_TOOLS, error, stored

ENTER, TAB, HOME, RIGHT, DOWN = "\ue007\ue004\ue011\ue014\ue015"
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
    assert 0 < len(find(".cost_analysis .dot")) <= working + 1  # the peak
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


def test_a_search_or_a_sort_shows_the_first_rows_of_any_column(browser):
    found = profile([(f"layer{i}", i, 0) for i in range(100)])
    found["layers"][7]["type"] = "Conv2D"
    find = show(browser, found)
    (frame,) = find(".scroll")
    for action in find("th")[2].click, lambda: find("input")[0].send_keys("l"):
        browser.execute_script("arguments[0].scrollTop = 900", frame)
        action()
        assert frame.get_property("scrollTop") == 0
    find("input")[0].send_keys("\ue003conv")  # after a backspace
    assert [cell.text for cell in find("tbody td:first-child")] == ["layer7"]


def test_the_largest_change_comes_first_even_if_it_is_a_saving(browser):
    old = profile([("cut", 900, 0), ("grown", 10, 0)])
    new = profile([("cut", 100, 0), ("grown", 20, 0)]) | {"model": "new"}
    find = show(browser, old, new)
    assert find(".side-by-side tbody tr")[0].text.startswith("cut \u2212800")


def test_each_picture_is_one_stop_and_arrows_move_inside_it(browser):
    wide = profile([(f"s{i // 10}/op{i}", 1, 0) for i in range(100)])
    find = show(browser, wide, stored("cost_analysis"))
    for picture in ".icicle button", ".cost_analysis svg:has(.rule) .dot":
        stops = [each.get_property("tabIndex") for each in find(picture)]
        assert len(stops) > 1 and stops.count(0) == 1
    find(".icicle button")[0].send_keys(DOWN, RIGHT)
    assert browser.switch_to.active_element.text == "s1 · 10"

    (link,) = [each for each in find("nav a") if each.text == "Roofline"]
    link.send_keys(ENTER)
    press(browser, TAB)
    first = find(".cost_analysis .readout")[0].text
    press(browser, HOME)
    assert "of its limit" in first != find(".cost_analysis .readout")[0].text


def roofline(*ops):
    """Under a limit of 100 GFLOP/s, which all of these could reach."""
    rows = [
        {"name": name, "type": "MatMul", "bound": "compute", "predicted_us": 1}
        | {"flops": flops, "bytes": 1000, "time_us": micros}
        for name, flops, micros in ops
    ]
    roof = {"peak_gflops": 100, "bandwidth_gbps": 10}
    return stored("cost_analysis") | {"ops": rows, "roofline": roof}


def test_a_dot_gives_its_own_ops_time_and_share_of_the_limit(browser):
    fast = [(f"fast{i}", 3**i * 10**6, 3**i * 20) for i in range(5)]
    twin = "twin", 81 * 10**6, 1600
    find = show(browser, roofline(*fast, twin, ("lagging", 10**5, 50)))
    dots = [dot.get_attribute("textContent") for dot in find(".dot")]
    assert dots[0] == (
        "fast4 (MatMul): 1.62 ms at 50 GFLOP/s, 50% of its limit, bound by "
        "compute. The 2 ops of this dot take 3.22 ms in all."
    )
    assert find(".label")[0].text == "lagging: 2% of its limit"


CROSSED_LABELS = """
return [...document.querySelectorAll(".label")].filter((label) => {
  const box = label.getBBox();
  const lines = label.closest("svg").querySelectorAll(".leader, path.rule");
  return [...lines].some((line) => {
    for (let along = 0; along < line.getTotalLength(); along++) {
      const { x, y } = line.getPointAtLength(along);
      const isAcross = x > box.x + 1 && x < box.x + box.width - 1;
      if (isAcross && y > box.y + 1 && y < box.y + box.height - 1) return true;
    }
  });
}).length;
"""


@pytest.mark.parametrize("width", [None, 390])
def test_no_line_strikes_through_a_label(browser, width):
    ops = [(f"a_long_name_{i}", 2**i * 10**4, 2**i / 9) for i in range(12)]
    find = show(browser, roofline(*ops), width=width)
    assert len(find(".label")) > 2
    assert browser.execute_script(CROSSED_LABELS) == 0


def test_the_memory_chart_shows_what_is_alive(browser):
    found = stored("cost_analysis") | {"peak_op": "blameless"}
    found["live_at_peak"] = [
        {"name": "kernel:0", "bytes": 9000, "kind": "weights"},
        {"name": "big:0", "bytes": 2048, "kind": "activations"},
    ]
    find = show(browser, found)
    assert find(".bars")[-1].text.split() == ["big:0", "2", "KiB"]
    assert "blameless" not in find("main")[0].text


def test_on_a_phone_no_label_is_cut_and_names_stay_in_view(browser):
    ops = [(f"encoder_block{i}/dense", 1_234_567, 0) for i in range(1, 6)]
    find = show(browser, profile(ops), width=390)
    boxes = find(".icicle button")
    assert [box.text[-1] for box in boxes[1:6]] == list("12345")
    for box in boxes:
        assert box.get_property("scrollWidth") <= box.get_property(
            "clientWidth"
        )
    left = find("tbody td")[0].rect["x"]
    edge = left + find(".scroll")[0].get_property("clientWidth")
    assert find("tbody td")[3].rect["x"] == pytest.approx(edge, abs=2)
    browser.execute_script("arguments[0].scrollLeft = 999", find(".scroll")[0])
    assert find(".scroll")[0].get_property("scrollLeft") > 0
    assert find("tbody td")[0].rect["x"] == pytest.approx(left, abs=1)


def test_a_phone_can_read_it(browser):
    find = show(browser, *map(stored, STORED_TOOLS), width=390)
    width = browser.execute_script(
        "return document.documentElement.scrollWidth"
    )
    assert width <= 390
    assert (
        min(cell.size["width"] for cell in find("tbody td:first-child")) > 140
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
