"""Recognising a secret by its variable's name, and finding the secrets inside a value."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Final
from urllib.parse import unquote

_SECRET_WORD: Final = (
    r"(tokens?|secrets?|passw(or)?ds?|passphrase|credentials?|authorization|cookie"
    r"|(api|access|private|license|signing|encryption)[_-]?keys?|(\b|_)(pass|pwd|pat|auth))\d*"
)
_SECRET_NAME: Final = re.compile(rf"{_SECRET_WORD}(\b|_)", re.IGNORECASE)
_ENDS_IN_SECRET: Final = re.compile(rf"{_SECRET_WORD}(_\d+)?$", re.IGNORECASE)
_KEY_NAME: Final = re.compile(r"keys?\d*(\b|_)", re.IGNORECASE)
_SHORTEST_KEY: Final = 16  # A shorter "key" names something, such as a ticket.
# A variable with such a name says where a secret is, whose it is or how it is used.
_ABOUT_A_SECRET: Final = re.compile(
    r"_(file|path|dir|sock|name|user|username|mode|type|method|provider|backend|helper|host|domain"
    r"|endpoint|url|uri|model|service|project|region|bucket|table|prefix|issuer|audience|scopes?"
    r"|algorithm|hasher)$|(^|_)public_(\w+_)?keys?$|^git_config_key_\d+$",
    re.IGNORECASE,
)

_PASSWORD_IN_URL: Final = re.compile(r"(?<=://)([^/@:\s]*):[^/@\s]*@")
_LOGIN_IN_URL: Final = re.compile(r"(?<=://)[^/\s]+(?=@)")  # A password may have an `@` in it.
# This matches a setting in a URL's query, a connection string, a command's options or JSON.
_ASSIGNMENT: Final = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]+)(?:=|"\s*:\s*)(?:"(?P<quoted>[^"]*)"|(?P<bare>[^\s&;,"]+))"""
)
_SEPARATOR: Final = re.compile(r"\\n|[\s,;]")
_RANDOM: Final = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/_=.-]{16,}")

# A secret in Base64 may begin with a slash, although it is no path.
_BASE64: Final = re.compile(r"(?=.*\d)(?=.*[A-Z])(?!/(Users|home)/)[A-Za-z0-9+/]{32,}=*")
_FILE_NAME: Final = re.compile(r"[\w./-]+\.(json|ya?ml|toml|ini|txt|csv|pem|key|crt|p12|pfx|env)")
_IDENTIFIER: Final = re.compile(r"[a-z]+(_[a-z]+)+")
_PLACEHOLDER: Final = re.compile(
    r"<.*>|\$\{\w+\}|(?-i:\$[A-Z_]+)|your[_-].*[_-]here", re.IGNORECASE
)
_WORD_OR_NUMBER: Final = re.compile(r"[A-Za-z_ -]+|[\d.]+")
_SHORTEST_SECRET: Final = 8
_SHORTEST_WORD: Final = 12  # "postgres" and "development" occur by chance.


def looks_like_variable_name(text: str) -> bool:
    """Return whether an error may quote `text`, where a user may have pasted a key for a name."""
    return re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", text) is not None


def without_secret(name: str, value: str) -> str:
    """Return `value` without any part from which a secret could be told or guessed."""
    return "" if _is_named_secret(name, value) else _PASSWORD_IN_URL.sub(r"\1@", value)


def with_secrets_cut(name: str, value: str) -> str:
    """Return `value` without its secrets. Unlike `without_secret`, this keeps all other parts."""
    if _ENDS_IN_SECRET.search(name) and _with_parts(name, value):  # It may be too short to mask.
        return ""
    for secret in sorted(_secrets_in(name, value), key=len, reverse=True):
        value = value.replace(secret, "")
    return _PASSWORD_IN_URL.sub(r"\1@", value)


def find_secrets(env: Mapping[str, str | None]) -> Iterator[tuple[str, str]]:
    """Yield each secret in `env` with its variable's name, unless it may occur by chance."""
    for name, value in env.items():
        if value is not None and len(value) >= _SHORTEST_SECRET:
            for secret in _secrets_in(name, value):
                yield secret, name


@lru_cache(maxsize=1024)  # The same overlay is searched for every child.
def _secrets_in(name: str, value: str) -> tuple[str, ...]:
    found = [*_secrets_in_urls(name, value), *_with_parts(name, value.strip())]
    for setting in _ASSIGNMENT.finditer(value):
        if _ENDS_IN_SECRET.search(setting["name"]):
            found += _with_parts(setting["name"], setting["quoted"] or setting["bare"] or "")
    return tuple(filter(_is_unmistakable, dict.fromkeys(found)))


def _secrets_in_urls(name: str, value: str) -> list[str]:
    logins = [login.partition(":") for login in _LOGIN_IN_URL.findall(value)]
    passwords = [password for _, _, password in logins]
    parts = [user for user, _, _ in logins]  # A token may stand in the place of the user's name.
    if "webhook" in name.lower():
        parts += value.split("/")[3:]
    return [*passwords, *map(unquote, passwords), *filter(_RANDOM.fullmatch, parts)]


def _with_parts(name: str, value: str) -> list[str]:
    """Return the value and its parts if the value is a secret, and otherwise nothing.

    The parts are such things as the lines of a private key, or the token after "Bearer".
    """
    if not _is_named_secret(name, value) or _ABOUT_A_SECRET.search(name):
        return []
    if _is_path(value) and not name.lower().endswith("password"):
        return []
    if not _ENDS_IN_SECRET.search(name) and _IDENTIFIER.fullmatch(value):
        return []  # A variable such as SORT_KEY holds a name.
    return [value, *filter(_RANDOM.fullmatch, _SEPARATOR.split(value))]


def _is_named_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return True
    return _KEY_NAME.search(name) is not None and len(value) >= _SHORTEST_KEY


def _is_path(value: str) -> bool:
    """Return whether a value is a path, as in `PWD` and `GOOGLE_APPLICATION_CREDENTIALS`."""
    if value.startswith(("/", "~/", "./", "../")):
        return not _BASE64.fullmatch(value)
    return _FILE_NAME.fullmatch(value) is not None


def _is_unmistakable(secret: str) -> bool:
    """Return whether a secret is too long to occur by chance, and is no placeholder."""
    shortest = _SHORTEST_WORD if _WORD_OR_NUMBER.fullmatch(secret) else _SHORTEST_SECRET
    return len(secret) >= shortest and not _PLACEHOLDER.fullmatch(secret)
