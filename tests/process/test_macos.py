"""Tests of what macOS does differently, under the imitation in `tests/macos.py`."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from nursery_agents import Task, Worktree, open_supervisor
from nursery_agents._workspace.worktrees.state import claims
from nursery_agents.process import keeper_servers, sockets
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.store import Store, _sockets
from nursery_agents.testing import ScriptedRunner
from tests import macos
from tests.support import HANG, alive, bash, fake, git, obey, relay, run_one, until_stored

pytestmark = pytest.mark.usefixtures("orphanage", "keepers_of_macos")


def on_macos(monkeypatch, module):
    monkeypatch.setattr(module, "sys", macos.platform_of(module))


@pytest.mark.extended
async def test_a_worktree_and_a_second_command_work(pi, repository, kind):
    script = relay(bash("echo 1 > one"), bash("echo 2 > two; echo done"))
    task = Task("a", worktree=Worktree(), verify="test -e one -a -e two")
    result, _ = await pi.run(script, task, kind=kind)
    assert (result.value, git("show", f"{result.changes.branch}:two")) == ("done\n", "2")


@pytest.mark.parametrize("kind", [SubprocessRunner, SdkRunner])
async def test_jobs_whose_environment_is_hidden_end_with_their_child(pi, kind):
    job = "sleep 150 >/dev/null 2>&1 & echo $! >> pids"
    # The last job starts only after its shell, and then its parent, have exited.
    late = f"mkfifo go gone; (read < go; {job}; echo > gone) >/dev/null 2>&1 &"
    script = relay(*[bash(job)] * 5, bash(late), bash("echo > go; read < gone"), bash("echo ok"))
    result, _ = await pi.run(script, kind=kind)
    pids = [int(pid) for pid in Path("pids").read_text().split()]
    assert (result.value, len(pids), [*filter(alive, pids)]) == ("ok\n", 6, [])


async def test_the_users_own_bash_env_still_runs(pi):
    Path("start.sh").write_text("GREETING=hello")
    task = Task("$ echo $GREETING", env={"BASH_ENV": str(Path("start.sh").absolute())})
    assert (await pi.run(obey, task))[0].value == "hello\n"


async def test_a_store_with_a_long_path_takes_commands(monkeypatch):
    def limited(method):
        def call(self, address):
            assert len(os.fsencode(address)) < macos.SOCKET_PATH_BYTES
            assert not address.startswith("/proc/")
            return method(self, address)

        return call

    on_macos(monkeypatch, _sockets)
    on_macos(monkeypatch, sockets)
    for name in ("bind", "connect"):
        monkeypatch.setattr(socket.socket, name, limited(getattr(socket.socket, name)))
    store = Store(Path("a" * 100, "store.db"))
    async with open_supervisor(runner=ScriptedRunner({"a": HANG}), store=store) as supervisor:
        child = supervisor.spawn("a")
        await until_stored(store, child.id, "running")
        assert (await store.cancel(child.id)).state == "cancelled"


async def test_an_agents_sockets_fit_in_its_temporary_folder(monkeypatch, temp_root):
    root = temp_root / ("T" * max(47 - len(str(temp_root)), 1))
    root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    on_macos(monkeypatch, keeper_servers)
    manager = "import multiprocessing as m; print(m.Manager().address)"
    source = f"import subprocess; text = subprocess.check_output({[sys.executable, '-c', manager]})"
    result = await run_one(fake(f"{source}; accept(); say(text.decode()); settle(); serve()"))
    address = Path(result.value.strip())
    assert len(bytes(address)) < macos.SOCKET_PATH_BYTES
    assert not address.parents[2].exists()


async def test_a_worktrees_path_has_no_space(repository, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home/Library/Application Support"))
    on_macos(monkeypatch, claims)
    folders = []

    async def note(work):
        folders.append(work.cwd)

    await run_one(ScriptedRunner({"a": "ok"}), Task("a", worktree=Worktree(), verify=note))
    assert folders[0].is_relative_to(tmp_path / "home")
    assert " " not in str(folders[0])
