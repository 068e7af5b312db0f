"""Finding the files of which git's filters and line-ending rules would lose a part."""

import filecmp
import hashlib
import os
from functools import partial
from itertools import zip_longest
from pathlib import Path

import attrs

from ..._util.scopes import in_thread
from ..commands import Commands
from .git import as_records
from .snapshot import State


async def find_lossy_files(commands: Commands, state: State) -> list[str]:
    """The files that a checkout of `state` would not give back. Call this after its snapshot."""
    checkout = state.checkout
    if not state.written:
        return []
    git = checkout.git(commands)
    listing = await git.records("ls-files", "-z", "--stage")
    if not (converted := await in_thread(partial(_converted, state, listing))):
        return []
    restored = Path(checkout.private, "restored")
    git = attrs.evolve(git, env={**git.env, "GIT_LFS_SKIP_SMUDGE": "0"})
    options = (f"--prefix={restored}/", "--force", "-z", "--stdin")
    await git.run("checkout-index", *options, stdin=as_records(converted))
    span = (checkout.base, state.tree, "--")
    changed = set(await git.records("diff-tree", "-r", "-z", "--name-only", *span))

    def is_lossy(path: str) -> bool:
        pair = (Path(checkout.folder, path), restored / path)
        if filecmp.cmp(*pair, shallow=False):
            return False
        # Users who have git convert line endings expect that of an edit.
        return path not in changed or not _have_same_lines(*pair)

    return await in_thread(lambda: [checkout.prefix + path for path in converted if is_lossy(path)])


def _converted(state: State, listing: list[str]) -> list[str]:
    """The files whose blob is not their very bytes."""
    written, converted = set(state.written), []
    for record in listing:
        entry, _, path = record.partition("\t")
        if path in written and entry.startswith("100"):
            blob = entry.split(" ")[1]
            with Path(state.checkout.folder, path).open("rb") as file:
                header = b"blob %d\0" % os.fstat(file.fileno()).st_size
                start = partial(hashlib.sha1 if len(blob) == 40 else hashlib.sha256, header)
                if hashlib.file_digest(file, start).hexdigest() != blob:
                    converted.append(path)
    return converted


def _have_same_lines(one: Path, other: Path) -> bool:
    with one.open("rb") as first, other.open("rb") as second:
        pairs = zip_longest(first, second, fillvalue=b"")
        return all(a.replace(b"\r\n", b"\n") == b.replace(b"\r\n", b"\n") for a, b in pairs)
