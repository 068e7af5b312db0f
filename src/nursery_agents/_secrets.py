"""Telling a secret by its name."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Final
from urllib.parse import unquote

_SECRET_NAME: Final = re.compile(
    r"(token|secrets?|passw(or)?ds?|passphrase|credentials?|authorization|cookie"
    r"|(api|access|private|license|signing|encryption)[_-]?keys?|(\b|_)(pass|pwd|pat|auth))(\b|_)",
    re.IGNORECASE,
)
_KEY_NAME: Final = re.compile(r"key(\b|_)", re.IGNORECASE)
_SHORTEST_KEY: Final = 16  # A shorter "key" names something, such as a ticket.
_PASSWORD_IN_URL: Final = re.compile(r"(?<=://)([^/@:\s]*):([^/@\s]*)@")

# Such a variable says where a secret is, whose it is or how it is used.
_ABOUT_A_SECRET: Final = re.compile(
    r"_(file|path|dir|sock|name|user|username|mode|type|method|provider|backend|helper|host|domain"
    r"|endpoint|url|uri)$|public|^git_config_key_\d+$",
    re.IGNORECASE,
)
# Any of these may begin with a slash, and is no path.
_BASE64: Final = re.compile(r"(?=.*\d)(?=.*[A-Z])(?!/(Users|home)/)[A-Za-z0-9+/]{32,}=*")
_WORD_OR_NUMBER: Final = re.compile(r"[A-Za-z_ -]+|[\d.]+")
_SHORTEST_SECRET: Final = 8
_SHORTEST_WORD: Final = 12  # "postgres" and "development" occur by chance.


def without_secret(name: str, value: str) -> str:
    """`value`, with nothing in it from which a secret could be told or guessed."""
    return "" if _is_named_secret(name, value) else _PASSWORD_IN_URL.sub(r"\1@", value)


def find_secrets(env: Mapping[str, str | None]) -> Iterator[tuple[str, str]]:
    """Each secret in `env` that would not occur in a text by chance, with its variable's name."""
    for name, value in env.items():
        if value is not None and len(value) >= _SHORTEST_SECRET:
            for secret in _secrets_in(name, value):
                yield secret, name


@lru_cache(maxsize=1024)  # The same environment is searched for every child.
def _secrets_in(name: str, value: str) -> tuple[str, ...]:
    found = [url[2] for url in _PASSWORD_IN_URL.finditer(value)]
    found += [*map(unquote, found)]
    if _is_named_secret(name, value) and not _ABOUT_A_SECRET.search(name) and not _is_path(value):
        found.append(value.strip())
    return tuple(filter(_is_unmistakable, dict.fromkeys(found)))


def _is_named_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return True
    return _KEY_NAME.search(name) is not None and len(value) >= _SHORTEST_KEY


def _is_path(value: str) -> bool:
    """`PWD` and `GOOGLE_APPLICATION_CREDENTIALS` hold paths."""
    return value.startswith(("/", "~/", "./", "../")) and not _BASE64.fullmatch(value)


def _is_unmistakable(secret: str) -> bool:
    shortest = _SHORTEST_WORD if _WORD_OR_NUMBER.fullmatch(secret) else _SHORTEST_SECRET
    return len(secret) >= shortest
