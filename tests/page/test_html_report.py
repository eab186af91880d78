"""The page, in a real browser."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.tools import STORED_TOOLS, error, run, stored

NASTY = "</script><img src=x onerror=alert(1)>{{data}}<!--"


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    if not binary or not shutil.which("chromedriver"):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    switches = (
        "headless disable-gpu disable-quic no-first-run disable-sync "
        "window-size=1200,900"
    )
    switches += " disable-background-networking disable-component-update"
    switches += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for switch in switches.split():
        options.add_argument(f"--{switch}")
    options.set_capability(
        "goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"}
    )
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as driver:
        yield driver


def show(browser, *found):
    """Open a page of these results. Returns a function that finds elements."""
    paths = [f"{i}.json" for i in range(len(found))]
    for path, one in zip(paths, found, strict=True):
        Path(path).write_text(json.dumps(one))
    assert run("html_report", *paths, "-o", "page.html").status == 0
    browser.get_log("performance")
    browser.get(Path("page.html").absolute().as_uri())
    return lambda selector: browser.find_elements("css selector", selector)


def assert_quiet(browser):
    assert browser.get_log("browser") == []
    events = [
        json.loads(e["message"])["message"]
        for e in browser.get_log("performance")
    ]
    urls = [
        e["params"]["request"]["url"]
        for e in events
        if e["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in urls if not url.startswith(("data:", "chrome"))] == [
        browser.current_url
    ]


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
    assert len(find(".cost_analysis .dot")) == sum(
        op["flops"] > 0 for op in found[2]["ops"]
    )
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


def test_bad_input_writes_nothing():
    Path("a.json").write_text(json.dumps(stored("model_prof") | {"ops": 3}))
    assert "a.json is not as tfgauge wrote" in error("html_report", "a.json")
    assert os.listdir() == ["a.json"]
