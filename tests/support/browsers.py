"""Open the report page in a headless browser."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.tools import run


def _programs(browser_names, driver_name):
    binary = next(filter(None, map(shutil.which, browser_names)), None)
    if not binary or not shutil.which(driver_name):
        pytest.skip(f"needs {browser_names[0]} and {driver_name}")
    return binary, shutil.which(driver_name)


def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location, driver = _programs(
        ["chromium", "chromium-browser"], "chromedriver"
    )
    switches = """
        headless disable-gpu disable-quic no-first-run disable-sync
        window-size=1200,900 disable-background-networking
        disable-component-update
    """.split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        switches.append("no-sandbox")
    for switch in switches:
        options.add_argument(f"--{switch}")
    options.set_capability(
        "goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"}
    )
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def firefox():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.FirefoxOptions()
    options.binary_location, driver = _programs(
        ["firefox-esr", "firefox"], "geckodriver"
    )
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # it needs no network
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


def _has_logs(browser):
    return browser.name != "firefox"


def show(browser, *found, width=None):
    """Open a page of these results. Returns a function that finds elements."""
    paths = [f"{i}.json" for i in range(len(found))]
    for path, one in zip(paths, found, strict=True):
        Path(path).write_text(json.dumps(one))
    done = run("html_report", *paths, "-o", "page.html")
    assert done.status == 0, done.err
    if _has_logs(browser):
        browser.get_log("performance")
    if width is None:
        browser.get(Path("page.html").absolute().as_uri())
    else:  # a window cannot be as narrow as a phone, and a frame can
        frame = f'<iframe src="page.html" width={width} height=800></iframe>'
        Path("frame.html").write_text(frame)
        browser.get(Path("frame.html").absolute().as_uri())
        browser.switch_to.frame(0)
    return lambda selector: browser.find_elements("css selector", selector)


def press(browser, key):
    """Wherever the focus is."""
    from selenium.webdriver import ActionChains

    ActionChains(browser).send_keys(key).perform()


def assert_quiet(browser):
    """No error, and no request but for the page itself."""
    if not _has_logs(browser):
        return
    assert browser.get_log("browser") == []
    events = [
        json.loads(entry["message"])["message"]
        for entry in browser.get_log("performance")
    ]
    urls = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    ]
    others = [url for url in urls if not url.startswith(("data:", "chrome"))]
    assert others == [browser.current_url]
