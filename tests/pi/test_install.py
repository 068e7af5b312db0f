"""The installer's own logic, with a stand-in npm. `make check-install` uses the real one."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nursery_agents.pi import install
from nursery_agents.pi.locate import find_pi, managed_command, managed_folder, search_tools_folder
from nursery_agents.process.installing import conda_forge
from nursery_agents.process.installing.installer import InstallError
from tests.command_line import CLI, cli
from tests.pi.set_up import extended
from tests.support import write_program

# If there is a named pipe `pause`, this npm waits for a line from it.
NPM = """
while [ "$1" != --prefix ]; do shift; done
echo run >> npm-runs
mkdir -p "$2/node_modules/.bin" && touch "$2/node_modules/.bin/pi" "$2/from-$$"
if [ -p pause ]; then echo waiting; read line < pause; fi
exit ${NPM_EXIT:-0}
"""

# The real rattler crashes at shutdown now and then, on a busy machine.
RATTLER = """
import atexit, os
atexit.register(os.abort)
class VirtualPackage:
    detect = list
async def solve(*args, **options): pass
async def install(records, prefix, **options): os.mkdir(prefix)
"""

FETCHING_RATTLER = """
import os, pathlib
class VirtualPackage:
    detect = list
async def solve(channels, packages, **options):
    if "OFFLINE" in os.environ:
        raise OSError("no network")
    return {"ripgrep": "rg", "fd-find": "fd"}[packages[0].split()[0]]
async def install(name, prefix, **options):
    program = pathlib.Path(prefix, "bin", name)
    program.parent.mkdir()
    program.write_text("#!/bin/sh\\nexit " + os.environ.get("PROGRAM_EXIT", "0"))
    program.chmod(0o755)
"""


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    write_program(tmp_path / "bin/node", "echo v22.19.0")
    write_program(tmp_path / "bin/npm", NPM)
    for name in ("rg", "fdfind"):
        write_program(tmp_path / "bin" / name, "")
    for name in ("mkdir", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def start_install():
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen([*CLI, "install-pi"], text=True, **pipes)


def read_until(process, words):
    assert any(words in line for line in process.stderr)


def let_npm_finish():
    with open("pause", "w") as pipe:
        os.unlink("pause")
        pipe.write("\n")


async def test_it_installs_once_and_prints_the_command():
    for _ in range(2):
        code, out, _ = await cli("install-pi")
        assert (code, tuple(shlex.split(out))) == (0, managed_command())
    assert Path("npm-runs").read_text() == "run\n"


def test_two_at_once_install_once():
    os.mkfifo("pause")
    with start_install() as first:
        read_until(first, "waiting")
        with start_install() as second:
            read_until(second, "Waiting for another")
            let_npm_finish()
            read_until(second, "already installed")
    assert (first.returncode, second.returncode) == (0, 0)


@pytest.mark.parametrize("number", [extended(signal.SIGINT), signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_install_is_never_used_and_is_redone(number):
    os.mkfifo("pause")
    with start_install() as first:
        read_until(first, "waiting")
        first.send_signal(number)
        first.wait()
        assert managed_command() is None
        if number != signal.SIGKILL:
            os.unlink("pause")
        with start_install() as second:
            if number == signal.SIGKILL:  # Its npm lives on, and still holds the lock.
                read_until(second, "Waiting for another")
                let_npm_finish()
            read_until(second, "Installed")
    assert len(list(managed_folder("1.10.0").glob("from-*"))) == 1


def test_ctrl_c_just_as_npm_starts_ends_it(monkeypatch):
    started = []

    class Interrupted(subprocess.Popen):
        def __init__(self, argv, **options):
            super().__init__(argv, **options)
            if argv[0] == "npm":
                started.append(self)
                signal.raise_signal(signal.SIGINT)

    os.mkfifo("pause")
    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        install.install_pi("1.10.0", print)
    [npm] = started
    with npm:
        ended = npm.poll()
        npm.kill()
    assert ended == -signal.SIGKILL


async def test_a_failing_npm_leaves_no_install():
    code, _, err = await cli("install-pi", env={"NPM_EXIT": "9"})
    assert (code, managed_command()) == (1, None)
    assert "exit code 9" in err
    assert (await cli("install-pi", "--pi-version", "../x"))[0] == 2


def test_an_old_node_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    write_program(tmp_path / "bin/node", "echo v22.18.9")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InstallError, match="py-rattler"):
        install.install_pi("1.10.0", print)


def test_a_crash_of_rattler_at_shutdown_does_not_change_how_the_fetch_ended(tmp_path):
    Path("rattler.py").write_text(RATTLER)
    fetch = [sys.executable, "-P", conda_forge.__file__, "node", "nodejs"]
    options = {"env": {"PYTHONPATH": str(tmp_path)}, "capture_output": True, "text": True}
    assert subprocess.run(fetch, check=False, **options).returncode == 0
    failed = subprocess.run(fetch, check=False, **options)
    assert (failed.returncode, failed.stderr.split(":")[0]) == (1, "FileExistsError")


def test_rg_and_fd_are_fetched_only_if_the_machine_lacks_them_also_for_an_installed_pi(
    tmp_path, monkeypatch
):
    Path("rattler.py").write_text(FETCHING_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    install.install_pi("1.10.0", print)
    assert not search_tools_folder().exists()
    os.unlink("bin/rg")
    write_program(tmp_path / "bin/fdfind", 'test "$1" != --no-require-git')  # As in Debian 12.
    for fetches in (2, 0):
        said = []
        assert install.install_pi("1.10.0", said.append) == managed_command()
        text = "\n".join(said)
        assert (text.count("Fetching"), "will not work" in text) == (fetches, False)
    assert [os.access(path, os.X_OK) for path in search_tools_folder().iterdir()] == [True] * 2
    assert Path("npm-runs").read_text() == "run\n"


@pytest.mark.parametrize("trouble", ["OFFLINE", extended("PROGRAM_EXIT")])
async def test_pi_is_installed_even_if_rg_cannot_be_fetched(trouble, tmp_path):
    Path("rattler.py").write_text(FETCHING_RATTLER)
    os.unlink("bin/rg")
    code, out, err = await cli("install-pi", env={"PYTHONPATH": str(tmp_path), trouble: "1"})
    assert (code, tuple(shlex.split(out))) == (0, managed_command())
    assert "grep will not work without rg" in err
    assert "package manager" in err
    assert list(search_tools_folder().glob("*")) == []


def test_an_old_fd_that_would_hide_ours_is_named(tmp_path):
    old = write_program(tmp_path / "bin/fd", "exit 2")
    said = []
    install.install_pi("1.10.0", said.append)
    assert f"{old} comes first, and is too old" in said[-1]


def test_without_the_extra_it_says_how_to_get_fd(monkeypatch):
    os.unlink("bin/fdfind")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    said = []
    assert install.install_pi("1.10.0", said.append) == managed_command()
    assert "find will not work without fd" in said[-1]
    assert "py-rattler" in said[-1]


def test_the_order_in_which_pi_is_found(tmp_path, monkeypatch):
    managed = install.install_pi("1.10.0", print)
    assert find_pi().command == managed
    on_path = write_program(tmp_path / "bin/pi", "")
    assert find_pi().command == (str(on_path),)
    monkeypatch.setenv("NURSERY_AGENTS_PI", "bin/node 'my pi.js'")
    assert find_pi().command == (str(tmp_path / "bin/node"), "my pi.js")
    assert find_pi(["npm"]).command == (str(tmp_path / "bin/npm"),)
