"""Rebuilds the user's Pi folder in memory, with only the entries that have no secret.

Pi makes locks in that folder at each start, so the folder cannot simply be read-only.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from ..._secrets.detection import find_secrets
from ..._values.mcp_values import possible_secrets
from ..._values.start_errors import CannotStartError
from ...process.sandbox import Layout
from ..settings import Settings
from .config_values import (
    command_in,
    named_texts,
    read_with_comments,
    tables_in,
    without_variables,
)

_SHOWN: Final = (
    *("extensions", "skills", "prompts", "themes", "agents", "bin", "npm", "git", "lib"),
    *("node_modules", "package.json", "keybindings.json", "models-store.json"),
)
_COPIED: Final = ("settings.json", "trust.json", "mcp.json")
_SECRET: Final = ("auth.json", "models.json", "mcp-auth.json", "mcp.json", "sessions")
# The copies of a file of logins, such as `auth.work.json`, begin as that file does.
_NEVER_SHOWN: Final = ("auth", "oauth", "models", "mcp-auth", "crashes", ".")
_LARGEST_CONFIG_BYTES: Final = 256 * 1024


def secret_places(settings: Settings) -> list[Path]:
    """Return the folders of Pi's logins and sessions, and the targets of links to such files."""
    default = "~/.pi/agent"
    named = (default, settings.env.get("PI_CODING_AGENT_DIR"))
    folders = {settings.agent_folder, Path(default).expanduser()}
    folders.update(settings.path(each, settings.cwd) for each in named if each)
    found = [*folders]
    found += filter(os.path.islink, (folder / name for folder in folders for name in _SECRET))
    for sessions in (
        settings.option("--session-dir"),
        settings.env.get("PI_CODING_AGENT_SESSION_DIR"),
        settings.value("sessionDir"),
    ):
        if sessions and isinstance(sessions, str):
            found.append(settings.path(sessions, settings.cwd))
    return found


def entries_of(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def rebuild_agent_folder(layout: Layout, settings: Settings) -> list[str]:
    """Add the folder to `layout`, without logins. Return the MCP servers that are left out."""
    folder = settings.agent_folder
    real = Path(os.path.realpath(folder))
    layout.make_private(folder)
    left_out = []
    for entry in entries_of(folder):
        name = entry.name
        if name in _COPIED:
            content = read_with_comments(settings, entry)
            # Older versions of Pi kept keys in the settings.
            content = {key: value for key, value in content.items() if key != "apiKeys"}
            if name == "mcp.json":
                servers = tables_in(content.get("mcpServers"))
                left_out = [each for each, server in servers.items() if _needs_secret(server)]
                content["mcpServers"] = {k: v for k, v in servers.items() if k not in left_out}
            layout.add_file(real / name, json.dumps(content).encode())
        elif name == "models-store.json" and entry.is_symlink():  # Pi locks beside the target.
            with suppress(FileNotFoundError):
                layout.add_file(real / name, entry.read_bytes())
        elif name in _SHOWN or name.lower().endswith(".md") or _is_plain_config(settings, entry):
            layout.show(entry)
    layout.show(folder / "tmp" / "extensions")  # Pi installs the packages of `--extension` there.
    return left_out


def _is_plain_config(settings: Settings, file: Path) -> bool:
    """Return whether a file is an extension's settings, with no secret in them."""
    if file.suffix not in (".json", ".jsonc") or file.name.startswith(_NEVER_SHOWN):
        return False
    try:
        if file.stat().st_size > _LARGEST_CONFIG_BYTES:
            return False
        content = read_with_comments(settings, file)
    except (CannotStartError, OSError):
        return False
    return not any(any(find_secrets({name: text})) for name, text in named_texts(content))


def _needs_secret(server: dict[str, Any]) -> bool:
    """Return whether a server's entry has a secret in it, or a command that prints one."""
    texts = list(named_texts(server))
    if any(command_in(text) for _, text in texts):
        return True
    plain = {
        "args": [without_variables(text) for _, text in named_texts(server.get("args"))],
        "headers": {name: without_variables(text) for name, text in texts if name != "args"},
        "url": str(server.get("url", "")),
    }
    return any(any(find_secrets(values)) for values in possible_secrets({"": plain}))
