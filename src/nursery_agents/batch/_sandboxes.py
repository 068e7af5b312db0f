"""The sandboxes of a store's children, and the links that their agents could have made.

Every function here may block.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import cattrs

from .._values.sandbox import Sandbox, SandboxChoice, anchored_at
from .._values.sandbox_combining import strictest
from ..process.sandbox import Layout
from ..store._batches import IN_BATCH, batch_field
from ..store._reader import Reader

_SANDBOXES: Final = """
SELECT DISTINCT json_extract(task, '$.sandbox', '$.cwd', '$.worktree_base')
FROM tasks JOIN children ON child = id WHERE instr(task, '"sandbox":{') AND json_valid(task)
AND json_type(task, '$.sandbox') = 'object'
"""


class Reach(NamedTuple):
    """What a sandboxed agent can change.

    Attributes:
        sandbox: The agent's sandbox, with no relative path.
        folder: The agent's folder, or None for a worktree.
    """

    sandbox: Sandbox
    folder: Path | None


def read_sandbox_of_batch(reader: Reader, batch: str) -> SandboxChoice:
    """Return a sandbox that is no wider than any that a child of the batch had, or else None."""
    return strictest(each.sandbox for each in _read(reader, f"AND {IN_BATCH}", batch_field(batch)))


def require_no_agents_link(path: Path, reader: Reader, more: Iterable[Reach] = ()) -> None:
    """Raise `ValueError` if `path` leads through a link that a sandboxed agent could have made.

    The agents are those of the store, and those in `more`.
    """
    if os.path.realpath(path) == str(path.absolute()):
        return
    layout = Layout(is_whole=True)
    for sandbox, folder in {*more, *_read(reader, "")}:
        for writable in filter(None, [folder, *sandbox.write]):
            layout.allow_writes(os.path.expanduser(writable))
    link = layout.link_in_reach(path.absolute())
    if link is not None:
        raise ValueError(
            f"{link} is a link in a folder that a sandboxed agent can change, so it is not "
            "followed. Remove the link or, if it is yours, name its target"
        )


def _read(reader: Reader, condition: str, *parameters: str) -> Iterator[Reach]:
    for (text,) in reader.execute(f"{_SANDBOXES} {condition}", parameters).fetchall():
        yield reader.decode(text, _decode)


def _decode(fields: Any) -> Reach:
    sandbox, cwd, worktree_base = fields
    folder = Path(cwd) if worktree_base is None else None
    return Reach(anchored_at(cattrs.structure(sandbox, Sandbox), Path(cwd)), folder)
