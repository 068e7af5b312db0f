"""Tests that the application is left as it was, and that children inherit its state as usual."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from nursery_agents import open_supervisor
from tests import macos
from tests.support import ANSWER, alive, fake, fake_command

PR_GET_CHILD_SUBREAPER = 37

COMPARE = """
import json, os, resource, signal, subprocess, sys, trio
from nursery_agents import Task, open_supervisor
from nursery_agents.pi.search_programs import search_path
from nursery_agents.runners import Graces, SubprocessRunner

CAT = ["/bin/cat", "--", "-"]  # It changes nothing of what it inherits, and echoes its prompt.
ENV = {"TMPDIR": "/tmp", "PI_OFFLINE": "0", "ODD": "caf\\udce9 = \\n", "EMPTY": ""}

def snapshot(pid):
    status = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
    return {
        **{name: status[name] for name in ["SigIgn", "SigBlk", "SigCgt", "Umask", "Uid"]},
        "env": sorted(open(f"/proc/{pid}/environ", errors="surrogateescape").read().split("\\0")),
        "cwd": os.readlink(f"/proc/{pid}/cwd"),
        "fds": sorted(os.listdir(f"/proc/{pid}/fd")),
        "limits": open(f"/proc/{pid}/limits").read(),
        "leads": os.getsid(pid) == pid,
    }

async def compare(supervisor):
    async with supervisor.spawn(Task("task", env=ENV)) as child, child.events() as stream:
        async for event in stream:
            if event.type == "activity":
                kept = snapshot(child.pid)
                if "macos" in sys.modules:  # There, a keeper has each bash report to it.
                    kept["env"] = [each for each in kept["env"] if "BASH_ENV=" not in each]
                break
    guards = {"DEPTH": "1", "MAX_DEPTH": "3", "STACK": "[]", "PREVENT_CYCLES": "1"}
    added = {f"PI_SUBAGENT_{name}": value for name, value in guards.items()}
    pipe, env = subprocess.PIPE, {**os.environ, **ENV, **added, "NURSERY_AGENTS_CHILD_ID": child.id}
    env |= search_path(env)
    with subprocess.Popen(CAT, stdin=pipe, stdout=pipe, env=env, start_new_session=True) as plain:
        os.write(plain.stdin.fileno(), b"."); plain.stdout.read(1)
        print(json.dumps([kept, snapshot(plain.pid)]))

async def main():
    runner = SubprocessRunner(CAT, graces=Graces(terminate=0))
    async with open_supervisor(runner=runner) as supervisor:
        await compare(supervisor)
        exec(sys.argv[2])
        await compare(supervisor)

exec(sys.argv[1])
trio.run(main)
"""


@pytest.mark.parametrize(
    ("at_first", "later"),
    [
        ("", "signal.signal(signal.SIGHUP, signal.SIG_IGN)"),
        ("signal.signal(signal.SIGINT, signal.SIG_IGN)", "signal.signal(signal.SIGINT, print)"),
        ("signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "os.umask(0o027)"),
        (
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1])",
            "resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))",
        ),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])", "os.umask(0o027)"),
        (
            f"sys.path.append({str(Path(macos.__file__).parent)!r}); import macos; "
            "from nursery_agents.process import keeper_servers as w; "
            "w._BOOTSTRAP = macos.bootstrap(w._BOOTSTRAP)",
            "signal.signal(signal.SIGHUP, signal.SIG_IGN)",
        ),
        ("os.set_inheritable(os.pipe()[0], True)", "os.environ['NEW'] = '1'; os.chdir('/')"),
    ],
)
def test_a_child_is_as_after_a_plain_spawn_even_if_the_application_changes(at_first, later):
    env = {"LANG": "C", "TMPDIR": os.environ["TMPDIR"]}
    lines = subprocess.check_output([sys.executable, "-c", COMPARE, at_first, later], env=env)
    [(kept, plain), (kept_later, plain_later)] = map(json.loads, lines.splitlines())
    assert (kept, kept_later) == (plain, plain_later)
    assert plain != plain_later


async def test_the_application_gets_no_handler_no_orphans_and_keeps_its_own_zombie():
    def snapshot():
        flag = ctypes.c_int()
        ctypes.CDLL(None).prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(flag), None, None, None)
        return flag.value, [signal.getsignal(number) for number in signal.valid_signals()]

    before = snapshot()
    zombie = os.posix_spawnp("sh", ["sh", "-c", "exit 7"], os.environ)  # noqa: ASYNC221
    async with open_supervisor(runner=fake(ANSWER)) as supervisor:
        (await supervisor.run("task")).check()
        assert snapshot() == before
    assert os.waitstatus_to_exitcode(os.waitpid(zombie, 0)[1]) == 7  # noqa: ASYNC222


FORKING_APPLICATION = """
import os, signal, sys, trio
from nursery_agents import open_supervisor
from nursery_agents.runners import Graces, SubprocessRunner

async def main():
    runner = SubprocessRunner(sys.argv[2:], graces=Graces(abort=0, exit=0))
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.spawn("task") as child, child.events() as stream:
            async for event in stream:
                if child.state == "running":
                    break
            fork = os.fork()  # The fork has a copy of every pipe and socket.
            if fork == 0:
                signal.alarm(150)
                signal.pause()
            print(fork, child.pid, flush=True)
            exec(sys.argv[1])

trio.run(main)
"""


@pytest.mark.usefixtures("orphanage")
@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_fork_of_the_application_keeps_no_child_alive(ending):
    argv = [sys.executable, "-c", FORKING_APPLICATION, ending, *fake_command("accept(); hang()")]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as application:
        fork, leader = map(int, application.stdout.readline().split())
    for process in psutil.Process().children():
        if process.name() == "nursery-warden":
            process.wait()
    assert application.returncode == (-signal.SIGKILL if ending else 0)
    assert ([process.pid for process in psutil.Process().children()], alive(leader)) == (
        [fork],
        False,
    )


def test_on_windows_the_package_imports_and_asks_for_wsl():
    script = Path(__file__).with_name("as_on_windows.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    scripted, *refusals = done.stdout.splitlines()
    assert scripted == "ok"
    assert ["WSL" in text for text in [*refusals, *done.stderr.splitlines()]] == [True] * 3
