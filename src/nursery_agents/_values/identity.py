"""What a stored child was asked, as digests by which a resume recognises the same question."""

import hashlib
import json

import attrs


@attrs.frozen(kw_only=True)
class Identity:
    """The store keeps this beside each child of a batch.

    Attributes:
        parts: A digest for each part of the question that is set, such as "prompt" or "model".
        metadata: A digest that only decides between equal questions.
        has_hidden_state: Its functions are bound to objects whose state cannot be read.
        round: When the batch was last begun without resuming, in seconds since the epoch.
        cell_names, cells: For a row of a task file, the cells that it used and their digest.
    """

    parts: dict[str, str]
    metadata: str
    has_hidden_state: bool = False
    round: float = 0.0
    cell_names: tuple[str, ...] = ()
    cells: str | None = None


@attrs.frozen
class Membership:
    """A child's place in a batch. All but `identity` is stored in its status."""

    batch: str | None = None
    fingerprint: str | None = None
    replaces: str | None = None
    identity: Identity | None = None


def digest(value: object, digits: int = 20) -> str:
    """`value` is JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]
