"""`AutoRunner` gives a child a process when a shared host is lost, or does not come up."""

import os
import shutil
import signal
from pathlib import Path

import attrs
import pytest
import trio
import trio.testing

from nursery_agents import Retries, Task
from nursery_agents.pi.locate import pi_package_folder
from nursery_agents.runners import AutoRunner, Graces, SdkRunner
from nursery_agents.runners._pi import host_pool
from nursery_agents.testing import Call
from tests.command_line import cli, results
from tests.support import HANG, collect, hanging, obey, using

HOST, PROCESS = "in-process-sdk", "subprocess-rpc"
DISPATCHER, LIBRARY = "dist/core/http-dispatcher.js", "dist/bundle/index.js"
ENDLESS_BOOT = 'import fs from "fs"; fs.writeFileSync("booting", ""); for (;;);'
HASTY = Graces(abort=0.1, exit=0.1, terminate=0.1)


@pytest.fixture
def linked_pi(pi, tmp_path):
    """Make a Pi whose files, except for its script, are symbolic links to the installed Pi's."""
    node, script = pi.command
    installed, copy = pi_package_folder(script), tmp_path / "linked-pi"
    for folder in ("", "dist", "dist/core", "dist/bundle"):
        (copy / folder).unlink(missing_ok=True)
        (copy / folder).mkdir()
        for entry in (installed / folder).iterdir():
            (copy / folder / entry.name).symlink_to(entry)
    own_script = copy / "dist/bundle/cli.js"
    own_script.unlink()
    shutil.copy(script, own_script)
    return attrs.evolve(pi, command=(node, str(own_script)))


def replace(linked_pi, name, source):
    """Remove a file of the linked Pi, or put `source` in its place. REAL is the installed file."""
    link = pi_package_folder(linked_pi.command[1]) / name
    real = link.readlink()
    link.unlink()
    if source is not None:
        link.write_text(source.replace("REAL", f'"{real.as_uri()}"'))


async def test_a_child_that_has_lost_its_host_is_retried_in_a_process(pi):
    replies = iter([HANG, "done"])
    async with pi.open(lambda _: next(replies), kind=AutoRunner) as (supervisor, _):
        child = await hanging(supervisor, retries=Retries(1, delay=0))
        os.kill(child.pid, signal.SIGKILL)
    assert [attempt.stop_reason for attempt in child.result.attempts] == ["host_lost", "finished"]
    assert (child.result.value, child.result.runtime) == ("done", PROCESS)
    assert child.result.runtime_reason == "an earlier attempt lost its shared host"


@pytest.mark.extended
async def test_a_huge_edit_fails_its_siblings_only_once(pi):
    text = "\n".join(f"line {number}" for number in range(20_000))
    Path("big.txt").write_text(text)
    edit = Call("edit", {"path": "big.txt", "edits": [{"oldText": text, "newText": text.upper()}]})
    replies = iter([HANG, "done"])

    def script(request):
        return edit if request.prompt == "edit" else next(replies)

    options = {"hang_timeout": 4, "graces": HASTY}
    async with pi.open(script, kind=AutoRunner, **options) as (supervisor, _):
        sibling = await hanging(supervisor, retries=Retries(1, delay=0))
        editor = supervisor.spawn(Task("edit", retries=Retries(1, delay=0)))
        result = await sibling.wait()
        editor.cancel()
    assert editor.result.attempts[0].stop_reason == "host_lost"
    assert [attempt.stop_reason for attempt in result.attempts] == ["host_lost", "finished"]
    assert result.runtime == PROCESS


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        (DISPATCHER, None, "http-dispatcher.js"),
        pytest.param(
            LIBRARY,
            "export * from REAL; export const parseArgs = undefined;",
            "lacks parseArgs",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            LIBRARY,
            'process.kill(process.pid, "SIGUSR2");',
            "by signal",
            marks=pytest.mark.extended,
        ),
    ],
)
async def test_children_get_processes_if_no_host_comes_up(linked_pi, name, source, words):
    replace(linked_pi, name, source)
    async with linked_pi.open(obey, kind=AutoRunner) as (supervisor, _):
        children = [supervisor.spawn("task") for _ in range(2)]
        streams = [child.events() for child in children]
        seen = [event for stream in streams for event in await collect(stream)]
        children.append(supervisor.spawn("task"))
        seen += await collect(children[-1].events())
    for result in (child.result for child in children):
        assert (result.value, result.runtime, len(result.attempts)) == ("task", PROCESS, 1)
        assert words in result.runtime_reason
    [told] = [event.text for event in seen if event.type == "diagnostic"]
    assert words in told


@pytest.mark.extended
async def test_children_get_processes_if_a_host_hangs_as_it_boots(linked_pi, clock):
    os.mkfifo("booting")
    replace(linked_pi, LIBRARY, ENDLESS_BOOT)
    async with linked_pi.open(obey, kind=AutoRunner, graces=HASTY) as (supervisor, _):
        child = supervisor.spawn("task")
        await trio.Path("booting").read_text()
        await trio.testing.wait_all_tasks_blocked(0.1)
        clock.jump(60)
    assert (child.result.value, child.result.runtime) == ("task", PROCESS)
    assert "did not answer" in child.result.runtime_reason


async def test_a_pi_that_changes_under_a_supervisor_fails_no_child(linked_pi, monkeypatch):
    monkeypatch.setattr(host_pool, "cores", lambda: 2)
    monkeypatch.setattr(host_pool, "_CHILDREN_PER_CORE", 1)
    async with linked_pi.open(obey, kind=AutoRunner) as (supervisor, _):
        first = await hanging(supervisor)
        replace(linked_pi, DISPATCHER, None)
        second = await supervisor.run("task")  # This child needs a second host.
        assert first.state == "running"
        first.cancel()
    assert (first.result.runtime, second.runtime, second.value) == (HOST, PROCESS, "task")


async def test_a_child_can_be_cancelled_while_it_waits_for_a_boot(linked_pi):
    os.mkfifo("booting")
    replace(linked_pi, LIBRARY, ENDLESS_BOOT)
    async with linked_pi.open(obey, kind=AutoRunner, graces=HASTY) as (supervisor, _):
        child = supervisor.spawn("task")
        await trio.Path("booting").read_text()
        child.cancel()
    assert (child.state, child.result.runtime) == ("cancelled", "auto")


async def test_batch_and_doctor_say_why_no_host_comes_up(linked_pi, model):
    replace(linked_pi, DISPATCHER, None)
    env = using(linked_pi.command)
    async with model(obey):
        code, out, err = await cli("batch", env=env, stdin=b"one\ntwo\n")
        assert (code, [result["runtime"] for result in results(out)]) == (0, [PROCESS] * 2)
        [note] = [line for line in err.splitlines() if "does not come up" in line]
        assert "http-dispatcher.js" in note
        code, out, _ = await cli("doctor", env=env)
    [finding] = [line for line in out.splitlines() if line.startswith("FIX")]
    assert (code, finding.split()[1], "http-dispatcher.js" in finding) == (1, "Host", True)


async def test_a_missing_export_is_a_spawn_error_without_a_fallback(linked_pi):
    replace(linked_pi, DISPATCHER, "export const applyHttpProxySettings = () => {};")
    result, _ = await linked_pi.run(obey, kind=SdkRunner)
    assert result.stop_reason == "spawn_error"
    assert "Pi's package lacks http.configureHttpDispatcher" in result.error
    assert "Use AutoRunner" in result.error
