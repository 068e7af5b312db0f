"""The user's Codex folder, and the private folder that stands for it. All of this may block."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from ..._util.json_fields import Record, object_at
from ..._values.start_errors import CannotStartError
from ...process.sandbox.layout import Layout

SETTINGS_FILE: Final = "config.toml"
INSTRUCTION_FILES: Final = ("AGENTS.md", "AGENTS.override.md")
_SHARED: Final = ("hooks.json", "rules")
# A relative path in one of these settings starts at the user's folder.
_PATH_SETTINGS: Final = (
    *("model_catalog_json", "model_instructions_file", "experimental_compact_prompt_file"),
)


def user_home(env: Mapping[str, str]) -> Path:
    named = env.get("CODEX_HOME")
    return Path(named).absolute() if named else Path(env.get("HOME") or Path.home(), ".codex")


def read_toml(file: Path) -> Record:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise CannotStartError(f"{file} is not valid TOML: {error}") from None


def read_user_settings(env: Mapping[str, str]) -> Record:
    """Return the user's settings, with what the adapter's variables add to the settings."""
    home = user_home(env)
    settings = read_toml(home / SETTINGS_FILE)
    try:
        added = json.loads(env.get("CODEX_CONFIG") or "{}")
    except ValueError:
        added = None
    if not isinstance(added, dict):
        raise CannotStartError("CODEX_CONFIG is not a JSON object")
    settings = merged(settings, added)
    if env.get("MODEL_PROVIDER"):
        settings["model_provider"] = env["MODEL_PROVIDER"]
    for name in settings.keys() & _PATH_SETTINGS:
        settings[name] = str(home / os.path.expanduser(settings[name]))
    return settings


def merged(base: Record, changes: Record) -> Record:
    """Lay `changes` over `base`, table by table."""
    result = {**base}
    for name, value in changes.items():
        are_tables = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = merged(result[name], value) if are_tables else value
    return result


def fill_home(
    home: Path, user: Path, settings: Record, more: Iterable[str], layout: Layout | None
) -> None:
    """Give a new folder these settings, and links to the user's rules, skills and `more`."""
    (home / "skills").mkdir()
    # Codex writes its bundled skills to a hidden folder among the user's.
    skills = [f"skills/{each.name}" for each in user.glob("skills/[!.]*")]
    names = [name for name in (*_SHARED, *skills) if (user / name).exists()] + [*more]
    for name in names:
        (home / name).symlink_to(user / name)
    if layout is not None and layout.is_whole:
        named = (settings[name] for name in settings.keys() & _PATH_SETTINGS)
        for path in (*(user / name for name in names), *named):
            layout.show(path)
    (home / SETTINGS_FILE).write_text("\n".join(_entries(settings)), encoding="utf-8")


def moved_hook_trust(settings: Record, moves: Mapping[str, str]) -> Record:
    """Return settings that keep the trust in hooks, which Codex records by their files' paths."""
    state = {
        after + key.removeprefix(before): value
        for key, value in object_at(settings, "hooks", "state").items()
        for before, after in moves.items()
        if key.startswith(f"{before}/")
    }
    return {"hooks": {"state": state}} if state else {}


def _entries(table: Record) -> list[str]:
    return [f"{_toml(name)} = {_toml(value)}" for name, value in table.items() if value is not None]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_entries(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
