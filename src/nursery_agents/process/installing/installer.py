"""Installs an npm package in the user's cache, with Node if the machine lacks it."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from ..._values.context import cache_folder
from . import conda_forge, node

if sys.platform != "win32":
    import fcntl

HOW_TO_FETCH: Final = "run `pip install py-rattler` (this package's `node` extra)"


class InstallError(Exception):
    """The install failed, for the reason in the message. It is safe to try again."""


@contextmanager
def open_installer(say: Callable[[str], None]) -> Iterator["Installer"]:
    """Wait until no other install is at work, and keep other installs out during the block."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another install to finish...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield Installer(lock.fileno(), say)


class Installer:
    """The steps of an install, which run while the install lock is held.

    The last step for each folder is to create a marker, which is a link or a file. A folder without
    its marker may be half-written, so it is emptied before it is used.
    """

    def __init__(self, lock_fd: int, say: Callable[[str], None]) -> None:
        self._lock_fd = lock_fd
        self.say = say

    def install(
        self,
        title: str,
        package: str,
        paths: tuple[Path, Path],
        check: Callable[[Path, Mapping[str, str]], None],
    ) -> None:
        """Install an npm package, unless it is installed.

        Args:
            title: What messages call the program, with its version.
            package: The package as `NAME@VERSION`.
            paths: The link to Node, which is the marker of its folder, and the package's script.
            check: Gets Node's path and an environment for Node, before the marker is made. It
                raises `InstallError` if the install is of no use.
        """
        marker, script = paths
        if script.exists() and node.is_new_enough(marker):
            self.say(f"{title} is already installed.")
            return
        runtime = node.usable_on_path() or self._own_node(title)
        folder = marker.parent
        marker.unlink(missing_ok=True)
        _make_empty(folder)
        self.say(f"Installing {title} with npm in {folder}...")
        env = {
            **os.environ,
            "PATH": os.pathsep.join([str(runtime.parent), *os.get_exec_path()]),
            "NODE_DISABLE_COMPILE_CACHE": "1",  # Node would leave a cache in TMPDIR.
        }
        npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        # A platform's binary is an optional dependency, which the user's settings may leave out.
        self.run("npm", [*npm, "--include=optional", "--prefix", folder, package], env)
        check(runtime, env)
        marker.symlink_to(runtime.resolve())
        self.say(f"Installed {title}.")

    def _own_node(self, title: str) -> Path:
        """Return the Node in our cache, which is fetched if it is missing or too old."""
        folder = cache_folder() / "node"
        runtime = folder / "bin" / "node"
        marker = folder / "whole"
        if marker.exists() and node.is_new_enough(runtime):
            return runtime
        if not can_fetch():
            raise InstallError(
                f"{title} needs Node {node.MINIMUM_TEXT} or newer, with npm. Install that, or "
                f"{HOW_TO_FETCH} and try again to have it fetched from conda-forge."
            )
        self.say(f"No Node {node.MINIMUM_TEXT}+ on PATH. Fetching one from conda-forge...")
        marker.unlink(missing_ok=True)
        self.fetch("Node", node.CONDA_PACKAGE, folder)
        marker.touch()
        return runtime

    def fetch(self, name: str, package: str, folder: Path) -> None:
        """Put a package of conda-forge into `folder`."""
        _make_empty(folder)
        argv = [sys.executable, "-P", conda_forge.__file__, str(folder), package]
        self.run(f"fetching {name}", argv, os.environ)

    def run(self, what: str, argv: Sequence[str | Path], env: Mapping[str, str]) -> None:
        """Run one step to its end. Raises `InstallError` if the step fails."""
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


def can_fetch() -> bool:
    """Return whether packages can be fetched from conda-forge."""
    return importlib.util.find_spec("rattler") is not None


def _make_empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
