"""`doctor` tries a sandbox, and both it and a refusal say how to mend what is missing."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from nursery_agents import Sandbox
from nursery_agents.process.sandbox import Bubblewrap
from nursery_agents.testing import open_scripted_model
from tests.command_line import cli
from tests.sandbox.home_support import refusal_of
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import using, write_program

NO_PERMISSION = (
    "No permissions to create a new namespace, likely because the kernel does not allow "
    "non-privileged user namespaces"
)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a `bwrap` first on PATH, which runs the given shell code."""
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return lambda shell: write_program(tmp_path / "bin/bwrap", shell)


async def sandbox_lines():
    """Return what `doctor` says of the sandbox. With no Pi to try, `doctor` is quick."""
    _, out, _ = await cli("doctor", env={"NURSERY_AGENTS_PI": "no-such-pi"})
    return out.partition("\n")[2].partition("FIX Pi")[0]


@pytest.mark.parametrize(
    ("message", "cure"),
    [
        ("setting up uid map: Permission denied", "apparmor_parser -r"),
        (NO_PERMISSION, "seccomp=unconfined"),
        (NO_PERMISSION, "kernel.unprivileged_userns_clone=1"),
        ("Creating new namespace failed: Operation not permitted", "--cap-add SYS_ADMIN"),
        ("Can't mount proc on /newroot/proc: Operation not permitted", "systempaths=unconfined"),
        (
            "Creating new namespace failed: nesting depth or /proc/sys/user/max_*_namespaces "
            "exceeded (ENOSPC)",
            "user.max_user_namespaces=",
        ),
        ("Unknown option --as-pid-1", "too old"),
        ("Something new", "needs user namespaces and mounts"),
    ],
)
async def test_each_known_failure_has_its_cure(stand_in, message, cure):
    stand_in(f"echo {shlex.quote(f'bwrap: {message}')} >&2; exit 1")
    for text in (await sandbox_lines(), await refusal_of(sandbox=Sandbox())):
        assert message in text
        assert cure in text


async def test_a_missing_sandbox_does_not_fail_doctor(pi, stand_in):
    stand_in("exit 1")
    async with open_scripted_model({}) as model:
        code, out, _ = await cli("doctor", env={**model.env, **using(pi.command)})
    assert code == 0
    assert "--  Sandbox a task that asks for a sandbox is refused and a worktree's task can" in out


async def test_bubblewrap_is_not_taken_from_a_relative_entry_of_path(monkeypatch):
    write_program(Path("bin/bwrap"), ": >ran")
    monkeypatch.setenv("PATH", "bin")
    assert "apt-get install bubblewrap" in await sandbox_lines()
    assert not Path("ran").exists()


@NEEDS_BUBBLEWRAP
async def test_doctor_tries_both_kinds_of_sandbox_through_a_keeper(stand_in):
    real = shutil.which("bwrap")
    assert (await sandbox_lines()).startswith("ok  Sandbox confines an agent")
    stand_in(f'case "$*" in *--as-pid-1*init.py) echo no >&2; exit 1;; esac; exec {real} "$@"')
    assert "is refused: could not run /bin/sh: could not make its sandbox: no\n" in (
        await sandbox_lines()
    )


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize("is_whole", [True, False])
async def test_a_wrapper_must_become_bubblewrap(stand_in, is_whole):
    real = shutil.which("bwrap")
    stand_in(f'exec {real} "$@"')
    assert await Bubblewrap().problem(is_whole=is_whole) is None
    for shell in (f'{real} "$@"; exit', "exit 0"):
        program = stand_in(shell)
        problem = await Bubblewrap().problem(is_whole=is_whole)
        assert problem.startswith(f"{program} is not bubblewrap, or is a wrapper")
