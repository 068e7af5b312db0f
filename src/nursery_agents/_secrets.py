"""Telling a secret by its name."""

import re
from typing import Final

_SECRET_NAME: Final = re.compile(
    r"(token|secrets?|passw(or)?d|passphrase|credentials?|authorization|cookie"
    r"|(api|access|private|license|signing|encryption)[_-]?key|(\b|_)(pass|pwd|pat|auth))(\b|_)",
    re.IGNORECASE,
)
_KEY_NAME: Final = re.compile(r"key(\b|_)", re.IGNORECASE)
_SHORTEST_KEY: Final = 16  # A shorter "key" names something, such as a ticket.
_PASSWORD_IN_URL: Final = re.compile(r"(?<=://)([^/@:\s]*):[^/@\s]*@")


def without_secret(name: str, value: str) -> str:
    """`value`, with nothing in it from which a secret could be told or guessed."""
    if _SECRET_NAME.search(name) or (_KEY_NAME.search(name) and len(value) >= _SHORTEST_KEY):
        return ""
    return _PASSWORD_IN_URL.sub(r"\1@", value)
