"""Reading what makes a new child the successor of a stored child. This may block."""

import attrs

from .._values.identity import Membership
from ._decoding import decode_identity
from ._reader import Reader


def read_successors_membership(reader: Reader, child_id: str, sent_back_by: str) -> Membership:
    """Return what to store a child under that goes on with the row of the child `child_id`."""
    status = reader.status(child_id)
    query = "SELECT identity FROM identities WHERE child = ?"
    row = reader.execute(query, [child_id]).fetchone()
    if status is None or row is None:
        return Membership()
    identity = reader.decode(row[0], decode_identity)
    identity = attrs.evolve(identity, is_in_streak=False, sent_back_by=sent_back_by)
    return Membership(status.batch, status.fingerprint, child_id, identity)
