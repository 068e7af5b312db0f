"""The private folder that one child's Claude Code takes for the user's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

_LINKED: Final = ("settings.json", "CLAUDE.md", "rules", "skills", "commands", "agents")


def user_folder(env: Mapping[str, str]) -> Path:
    home = env.get("HOME") or os.path.expanduser("~")
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path(home, ".claude")).absolute()


def make_home(home: Path, user: Path) -> None:
    home.mkdir(mode=0o700)
    for name in _LINKED:
        if (user / name).exists():
            (home / name).symlink_to(user / name)
