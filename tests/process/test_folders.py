"""Tests of children's temporary folders, and of the sweep that removes abandoned ones."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import open_supervisor
from nursery_agents.process.keepers.folders import Folder, sweep
from tests.support import ANSWER, fake, fake_command, run_one, until_state

APPLICATION = """
import sys, trio
from nursery_agents import open_supervisor
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import open_scripted_model

async def main():
    async with open_scripted_model({}), open_supervisor(runner=SubprocessRunner(sys.argv[1:])) as s:
        async for event in s.spawn("task").events():
            if event.type == "text_delta":
                print(flush=True)

trio.run(main)
"""


def folders(root):
    return sorted(root.glob("nursery-agents-*"))


@pytest.mark.usefixtures("orphanage")
def test_a_later_run_sweeps_what_a_run_that_was_killed_whole_has_left(temp_root):
    source = "accept(); open(os.environ['TMPDIR'] + '/litter', 'w'); delta('x'); hang()"
    argv = [sys.executable, "-c", APPLICATION, *fake_command(source)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as application:
        application.stdout.readline()
        run = psutil.Process().children(recursive=True)
        for process in run:
            process.suspend()
        trio.run(run_one, fake(ANSWER))
        assert len(folders(temp_root)) == 2  # The child and the model are stopped, but not dead.
        for process in run:
            process.kill()
    for process in run:
        process.wait()
    assert len(folders(temp_root)) == 2
    trio.run(run_one, fake(ANSWER))
    assert folders(temp_root) == []


@pytest.mark.usefixtures("orphanage")
async def test_the_keeper_alone_keeps_its_folder_from_a_sweep(temp_root):
    async with open_supervisor(runner=fake("accept(); serve()")) as supervisor:
        async with supervisor.spawn("task") as child:
            await until_state(child, "running")
            server = psutil.Process(child.pid).parents()[1]
            server.send_signal(signal.SIGKILL)
            await trio.to_thread.run_sync(os.waitid, os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
            sweep(str(temp_root))
            assert len(folders(temp_root)) == 1


def abandoned(root):
    folder = Folder.make(str(root))
    Path(folder.tmp, "work").write_text("precious")
    folder.release()
    return Path(folder.path)


def test_a_sweep_takes_only_what_is_provably_ours_and_abandoned(tmp_path, monkeypatch):
    original = abandoned(tmp_path)
    shutil.copytree(original, tmp_path / "nursery-agents-copy")
    (tmp_path / "nursery-agents-checkout/tmp").mkdir(parents=True)
    (tmp_path / "nursery-agents-file").touch()
    (abandoned(tmp_path) / "owner").write_text("")  # This is a folder that is being made.
    (tmp_path / "nursery-agents-pipe").mkdir()
    os.mkfifo(tmp_path / "nursery-agents-pipe/owner")
    (tmp_path / "elsewhere").mkdir()
    target = abandoned(tmp_path / "elsewhere")
    (tmp_path / target.name).symlink_to(target)
    before = set(tmp_path.rglob("*"))

    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        sweep(str(tmp_path))
    assert set(tmp_path.rglob("*")) == before
    sweep(str(tmp_path))
    assert before - set(tmp_path.rglob("*")) == {
        original / name for name in [".", "owner", "tmp", "tmp/work"]
    }


@pytest.mark.parametrize(
    "command",
    [
        "ln -s $PWD/kept $TMPDIR/link",
        "rm -r $TMPDIR",
        "rm -r $TMPDIR; ln -s $PWD/kept $TMPDIR",
        "mkdir -p $TMPDIR/a/b; ln -s $PWD/kept $TMPDIR/a/link; chmod 0 $TMPDIR/a/b $TMPDIR/a",
        "touch $TMPDIR/../beside",
    ],
)
async def test_the_folder_goes_whatever_the_agent_did_with_it(command, tmp_path, temp_root):
    (tmp_path / "kept").mkdir(0o755)
    (tmp_path / "kept/file").touch()
    (await run_one(fake(f"assert os.system({command!r}) == 0; {ANSWER}"))).check()
    assert folders(temp_root) == []
    assert ((tmp_path / "kept/file").exists(), (tmp_path / "kept").stat().st_mode) == (
        True,
        0o40755,
    )
