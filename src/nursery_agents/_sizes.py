"""How much of an agent's data is kept."""

from typing import Final

PREVIEW_CHARS: Final = 2000
_OBJECT_BYTES: Final = 64


def weigh(value: object) -> int:
    """Roughly the bytes that decoded JSON takes in memory."""
    total = 0
    pending = [value]
    while pending:  # No recursion: a model chooses how deep its tool arguments nest.
        item = pending.pop()
        total += _OBJECT_BYTES
        if isinstance(item, str):
            total += len(item)
        elif isinstance(item, dict):
            pending.extend(item)
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)
    return total
