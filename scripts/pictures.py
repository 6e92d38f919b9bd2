"""Draws the manual's pictures into docs/pictures/. The last needs chromium and chromedriver.

The plots' figures are read from their tables in docs/results.md.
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
_CURVES = ("SGD JGA, %", "SGD-X JGA, %", "Schema sensitivity, lower being better")
_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")

sys.path.append(str(ROOT / "scripts" / "serving"))
from harness import serving  # noqa: E402


def _table(heading: str) -> list[list[str]]:
    section = (ROOT / "docs" / "results.md").read_text().partition(heading)[2].partition("\n#")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip(" `") for cell in row] for row in rows[2:]]


def plot() -> None:
    """Joins the rows of each kind of tracker into a line."""
    rows = _table("## Accuracy against training time")
    figure = Figure(figsize=(7, 3.6), layout="constrained")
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


def curves() -> None:
    """Plots each figure against the examples seen, with a line for each model."""
    rows, figure = _table("### The curves"), Figure(figsize=(9, 3), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(_CURVES))):
        for model in dict.fromkeys(row[0] for row in rows):
            own = [row for row in rows if row[0] == model]
            thousands = [int(row[1].replace(",", "")) / 1000 for row in own]
            axes.plot(thousands, [float(row[2 + column]) for row in own], marker="o", label=model)
        axes.set_title(_CURVES[column], size=10)
        axes.set(xlabel="Thousands of examples", xlim=(0, None))
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(OUT / "ksts.png", dpi=110)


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
    curves()
    page()
