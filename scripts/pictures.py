"""Draws the README's two pictures into docs/pictures/. It needs chromium and chromedriver.

The plot's figures are read from their table in docs/results.md.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

ROOT = Path(__file__).parents[1]
OUT = ROOT / "docs" / "pictures"
_HEADING = "## Accuracy against training time"
_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")

sys.path.append(str(ROOT / "scripts" / "serving"))
from harness import serving  # noqa: E402


def _table() -> list[list[str]]:
    section = (ROOT / "docs" / "results.md").read_text().partition(_HEADING)[2].partition("\n#")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip(" `") for cell in row] for row in rows[2:]]


def plot() -> None:
    """Joins the rows of each kind of tracker into a line."""
    rows, figure = _table(), Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for kind in dict.fromkeys(row[0] for row in rows):
        own = [(row[1], float(row[2]), float(row[3].split()[0])) for row in rows if row[0] == kind]
        axes.plot(*list(zip(*own, strict=True))[1:], marker="o", label=kind)
        for name, *point in own:
            axes.annotate(name, point, (20, -14), textcoords="offset points", ha="center", size=8)
    axes.set(xlabel="Minutes of one CPU core", ylabel="Joint goal accuracy on SGD's test split, %")
    axes.set(xlim=(0, 1.12 * axes.get_xlim()[1]), ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", ncols=2)
    figure.savefig(OUT / "accuracy.png", dpi=110)


def page() -> None:
    """Photographs the page of `d3st serve` as it first opens."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or sys.exit("Install chromium.")
    driver = webdriver.ChromeService(
        shutil.which("chromedriver") or sys.exit("Install its driver.")
    )
    tools = json.loads((ROOT / "examples" / "tools.json").read_text())
    with tempfile.TemporaryDirectory() as profile, serving("pointer-small", tools) as server:
        flags = ["--headless", "--no-sandbox", "--no-first-run", f"--user-data-dir={profile}"]
        for flag in (*flags, *(f"--disable-{name}" for name in _QUIET)):
            options.add_argument(flag)
        with webdriver.Chrome(options, driver) as browser:
            size = {"width": 1200, "height": 700, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            browser.get(server.url)
            WebDriverWait(browser, 60).until(lambda b: b.find_elements("css selector", "mark"))
            browser.save_screenshot(OUT / "page.png")


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    plot()
    page()
