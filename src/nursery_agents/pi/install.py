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

from . import conda_forge, node
from .locate import (
    cache_folder,
    managed_command,
    managed_folder,
    managed_paths,
    search_tools_folder,
)
from .search_programs import HOW_TO_INSTALL_BY_HAND, SEARCH_PROGRAMS, SearchProgram

if sys.platform != "win32":
    import fcntl

_PACKAGE: Final = "@earendil-works/pi-coding-agent"
_HOW_TO_FETCH: Final = "run `pip install py-rattler` (this package's `node` extra)"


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
        installer = _Installer(lock.fileno(), say)
        command = managed_command(version)
        if command and node.is_new_enough(command[0]):
            say(f"Pi {version} is already installed.")
        else:
            installer.install(version)
        installer.add_search_programs()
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

    def add_search_programs(self) -> None:
        """Pi runs without these programs, so a failure is only reported."""
        for program in SEARCH_PROGRAMS:
            if (found := program.find()) is None or not program.works(found):
                try:
                    self._add_search_program(program, found)
                except (InstallError, OSError) as error:
                    self._say(
                        f"Pi's tool {program.tool} will not work without {program.name}: {error} "
                        f"You can also {HOW_TO_INSTALL_BY_HAND}."
                    )

    def _add_search_program(self, program: SearchProgram, unusable: str | None) -> None:
        # Only the link is in the children's reach, and not the rest of what the package brings.
        folder, mark = cache_folder() / program.name, search_tools_folder() / program.name
        if unusable and unusable != str(mark) and Path(unusable).name == program.name:
            raise InstallError(f"{unusable} comes first, and is too old or broken. Remove it.")
        if not _can_fetch():
            raise InstallError(f"to have it fetched, {_HOW_TO_FETCH} and try again.")
        self._say(f"No usable {program.name} on PATH. Fetching one from conda-forge...")
        mark.unlink(missing_ok=True)
        self._fetch(program.name, program.conda_package, folder)
        mark.parent.mkdir(exist_ok=True)
        mark.symlink_to(os.path.relpath(folder / "bin" / program.name, mark.parent))
        if not program.works(mark):
            mark.unlink()
            raise InstallError("conda-forge's build does not run on this machine.")

    def _own_node(self) -> Path:
        folder = cache_folder() / "node"
        runtime, mark = folder / "bin" / "node", folder / "whole"
        if mark.exists() and node.is_new_enough(runtime):
            return runtime
        if not _can_fetch():
            raise InstallError(
                f"Pi needs Node {node.MINIMUM_TEXT} or newer, with npm. Install that, or "
                f"{_HOW_TO_FETCH} and try again to have it fetched from conda-forge."
            )
        self._say(f"No Node {node.MINIMUM_TEXT}+ on PATH. Fetching one from conda-forge...")
        mark.unlink(missing_ok=True)
        self._fetch("Node", node.CONDA_PACKAGE, folder)
        mark.touch()
        return runtime

    def _fetch(self, name: str, package: str, folder: Path) -> None:
        _make_empty(folder)
        argv = [sys.executable, "-P", conda_forge.__file__, str(folder), package]
        self._run(f"fetching {name}", argv, os.environ)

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


def _can_fetch() -> bool:
    return importlib.util.find_spec("rattler") is not None


def _make_empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
