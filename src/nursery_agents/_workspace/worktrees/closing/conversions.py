"""Finding the files that would lose content to git's filters or line-ending rules."""

import hashlib
import os
from functools import partial
from itertools import zip_longest
from pathlib import Path

from ...._util.threads import in_thread
from ...commands import Commands
from ...files import have_same_bytes
from ...git import as_records
from ...no_links import open_plain_file
from ..state.snapshot import CheckoutState


async def find_lossy_files(commands: Commands, state: CheckoutState) -> list[str]:
    """Return the files that checking `state` out would not restore. No later snapshot may exist."""
    checkout = state.checkout
    if not state.written:
        return []
    git = checkout.git(commands)
    listing = await git.records("ls-files", "-z", "--stage")
    converted = await in_thread(partial(_converted, state, listing))
    if not converted:
        return []
    restored = Path(checkout.private, "restored")
    git = git.with_variables(GIT_LFS_SKIP_SMUDGE="0")
    options = (f"--prefix={restored}/", "--force", "-z", "--stdin")
    await git.run("checkout-index", *options, stdin=as_records(converted))
    span = (checkout.origin, state.tree, "--")
    changed = set(await git.records("diff-tree", "-r", "-z", "--name-only", *span))

    def is_lossy(path: str) -> bool:
        pair = (Path(checkout.folder, path), restored / path)
        if have_same_bytes(*pair):
            return False
        # Users who have git convert line endings expect the conversion in an edited file.
        return path not in changed or not _have_same_lines(*pair)

    return await in_thread(lambda: [checkout.prefix + path for path in converted if is_lossy(path)])


def _converted(state: CheckoutState, listing: list[str]) -> list[str]:
    """Return the files whose bytes differ from their blob's."""
    written = set(state.written)
    converted = []
    for record in listing:
        entry, _, path = record.partition("\t")
        if path in written and entry.startswith("100"):
            blob = entry.split(" ")[1]
            with open_plain_file(Path(state.checkout.folder, path)) as file:
                header = b"blob %d\0" % os.fstat(file.fileno()).st_size
                start = partial(hashlib.sha1 if len(blob) == 40 else hashlib.sha256, header)
                if hashlib.file_digest(file, start).hexdigest() != blob:
                    converted.append(path)
    return converted


def _have_same_lines(one: Path, other: Path) -> bool:
    with open_plain_file(one) as first, open_plain_file(other) as second:
        pairs = zip_longest(first, second, fillvalue=b"")
        return all(a.replace(b"\r\n", b"\n") == b.replace(b"\r\n", b"\n") for a, b in pairs)
