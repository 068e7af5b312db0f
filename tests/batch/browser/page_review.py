"""Reviewing a batch in its report: how rows count, why they failed, and their work in git."""

import shlex

from playwright.sync_api import expect

from nursery_agents import Usage
from nursery_agents.batch._report._work import PATCH_BYTES
from tests.batch.browser.locators import chip, names, section
from tests.batch.records import record, with_branches

MARKUP = "</script><img src=x onerror=alert(1)><b>\x1b[8m\u202e"
CHECK = "pytest -k 'slow or fast'"


def pytest_failure(path, message):
    banner = "=" * 29 + " test session starts " + "=" * 30 + "\nplatform linux" * 20
    failure = f"E   {message}\n\n{path}:3: Error\n=== short test summary info ===\nFAILED {path}"
    error = f"check 3 of 3 failed: {banner}\n{failure}\n=== 1 failed in 0.1s ===\n(exit code 1)"
    return record(path, "verify_failed", error=error)


def failed_checks(_):
    return [
        pytest_failure("test_a.py", "assert 1 == 2"),
        pytest_failure("test_b.py", "ModuleNotFoundError: No module named 'six'"),
        pytest_failure("test_c.py", "assert 30 == 4"),
    ]


def stopped_batch(_):
    def child(key, start, reason="finished", **fields):
        error = None if reason == "finished" else "no"
        return record(key, reason, start=start, error=error, **{"cost": 1, "batch": "b", **fields})

    old = child("edited", 0)
    kept = child("conflict", 1)
    parent = child("parent", 2, "run_timeout", cost=3, subagent_usage=Usage(cost=2))
    return [
        *(old, kept, parent),
        child("helper", 3, cost=2, batch=None, parent=parent.id, depth=1),
        child("removed", 4, id="d" * 12),
        child("edited", 5, replaces=old.id),
        child("conflict", 6, "verify_failed", replaces=kept.id, sent_back_by="merge"),
    ]


stopped_batch.launches = {"b": {"rows": 10, "unused": ["d" * 12]}}


def branches(folder):
    texts = {
        "in": "merged\n",
        "it's out": f"{MARKUP}\n++ x\n",
        "huge": ("x" * 999 + "\n") * (PATCH_BYTES // 500),
    }
    shared = {"batch": "my night", "task": {"verify": ("/bin/sh", "-c", CHECK)}}
    files = [(record(key, **shared), text) for key, text in texts.items()]
    return with_branches(folder / "repo", files, merged=[files[0][0].id])


def repository_gone(folder):
    records = branches(folder)
    (folder / "repo").rename(folder / "moved")
    return records


def copy(page, name):
    button = page.get_by_role("button", name=f"Copy the {name} command")
    button.click()
    expect(button).to_have_text("Copied")
    *words, option, store = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert (words[0], option, store.rpartition("/")[2]) == (
        "nursery-agents",
        "--store",
        "my store.db",
    )
    return words[1:]


def test_failed_checks_are_grouped_by_the_end_of_their_output(open_report):
    page = open_report(failed_checks)
    messages = ["assert 1 == 2", "ModuleNotFoundError: No module named 'six'"]
    expect(page.locator("#causes .words")).to_have_text(messages)
    expect(page.locator("#causes .tally")).to_have_text(["3", "2", "1"])
    page.get_by_role("button", name="Answers").click()
    expect(page.locator(".gist").last).to_have_text("verify_failed assert 30 == 4")


def test_the_totals_agree_or_say_why(open_report):
    page = open_report(stopped_batch)
    expect(page.locator("#headline")).to_have_text("2 of 10 tasks completed")
    outcomes = ["2 completed", "1 timed out", "7 never started"]
    expect(page.locator("#outcome-list > span")).to_have_text(outcomes)
    apart = ["superseded 1", "sent back 1", "dropped 1", "subagents 1"]
    chips = ["all 7", "completed 2", "timed out 1", *apart]
    expect(page.locator("#chips button")).to_have_text(chips)
    expect(page.locator("#apart")).to_have_text(
        "Counted apart: 1 superseded result; 1 child sent back that has not taken its row's place; "
        "1 row dropped from the input; 1 subagent."
    )
    expect(page.locator("#list-note")).to_contain_text("Not listed: 7 tasks that never started")
    costs = ["$3.00 on failures", "$3.00 on work counted apart", "includes $2.00 by subagents"]
    expect(page.locator("#totals dd")).to_contain_text(["$8.00", *costs])
    expect(page.locator("#causes .cost")).to_have_text(["$3.00"])
    expect(page.locator("#work")).to_be_hidden()


def test_a_key_leads_to_the_child_that_stands_for_its_row(open_report):
    page = open_report(stopped_batch, "#conflict")
    expect(page.locator(".verdict strong")).to_have_text("completed")
    expect(section(page, "This row's children")).to_contain_text("sent back · from merge")
    section(page, "This row's children").get_by_role("link").click()
    expect(page.locator("dialog .note")).to_contain_text("has not taken the place of")


def test_merged_rows_are_counted_marked_and_filtered(open_report):
    page = open_report(branches)
    counts = ["1 merged into all", "2 completed and not merged"]
    expect(page.locator("#merged > span")).to_have_text(counts)
    chip(page, "not merged 2").click()
    expect(names(page)).to_have_text(["it's out", "huge"])
    chip(page, "merged 1").click()
    expect(page.locator("#rows .icon.merged")).to_have_count(1)
    page.locator("#rows .row").click()
    expect(section(page, "Changes")).to_contain_text("Merged into all.")
    expect(section(page, "About")).to_contain_text(CHECK)


def test_a_diff_is_text_and_says_where_it_is_cut(open_report):
    page = open_report(branches, "#it's out")
    spelt = r"+</script><img src=x onerror=alert(1)><b>\x1b[8m\u202e"
    expect(page.locator(".diff .added")).to_have_text([spelt, "+++ x"])
    expect(page.locator("img, b, .clipped")).to_have_count(0)
    expect(section(page, "Changes")).to_contain_text("Not merged.")
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.locator("#details-body").evaluate("body => body.scrollWidth <= body.clientWidth")
    page.keyboard.press("j")
    expect(page.locator(".clipped")).to_contain_text("cut here. nursery-agents diff huge --batch")


def test_commands_are_copied(open_report):
    page = open_report(branches)
    batch = ["--batch", "my night"]
    assert copy(page, "merge") == ["merge", *batch, "--into", "all", "--verify", CHECK]
    assert copy(page, "clean") == ["clean", *batch]
    page.get_by_role("option", name="it's out").click()
    assert copy(page, "diff") == ["diff", "it's out", *batch]
    assert copy(page, "revise") == ["revise", "it's out", "YOUR FEEDBACK", *batch]


def test_a_row_says_that_its_repository_is_gone(open_report):
    page = open_report(repository_gone, "#in")
    expect(section(page, "Changes")).to_contain_text("is gone, or git cannot open it")
    expect(page.locator(".merge-state")).to_have_count(0)
    expect(page.locator("#merged")).to_have_text("3 that git could not read")
