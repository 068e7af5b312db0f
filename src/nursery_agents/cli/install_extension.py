"""`nursery-agents install-extension`"""

import sys
from pathlib import Path

from .._tools.subagent_tool import DetachableCall, declaration
from ..pi import loader
from ..pi.settings import Settings, environment
from ..store import Store
from .terminal import FAILED, OK, UsageError, complain, say


def install_extension(
    *, max_concurrency: int = 4, store: Path | None = None, remove: bool = False
) -> int:
    """Give your own Pi a `subagent` tool. Run it again to change these settings.

    Args:
        max_concurrency: How many subagents of one Pi may be at work at once.
        store: Where to record them. Default: NURSERY_AGENTS_STORE, or your state folder.
        remove: Take the tool away again.
    """
    if max_concurrency < 1:
        raise UsageError(f"--max-concurrency must be at least 1, not {max_concurrency}")
    set_up = {
        # `-P` keeps the project's own modules out of the imports.
        "command": [sys.executable, "-P", "-m", "nursery_agents.cli.inside_pi"],
        "tool": declaration(DetachableCall),
        "options": {
            "max_concurrency": max_concurrency,
            "store": None if store is None else str(Store(store).path),
        },
    }
    try:
        folder = Settings((), environment(), Path.cwd()).agent_folder
        if not remove:
            say(f"wrote {loader.write(folder, set_up)}; in a Pi that is running, type /reload")
        elif (file := loader.remove(folder)) is not None:
            say(f"removed {file}")
        else:
            say(f"it is not installed in {folder}")
    except OSError as error:
        complain(str(error))
        return FAILED
    return OK
