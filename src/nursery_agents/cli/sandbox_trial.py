"""Really making each kind of sandbox, as for a task's check, so that `doctor` can report on it."""

import tempfile
from pathlib import Path
from typing import Final

import trio

from .._util.services import Services, open_services
from .._values.sandbox import Confinement, Sandbox
from .._workspace.commands import Commands
from ..process.sandbox import Bubblewrap

_WRITE_TO_BOTH: Final = 'true >own; true 2>/dev/null >"$1"/outside; test -e own'


async def try_sandboxes() -> tuple[str | None, str | None]:
    """Return why a whole sandbox fails, and why the guard of a checkout does, or None for each."""
    async with open_services() as services:
        return await _try(services, Sandbox()), await _try(services, None)


async def _try(services: Services, sandbox: Sandbox | None) -> str | None:
    try:
        problem = await services.get(Bubblewrap).problem(is_whole=sandbox is not None)
        if problem is not None:
            return problem
        with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as checkout:
            confinement = Confinement(sandbox=sandbox, cwd=own, repositories=(checkout,))
            async with Commands(services, confinement=confinement) as commands:
                argv = ["/bin/sh", "-c", _WRITE_TO_BOTH, "sh", checkout]
                outcome = await commands.run(argv, Path(own), {})
            if await trio.Path(checkout, "outside").exists():
                return "a command inside could write to a folder that should be read-only"
    except OSError as error:
        return str(error)
    return outcome.failure and f"a command fails inside: {' '.join(outcome.failure.split())}"
