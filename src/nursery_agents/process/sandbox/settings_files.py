"""Showing a toolchain's settings without the secrets in them. All of this may block.

A file such as `~/.npmrc` has both a registry's address and its token. With the whole file hidden,
npm would take the user's private packages from the public registry, where anybody may own the name.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Final

from ..._secrets.detection import with_secrets_cut
from .credentials import given_credentials
from .layout import Layout
from .user_setup import UserSetup

_IN_HOME: Final = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".config/pnpm/auth.ini"),
    *(".bunfig.toml", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc"),
    *(".cargo/config.toml", ".cargo/config", ".config/go/env", ".m2/settings.xml"),
    *(".gradle/gradle.properties", ".gitconfig", ".config/git/config"),
)
# These export the very variables that a sandbox withholds. A toolchain may need the rest of them.
_OF_SHELLS: Final = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshenv", ".zprofile", ".zshrc"),
    ".config/fish/config.fish",
)
_OF_THE_MACHINE: Final = ("/etc/pip.conf", "/etc/npmrc", "/etc/gitconfig")
FILE_VARIABLES: Final = (
    *("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE", "UV_CONFIG_FILE"),
    *("CONDARC", "GOENV", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"),
)
# These have nothing but secrets. They are shown empty, since some tools fail on an unreadable file.
_EMPTIED: Final = (".netrc", ".cargo/credentials.toml", ".cargo/credentials")
_LONGEST_BYTES: Final = 1024**2

_SECRET_NAME: Final = (
    r"(?:token|password|passwd|passphrase|secret|_auth|authident|extraheader"
    r"|(?:api|access|secret|private|inmemory)[._-]?key|signing\.key|(?<![a-z])pass)"
)
# A value that refers to a variable is no secret, and lets `forward_env` supply the secret.
_NO_VARIABLE: Final = r"""(?![ \t"']*\$\{?[A-Za-z_])"""
_LOGIN_IN_URL: Final = re.compile(r"(?i)(?<=://)(?<!ssh://)(?![^/\s]*\$\{?[A-Z_])[^/\s\"'<>]+@")
_SETTING: Final = re.compile(
    rf"""(?im)^[^=\s]*(?:[ \t]+[^=\s]*)?{_SECRET_NAME}["']?[ \t]*[=:]{_NO_VARIABLE}"""
    r"(?:.*\\\r?\n)*.*"
)
_QUOTED_SETTING: Final = re.compile(
    rf"""(?i)({_SECRET_NAME}["']?[ \t]*[=: ][ \t]*){_NO_VARIABLE}(["']).*?\2"""
)
_ASSIGNMENT: Final = re.compile(
    r"""(\b(?:set[ \t]+(?:-\S+[ \t]+)*(\w+)[ \t]+|(\w+)=))("[^"]*"|'[^']*'|[^\s;"']+)"""
)
_ELEMENT: Final = re.compile(
    rf"(?is)(<[\w.-]{{0,80}}{_SECRET_NAME}>|<name>[^<]*(?:token|authorization)</name>\s*<value>)"
    rf"{_NO_VARIABLE}(?:<!\[CDATA\[.*?]]>|[^<])*"
)


def cut_secrets_from_settings(layout: Layout, user: UserSetup, scratch: str) -> None:
    """Put a copy in `scratch` in the place of each file of settings that has a secret."""
    named = [path for name in FILE_VARIABLES for path in user.values(name) if path[0] == "/"]
    settings = [*user.find(_IN_HOME), *filter(os.path.isfile, (*_OF_THE_MACHINE, *named))]
    cuts: dict[Path, Callable[[str], str]] = {}
    cuts |= {layout.real_path(file): _cut_from_settings for file in settings}
    cuts |= {layout.real_path(file): _cut_from_script for file in user.find(_OF_SHELLS)}
    cuts |= {layout.real_path(file): lambda _: "" for file in user.find(_EMPTIED)}
    opened = user.opens(given_credentials(user))
    for number, file in enumerate(cuts.keys() - opened):
        if file.is_file() and layout.is_visible(file):
            shown = _read_without_secrets(file, cuts[file])
            if shown is not None:
                copy = Path(scratch, f"settings-{number}")
                copy.write_bytes(shown)
                layout.replace(file, copy)


def without_logins(text: str) -> str:
    """Return `text` with no user's name, password or token in its URLs, other than ssh's."""
    return _LOGIN_IN_URL.sub("", text)


def _cut_from_settings(text: str) -> str:
    shown = _ELEMENT.sub(r"\1", without_logins(text))
    return _SETTING.sub("", _QUOTED_SETTING.sub(r"\1\2\2", shown))


def _cut_from_script(text: str) -> str:
    """Return a shell script in which each secret variable is set to an empty text."""

    def cut(assignment: re.Match[str]) -> str:
        start, name_for_fish, name, written = assignment.groups()
        value = written.strip("\"'")
        is_kept = (
            value.startswith(("$", "`", "("))
            or with_secrets_cut(name or name_for_fish, value) == value
        )
        return assignment[0] if is_kept else f'{start}""'

    return _ASSIGNMENT.sub(cut, text)


def _read_without_secrets(file: Path, cut: Callable[[str], str]) -> bytes | None:
    """Return what the file has apart from its secrets, or None if the file has no secret."""
    try:
        with file.open("rb") as stream:
            text = stream.read(_LONGEST_BYTES).decode("latin-1")
    except PermissionError:
        return None
    shown = cut(text)
    return None if shown == text else shown.encode("latin-1")
