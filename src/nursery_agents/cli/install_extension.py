"""The `install-extension` command, which gives the user's own Pi a `subagent` tool."""

import sys
from pathlib import Path

import trio

from .. import Sandbox
from .._tools.subagent_tool import DetachableCall, declaration
from ..pi import loader
from ..pi.settings import Settings
from ..process.environment import environment
from ..store import Store
from .exits import FAILED, OK, UsageError, checking_arguments
from .sandbox_flags import SandboxFlags
from .terminal import Terminal


def install_extension(
    *,
    max_concurrency: int = 4,
    store: Path | None = None,
    sandbox: bool = False,
    remove: bool = False,
    terminal: Terminal,
) -> int:
    """Give your own Pi a `subagent` tool. Run it again to change these settings.

    Args:
        max_concurrency: How many subagents of one Pi may be at work at once.
        store: Where to record them. Default: NURSERY_AGENTS_STORE, or your state folder.
        sandbox: Confine each subagent with bubblewrap, on Linux. Your own Pi stays as it is.
        remove: Take the tool away again.
    """
    if max_concurrency < 1:
        raise UsageError(f"--max-concurrency must be at least 1, not {max_concurrency}")
    if sandbox and not remove:
        trio.run(SandboxFlags(sandbox=True).require_possible, Sandbox(), "subprocess", None, None)
    with checking_arguments():
        store_path = None if store is None else str(Store(store).path)
    set_up = {
        # `-P` keeps the project's own modules out of the imports.
        "command": [sys.executable, "-P", "-m", "nursery_agents.cli.inside_pi"],
        "tool": declaration(DetachableCall),
        "options": {
            "max_concurrency": max_concurrency,
            "store": store_path,
            "has_sandbox": sandbox,
        },
    }
    try:
        folder = Settings((), environment(), Path.cwd()).agent_folder
        if remove:
            file = loader.remove(folder)
            terminal.say(f"it is not installed in {folder}" if file is None else f"removed {file}")
        else:
            file = loader.write(folder, set_up)
            terminal.say(f"wrote {file}; in a Pi that is running, type /reload")
    except OSError as error:
        terminal.complain(str(error))
        return FAILED
    return OK
