"""Finding conflict markers in trees, and telling whether an agent has resolved its conflicts."""

import os
from collections.abc import Collection, Iterable
from typing import Final

from ...._values.resolution import Resolution, Separators
from ...commands import Commands
from ...git import Git, as_records, has_more
from ...patterns import all_parents, name_some
from ..state.snapshot import Snapshot

_USUAL_SIZE: Final = 7
_GREP: Final = ("grep", "-h", "-a", "-E", "--no-color", "--no-line-number", "--no-column")


def _labelled_marker(size: str) -> str:
    return rf"^(<{{{size}}}|>{{{size}}}|[|]{{{size}}}) "


async def find_added_markers(git: Git, old: str, new: str) -> list[str]:
    """Return the files that have more conflict markers in the tree `new` than in the tree `old`.

    As in git, the attribute `conflict-marker-size` exempts a file that is about such markers.
    """
    options = ("-r", "-M", "-z", "--name-status", "--diff-filter=d")
    pattern = _labelled_marker(f"{_USUAL_SIZE},")
    fields = iter(await git.records("diff-tree", *options, f"-G{pattern}", old, new, "--"))
    found = []
    for status in fields:
        old_path = next(fields)
        path = next(fields) if status.startswith("R") else old_path
        marker = _labelled_marker(str(await _marker_size(git, path)))
        if await _count(git, new, path, marker) > await _count(git, old, old_path, marker):
            found.append(path)
    return found


async def count_separators(
    git: Git, base: str, conflicted: str, paths: Iterable[str]
) -> dict[str, Separators]:
    """Return what is allowed in each of the files to which `conflicted` adds conflict markers."""
    separators = {}
    for path in paths:
        size = await _marker_size(git, path)
        opening = f"^<{{{size}}} "
        added = await _count(git, conflicted, path, opening)
        added -= await _count(git, base, path, opening)
        if added > 0:
            present = await _count(git, conflicted, path, _separator(size))
            separators[path] = Separators(size, max(present - added, 0))
    return separators


async def explain_unresolved(
    commands: Commands, resolution: Resolution, snapshot: Snapshot, *, has_work: bool
) -> str | None:
    """Return a failure if a conflict is still there, or if either side's work has gone."""
    top = snapshot.states[""]
    git = top.checkout.git(commands)
    head = top.agents_git.head or resolution.commit
    if await has_more(git, resolution.base, [head]):
        return (
            "Your HEAD no longer has the others' work. Go back to where you began, with "
            f"`git reset --hard {resolution.commit}`, and make your work fit there."
        )
    marked = set(await find_added_markers(git, resolution.base, top.tree))
    for path, (size, allowed) in resolution.separators.items():
        if await _count(git, top.tree, path, _separator(size)) > allowed:
            marked.add(path)
    for path in {path for paths in resolution.unmarked for path in paths}:
        # A filter, such as git-crypt, hides the text of a file in the tree.
        if await _count(git, None, path, _labelled_marker(str(await _marker_size(git, path)))):
            marked.add(path)
    if marked:
        return f"These files still have conflict markers, such as `=======`: {name_some(marked)}"
    strays = [path for path in resolution.moved_aside if await _count_entries(git, top.tree, path)]
    if strays:
        return f"git made up these names, so move or delete the files: {name_some(strays)}"
    touched = all_parents(await snapshot.changed_paths(commands, {"": resolution.commit}))
    untouched = {
        path for paths in resolution.unmarked if touched.isdisjoint(paths) for path in paths
    }
    if untouched:
        return (
            "These files are in conflict, and have only one side's change. Edit, replace or "
            f"delete them: {name_some(untouched)}"
        )
    return (
        None if has_work else "None of your own work is left, so bring it back in a form that fits."
    )


async def find_filtered(git: Git, paths: Collection[str]) -> list[str]:
    """Return the files that git stores through a filter, such as Git LFS."""
    answer = await git.run("check-attr", "-z", "--stdin", "filter", stdin=as_records(paths))
    fields = os.fsdecode(answer).split("\0")[:-1]
    pairs = zip(fields[::3], fields[2::3], strict=True)
    return [path for path, value in pairs if value not in ("unspecified", "unset")]


def _separator(size: int) -> str:
    return f"^={{{size}}}\r?$"


async def _marker_size(git: Git, path: str) -> int:
    _, _, value = await git.records("check-attr", "-z", "conflict-marker-size", "--", path)
    return int(value) if value.isdecimal() and int(value) else _USUAL_SIZE


async def _count_entries(git: Git, tree: str, path: str) -> int:
    return len(await git.records("ls-tree", "-z", tree, "--", f":(top,literal){path}"))


async def _count(git: Git, tree: str | None, path: str, pattern: str) -> int:
    """Return how many lines of a file match, in `tree` or on disk. A missing file has no lines."""
    where = () if tree is None else (tree,)
    question = (*_GREP, "--count", "-e", pattern, *where, "--", f":(top,literal){path}")
    return sum(map(int, (await git.run(*question, may_find_nothing=True)).split()))
