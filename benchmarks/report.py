"""Measures a report's page: `python -m benchmarks.report [CHILDREN]`, after `make test-browser`.

With `--screenshot` it makes docs/report.png instead. The children are those of `night.py`. Each
action in the page is timed from its event until the next frame has been drawn. Each figure is the
median of the rounds. The row `report` of `make bench` measures the command.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.night import night
from tests.batch.chromium import open_chromium
from tests.batch.records import with_branches, write_store

ROUNDS = 5
WINDOW = {"viewport": {"width": 1280, "height": 900}, "timezone_id": "UTC"}
SCREENSHOT = Path(__file__).parent.parent / "docs/report.png"
# A task that is queued in a frame's callback runs once that frame is drawn.
DRAWN = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
TYPE = "search.value = '{}'; search.dispatchEvent(new Event('input'))"
ACTIONS = {
    "for the first search": TYPE.format("billing"),
    "for a later search": TYPE.format("mypy never"),
    "to jump to the middle": "rows.scrollTop = rows.scrollHeight / 2",
    "to order by cost": "order.value = 'cost'; order.dispatchEvent(new Event('change'))",
    "to list a cause's children": "document.querySelector('.cause button').click()",
    "to open a child": "document.querySelector('#rows .row').click()",
}


def write_night(store, count, at_once):
    """Write a night's store, and a repository in which most completed tasks are merged."""
    records = list(night(count, at_once))
    completed = [each.id for each in records if each.status.state == "completed"]
    merged = set(completed[: len(completed) * 9 // 10])
    files = [(each, "def total(prices: list[int]) -> int: ...\n" * 40) for each in records]
    store.parent.mkdir(exist_ok=True)
    return write_store(store, with_branches(store.with_name("repo"), files, merged, "typed"))


def write_page(store):
    file = store.with_suffix(".html")
    argv = [sys.executable, "-m", "nursery_agents", "report", "--store", store, "--output", file]
    subprocess.run(argv, stderr=subprocess.DEVNULL, check=True)
    return file


def measure(browser, file):
    figures = {"MB of page": file.stat().st_size / 1e6}
    page = browser.new_page(**WINDOW)
    page.goto(file.as_uri())
    figures["ms to load it"] = page.evaluate(f"async () => {{ {DRAWN}; return performance.now() }}")
    page.locator("#rows").scroll_into_view_if_needed()
    for name, action in ACTIONS.items():
        timed = f"const began = performance.now(); {action}; {DRAWN}"
        figures[f"ms {name}"] = page.evaluate(
            f"async () => {{ {timed}; return performance.now() - began }}"
        )
    page.close()
    return figures


def take_screenshot(browser, store):
    page = browser.new_page(**WINDOW)
    page.goto(write_page(store).as_uri())
    page.set_viewport_size({"width": 1200, "height": 500})  # The list then has 10 rows.
    page.evaluate(f"async () => {{ {DRAWN}; {DRAWN} }}")
    above_footer = {
        "x": 0,
        "y": 0,
        "width": 1200,
        "height": page.locator("footer").bounding_box()["y"],
    }
    page.screenshot(path=SCREENSHOT, full_page=True, clip=above_footer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, open_chromium() as browser:
        os.environ["XDG_STATE_HOME"] = folder  # The page's commands then need no --store.
        store = Path(folder, "nursery-agents", "store.db")
        if sys.argv[1:] == ["--screenshot"]:
            take_screenshot(browser, write_night(store, 240, at_once=8))
        else:
            write_night(store, int(sys.argv[1]) if sys.argv[1:] else 5000, at_once=48)
            file = write_page(store)
            rounds = [measure(browser, file) for _ in range(ROUNDS)]
            for name in rounds[0]:
                print(f"{statistics.median(each[name] for each in rounds):10.1f}  {name}")
