"""The private folder that one child's Claude Code takes for the user's own. All of this may block.

The folder has links to the user's settings and instructions, and nothing of the user's
conversations. It has no claude.ai login either.
"""

import json
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from ..._util.json_fields import Record
from ..project import folders_of_project
from ..start import Start
from .user_files import UserFiles, section

LINKED: Final = ("CLAUDE.md", "rules", "skills", "commands", "agents", "output-styles")
_REFERENCE: Final = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_SERVER_VALUES: Final = ("command", "args", "env", "url", "headers")


class Home:
    """A child's `CLAUDE_CONFIG_DIR`, which is made at once."""

    def __init__(self, start: Start, user: UserFiles) -> None:
        self.folder = start.scratch / "claude"
        self._start = start
        self._user = user
        self._secrets: dict[str, str] = {}
        self.folder.mkdir(mode=0o700)
        for name in (*LINKED, "settings.json"):
            if (user.folder / name).exists():
                (self.folder / name).symlink_to(user.folder / name)

    def add_secret(self, name: str, value: str) -> None:
        """Set a variable for Claude Code that its shell tool does not get."""
        self._secrets[name] = value
        self._start.set_variables({name: value})

    def add_users_servers(self, project: Path) -> None:
        """Offer the MCP servers of the user's state. Their values stay in the environment."""
        local = next(filter(None, map(self._user.project, folders_of_project(project)[::-1])), {})
        servers = section(self._user.state, "mcpServers") | section(local, "mcpServers")
        turned_off = local.get("disabledMcpServers") or ()
        kept = {
            name: {key: self._refer_to(server[key]) for key in _SERVER_VALUES if key in server}
            | {key: server[key] for key in ("type", "timeout") if key in server}
            for name, server in servers.items()
            if isinstance(server, dict) and name not in turned_off
        }
        (self.folder / ".claude.json").write_text(json.dumps({"mcpServers": kept}))

    def folders_with_instructions(self, cwd: Path) -> list[str]:
        """Return the folders from which a project's instructions load without its settings."""
        folders = folders_of_project(cwd)[::-1]
        found = [each for each in folders if _has_instructions(each, self._user.folder)]
        others = [each / "AGENTS.md" for each in folders if (each / "AGENTS.md").is_file()]
        if found or not others:
            return [*map(str, found)]
        # Claude Code falls back on `AGENTS.md`, but not in such a folder. It follows no link out
        # of the task's folder, so the files are copied.
        rules = self.folder / "instructions/.claude/rules"
        rules.mkdir(parents=True)
        for number, file in enumerate(others):
            if self._start.layout is None or self._start.layout.is_visible(file):
                shutil.copyfile(file, rules / f"{number:03}.md", follow_symlinks=False)
        return [str(self.folder / "instructions")]

    def finish(self) -> Mapping[str, str]:
        """Write the start of each shell command, and return the variables that name the folder."""
        lines = [f"unset {name}" for name in self._secrets]
        users_lines = self._user.env.get("CLAUDE_ENV_FILE")
        if users_lines:
            lines.append(f". {shlex.quote(users_lines)}")
        (self.folder / "shell-start").write_text("\n".join(lines))
        return {
            "CLAUDE_CONFIG_DIR": str(self.folder),
            "CLAUDE_ENV_FILE": str(self.folder / "shell-start"),
            "CLAUDE_CODE_PLUGIN_SEED_DIR": str(self._user.folder / "plugins"),  # This is only read.
        }

    def _refer_to(self, value: Any) -> str | list[Any] | Record:
        """Replace each text by a reference to a new variable that has the text."""
        if isinstance(value, dict):
            return {key: self._refer_to(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self._refer_to, value)]

        def expand(found: re.Match[str]) -> str:
            return self._user.env.get(found[1], found[0] if found[2] is None else found[2])

        name = f"NURSERY_AGENTS_CLAUDE_{len(self._secrets)}"
        self.add_secret(name, _REFERENCE.sub(expand, str(value)))
        return f"${{{name}}}"


def _has_instructions(folder: Path, users_own: Path) -> bool:
    inner = () if folder / ".claude" == users_own else (".claude/CLAUDE.md", ".claude/rules")
    return any((folder / name).exists() for name in ("CLAUDE.md", *inner))
