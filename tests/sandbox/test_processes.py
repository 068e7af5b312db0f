"""A sandbox changes nothing about how processes start and end, whatever happens to the sandbox."""

import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import Sandbox, Task, Worktree
from nursery_agents.process.commands import CommandKeeper
from nursery_agents.process.keeper_servers import KeeperServers
from nursery_agents.process.locks import WriterLock
from nursery_agents.process.sandbox import Bubblewrap, Layout
from nursery_agents.runners import SubprocessRunner
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import FAKE_PI, PATIENT, open_fifo, read_until, run_one

pytestmark = [NEEDS_BUBBLEWRAP, pytest.mark.usefixtures("orphanage")]

EITHER = pytest.mark.parametrize("is_whole", [True, False], ids=["whole", "partial"])
ENV = {"PATH": os.environ["PATH"]}
FINISH = "say('ok'); settle(); serve()"


def fake(source, graces=PATIENT):
    copy = os.path.abspath(shutil.copy(FAKE_PI, "."))  # A sandbox may hide the tests' folder.
    return SubprocessRunner([sys.executable, "-S", copy, textwrap.dedent(source)], graces=graces)


def layout_of(*, is_whole):
    layout = Layout(is_whole=is_whole)
    layout.allow_writes(Path.cwd())
    return layout


@asynccontextmanager
async def open_keeper(is_whole=None, lock=None, losses=None, stdio=()):
    """Yield a keeper of commands that has no sandbox, or a whole or a partial one."""
    on_lost = pytest.fail if losses is None else losses.append
    async with KeeperServers() as servers, trio.open_nursery() as nursery:
        keeper = CommandKeeper(
            servers, nursery, terminate_grace=1000, kill_grace=5, on_lost=on_lost
        )
        try:
            await keeper.open(await servers.swept_root(None), stdio, lock)
            if is_whole is not None:
                await Bubblewrap().confine(keeper, layout_of(is_whole=is_whole))
            yield keeper
        finally:
            with trio.CancelScope(shield=True):
                await keeper.close()


async def run(keeper, *argv, cwd=None, env=ENV):
    """Return a command's exit code and output."""
    output = bytearray()

    async def keep(data):
        output.extend(data)

    return await keeper.run(argv, cwd or os.getcwd(), env, keep), output.decode()


async def sh(keeper, command, **options):
    return await run(keeper, "/bin/sh", "-c", command, **options)


def descendant(name):
    [found] = [each for each in psutil.Process().children(recursive=True) if each.name() == name]
    return found


@EITHER
async def test_exit_codes_and_failed_starts_are_as_without_a_sandbox(is_whole):
    Path("empty").touch(0o755)
    # Together these variables are far more than a socket takes at once.
    huge = {**ENV, **{f"V{number}": "x" * 100_000 for number in range(10)}}

    async def outcomes(keeper):
        found = [
            await sh(keeper, "echo out; echo error >&2; cat; exit 143"),
            await sh(keeper, "kill -TERM $$"),
            await sh(keeper, "echo ${#V0} ${#V9}", env=huge),
        ]
        for argv, cwd in [
            (["./empty"], None),
            (["/bin/sh"], "/nowhere"),
            (["/bin/sh", "a\0b"], None),
            (["/bin/sh", "x" * 2**20], None),
        ]:
            with pytest.raises(OSError, match=r"format|nowhere|null|too long") as error:
                await run(keeper, *argv, cwd=cwd)
            found.append(str(error.value))
        await keeper.terminate()
        return found, keeper.end.leftovers

    async with open_keeper() as outside, open_keeper(is_whole) as inside:
        found, leftovers = await outcomes(inside)
        assert (found, leftovers) == await outcomes(outside)
    assert found[:3] == [(143, "out\nerror\n"), (-signal.SIGTERM, ""), (0, "100000 100000\n")]


INHERIT = """
import json, os, resource, signal, sys, trio
sys.path.append(sys.argv[1])
from tests.sandbox.test_processes import open_keeper, run

async def main():
    for is_whole in (None, True, False):
        async with open_keeper(is_whole) as keeper:
            files = ["/proc/self/status", "/proc/self/limits"]
            words = "^(SigIgn|SigBlk|Umask|Max)"
            state = await run(keeper, "/usr/bin/env", "grep", "-hE", words, *files)
            fds = await run(keeper, "/usr/bin/env", "ls", "/proc/self/fd")
            print(json.dumps([state, fds, await run(keeper, "/usr/bin/env")]))

for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1])
resource.setrlimit(resource.RLIMIT_NOFILE, (300, 400))
os.umask(0o027)
trio.run(main)
"""


def test_a_process_inherits_signals_limits_and_umask_and_no_descriptor():
    lines = subprocess.check_output([sys.executable, "-c", INHERIT, Path(__file__).parents[2]])
    outside, whole, partial = map(json.loads, lines.splitlines())
    assert whole == partial == outside
    assert "0027" in outside[0][1]
    assert outside[1][1].split() == ["0", "1", "2", "3"]  # The last is the listing's own.


@EITHER
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_leader_has_its_real_pid_and_the_signal_that_ended_it(is_whole, number, request):
    null = os.open(os.devnull, os.O_RDWR)
    # The keeper server, and so the leader, inherits an ignored signal.
    usual = signal.signal(
        signal.SIGTERM, signal.SIG_IGN if number == signal.SIGKILL else signal.SIG_DFL
    )
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, usual))
    async with open_keeper(is_whole, stdio=[null] * 3) as keeper:
        os.close(null)
        pid, _ = await keeper.spawn(["/bin/sleep", "150"], "/", ENV)
        assert psutil.Process(pid).parent() == descendant("nursery-sandbox")
        if number == signal.SIGTERM:
            await keeper.terminate()
    assert (keeper.exit_code, keeper.end.leftovers) == (-number, 0)


async def test_a_process_with_the_first_process_s_name_gets_sigterm_and_counts():
    source = f"""
    ready, report = os.pipe()
    if os.fork() == 0:
        with open("/proc/self/comm", "w") as name:
            name.write("nursery-sandbox")
        os.write(report, b"."); hang()
    os.read(ready, 1); accept(); {FINISH}
    """
    result = await run_one(fake(source), Task("task", sandbox=Sandbox()))
    assert (result.state, result.leftovers) == ("completed", 1)


async def test_an_orphan_that_appears_during_the_ladder_gets_sigterm():
    source = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
for _ in range(2):  # The command leaves an orphan, which leaves another one on SIGTERM.
    if os.fork():
        break
    os.closerange(0, 3)
    signal.sigwait([signal.SIGTERM])
"""
    async with open_keeper(is_whole=True) as keeper:
        await run(keeper, sys.executable, "-S", "-c", source)
        await keeper.terminate()
    assert keeper.end.leftovers == 2


@EITHER
async def test_a_cancelled_command_loses_its_group_and_nothing_else(is_whole):

    async def start_and_cancel(command):
        with trio.CancelScope() as scope:

            async def cancel(_):
                scope.cancel()

            await keeper.run(["/bin/sh", "-c", command], os.getcwd(), ENV, cancel)

    async with open_keeper(is_whole) as keeper:
        await sh(keeper, "sleep 150 >/dev/null 2>&1 & echo $! >server")
        os.mkfifo("held")
        async with trio.lowlevel.FdStream(os.open("held", os.O_RDONLY | os.O_NONBLOCK)) as held:
            await start_and_cancel("exec 3>held; sleep 150 & echo started; wait")
            assert await held.receive_some() == b""  # The shell and its job have both died.
        assert await sh(keeper, "grep -c '^State:.[^Z]' /proc/$(cat server)/status") == (0, "1\n")


@pytest.mark.parametrize("sandbox", [Sandbox(write=[".."]), None], ids=["whole", "partial"])
async def test_a_set_up_s_server_lives_to_the_end_and_gets_its_grace(sandbox, repository):
    logs = Path.cwd().parent
    server = logs / "server.py"
    server.write_text(
        textwrap.dedent(f"""
        import os, signal, subprocess
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if os.fork() == 0:
            os.closerange(0, 3)
            signal.sigwait([signal.SIGTERM])
            subprocess.run(["cp", "{logs}/checked", "{logs}/saved"])
        """)
    )
    task = Task(
        "task",
        sandbox=sandbox,
        worktree=Worktree("HEAD", setup=f"{sys.executable} {server}"),
        verify=f"echo passed > {logs}/checked",
    )
    result = await run_one(fake(f"accept(); {FINISH}"), task)
    assert (result.check().leftovers, (logs / "saved").read_text()) == (1, "passed\n")


@EITHER
async def test_a_stopped_first_process_is_continued(is_whole):
    async with open_keeper(is_whole) as keeper:
        descendant("nursery-sandbox").suspend()
        assert await sh(keeper, "exit 3") == (3, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT])
async def test_a_first_process_survives_a_signal(number):
    async with open_keeper(is_whole=False) as keeper:
        descendant("nursery-sandbox").send_signal(number)
        assert await sh(keeper, "exit 3") == (3, "")


@EITHER
async def test_a_killed_first_process_counts_as_a_lost_keeper(is_whole):
    losses = []

    async def kill_first_process(_):
        descendant("nursery-sandbox").kill()

    async with open_keeper(is_whole, losses=losses) as keeper:
        with pytest.raises(OSError, match="its keeper was lost"):
            await keeper.run(
                ["/bin/sh", "-c", "echo; exec sleep 150"], "/", ENV, kill_first_process
            )
    assert (losses, keeper.end.survivors) == (["in its sandbox was killed"], ())


async def test_the_agent_cannot_reach_a_lock_through_the_first_process(tmp_path_factory):
    lock = WriterLock(tmp_path_factory.mktemp("locks") / "session", "the-holder")
    read_all = "for fd in /proc/$PPID/fd/*; do [ -f $fd ] && cat $fd; done"
    for is_whole in (False, True):
        async with open_keeper(is_whole, lock.fd) as keeper:
            _, output = await sh(keeper, read_all)
        assert ("the-holder" in output) is not is_whole
    lock.release()


async def make_hanging_sandbox(keeper, task_status):
    """Have a real bubblewrap wait for ever, just before it would start the first process."""
    wait = 'exec 7<>hang; echo started >started; exec "$@"'
    argv = ["/bin/sh", "-c", f"cd {Path.cwd()}; {wait}", "sh", shutil.which("bwrap")]
    argv += ["--block-fd", "7", *Layout(is_whole=True).arguments(), "true"]
    task_status.started()
    with pytest.raises(OSError, match=r"keeper was lost|could not make its sandbox"):
        await keeper.confine(argv, {"/large": bytes(2**20)}, is_whole=True)


@pytest.mark.parametrize("event", ["cancel", "supervisor-gone", "keeper-killed", "server-killed"])
async def test_a_sandbox_that_hangs_while_it_is_made_delays_no_ending(event):
    os.mkfifo("hang")
    async with open_fifo("started") as started, open_keeper(losses=[]) as keeper:
        async with trio.open_nursery() as nursery:
            await nursery.start(make_hanging_sandbox, keeper)
            await read_until(started, "started")
            if event == "supervisor-gone":
                keeper._shut_down(socket.SHUT_WR)
            elif event == "keeper-killed":
                descendant("nursery-keeper").kill()
            else:
                if event == "server-killed":
                    descendant("nursery-warden").kill()
                nursery.cancel_scope.cancel()
        await keeper.terminate()
    assert (keeper.end.leftovers, keeper.end.survivors) == (0, ())
    if event == "server-killed":
        os.wait()  # noqa: ASYNC222  # The keeper has become this process's child.
    assert psutil.Process().children() == []


@pytest.mark.parametrize(
    ("options", "files", "words"),
    [
        (["--bind", "/nowhere", "/mnt"], {}, "/nowhere"),
        ([], {"/new": b""}, "Read-only file system"),
    ],
)
async def test_a_sandbox_that_cannot_be_made_says_why_and_nothing_starts(
    options, files, words, monkeypatch
):
    layout = layout_of(is_whole=True)
    layout.files |= files
    arguments = [*layout.arguments(), *options]
    monkeypatch.setattr(layout, "arguments", lambda: arguments)
    async with open_keeper() as keeper:
        with pytest.raises(OSError, match=f"could not make its sandbox: .*{words}"):
            await Bubblewrap().confine(keeper, layout)
        with pytest.raises(OSError, match=r"lost|ended"):
            await sh(keeper, "touch ran")
    assert (keeper.end.leftovers, os.path.exists("ran")) == (0, False)


def landlock_version():
    return ctypes.CDLL(None).syscall(444, None, None, 1)


@EITHER
async def test_only_a_whole_sandbox_shuts_out_abstract_sockets(is_whole):
    name = f"\0nursery-agents-test-{uuid.uuid4()}"
    source = f"""
import socket
own = socket.socket(socket.AF_UNIX); own.bind({name + "-own"!r}); own.listen()
for name in [{name + "-own"!r}, {name!r}]:
    print(socket.socket(socket.AF_UNIX).connect_ex(name) == 0)
"""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen()
        async with open_keeper(is_whole) as keeper:
            _, output = await run(keeper, sys.executable, "-S", "-c", source)
    is_shut_out = is_whole and landlock_version() >= 6
    assert output.split() == ["True", str(not is_shut_out)]
