"""The report's data, its file and its command. `browser/` tests the page's scripts."""

import errno
import json
import os
import re
import sqlite3
import stat
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import attrs
import pytest
import trio

from nursery_agents import Attempt, Changes, StopReason, Task, Usage, events, open_supervisor
from nursery_agents.batch import _report, render_report, write_report
from nursery_agents.batch._report._child import TEXT_CHARS
from nursery_agents.cli.app import dispatch
from nursery_agents.cli.terminal import Terminal
from nursery_agents.store import Store, StoreError
from nursery_agents.testing import Call, HttpError, ScriptedRunner
from tests.batch.records import EPOCH, call, data_of, event, record, reply, write_store
from tests.support import HANG, until_stored

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)> {{ 7 * 7 }} \0 \ud800 \u2028 é"


async def report_on(*records, **options):
    return data_of(
        (await render_report(write_store(Path("s.db").absolute(), records), **options)).html
    )


@pytest.fixture
def store(tmp_path):
    """A store with three batches, of which `beta` queued a child last, and a child in no batch."""
    batches = ["beta", "alpha", "alpha-2", "beta", None]
    records = [record(start=n, batch=batch) for n, batch in enumerate(batches)]
    return write_store(tmp_path / "store.db", records)


@pytest.fixture
def command(capfd):
    def run(*arguments):
        code = dispatch(["report", *map(str, arguments)], Terminal(None, sys.stdout, sys.stderr))
        return code, *capfd.readouterr()

    return run


async def test_a_running_supervisors_children_are_reported():
    script = {
        "Build": [Call("bash", {"command": "make"}, output="no rule", is_error=True), "Built."],
        "Refuse": HttpError(400, "bad request"),
        "Hang": HANG,
    }
    async with open_supervisor(runner=ScriptedRunner(script), store=Store()) as supervisor:
        await supervisor.run(Task("Build", key="build"))
        await supervisor.run("Refuse")
        async with supervisor.spawn("Hang") as child:
            await until_stored(Store(), child.id, "running")
            report = await render_report(Store())
    assert (report.batch, report.tasks, report.completed) == (None, 3, 1)
    data = data_of(report.html)
    built, refused, hanging = data["children"]
    assert (built["label"], built["prompt"], built["answer"]) == (
        "build",
        ["Build", 0],
        ["Built.", 0],
    )
    assert [step[2:] for step in built["steps"]] == [["tool", "bash: make", "failed", "no rule"]]
    assert "bad request" in refused["error"][0]
    assert (hanging["outcome"], hanging["prompt"][0]) == ("live", "Hang")
    assert hanging["phases"][-1][1] == pytest.approx(data["written_at"] - data["origin"], abs=0.001)
    figures = data["figures"]
    assert [cause["reason"] for cause in figures["causes"]] == ["model_error"]
    assert figures["at_work"][-1][1] == 1
    assert figures["spend"][-1][1] == pytest.approx(supervisor.usage.cost)


async def test_the_report_tells_the_kinds_of_a_providers_errors_apart():
    script = {"long": HttpError(400, "prompt is too long"), "key": HttpError(401)}
    async with open_supervisor(runner=ScriptedRunner(script), store=Store()) as supervisor:
        for prompt in script:
            await supervisor.run(prompt)
    data = data_of((await render_report(Store())).html)
    reasons = ["model_error: context_overflow", "model_error: auth"]
    assert [child["reason"] for child in data["children"]] == reasons
    assert [cause["reason"] for cause in data["figures"]["causes"]] == reasons


@pytest.mark.parametrize(
    ("options", "batch", "tasks"),
    [
        ({}, "beta", 2),
        ({"batch": "alpha"}, "alpha", 1),
        ({"batch": "alpha-"}, "alpha-2", 1),
        ({"all": True}, None, 5),
    ],
)
async def test_the_options_choose_the_children(store, options, batch, tasks):
    report = await render_report(store, **options)
    assert (report.batch, report.tasks) == (batch, tasks)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"batch": "al"}, StoreError, "ambiguous: it fits the batches 'alpha-2', 'alpha'"),
        ({"batch": "x"}, StoreError, "no batch 'x' .* has 'beta', 'alpha-2', 'alpha'$"),
        ({"batch": ""}, ValueError, "is empty"),
        ({"batch": "beta", "all": True}, ValueError, "not both"),
    ],
)
async def test_a_wrong_choice_writes_nothing(store, options, kind, message):
    with pytest.raises(kind, match=message):
        await write_report(store, "out.html", **options)
    assert not Path("out.html").exists()


async def test_superseded_children_cost_money_but_are_no_tasks_or_failures():
    first = record("a", "budget_exceeded", error="used up", cost=1, batch="b")
    second = record("a", None, start=7200, end=7210, cost=2, replaces=first.id, batch="b")
    third = record("a", start=7211, end=7220, cost=4, replaces=second.id, batch="b")
    data = await report_on(first, second, third, record("b", replaces="pruned", batch="b"))
    figures = data["figures"]
    assert (figures["tasks"], figures["outcomes"]) == (2, {"completed": 2})
    assert figures["causes"] == []
    assert figures["spend"][-1] == [7220, 7]
    assert figures["periods"] == [[0, 10], [7200, 7220]]
    assert (data["children"][0]["role"], data["children"][0]["row"]) == ("superseded", third.id)


@pytest.mark.parametrize("options", [{}, {"all": True}])
async def test_each_row_counts_once_and_so_does_a_row_that_never_started(tmp_path, options):
    def row(key, *later):
        first = record(key, batch="b")
        return [first, *(record(key, replaces=first.id, batch="b", **each) for each in later)]

    failure = {"reason": "verify_failed", "error": "no"}
    rows = [
        *row("revised", {"sent_back_by": "revise", **failure}),
        *row("unresolved", {"sent_back_by": "merge", **failure}),
        *row("changed back", {}),
        *row("dropped"),
    ]
    launch = {"rows": 10, "unused": [rows[5].id, rows[6].id]}
    report = await render_report(write_store(tmp_path / "s.db", rows, {"b": launch}), **options)
    data = data_of(report.html)
    roles = ["superseded", "task", "task", "sent_back", "task", "superseded", "dropped"]
    assert [child["role"] for child in data["children"]] == roles
    assert data["figures"]["outcomes"] == {"completed": 2, "failed": 1, "not_started": 7}
    assert (report.completed, report.tasks) == (2, 10)


async def test_a_batch_with_no_child_has_no_report(tmp_path):
    store = write_store(tmp_path / "s.db", [record()], {"b": {"rows": 3}})
    with pytest.raises(StoreError, match="the batch 'b' has no children"):
        await render_report(store, batch="b")


async def test_a_damaged_failure_leaves_the_rows_grouped(tmp_path):
    first = record("a", "model_error", error="no", batch="b")
    store = write_store(tmp_path / "s.db", [first, record("a", replaces=first.id, batch="b")])
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("UPDATE results SET result = '{}' WHERE child = ?", [first.id])
    report = await render_report(store)
    assert (report.completed, report.tasks) == (1, 1)


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (
            "== test session starts ==\nE   assert 1 == 2\nE    +  where\n= 1 failed =",
            "assert 1 == 2",
        ),
        (
            "F\n-----\nKeyError: 'a'\n\n-----\nRan 3 tests in 1s\n\nFAILED (errors=1)",
            "KeyError: 'a'",
        ),
        ("a.py:1: \x1b[31merror:\x1b[0m Bad\nFound 1 error in 1 file", "a.py:1: error: Bad"),
        ("cc a.c\na.c:1: error: no x\n 1 | x\nmake: *** [all] Error 1", "a.c:1: error: no x"),
        ("banner\n" * 5000 + "the files differ", "the files differ"),
        ("1 failed", "1 failed (exit code 1)"),
    ],
    ids=["pytest", "unittest", "mypy", "make", "long", "only a tally"],
)
async def test_a_failed_check_is_known_by_a_line_near_its_end(output, line):
    error = f"check 3 of 3 failed: {output}\n(exit code 1)"
    data = await report_on(record("k", "verify_failed", error=error))
    assert data["figures"]["causes"][0]["messages"][0]["example"] == line


async def test_a_check_is_shown_as_it_would_be_typed():
    checks = [("/bin/sh", "-c", "pytest -k 'a or b'"), ("pytest", "-k", "a or b")]
    data = await report_on(*(record(task={"verify": check}) for check in checks))
    assert [child["facts"]["Verify"] for child in data["children"]] == ["pytest -k 'a or b'"] * 2


async def test_failures_are_grouped_by_reason_and_by_what_their_errors_share():
    failures = [
        ("verify_failed", "src/a.py:3: 2 tests failed"),
        ("verify_failed", "lib/b.py:14: 11 tests failed"),
        ("model_error", "500: try again, req_9f"),
        ("model_error", "429: try again, req_1a"),
        ("model_error", "429: try again, req_b2"),
        ("nonzero_exit", "Pi exited with code 1"),
        ("nonzero_exit", "Pi exited with code 137"),
        (None, None),
    ]
    data = await report_on(*(record("k", reason, error=error) for reason, error in failures))
    causes = data["figures"]["causes"]
    assert [(c["reason"], [len(m["children"]) for m in c["messages"]]) for c in causes] == [
        ("model_error", [2, 1]),
        ("verify_failed", [2]),
        ("nonzero_exit", [1, 1]),
        ("orphaned", [1]),
    ]
    assert causes[0]["messages"][0]["example"] == "429: try again, req_1a"


async def test_each_moment_of_a_retried_child_counts_once():
    moves = [("queued", 0), ("starting", 5), ("running", 7), ("queued", 30)]
    moves += [("starting", 40), ("running", 41), ("settling", 60)]
    log = [
        *call(10, 20, "make"),
        *call(15, 22, "a.py", name="read"),
        *call(25, None, "hang", call_id="again"),
        event(events.Retrying, 42, attempt=1, delay=4, error="429"),
        *call(50, 51, "ls", call_id="again"),
        event(events.Checked, 62, passed=False, seconds=6, preview="1 failed"),
    ]
    data = await report_on(record(moves=moves, end=63, log=log))
    assert data["children"][0]["steps"] == [
        [10, 20, "tool", "bash: make", "ok", "fine"],
        [15, 22, "tool", "read: a.py", "ok", ""],
        [25, 30, "tool", "bash: hang", "unfinished", ""],
        [42, 46, "backoff", "retry after 429", "ok", ""],
        [50, 51, "tool", "bash: ls", "ok", "fine"],
        [56, 62, "check", "verify", "failed", "1 failed"],
    ]
    figures = data["figures"]
    uses = {tool or kind: seconds for kind, tool, seconds in figures["uses"]}
    steps = {"bash": 16, "read": 2, "backoff": 4, "check": 6}
    assert uses == {**steps, "starting": 3, "running": 16, "settling": 1}
    assert figures["at_work"] == [[5, 1], [30, 0], [40, 1], [63, 0]]
    assert figures["queued"] == [[0, 1], [5, 0], [30, 1], [40, 0]]


async def test_a_handover_is_no_peak_and_an_orphan_ends_with_its_last_event():
    data = await report_on(record(end=10), record("orphan", None, start=10, end=25))
    assert data["figures"]["at_work"] == [[0, 1], [25, 0]]
    assert data["children"][1]["prompt"] == ["Do it", 0]


async def test_spend_reaches_the_true_total_when_the_log_has_dropped_events():
    log = [
        event(events.Missed, 99, counts={"message_ended": 7}),
        call(30, 40)[1],
        reply(50, 1),
        event(events.Compacted, 60, usage=Usage(cost=2)),
    ]
    data = await report_on(record(end=100, cost=10, log=log))
    assert data["figures"]["spend"] == [[40, 7], [50, 8], [60, 10]]
    assert data["figures"]["uses"] == [["running", "", 60], ["lost", "", 40]]


async def test_a_delta_tells_where_a_log_that_has_dropped_events_begins():
    log = [event(events.Missed, 99, counts={"tool_ended": 1}), event(events.TextDelta, 4, text="a")]
    [child] = (await report_on(record(log=[*log, *call(6, 7)])))["children"]
    assert [step[:3] for step in child["steps"]] == [[0, 4, "lost"], [6, 7, "tool"]]


async def test_records_that_sqlite_cannot_parse_are_shown_like_the_others():
    nan = float("nan")
    odd = record(output="x" * 300, cost=nan, log=[reply(1, nan), *call(2, 3)])
    first, *others = (await report_on(odd, *(record(str(n)) for n in range(45))))["children"]
    assert (first["answer"][0], len(first["steps"]), first["gaps"]) == ("x" * 300, 1, [])
    assert [child["label"] for child in others] == [str(n) for n in range(45)]


async def test_typed_answers_attempts_and_changes():
    times = {"started_at": EPOCH + 1, "ended_at": EPOCH + 3}
    attempt = Attempt(
        stop_reason=StopReason.HOST_LOST, error="gone", model=None, usage=Usage(cost=1), **times
    )
    changes = Changes(base="abc", branch="fix", files=2, insertions=10, deletions=3, folder="/kept")
    typed = {"task": {"output_schema": {}}}
    data = await report_on(
        record(output='{"a":["é"]}', result={"attempts": [attempt], "changes": changes}, **typed),
        record("stopped", "cancelled", output="Let me {", **typed),
        record("plain", output='{"a":1}'),
    )
    first = data["children"][0]
    answers = [child["answer"][0] for child in data["children"]]
    assert answers == ['{\n  "a": [\n    "é"\n  ]\n}', "Let me {", '{"a":1}']
    assert [(a["reason"], a["start"], a["end"]) for a in first["attempts"]] == [("host_lost", 1, 3)]
    assert list(first["changes"].values()) == ["fix", "2 files, +10 -3", "abc", "/kept"]


async def test_huge_text_is_clipped_and_counted():
    data = await report_on(record(prompt="p" * TEXT_CHARS, output="a" * (TEXT_CHARS + 5)))
    [child] = data["children"]
    assert (child["prompt"], child["answer"]) == (["p" * TEXT_CHARS, 0], ["a" * TEXT_CHARS, 5])


async def test_text_stays_out_of_the_markup(tmp_path):
    fields = dict.fromkeys(["prompt", "output", "error", "batch"], HOSTILE)
    store = write_store(tmp_path / "s.db", [record(HOSTILE, "model_error", **fields)])
    await write_report(store, "out.html")
    html = Path("out.html").read_text()
    assert re.findall(r"<script|<img|<!--|\x00", html) == ["<!--", "<script", "<script"]
    assert data_of(html)["children"][0]["answer"] == [HOSTILE, 0]
    assert "default-src 'none'" in html


async def test_missing_and_unreadable_records_spoil_nothing_else(tmp_path):
    bare = attrs.evolve(record(output="Its start", cost=float("nan")), task=None, result=None)
    store = write_store(tmp_path / "s.db", [bare, record(log=call(1, 2))])
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("""UPDATE events SET event = '{"type": "of_a_later_release"}'""")
    first, second = data_of((await render_report(store)).html)["children"]
    assert (first["answer"][0], first["cost"], len(first["gaps"])) == ("Its start", 0, 1)
    assert (second["answer"][0], second["gaps"]) == ("Done", ["This version cannot read its log."])


async def test_a_store_of_the_first_release(tmp_path):
    fixture = Path(__file__).parent.parent / "store/fixtures/version-1.db"
    (tmp_path / "old.db").write_bytes(fixture.read_bytes())
    children = data_of((await render_report("old.db")).html)["children"]
    assert {c["id"] for c in children} == {c.id for c in await Store("old.db").children()} != set()
    assert [gap for child in children for gap in child["gaps"]] == []


async def test_the_conversations_are_not_all_in_memory_at_once(tmp_path):
    talkative = {"messages": [{"text": "x" * 500_000}]}
    store = write_store(tmp_path / "s.db", [record(result=talkative) for _ in range(20)])
    await render_report(store)  # Imports and cattrs' hooks are not what is measured.
    tracemalloc.start()
    try:
        await render_report(store)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


async def test_cancellation_stops_the_reading(store, monkeypatch):
    read_child = _report.read_child
    read = []

    def cancel_and_read(*arguments):
        trio.from_thread.run_sync(scope.cancel)
        read.append(read_child(*arguments))
        return read[-1]

    monkeypatch.setattr(_report, "read_child", cancel_and_read)
    with trio.CancelScope() as scope:
        await write_report(store, "out.html", all=True)
    assert (len(read), Path("out.html").exists()) == (1, False)


async def test_an_earlier_report_is_replaced_and_made_private(store):
    file, link = Path("out.html"), Path("link.html")
    await write_report(store, file)
    file.chmod(0o644)
    link.symlink_to(file)
    report = await write_report(store, link, batch="alpha")
    assert (file.read_text(), link.is_symlink()) == (report.html, True)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("<!doctype html>\n<p>Mine"),
        lambda path: path.symlink_to("store.db"),
        lambda path: path.symlink_to("nowhere"),
        Path.touch,
        Path.mkdir,
        os.mkfifo,
    ],
    ids=["page", "link", "dangling link", "empty", "folder", "fifo"],
)
async def test_nothing_else_is_replaced(store, make):
    path = Path("out.html")
    make(path)
    before = path.lstat()
    with pytest.raises(FileExistsError, match="is not a report"):
        await write_report(store, path)
    assert os.path.samestat(path.lstat(), before)


async def test_a_failed_write_leaves_the_earlier_report_and_no_draft(store, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "full")

    folder = Path("out")
    folder.mkdir()
    earlier = await write_report(store, folder / "r.html")
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(OSError, match="full"):
        await write_report(store, folder / "r.html", all=True)
    assert [file.read_text() for file in folder.iterdir()] == [earlier.html]


def test_the_command_says_what_went_where(store, command, tmp_path):
    said = f"wrote the report on batch 'beta' (2 of 2 completed) to {tmp_path / 'report.html'}\n"
    assert command("--store", store) == (0, "", said)
    assert len(data_of(Path("report.html").read_text())["children"]) == 2


def test_the_command_writes_to_stdout(store, command):
    code, out, err = command("--output", "-", "--all", "--store", store)
    assert (code, len(data_of(out)["children"])) == (0, 5)
    assert err == "wrote the report on all children (5 of 5 completed) to stdout\n"
    assert list(Path().glob("*.html")) == []


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--store none.db", 1, "has no children, so there is nothing to report"),
        ("--store . --batch gamma", 1, "no batch 'gamma'"),
        ("--store . --batch beta --all", 2, "give --batch or --all, not both"),
        ("--store . --output store.db", 1, "cannot write store.db: it exists and is not a report"),
        ("--store . --output no/r.html", 1, "cannot write no/r.html: No such file"),
        ("--store . --output=-x", 2, "write ./-x"),
    ],
)
def test_the_command_refuses(store, command, arguments, code, message):
    ending, out, err = command(*arguments.split())
    assert (ending, out) == (code, "")
    assert message in err
    assert not Path("report.html").exists()


def test_importing_loads_neither_jinja_nor_the_command_line():
    code = "import json, sys, nursery_agents.batch; print(json.dumps([*sys.modules]))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert {"jinja2", "cyclopts", "nursery_agents.cli"} & set(loaded) == set()
