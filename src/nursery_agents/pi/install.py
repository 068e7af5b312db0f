"""Installs Pi in the user's cache, with Node, `rg` and `fd` if the machine lacks them.

Only the command line installs anything, and only when the user asks.
"""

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

from .._values.context import cache_folder
from . import conda_forge, node
from .locate import managed_command, managed_folder, managed_paths, search_tools_folder
from .search_programs import HOW_TO_INSTALL_BY_HAND, SEARCH_PROGRAMS, SearchProgram

if sys.platform != "win32":
    import fcntl

_PACKAGE: Final = "@earendil-works/pi-coding-agent"
_HOW_TO_FETCH: Final = "run `pip install py-rattler` (this package's `node` extra)"


class InstallError(Exception):
    """The install failed, for the reason in the message. It is safe to try again."""


def install_pi(version: str, say: Callable[[str], None]) -> tuple[str, ...]:
    """Install `version` unless it is installed, and return the command that runs it."""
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
    """The steps of an install, which run while the install lock is held.

    The last step for each folder is to create a marker, which is a link or a file. A folder without
    its marker may be half-written, so it is emptied before it is used.
    """

    def __init__(self, lock_fd: int, say: Callable[[str], None]) -> None:
        self._lock_fd = lock_fd
        self._say = say

    def install(self, version: str) -> None:
        runtime = node.usable_on_path() or self._own_node()
        folder = managed_folder(version)
        marker, script = managed_paths(version)
        marker.unlink(missing_ok=True)
        _make_empty(folder)
        self._say(f"Installing Pi {version} with npm in {folder}...")
        env = {
            **os.environ,
            "PATH": os.pathsep.join([str(runtime.parent), *os.get_exec_path()]),
            "NODE_DISABLE_COMPILE_CACHE": "1",  # npm and Pi would leave a cache in TMPDIR.
        }
        npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        self._run("npm", [*npm, "--prefix", folder, f"{_PACKAGE}@{version}"], env)
        self._run("the new Pi", [runtime, script, "--version"], env)
        marker.symlink_to(runtime.resolve())
        self._say(f"Installed Pi {version}.")

    def add_search_programs(self) -> None:
        """Fetch `rg` and `fd` if needed. Pi runs without them, so a failure is only reported."""
        for program in SEARCH_PROGRAMS:
            found = program.find()
            if found is None or not program.works(found):
                try:
                    self._add_search_program(program, found)
                except (InstallError, OSError) as error:
                    self._say(
                        f"Pi's tool {program.tool} will not work without {program.name}: {error} "
                        f"You can also {HOW_TO_INSTALL_BY_HAND}."
                    )

    def _add_search_program(self, program: SearchProgram, unusable: str | None) -> None:
        # Only the link goes on a child's PATH, and not the package's other programs.
        folder = cache_folder() / program.name
        marker = search_tools_folder() / program.name
        if unusable and unusable != str(marker) and Path(unusable).name == program.name:
            raise InstallError(f"{unusable} comes first, and is too old or broken. Remove it.")
        if not _can_fetch():
            raise InstallError(f"to have it fetched, {_HOW_TO_FETCH} and try again.")
        self._say(f"No usable {program.name} on PATH. Fetching one from conda-forge...")
        marker.unlink(missing_ok=True)
        self._fetch(program.name, program.conda_package, folder)
        marker.parent.mkdir(exist_ok=True)
        marker.symlink_to(os.path.relpath(folder / "bin" / program.name, marker.parent))
        if not program.works(marker):
            marker.unlink()
            raise InstallError("conda-forge's build does not run on this machine.")

    def _own_node(self) -> Path:
        """Return the Node in our cache, which is fetched if it is missing or too old."""
        folder = cache_folder() / "node"
        runtime = folder / "bin" / "node"
        marker = folder / "whole"
        if marker.exists() and node.is_new_enough(runtime):
            return runtime
        if not _can_fetch():
            raise InstallError(
                f"Pi needs Node {node.MINIMUM_TEXT} or newer, with npm. Install that, or "
                f"{_HOW_TO_FETCH} and try again to have it fetched from conda-forge."
            )
        self._say(f"No Node {node.MINIMUM_TEXT}+ on PATH. Fetching one from conda-forge...")
        marker.unlink(missing_ok=True)
        self._fetch("Node", node.CONDA_PACKAGE, folder)
        marker.touch()
        return runtime

    def _fetch(self, name: str, package: str, folder: Path) -> None:
        _make_empty(folder)
        argv = [sys.executable, "-P", conda_forge.__file__, str(folder), package]
        self._run(f"fetching {name}", argv, os.environ)

    def _run(self, what: str, argv: Sequence[str | Path], env: Mapping[str, str]) -> None:
        with ExitStack() as on_exit:
            # An interrupt in the middle of the start would leave the process running.
            with _interrupts_held():
                # The process inherits the lock, so that even if we are killed, no other install
                # starts while the process still writes.
                process = subprocess.Popen(
                    argv, env=env, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[self._lock_fd]
                )
                on_exit.callback(process.wait)
                on_exit.callback(process.kill)
            code = process.wait()
            if code != 0:
                raise InstallError(f"{what} failed with exit code {code}; see above.")


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Put off `KeyboardInterrupt` until the block ends.

    This swaps the signal handlers, because a new process would inherit a signal mask.
    """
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
