"""What Claude Code has of the user's files and variables in a whole sandbox. This may block."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..._secrets.detection import find_secrets
from ..._values.sandbox import GuardedFiles
from ..._values.task import Task, confinement_of
from ...process.sandbox.reach import writable_folders
from ..start import Start
from .home import LINKED
from .user_files import UserFiles, section

_SHOWN: Final = (*LINKED, "hooks", "plugins")
_OWN_VARIABLES: Final = ("ANTHROPIC_", "CLAUDE_CODE_", "DISABLE_", "MAX_THINKING_", "API_TIMEOUT_")
_CLOUD_VARIABLES: Final = {
    "amazon-bedrock": ("AWS_",),
    "anthropic-aws": ("AWS_",),
    "google-vertex": ("CLOUD_ML_", "VERTEX_", "GOOGLE_CLOUD_", "GCLOUD_"),
    "anthropic-google-cloud": ("GOOGLE_CLOUD_", "GCLOUD_"),
}


def guarded_files(task: Task[object], user: UserFiles) -> GuardedFiles:
    """Return the user's files, and make the missing `.claude` of a trusted project to guard it."""
    confinement = confinement_of(task)
    for folder in writable_folders(confinement) if confinement and confinement.sandbox else ():
        if user.has_accepted(folder):
            with suppress(OSError):  # The agent could not make the folder either.
                (folder / ".claude").mkdir(exist_ok=True)
    return GuardedFiles(
        hidden=(str(user.folder), str(user.state_file)),
        protected=tuple(str(user.folder / name) for name in (*_SHOWN, "settings.json")),
    )


def let_in(start: Start, user: UserFiles, home: Path, provider: str) -> None:
    """Show the user's instructions and settings, with no secret but the provider's."""
    assert start.layout is not None
    starts = (*_OWN_VARIABLES, *_CLOUD_VARIABLES.get(provider, ()))

    def is_needed(name: str) -> bool:
        return name.startswith(starts) and "OAUTH" not in name

    start.forward(filter(is_needed, start.env))
    for name in _SHOWN:
        start.layout.show(user.folder / name)
    variables = {
        name: value
        for name, value in section(user.settings, "env").items()
        if is_needed(name) or name in start.given or not any(find_secrets({name: str(value)}))
    }
    in_memory = home / "settings"
    in_memory.mkdir()
    start.layout.make_private(in_memory)
    settings = json.dumps({**user.settings, "env": variables}).encode()
    start.layout.add_file(in_memory / "settings.json", settings)
    (home / "settings.json").unlink(missing_ok=True)
    (home / "settings.json").symlink_to(in_memory / "settings.json")
