"""Installing Pi in the user's cache. Only the command line does this, when asked."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from . import node
from .locate import cache_folder, managed_command, managed_folder, managed_paths

if sys.platform != "win32":
    import fcntl

_PACKAGE: Final = "@earendil-works/pi-coding-agent"


class InstallError(Exception):
    """The install failed, for the reason in the message. It is safe to try again."""


def install_pi(version: str, say: Callable[[str], None]) -> tuple[str, ...]:
    """Install `version` unless it is there, and return the command that runs it."""
    if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.]+)?", version):
        raise ValueError(f"{version!r} is not an exact version, such as 1.10.0")
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another install to finish...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        command = managed_command(version)
        if command and node.is_new_enough(command[0]):
            say(f"Pi {version} is already installed.")
            return command
        _Installer(lock.fileno(), say).install(version)
    command = managed_command(version)
    assert command is not None
    return command


class _Installer:
    """Each folder gets its mark last, and one without its mark is wiped before use."""

    def __init__(self, lock_fd: int, say: Callable[[str], None]) -> None:
        self._lock_fd = lock_fd
        self._say = say

    def install(self, version: str) -> None:
        runtime = node.usable_on_path() or self._own_node()
        folder = managed_folder(version)
        mark, script = managed_paths(version)
        mark.unlink(missing_ok=True)
        _make_empty(folder)
        self._say(f"Installing Pi {version} with npm in {folder}...")
        env = {
            **os.environ,
            "PATH": os.pathsep.join([str(runtime.parent), *os.get_exec_path()]),
            "NODE_DISABLE_COMPILE_CACHE": "1",  # npm and Pi would leave theirs in TMPDIR.
        }
        npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        self._run("npm", [*npm, "--prefix", folder, f"{_PACKAGE}@{version}"], env)
        self._run("the new Pi", [runtime, script, "--version"], env)
        mark.symlink_to(runtime.resolve())
        self._say(f"Installed Pi {version}.")

    def _own_node(self) -> Path:
        folder = cache_folder() / "node"
        runtime, mark = folder / "bin" / "node", folder / "whole"
        if mark.exists() and node.is_new_enough(runtime):
            return runtime
        if importlib.util.find_spec("rattler") is None:
            raise InstallError(
                f"Pi needs Node {node.MINIMUM_TEXT} or newer, with npm. Install that, or run "
                "`pip install py-rattler` (this package's `node` extra) and try again to have "
                "it fetched from conda-forge."
            )
        self._say(f"No Node {node.MINIMUM_TEXT}+ on PATH. Fetching one from conda-forge...")
        mark.unlink(missing_ok=True)
        _make_empty(folder)
        self._run("fetching Node", [sys.executable, "-P", node.__file__, folder], os.environ)
        mark.touch()
        return runtime

    def _run(self, what: str, argv: Sequence[str | Path], env: Mapping[str, str]) -> None:
        with ExitStack() as on_exit:
            with _interrupts_held():  # One that struck in mid-start would leave it running.
                # It inherits the lock: if we are killed, no other install starts while it writes.
                process = subprocess.Popen(
                    argv, env=env, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[self._lock_fd]
                )
                on_exit.callback(process.wait)
                on_exit.callback(process.kill)
            if code := process.wait():
                raise InstallError(f"{what} failed with exit code {code}; see above.")


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """By handlers, since a new process would inherit a signal mask."""
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda caught, _: held.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is signal.default_int_handler
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            raise KeyboardInterrupt


def _make_empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
