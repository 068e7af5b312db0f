"""Finding out whether bubblewrap works on this machine, and making a sandbox with it."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Final

import trio

from ..._util.threads import in_thread
from ..keeper_client import KeeperClient
from ..keeper_servers import PATIENCE
from ..python import interpreter
from .layout import Layout, SandboxError

_INIT: Final = Path(__file__).parents[1] / "keepers" / "sandbox_init.py"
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
        python = os.path.realpath(interpreter())
        return [self._program, *layout.arguments(), "--", python, "-I", "-S", str(_INIT)]

    def _try(self, *, is_whole: bool) -> str | None:
        if sys.platform != "linux":
            return "only Linux has bubblewrap"
        program = shutil.which("bwrap")
        if program is None:
            return "bubblewrap is not installed"
        self._program = os.path.realpath(program)
        options = Layout(is_whole=is_whole).arguments()
        try:
            done = subprocess.run(
                [self._program, *options, "--", self._program, "--version"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PATIENCE,
                check=False,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise SandboxError(f"bubblewrap did not answer within {PATIENCE:g} s") from None
        if done.returncode == 0:
            return None
        error = done.stderr.decode(errors="replace").strip()
        if done.returncode < 0 or any(words in error for words in _SHORTAGES):
            raise SandboxError(f"could not try bubblewrap: {error or 'it was killed'}")
        return error or f"bubblewrap exits with {done.returncode}"


def explain_refusal(problem: str) -> str:
    return (
        f"the task asks for a sandbox, which this machine cannot give: {problem}. "
        "`nursery-agents doctor` says how to mend that"
    )
