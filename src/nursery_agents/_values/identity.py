"""What the store keeps of a child in a batch, so that a resume can recognise the child's task."""

import hashlib
import json
from typing import Final

import attrs

_encode: Final = json.JSONEncoder(sort_keys=True).encode  # `dumps` would make one for each call.


@attrs.frozen(kw_only=True)
class Identity:
    """Digests of all that a task asks, which the store keeps beside each child of a batch.

    Attributes:
        parts: A digest for each part of the task that is set, such as "prompt" or "model".
        metadata: The digest of the task's metadata, which only decides between equal `parts`.
        has_hidden_state: The task's functions are bound to objects whose state cannot be read.
        round: When the batch was last begun without resuming, in seconds since the epoch.
        cell_names, cells: For a row of a task file, the names and the digest of the cells used.
        is_in_streak: The child, or the child that it replaces, was one of many in a row that failed
            in the same way. So a failure with a cause outside the task is no verdict on the task.
        sent_back_by: "revise" or "merge", if that has sent the row back to its agent. The other
            fields are then the row's, so that a resume takes this child for the row's.
        is_withdrawn: The row has gone back to what an earlier child was asked, and to its result.
        is_reusable: False if another child's function has started this child in a group that was
            already open. Which of those calls a restart repeats cannot be known.
    """

    parts: dict[str, str]
    metadata: str
    has_hidden_state: bool = False
    round: float = 0.0
    cell_names: tuple[str, ...] = ()
    cells: str | None = None
    is_in_streak: bool = False
    sent_back_by: str | None = None
    is_withdrawn: bool = False
    is_reusable: bool = True


@attrs.frozen
class Membership:
    """The batch that a child belongs to, and what a resume finds the child by.

    The first three fields are stored in the child's status.

    Attributes:
        replaces: The id of the earlier child of the same task, if the task is run again.
        unfinished: The ids of the earlier children that had the same work and did not finish,
            latest first. The child goes on where one of them left off, if that is possible.
        blocked_at: When the earlier child began, if that child failed in a way that stops a map.
        keeps_conversation: The store keeps the conversation even if the child finishes, because a
            later step of its group may go on with the conversation after a restart.
    """

    batch: str | None = None
    fingerprint: str | None = None
    replaces: str | None = None
    identity: Identity | None = None
    unfinished: tuple[str, ...] = ()
    blocked_at: float | None = None
    keeps_conversation: bool = False


def digest(value: object, digits: int = 20) -> str:
    """Return the first hexadecimal digits of the SHA-256 of some JSON data."""
    return hashlib.sha256(_encode(value).encode()).hexdigest()[:digits]
