"""The report in Chromium. `make test-browser` runs these files, which `make test` does not find."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import trio

from nursery_agents.batch import write_report
from tests.batch.records import write_store


@pytest.fixture(autouse=True)
def temp_root():
    """Replace the suite's fixture, which would take the shared browser for a leaked process."""


@pytest.fixture(scope="session")
def address_of(tmp_path_factory):
    """Return the address of a report, given a function that makes its records in a folder.

    The function's attribute `launches`, if it has one, goes into the store too.
    """

    @cache
    def write(make_records):
        folder = tmp_path_factory.mktemp(make_records.__name__)
        launches = getattr(make_records, "launches", None)
        store = write_store(folder / "my store.db", make_records(folder), launches)
        with ThreadPoolExecutor() as pool:  # Playwright has an event loop in this thread.
            pool.submit(trio.run, write_report, store, folder / "report.html").result()
        return (folder / "report.html").as_uri()

    return write


@pytest.fixture(scope="session")
def window():
    # `make test` imports this file too, and does not install Playwright.
    from playwright.sync_api import expect

    from tests.batch.chromium import open_chromium

    expect.set_options(timeout=30_000)  # Only a failure waits that long.
    with open_chromium() as browser:
        yield browser.new_context(
            timezone_id="UTC",
            viewport={"width": 1280, "height": 900},
            permissions=["clipboard-read", "clipboard-write"],
        )


@pytest.fixture
def open_report(window, address_of):
    """Fail the test on an error, a breach of the page's policy, or a request for anything else."""
    page = window.new_page()
    trouble = []
    requests = set()
    opened = set()
    page.on("pageerror", trouble.append)
    page.on("console", trouble.append)
    page.on("request", lambda request: requests.add(request.url))

    def go(make_records, fragment=""):
        opened.add(address_of(make_records))
        page.goto(address_of(make_records) + fragment)
        return page

    yield go
    page.close()
    assert trouble == []
    assert requests <= opened
