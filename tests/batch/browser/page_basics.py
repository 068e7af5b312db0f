"""The parts of the report's page: the summary, the charts, the list and the details."""

import re

import attrs
import pytest
from playwright.sync_api import expect

from nursery_agents import Attempt, Changes, StopReason, Usage
from nursery_agents.batch._report._child import TEXT_CHARS
from tests.batch.browser.locators import names, section
from tests.batch.records import EPOCH, call, record, reply

HOSTILE = "</script><!--<img src=x onerror=alert(1)><b>&amp; \0 \ud800 \u202e\x1b[31m😀"
SPELT = r"</script><!--<img src=x onerror=alert(1)><b>&amp; \x00 \ud800 \u202e😀"
RESUME = 5 * 3600


def attempt(reason, error, start, end):
    times = {"started_at": EPOCH + start, "ended_at": EPOCH + end}
    return Attempt(stop_reason=StopReason(reason), error=error, model="m", usage=Usage(), **times)


def resumed_batch(_):
    attempts = [attempt("host_lost", "its host crashed", 0, 20), attempt("finished", None, 30, 100)]
    records = [
        record(
            "retried",
            moves=[("queued", 0), ("running", 0), ("queued", 20), ("running", 30)],
            end=100,
            prompt="Port the parser",
            output='{"verdict":"Zebra crossing"}',
            cost=1,
            log=[*call(40, 60, "make test", error="2 failed"), reply(70, 1)],
            task={"output_schema": {}},
            result={"attempts": attempts, "changes": Changes(base="abc", branch="port", files=1)},
        ),
        record("limited-1", "model_error", start=1, error="429: slow down, req_1"),
        record("limited-2", "model_error", start=2, error="429: slow down, req_2"),
        record("broken", "model_error", start=3, error="500: broken"),
        record("killed", None, start=4, end=50, cost=2, id="00000000dead"),
        record("huge", start=5, prompt="w" * 500, output="a" * (TEXT_CHARS + 1234)),
        record("killed", start=RESUME, end=RESUME + 100, cost=4, replaces="00000000dead"),
    ]
    return [attrs.evolve(each, status=attrs.evolve(each.status, batch="b")) for each in records]


def large_batch(_):
    for n in range(5000):
        reason, error = ("idle_timeout", "silent") if n % 100 == 99 else ("finished", None)
        life = {"start": n, "end": n + 50, "log": call(n + 5, n + 20)}
        yield record(f"task-{n}", reason, output=f"answer {n}.", error=error, **life)


def hostile(_):
    fields = dict.fromkeys(["prompt", "output", "error", "batch"], HOSTILE)
    return [record(HOSTILE, "model_error", log=call(1, 2, HOSTILE, error=HOSTILE), **fields)]


def never_started(_):
    prompt = "Review this file with great care: {}"
    moves = {"moves": [("queued", 0)], "end": 0, "error": "cancelled by user"}
    return [record(None, "cancelled", prompt=prompt.format(f), **moves) for f in ("a.py", "ab.py")]


def tree(_):
    root = {"id": "a" * 12, "batch": "b"}
    middle = {"id": "b" * 12, "parent": "a" * 12, "depth": 1}
    return [
        record("root", cost=7, subagent_usage=Usage(cost=6), **root),
        record("other", start=1, cost=5, batch="b"),
        record("middle", start=2, cost=6, subagent_usage=Usage(cost=4), **middle),
        record("leaf", start=3, cost=4, parent="b" * 12, depth=2),
    ]


def test_the_summary_leads_from_a_cause_to_a_child(open_report):
    page = open_report(resumed_batch)
    expect(page.locator("#headline")).to_have_text("3 of 6 tasks completed")
    expect(page.locator("#totals .value")).to_have_text(["$7.00", "3 min 20 s", "6"])
    expect(page.locator("#causes .tally")).to_have_text(["3", "2", "1"])
    page.get_by_role("button", name="429: slow down").click()
    expect(names(page)).to_have_text(["limited-1", "limited-2"])
    page.get_by_role("option", name="limited-2").click()
    expect(section(page, "Error")).to_contain_text("429: slow down, req_2")
    page.get_by_role("button", name="Close").click()
    page.locator("#chips .group").click()
    expect(names(page)).to_have_count(7)
    page.get_by_role("button", name="500: broken").click()
    expect(page.get_by_role("dialog", name="broken")).to_be_visible()


def test_the_keyboard_alone_reaches_all_of_a_child(open_report):
    page = open_report(resumed_batch)
    for key in ["/", "Enter", "End", "Home", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#details-body")).to_be_focused()
    assert section(page, "Answer").locator("pre").inner_text() == (
        '{\n  "verdict": "Zebra crossing"\n}'
    )
    expect(section(page, "Prompt")).to_contain_text("Port the parser")
    expect(section(page, "Changes")).to_contain_text("port")
    expect(section(page, "Attempts")).to_contain_text("its host crashed")
    expect(section(page, "Tool calls")).to_contain_text("bash: make test failed2 failed")
    page.keyboard.press("j")
    expect(page.get_by_role("dialog", name="limited-1")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("listbox")).to_be_focused()
    expect(page.locator("#selected")).to_contain_text("limited-1")


def test_search_filters_order_and_answers(open_report):
    page = open_report(resumed_batch)
    page.get_by_label("Order").select_option("cost")
    expect(page.locator("#rows .cost").first).to_have_text("$4.00")
    page.get_by_role("searchbox").fill('ZEBRA "make test"')
    expect(names(page)).to_have_text(["retried"])
    page.get_by_role("button", name="Answers").click()
    expect(page.locator(".gist")).to_contain_text("Zebra crossing")
    page.get_by_role("button", name="failed 3").click()
    expect(page.get_by_role("status")).to_have_text("0 of 7")
    page.get_by_role("searchbox").fill("nowhere")
    page.get_by_role("button", name="Show all").click()
    expect(names(page)).to_have_count(7)


def test_hours_between_runs_take_little_room(open_report):
    page = open_report(resumed_batch)
    expect(page.locator("#charts")).to_contain_text("4 h 58 min pause")
    room = page.locator("#axis").bounding_box()["width"]
    bars = page.locator("#rows path.running")
    first, resumed = bars.first.bounding_box(), bars.last.bounding_box()
    assert min(first["width"], resumed["width"]) > 0.45 * room
    assert resumed["x"] > first["x"] + first["width"]
    tool = page.locator("#rows path.tool").bounding_box()
    assert tool["x"] - first["x"] == pytest.approx(0.4 * first["width"], abs=1)
    page.get_by_label("Time axis").select_option("aligned")
    assert bars.last.bounding_box()["x"] == bars.first.bounding_box()["x"]


def test_a_moment_in_the_charts_lists_the_children_at_work(open_report):
    page = open_report(resumed_batch)
    page.get_by_role("slider").press("End")
    expect(page.locator("#readout")).to_contain_text("$7.00 spent")
    page.get_by_role("slider").click(position={"x": 200, "y": 50})
    expect(page.locator("#readout")).to_contain_text("2 at work")
    expect(names(page)).to_have_text(["retried", "killed"])


def test_an_address_names_a_child_which_links_to_its_replacement(open_report):
    page = open_report(resumed_batch, "#00000000dead")
    expect(page.locator(".verdict strong")).to_have_text("orphaned")
    page.get_by_role("dialog").get_by_role("link").first.click()
    expect(page.locator(".verdict strong")).to_have_text("completed")
    page.go_back()
    expect(page.locator(".verdict strong")).to_have_text("orphaned")


def test_a_narrow_dark_window_with_a_huge_answer(open_report):
    page = open_report(resumed_batch)
    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 340, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("option", name="huge").click()
    expect(page.locator(".clipped")).to_contain_text("20,000 characters, with 1,234 more")
    assert page.locator("#details-body").evaluate("body => body.scrollWidth <= body.clientWidth")


def test_text_stays_text(open_report):
    page = open_report(hostile)
    expect(names(page)).to_have_text([SPELT])
    page.get_by_role("button", name="Answers").click()
    page.get_by_role("option", name="model_error").click()
    expect(page.locator("dialog pre")).to_have_text([SPELT] * 4)
    expect(page.locator("img, b")).to_have_count(0)


def test_children_with_no_key_and_no_time_at_all(open_report):
    page = open_report(never_started)
    expect(names(page)).to_have_text(["…a.py", "…ab.py"])
    for zoom in ("whole", "aligned"):
        page.get_by_label("Time axis").select_option(zoom)
    page.get_by_role("option", name="ab.py").click()
    markup = page.locator("main").inner_html() + page.locator("dialog").inner_html()
    assert re.findall("NaN|Infinity|undefined|null", markup) == []


def test_five_thousand_children(open_report):
    page = open_report(large_batch)
    expect(page.locator("#headline")).to_have_text("4,950 of 5,000 tasks completed")
    page.get_by_role("listbox").press("End")
    expect(page.get_by_role("option", name="task-4999")).to_be_in_viewport()
    assert page.locator("*").count() < 2000
    assert page.locator("#rows path.tool").last.bounding_box()["width"] > 20
    page.get_by_role("listbox").evaluate("list => list.scrollTop = list.scrollHeight / 2")
    expect(names(page).first).to_have_text("task-2500")
    page.get_by_role("button", name="idle_timeout").click()
    expect(page.get_by_role("status")).to_have_text("50 of 5,000")
    page.get_by_role("button", name="all 5,000").click()
    page.get_by_role("searchbox").fill('"answer 3141."')
    page.get_by_role("option", name="task-3141").click()
    expect(section(page, "Answer")).to_contain_text("answer 3141.")


def test_subagents_stand_under_their_parent_and_count_once(open_report):
    page = open_report(tree)
    expect(page.locator("#headline")).to_contain_text("2 tasks")
    expect(page.locator("#totals .value").first).to_have_text("$12.00")
    expect(names(page)).to_have_text(["root", "middle", "leaf", "other"])
    expect(page.locator("#rows .branch")).to_have_count(2)
    page.get_by_role("option", name="root").click()
    expect(page.locator("dialog")).to_contain_text("$7.00 with its subagents")
    section(page, "Subagents").get_by_role("link", name="middle").click()
    expect(section(page, "Subagents")).to_contain_text("leaf")
    page.keyboard.press("Escape")
