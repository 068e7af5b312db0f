"""Moving about in a report: its address, Back, the mouse and the search."""

import pytest
from playwright.sync_api import expect

from tests.batch.browser.locators import chip, names, section
from tests.batch.records import call, record

COMMAND = f"pytest {'tests/test_something.py ' * 20}\n  --deselect zebra_case"
FOLDER = "packages/customer-portal/src/components/account/settings/" * 3
CHECK = {"verify": ("/bin/sh", "-c", "pytest -k 'slow or fast'")}
# This is true if the last characters of an element's text are inside the element's box.
SHOWS_END = """(element, count) => {
  const text = element.firstChild.firstChild;
  const range = new Range();
  range.setStart(text, text.length - count);
  range.setEnd(text, text.length);
  const [end, box] = [range, element].map((each) => each.getBoundingClientRect());
  return end.left >= box.left && end.right <= box.right + 1 && box.right <= innerWidth;
}"""


def forty_tasks(_):
    for n in range(40):
        reason, error = ("idle_timeout", "silent") if n % 10 == 9 else ("finished", None)
        log = call(n + 1, n + 2, COMMAND, output="7 passed, 1 quagga") if n == 17 else []
        life = {"start": n, "end": n + 10, "cost": n, "log": log, "task": CHECK}
        yield record(f"task-{n}", reason, error=error, batch="b", **life)


def long_paths(_):
    retried = [("queued", 0), ("running", 0), ("queued", 2), ("running", 3)]
    return [
        record(f"{FOLDER}a.tsx", moves=retried, end=640),
        record(None, start=1, row_name=f"{FOLDER}b? 100%.tsx"),
    ]


def two_harnesses(_):
    return [record(f"task-{n}", harness=name) for n, name in enumerate(["pi", "claude", "claude"])]


def test_each_harness_of_a_mixed_batch_has_a_filter(open_report):
    page = open_report(two_harnesses)
    chip(page, "on claude 2").click()
    expect(names(page)).to_have_text(["task-1", "task-2"])
    page.reload()
    expect(chip(page, "on claude 2")).to_have_attribute("aria-pressed", "true")
    expect(chip(page, "on pi 1")).to_be_visible()


def test_back_closes_a_task_and_keeps_the_filter(open_report):
    page = open_report(forty_tasks)
    chip(page, "timed out 4").click()
    page.get_by_role("option", name="task-19").click()
    page.keyboard.press("j")
    expect(page.get_by_role("dialog", name="task-29")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(names(page)).to_have_count(4)
    expect(page.locator("#selected")).to_contain_text("task-29")
    page.go_forward()
    expect(page.get_by_role("dialog", name="task-29")).to_be_visible()


def test_closed_tasks_leave_no_steps_in_the_history(open_report):
    page = open_report(forty_tasks)
    for name in ("task-1,", "task-2,"):
        page.get_by_role("option", name=name).click()
        page.get_by_role("button", name="Close").dblclick()
        expect(page.get_by_role("dialog")).to_be_hidden()
    assert "#" not in page.url
    page.go_back()
    assert page.url == "about:blank"


def test_a_reload_keeps_the_whole_view(open_report):
    page = open_report(forty_tasks)
    page.get_by_role("button", name="idle_timeout").click()
    page.get_by_role("searchbox").fill('"task-" 9')
    page.get_by_label("Order").select_option("cost")
    page.get_by_label("Time axis").select_option("whole")
    page.get_by_role("button", name="Answers").click()
    page.get_by_role("option", name="task-29").click()
    page.reload()
    expect(page.get_by_role("dialog", name="task-29")).to_be_visible()
    page.keyboard.press("Escape")
    expect(names(page)).to_have_text(["task-39", "task-29", "task-19", "task-9"])
    expect(page.locator("#chips .group")).to_contain_text("idle_timeout")
    expect(page.get_by_role("searchbox")).to_have_value('"task-" 9')
    expect(page.locator(".gist")).to_have_count(4)
    expect(page.locator("#zoom")).to_have_value("whole")


def test_an_address_names_a_task_or_says_that_there_is_none(open_report):
    page = open_report(forty_tasks, "#task-17")
    expect(page.get_by_role("dialog", name="task-17")).to_be_visible()
    open_report(forty_tasks, "#task-71%?filter=toString&order=x&column=x&axis=x")
    expect(page.get_by_role("alert")).to_have_text("No such task in this report: task-71%")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.get_by_role("status")).to_have_text("40 of 40")
    page.get_by_role("option", name="task-17").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("x", [60, 1000], ids=["over the backdrop", "over the dialog"])
def test_a_double_click_opens_a_task(open_report, x):
    page = open_report(forty_tasks)
    page.get_by_role("option", name="task-3,").dblclick(position={"x": x, "y": 10})
    page.keyboard.press("j")
    expect(page.get_by_role("dialog", name="task-4")).to_be_visible()
    page.mouse.click(20, 20)
    expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.parametrize("size", [(1280, 600), (360, 640)])
def test_the_end_of_a_long_command_is_found_and_in_view(open_report, size):
    page = open_report(forty_tasks)
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.keyboard.type("/zebra_case")
    expect(names(page)).to_have_text(["task-17"])
    expect(page.get_by_role("listbox").get_by_role("option")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("searchbox")).to_be_in_viewport(ratio=1)
    page.get_by_role("searchbox").fill("quagga")
    expect(page.locator(".matches")).to_have_text("Tool's output: 7 passed, 1 quagga")
    page.get_by_role("option", name="task-17").click()
    steps = section(page, "Tool calls")
    assert steps.locator("code").inner_text() == f"bash: {COMMAND}"
    expect(steps.locator("pre")).to_have_text("7 passed, 1 quagga")


def test_a_search_says_what_the_filter_hides(open_report):
    page = open_report(forty_tasks)
    chip(page, "timed out 4").click()
    page.get_by_role("searchbox").fill("zebra")
    expect(page.locator("#hidden-matches")).to_contain_text("“timed out” hides 1 match.")
    expect(page.locator("#no-rows")).to_be_hidden()
    page.get_by_role("button", name="Remove the filter").click()
    expect(names(page)).to_have_text(["task-17"])
    expect(page.locator("#hidden-matches")).to_be_hidden()


def test_a_search_shows_why_each_row_matched(open_report):
    page = open_report(forty_tasks)
    page.get_by_role("searchbox").fill("PYTEST task-1")
    first = page.get_by_role("option", name="task-1,").locator(".matches > span")
    expect(first).to_have_text(["Verify: pytest -k 'slow or fast'", "Name: task-1"])
    expect(first.locator("mark")).to_have_text(["pytest", "task-1"])
    expect(page.get_by_role("option", name="task-17")).to_contain_text("Tool call: bash: pytest")
    page.get_by_role("searchbox").fill("( [ \\ *")
    expect(page.locator("#no-rows")).to_be_visible()


@pytest.mark.parametrize("width", [1280, 340])
def test_a_long_path_keeps_its_file_name(open_report, width):
    page = open_report(long_paths)
    page.set_viewport_size({"width": width, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    expect(names(page)).to_contain_text(["/a.tsx", "/b? 100%.tsx"])
    assert page.evaluate(f"() => ({SHOWS_END})(document.querySelector('#rows .name > span'), 14)")
    open_report(long_paths, f"#{FOLDER}b%3F%20100%25.tsx")
    expect(page.locator("#details-title")).to_contain_text("b? 100%.tsx")
    assert page.locator("#details-title > span").evaluate(SHOWS_END, 12)
