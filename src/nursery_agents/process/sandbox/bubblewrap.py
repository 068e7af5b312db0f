"""Finding out whether bubblewrap works on this machine, and making a sandbox with it."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from ..._util.threads import in_thread
from ..environment import find_own_program
from ..keeper_client import KeeperClient
from ..keeper_servers import PATIENCE
from ..python import interpreter
from .cures import IS_WRAPPER, NOT_INSTALLED, NOT_LINUX, cure_for
from .layout import Layout, SandboxError

_INIT: Final = Path(__file__).parents[1] / "keepers" / "sandbox_init.py"
_THIS_PROGRAM: Final = "/proc/self/exe"
# With these errors the machine is only short of something, so a later try may succeed.
_SHORTAGES: Final = ("Resource temporarily unavailable", "Cannot allocate memory", "Too many open")


class Bubblewrap(trio.abc.AsyncResource):
    """One supervisor's use of bubblewrap, which is tried once for each kind of sandbox."""

    def __init__(self) -> None:
        self._program = ""
        self._problems: dict[bool, str | None] = {}  # The key says whether the sandbox is whole.
        self._one_at_a_time = trio.Lock()

    async def problem(self, *, is_whole: bool) -> str | None:
        """Say why this machine gives no such sandbox, or return None. Raises `OSError`."""
        async with self._one_at_a_time:
            if is_whole not in self._problems:
                self._problems[is_whole] = await in_thread(partial(self._try, is_whole=is_whole))
        return self._problems[is_whole]

    async def confine(self, keeper: KeeperClient, layout: Layout) -> None:
        """Have an open keeper start its processes in a sandbox. Raises `OSError`.

        A layout that is not whole is left out on a machine that cannot give it.
        """
        assert keeper.abilities is not None
        problem = await self.problem(is_whole=layout.is_whole)
        if problem is None and not keeper.abilities.adopts_orphans:
            problem = "this system lets no keeper adopt a sandbox's processes"
        if problem is None:
            argv = await in_thread(partial(self._command, layout))
            await keeper.confine(argv, layout.files, is_whole=layout.is_whole)
        elif layout.is_whole:
            raise SandboxError(explain_refusal(problem))

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()

    def _command(self, layout: Layout) -> list[str]:
        # A Python that was found by a relative entry of PATH has no absolute path.
        python = os.path.realpath(interpreter() if os.path.isabs(interpreter()) else _THIS_PROGRAM)
        return [self._program, *layout.arguments(), "--", python, "-I", "-S", str(_INIT)]

    def _try(self, *, is_whole: bool) -> str | None:
        if sys.platform != "linux":
            return NOT_LINUX
        program = find_own_program("bwrap", os.get_exec_path())
        if program is None:
            return NOT_INSTALLED
        self._program = os.path.realpath(program)
        problem = self._try_shell(is_whole=is_whole)
        if problem is None and is_whole and _is_script(self._program):
            return self._try_shell(is_whole=False)  # Only there can a shell see its parent.
        return problem

    def _try_shell(self, *, is_whole: bool) -> str | None:
        """Start a shell in a sandbox, with the same few variables as a keeper gives bubblewrap.

        A keeper ends the process that it has started, so that process must be bubblewrap's own.
        """
        options = Layout(is_whole=is_whole).arguments()
        # With SIGCHLD ignored, an older bubblewrap never exits, and every exit code reads as 0.
        ignores_sigchld = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        heed_sigchld = partial(signal.signal, signal.SIGCHLD, signal.SIG_DFL)
        try:
            process = subprocess.Popen(
                [self._program, *options, "--", "/bin/sh", "-c", "echo $PPID"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                errors="replace",
                start_new_session=True,
                preexec_fn=heed_sigchld if ignores_sigchld else None,
            )
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOEXEC, errno.EACCES):
                return f"{self._program} {IS_WRAPPER} ({error.strerror})"
            raise
        with process:
            try:
                parent, errors = process.communicate(timeout=PATIENCE)
            except subprocess.TimeoutExpired:
                process.kill()
                raise SandboxError(f"bubblewrap did not answer within {PATIENCE:g} s") from None
        if process.returncode == 0 and (parent or not errors):
            is_real = parent.split()[-1:] == ["0" if is_whole else str(process.pid)]
            return None if is_real else f"{self._program} {IS_WRAPPER}"
        words = " ".join(errors.split()).removesuffix(".")
        if process.returncode < 0 or any(shortage in words for shortage in _SHORTAGES):
            raise SandboxError(f"could not try bubblewrap: {words or 'it was killed'}")
        return words or f"bubblewrap exits with {process.returncode}"


def _is_script(program: str) -> bool:
    with suppress(PermissionError), open(program, "rb") as file:
        return file.read(2) == b"#!"
    return False


def explain_refusal(problem: str) -> str:
    return (
        f"the task asks for a sandbox, which this machine cannot give: {problem}. "
        f"{cure_for(problem)}. `nursery-agents doctor` then tries it"
    )
