"""What is particular to Ray, on a real cluster. The contract's suite runs on it too."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import (
    Forked,
    Persistent,
    Retries,
    Task,
    Timeouts,
    Worktree,
    events,
    open_supervisor,
)
from nursery_agents.process.keepers.system import watch_exit
from nursery_agents.runners import AutoRunner, Failed, Launch, RayRunner, SubprocessRunner
from nursery_agents.store import Store
from nursery_agents.testing import Call, HttpError, ScriptedRunner, open_scripted_model
from tests.command_line import CLI, cli
from tests.ray_cluster import CPUS, ON_RAY, ONLY_THE_WORKER_HAS
from tests.support import (
    ANSWER,
    PIXEL,
    alive,
    by_prompt,
    fake,
    fake_command,
    git,
    read_until,
    relay,
    states,
    subagent,
    until,
    using,
    wait_for_orphans,
)

pytestmark = ON_RAY

# This agent streams its own pid and a daemon's. Both outlast SIGTERM. The agent heeds an abort
# only if its prompt is "polite".
STUBBORN = """
    prompt = accept()
    if prompt == "answer":
        say(os.environ.get("NODE_NAME", "here")); settle(); serve(); sys.exit()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not (daemon := os.fork()):
        os.setsid(); signal.alarm(150); hang()
    delta(f"{os.getpid()} {daemon}")
    serve(abort=prompt == "polite", eof=False)
"""
HANGS = "accept(); delta('at work'); serve()"


async def pids_of(child):
    return [*map(int, (await until(child, events.TextDelta)).text.split())]


async def wait_for_exits(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            watch = watch_exit(pid)
            await trio.lowlevel.wait_readable(watch)
            os.close(watch)


def my_relay():
    below = psutil.Process().children(recursive=True)
    [process] = [each for each in below if "_ray.relay" in " ".join(each.cmdline())]
    return process


async def test_children_are_placed_by_their_size_and_wait_in_the_queue(cluster):
    runner = cluster.runner(fake(HANGS), cpus=CPUS)
    async with open_supervisor(runner=runner) as supervisor:
        big = supervisor.spawn(Task("big", memory=ONLY_THE_WORKER_HAS, cpus=0.5))
        await until(big, events.TextDelta)
        whole = supervisor.spawn("needs all of a node")
        await until(whole, events.TextDelta)
        waits = supervisor.spawn(Task("waits", timeouts=Timeouts(start=30)))
        never = supervisor.spawn(Task("never", cpus=64))
        assert "no node has 64 CPUs" in (await until(never, events.Diagnostic)).text
        await until(supervisor.spawn(Task("fits beside it", cpus=1)), events.TextDelta)
        assert (waits.state, never.state) == ("queued", "queued")
        whole.cancel()
        await until(waits, events.TextDelta)
        supervisor.shutdown()
    assert [child.result.runtime_reason for child in (big, whole, waits)] == [
        f"on {node}, subprocess-rpc" for node in ("worker", "head", "head")
    ]
    assert states(never.result) == ["queued", "cancelled"]
    assert (
        cluster.head.processes("_ray.node_worker")
        == cluster.worker.processes("_ray.node_worker")
        == []
    )


async def test_tools_run_here_and_subagents_and_checks_run_there(cluster, pi):
    async def where(question: str) -> int:
        return os.getpid()

    async def approve(request):
        return request.name != "bash" or "not that"

    script = by_prompt(
        {
            "root": relay(subagent(action="agents"), subagent("leaf", context="forked")),
            "leaf": relay(Call("where", {"question": "?"})),
            "denied": relay(Call("bash", {"command": "touch made"})),
        }
    )

    def forks_too(request):
        if request.user_messages[-1] != "leaf":
            return script(request)
        is_answered = request.tool_results[-1:] == (str(os.getpid()),)
        return "it ran here" if is_answered else Call("where", {"question": "?"})

    verify = 'echo "$NODE_NAME $(cat "$NURSERY_AGENTS_ANSWER_FILE")" > checked'
    async with open_scripted_model(forks_too) as model:
        (model.agent_dir / "agents").mkdir()
        (model.agent_dir / "agents/scout.md").write_text("---\ndescription: Looks.\n---\nLook.")
        runner = cluster.runner(AutoRunner(pi.command, env=model.env), cpus=CPUS)
        async with open_supervisor(runner=runner) as supervisor:
            # Between them they hold the whole cluster.
            denied = supervisor.spawn(Task("denied", approve=approve, isolated=True))
            fields = {"tools": [where], "delegate": True, "memory": ONLY_THE_WORKER_HAS}
            root = supervisor.spawn(Task("root", verify=verify, **fields))
    assert root.result.check().output.endswith("it ran here")
    assert root.result.runtime_reason.startswith("on worker, in-process-sdk: ")
    assert any("scout: Looks." in request.tool_results for request in model.requests)
    assert Path("checked").read_text() == f"worker {root.result.output}\n"
    assert (denied.result.output, Path("made").exists()) == ("Denied: not that", False)
    assert not alive(root.pid)


async def test_a_bad_key_names_the_cure_and_a_session_outlasts_a_kill(cluster, pi):
    async with open_scripted_model(by_prompt({"task": HttpError(401, "bad key")})) as model:
        runner = cluster.runner(SubprocessRunner(pi.command, env=model.env))
        async with open_supervisor(runner=runner) as supervisor:
            assert "named in forward_env" in (await supervisor.run("task")).error
            child = supervisor.spawn(Task("$ echo begun; sleep 1000", context=Persistent("s")))
            await until(child, events.ToolUpdated, lambda event: event.preview)
            supervisor.kill()
    assert "echo begun" in Path(child.result.session).read_text()


async def test_only_the_named_variables_reach_a_node_and_ray_keeps_none(cluster, monkeypatch):
    names = ["FORWARDED", "KEPT", "RUNNERS", "TASKS", "PI_SUBAGENT_DEPTH", "RAY_AUTH_TOKEN"]
    monkeypatch.setenv("FORWARDED", "s3cret-1")
    monkeypatch.setenv("KEPT", "s3cret-2")
    monkeypatch.setenv("PI_SUBAGENT_DEPTH", "1")
    source = f"""
        prompt = accept()
        say(json.dumps([len(prompt), *map(os.environ.get, {names})])); settle(); serve()
    """
    runner = cluster.runner(fake(source, env={"RUNNERS": "s3cret-3"}), forward_env=["FORWARDED"])
    async with open_supervisor(runner=runner) as supervisor:
        result = await supervisor.run(Task("long" * 250_000, env={"TASKS": "s3cret-4"}))
    assert json.loads(result.output) == [10**6, "s3cret-1", None, "s3cret-3", "s3cret-4", "2", None]
    files = [file for file in cluster.folder.rglob("*") if file.is_file()]
    assert files
    assert [file for file in files if b"s3cret" in file.read_bytes()] == []


class Words(StrEnum):
    PROMPT = "task"


class OwnTimeouts(Timeouts):
    pass


async def test_a_worktree_works_where_the_node_sees_it_and_other_tasks_are_refused(
    cluster, repository
):
    Path("notes.jsonl").write_text("no session\n")
    reports = []
    runner = cluster.runner(fake(ANSWER))
    async with open_supervisor(runner=runner) as supervisor:
        edits = supervisor.spawn(Task("a", worktree=Worktree(setup="echo $NODE_NAME > a.txt")))
        lost = supervisor.spawn(Task("b", cwd="nowhere"))
        fork = supervisor.spawn(Task("c", context=Forked("notes.jsonl")))
        image = supervisor.spawn(Task("d", images=["none.png"]))
        cut = supervisor.spawn(Task("d", images=[PIXEL[:-20]]))
        odd = supervisor.spawn(Task(Words.PROMPT, key=Words.PROMPT, cpus=0.01))
        unimportable = supervisor.spawn(Task("f", timeouts=OwnTimeouts(), cpus=0.01))
        local = supervisor.spawn(Task("g", timeouts=type("Local", (Timeouts,), {})()))
        unseen = Task("e", cwd=Path("/nowhere"), worktree=Worktree())
        async with runner.open(
            Launch("e", unseen, reports.append, services=supervisor._core.services)
        ):
            pass
    assert git("show", f"{edits.result.check().changes.branch}:a.txt") in ("head", "worker")
    assert [child.result.stop_reason for child in (lost, fork, image, cut)] == [
        *("spawn_error", "session_error", "spawn_error", "prompt_rejected")
    ]
    assert lost.result.error.startswith("on the node ")
    assert "no such working folder" in lost.result.error
    assert f"{Path.cwd()}/notes.jsonl is not a Pi session" in fork.result.error
    assert "no such image" in image.result.error
    assert odd.result.output == "done"
    assert "a part of the task must be in a module that it can import" in unimportable.result.error
    assert "cannot be pickled" in local.result.error
    [refusal] = [report.error for report in reports if isinstance(report, Failed)]
    assert "a file system that the nodes share" in refusal


async def test_only_the_worktrees_need_a_shared_folder(cluster, repository, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "NURSERY_AGENTS_WORKTREE_ROOT", str(tmp_path)
    )  # The repository is in there too.
    task = Task("a", worktree=Worktree(setup="pwd > a.txt"))
    async with open_supervisor(runner=cluster.runner(fake(ANSWER)), store=Store()) as supervisor:
        result = await supervisor.run(task)
    folder = git("show", f"{result.check().changes.branch}:a.txt")
    assert Path(folder).parent.parent == tmp_path / "nursery-agents-worktrees"
    assert (result.stored, list(tmp_path.rglob("store.db"))) == (True, [])


async def test_nothing_is_uploaded_or_imported_from_the_drivers_folder(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1")
    async with open_supervisor(runner=cluster.runner(fake(ANSWER))) as supervisor:
        (await supervisor.run("task")).check()
        driver = my_relay()
        assert driver.environ()["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"
        folder = driver.cwd()
        assert os.listdir(folder) == []
        workers = [
            *cluster.head.processes("_ray.node_worker"),
            *cluster.worker.processes("_ray.node_worker"),
        ]
        import_paths = [word for each in workers for word in each.cmdline() if "site-pack" in word]
        assert import_paths
        assert not any(folder in path for path in import_paths)

    # Ray knows uv by an ancestor's command line. The nodes have no uv to start workers with.
    Path("uv").symlink_to("/bin/sh")
    Path("run").write_text('"$@"; exit')
    program = [sys.executable, "-c", ASK_A_NODE, cluster.address, *fake_command(ANSWER)]
    done = await trio.run_process(["./uv", "run", *program], capture_stdout=True)
    assert done.stdout == b"done\n"


ASK_A_NODE = """
import sys, trio
from nursery_agents import open_supervisor
from nursery_agents.runners import RayRunner, SubprocessRunner

async def main():
    runner = RayRunner(sys.argv[1], runner=SubprocessRunner(sys.argv[2:]))
    async with open_supervisor(runner=runner) as supervisor:
        print((await supervisor.run("task")).check().output)

trio.run(main)
"""


class OnlyHere(SubprocessRunner):
    pass


async def test_a_runner_that_a_node_cannot_import_is_refused(cluster):
    async with open_supervisor(runner=cluster.runner(OnlyHere())) as supervisor:
        result = await supervisor.run("task")
    assert result.stop_reason == "spawn_error"
    assert "must be in a module that it can import" in result.error


async def test_a_killed_node_fails_its_children_and_a_retry_goes_elsewhere(cluster):
    runner = cluster.runner(fake(STUBBORN), cpus=CPUS, node_timeout=8)
    try:
        async with open_supervisor(runner=runner, retries=Retries(1, delay=0)) as supervisor:
            children = [supervisor.spawn("polite"), supervisor.spawn("polite")]
            pids = {}

            async def note_pids(child):
                pids[child] = await pids_of(child)

            async with trio.open_nursery() as nursery:
                for child in children:
                    nursery.start_soon(note_pids, child)
            on_worker = {process.pid for process in cluster.worker.processes("")}
            spared, lost = sorted(children, key=lambda child: child.pid in on_worker)
            for process in cluster.worker.processes("raylet") + cluster.worker.processes("ray::"):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            await until(lost, events.Diagnostic, lambda event: "node_lost" in event.text)
            assert [*map(alive, pids[lost] + pids[spared])] == [False, False, True, True]
            for pid in pids[spared]:
                os.kill(pid, signal.SIGKILL)
            spared.cancel()
            again = await pids_of(lost)
            supervisor.kill()
    finally:
        await trio.to_thread.run_sync(cluster.worker.stop)
        await trio.to_thread.run_sync(cluster.start_worker)
    assert [attempt.stop_reason for attempt in lost.result.attempts] == ["node_lost", "cancelled"]
    assert "the node worker" in lost.result.attempts[0].error
    assert lost.result.runtime_reason.startswith("on head")
    assert not any(map(alive, again))


async def test_a_supervisor_that_is_cut_off_has_its_trees_ended_before_it_goes_on(cluster):
    runner = cluster.runner(fake(STUBBORN), node_timeout=8)
    async with open_supervisor(runner=runner) as supervisor:
        pids = await pids_of(child := supervisor.spawn(Task("hang", context=Persistent("s"))))
        my_relay().suspend()  # To Ray, its connections are still open.
        result = await child.wait()
        assert (result.stop_reason, any(map(alive, pids))) == ("node_lost", False)
    assert "out of touch for 8 s" in result.error


async def test_the_trees_of_a_killed_driver_end_and_its_room_is_free_again(
    cluster, orphanage, monkeypatch
):
    for name, value in using(fake_command(STUBBORN)).items():
        monkeypatch.setenv(name, value)
    flags = ["--runtime", "ray", "--address", cluster.address, "--memory", "2GB"]
    flags += ["--forward-env", "NURSERY_AGENTS_PI", "--node-timeout", "3000"]
    driver = await trio.lowlevel.open_process([*CLI, "run", "hang", *flags], stderr=subprocess.PIPE)
    async with driver.stderr:
        await read_until(driver.stderr, "running")
        tree = cluster.worker.processes("fake_pi.py")
        assert tree
        node_workers = cluster.worker.processes("_ray.node_worker")
        driver.kill()
        await driver.wait()
    await wait_for_exits(process.pid for process in (*tree, *node_workers))
    await wait_for_exits(process.pid for process in cluster.worker.processes("fake_pi.py"))
    await trio.to_thread.run_sync(wait_for_orphans)
    code, output, _ = await cli("batch", *flags, stdin=b"answer\n")
    assert (code, json.loads(output)["output"]) == (0, "worker")


async def test_a_private_ray_speaks_to_nobody_else_and_leaves_nothing(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    async with open_supervisor(runner=RayRunner(runner=fake(ANSWER))) as supervisor:
        fits, too_big = supervisor.spawn("task"), supervisor.spawn(Task("task", cpus=10_000))
        assert (await fits.wait()).output == "done"
        assert "has only this machine" in (await too_big.wait()).error
        commands, hosts = [], set()
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                commands.append(process.cmdline())
                hosts |= {a.ip for c in process.net_connections() for a in (c.laddr, c.raddr) if a}
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert [c for c in commands if any(word.endswith("dashboard.py") for word in c)] == []
    folder = next(command[-1] for command in commands if "relay" in " ".join(command))
    assert (any(alive(each.pid) for each in processes), Path(folder).exists()) == (False, False)
    assert not (tmp_path / ".ray").exists()


async def test_a_cluster_that_is_not_there_stops_a_map():
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        runner = RayRunner(f"127.0.0.1:{nobody.getsockname()[1]}")
        async with open_supervisor(runner=runner) as supervisor:
            async with supervisor.map(["task"] * 100, stop_on_setup_error=True) as results:
                first, *_ = [result async for result in results]
    assert (first.stop_reason, results.stopped.reason) == ("spawn_error", "setup_error")
    assert "Connection refused" in first.error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"address": "ray://head:10001"}, "Ray Client"),
        ({"address": "head"}, "host and port"),
        ({"cpus": 0}, "cpus must be from"),
        ({"memory": 4}, "in bytes"),
        ({"memory": "4GB"}, "number of bytes"),
        ({"node_timeout": float("inf")}, "at most"),
        ({"forward_env": "HOME"}, "a list of names"),
        ({"forward_env": ["NO_SUCH_KEY"]}, "not set: NO_SUCH_KEY"),
        ({"forward_env": ["KEY=s3cret"]}, "without values$"),
        ({"runner": ScriptedRunner(lambda request: "")}, "cannot be pickled"),
    ],
)
def test_a_mistake_raises_at_the_call(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        RayRunner(**options)


async def test_wrong_flags_are_named():
    assert "goes with --runtime ray" in (await cli("run", "x", "--address", "head:1"))[2]
    assert "such as 500MB" in (await cli("run", "x", "--runtime", "ray", "--memory", "lots"))[2]


def test_the_callers_process_never_imports_ray():
    code = "import sys, nursery_agents as n; n.runners.RayRunner(); sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
