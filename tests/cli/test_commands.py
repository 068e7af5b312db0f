import os
import signal
import subprocess

import psutil
import pytest

from nursery_agents.testing import open_scripted_model
from tests.command_line import CLI, cli
from tests.support import using, write_program


def processes_under(folder):
    """Every process of a demo has its working folder there."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(f"{folder}/")
    ]


@pytest.mark.parametrize("has_cache", [True, pytest.param(False, marks=pytest.mark.extended)])
async def test_the_demo_runs_real_tools_and_leaves_nothing(pi, temp_root, monkeypatch, has_cache):
    if not has_cache:  # Pi then makes a cache of its own in the temporary folder.
        monkeypatch.delenv("NODE_COMPILE_CACHE")
    code, out, err = await cli("demo", env=using(pi.command))
    assert (code, err) == (0, "")
    assert "model is scripted" in out
    assert "There are 23 trees." in out
    assert [out.count(word) for word in ["finished", "idle_timeout", "building in"]] == [4, 1, 1]
    assert (list(temp_root.iterdir()), processes_under(temp_root)) == ([], [])


@pytest.mark.extended
def test_an_interrupted_demo_leaves_nothing(pi, temp_root, tmp_path):
    os.mkfifo("started")
    wrapper = write_program(tmp_path / "pi", f'echo 1<>{tmp_path}/started; exec "$@"')
    env = {**os.environ, **using([str(wrapper), *pi.command])}
    with (
        open("started", "r+b", buffering=0) as started,
        subprocess.Popen([*CLI, "demo"], env=env, stdout=subprocess.DEVNULL) as demo,
    ):
        for _ in range(4):
            started.read(1)
        assert processes_under(temp_root)
        demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 130
    assert (list(temp_root.iterdir()), processes_under(temp_root)) == ([], [])


async def test_without_pi_every_command_says_what_to_run_and_installs_nothing(tmp_path):
    env = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for arguments in [["demo"], ["doctor"], ["pi"], ["run", "task"]]:
        code, out, err = await cli(*arguments, env=env)
        assert code == 1
        assert "`nursery-agents install-pi`" in out + err
    assert not (tmp_path / "cache").exists()


async def test_doctor(pi):
    code, out, _ = await cli("doctor", env=using(pi.command))
    assert code == 1
    assert f"ok  Pi      {pi.version}" in out
    assert "ok  Node" in out
    assert "ok  Keepers end every descendant of a child, also when your program is killed\n" in out
    assert "/login" in out
    async with open_scripted_model({}) as model:
        code, out, _ = await cli("doctor", env={**model.env, **using(pi.command)})
    assert code == 0
    assert "1 usable: scripted/scripted-1" in out


async def test_doctor_names_a_missing_rg_or_fd_and_knows_pis_own(tmp_path):
    pi = write_program(tmp_path / "fake/pi", "echo 1.10.0")
    write_program(tmp_path / "no-agent-dir/bin/rg", "")
    env = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), **using([str(pi)])}
    _, out, _ = await cli("doctor", env=env)
    assert f"ok  rg      {tmp_path}/no-agent-dir/bin/rg" in out
    assert "FIX fd      not found, so Pi's tool find does not work" in out
    assert "`nursery-agents install-pi`" in out


async def test_doctor_names_an_old_node(tmp_path):
    write_program(tmp_path / "bin/node", "echo v20.1.0")
    write_program(tmp_path / "bin/pi", "exit 1")
    code, out, _ = await cli("doctor", env={"PATH": str(tmp_path / "bin")})
    assert code == 1
    assert "FIX Node    20.1.0" in out


async def test_pi_gets_its_arguments_untouched(tmp_path):
    program = write_program(tmp_path / "my pi", 'printf "%s|" "$@"; exit 5')
    outcome = await cli("pi", "--help", "--", "a b", env={"NURSERY_AGENTS_PI": str(program)})
    assert outcome == (5, "--help|--|a b|", "")
