"""Finding out whether a sandbox can be had, once, before many tasks or checks ask for it."""

import tempfile
from functools import partial
from pathlib import Path

from ..._util.threads import in_thread
from ..._values.sandbox import Confinement, Sandbox
from .bubblewrap import Bubblewrap, explain_refusal
from .layout import SandboxError
from .policy import layout_for


async def require_sandbox(bubblewrap: Bubblewrap, sandbox: Sandbox, folder: Path | None) -> None:
    """Raise `OSError` if this machine cannot give a sandbox, which must have no relative path.

    `folder` is where the agent would work, or None for a worktree.
    """
    problem = await bubblewrap.problem(is_whole=True)
    if problem is not None:
        raise SandboxError(explain_refusal(problem))
    await in_thread(partial(_lay_out, sandbox, folder))


def _lay_out(sandbox: Sandbox, folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        confinement = Confinement(sandbox=sandbox, cwd=str(folder or scratch))
        layout_for(confinement, scratch, tempfile.gettempdir())
