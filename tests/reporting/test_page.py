"""The report's page, in Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in QUIET)]
    flags += [f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium will not start as root without it.
    for flag in flags:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def page(browser, report, tmp_path):
    browser.get(shutil.copy(report / "report.html", tmp_path / "alone.html").as_uri())
    return browser


def select(page, selector):
    return page.find_elements("css selector", selector)


def test_the_page_shows_everything_by_itself(page):
    images = select(page, "img")
    assert [image.get_property("naturalWidth") > 0 for image in images] == [True] * 4
    assert [heading.text for heading in select(page, "h2")] == [
        *("Results", "Paired tests", "Training loss", "Validation JGA", "JGA by schema variant"),
        *("JGA by turn", "JGA by schema variant", "JGA by service", "Errors by kind"),
        *("What was scored", "Wrong turns"),
    ]
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.get_log("browser") == []


def test_dialogue_text_stays_text(page, markup):
    select(page, "summary")[0].click()
    texts = [element.text for element in select(page, ".wrong[open] dd")]
    assert texts[4] == markup
    assert texts[5].startswith("0=") and "<b>győri</b>" in texts[5]
    assert (page.title, select(page, "dd b, dd img, i")) == ("Results", [])


@pytest.mark.parametrize(
    ("filters", "shown"),
    [
        ({}, [True, True, True]),
        ({"system": "=new|<i>_$1$%"}, [False, False, True]),
        ({"service": "Kayaks_1"}, [False, True, False]),
        ({"kind": "missed", "service": "Ferries_1"}, [True, False, False]),
        ({"text": " NONSENSE"}, [False, True, False]),
    ],
)
def test_wrong_turns_can_be_filtered(page, filters, shown):
    for name, value in filters.items():
        field = page.find_element("name", name)
        if name == "text":
            field.send_keys(value + "\n")
        else:
            Select(field).select_by_value(value)
    assert [turn.is_displayed() for turn in select(page, ".wrong")] == shown
    assert select(page, "#shown")[0].text == f"Showing {sum(shown)} of 3."
