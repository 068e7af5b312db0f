"""The names by which a task chooses its agent program."""

import re
from typing import Final

from .._util.errors import require_text

PI: Final = "pi"
_NAME: Final = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
# With each of these variables, a user names the folder of one harness's settings and logins.
FOLDER_VARIABLES: Final = ("PI_CODING_AGENT_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME")
SESSION_HEADER_TYPE: Final = "acp_session"  # This begins a saved session of any harness but Pi.


def checked_harness(name: str | None) -> str | None:
    """Return a harness's name in lower case, without the spaces around it."""
    if name is None:
        return None
    plain = require_text("harness", name).strip().lower()
    if not _NAME.fullmatch(plain):
        raise ValueError(
            f"harness must be a name such as 'pi', 'claude' or 'codex', not {name!r:.80}"
        )
    return plain


def is_pi(harness: str | None) -> bool:
    return harness in (None, PI)


def explain_other_harness(conversation: str, owner: str | None, asked: str | None) -> str:
    """Say that a conversation cannot move from one agent program to another."""
    return (
        f"{conversation} belongs to the harness {owner or PI!r:.80}, and {asked or PI!r} cannot "
        "go on with it"
    )
