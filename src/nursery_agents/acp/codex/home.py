"""The user's Codex folder, and the private folder that stands for it. All of this may block."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from ..._util.json_fields import Record
from ..._values.start_errors import CannotStartError

SETTINGS_FILE: Final = "config.toml"


def user_home(env: Mapping[str, str]) -> Path:
    named = env.get("CODEX_HOME")
    return Path(named).absolute() if named else Path(env.get("HOME") or Path.home(), ".codex")


def read_settings(home: Path) -> Record:
    file = home / SETTINGS_FILE
    try:
        return tomllib.loads(file.read_text(encoding="utf-8"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise CannotStartError(f"{file} is not valid TOML: {error}") from None
