"""The note in a commit's message that names the files which only the set-up has changed.

A child that goes on from the commit does not answer for these files.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress

from ...git import Git


def write_message(subject: str, base: str, paths: Collection[str]) -> bytes:
    """Return a commit's message, with a note if there are any paths."""
    note = _heading(base) + "\n".join(map(json.dumps, sorted(paths))) if paths else ""
    return f"{subject}{note}\n".encode()


async def read_note(git: Git, commit: str, base: str) -> set[str]:
    """Return the paths in a commit's note. A note about another base counts as no note."""
    text = os.fsdecode(await git.run("cat-file", "commit", commit))
    paths = set()
    for line in text.partition(_heading(base))[2].split("\n"):
        with suppress(ValueError):  # A user may have added lines to the message.
            if line.startswith('"'):
                paths.add(json.loads(line))
    return paths


def _heading(base: str) -> str:
    return f"\n\nOnly the set-up has changed these files since {base}:\n"
