"""Finding conflict markers in trees, and telling whether an agent has resolved its conflicts."""

from collections.abc import Collection, Iterable
from typing import Final

from ..._values.resolution import Resolution, Separators
from .git import Git
from .patterns import all_parents, name_some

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
    git: Git, resolution: Resolution, tree: str, changed: Collection[str]
) -> str | None:
    """Return a failure if `tree` still has a conflict. `changed` counts from the base."""
    marked = set(await find_added_markers(git, resolution.base, tree))
    for path, (size, allowed) in resolution.separators.items():
        if await _count(git, tree, path, _separator(size)) > allowed:
            marked.add(path)
    if marked:
        return f"These files still have conflict markers, such as `=======`: {name_some(marked)}"
    untouched = set(resolution.unmarked) - {*changed, *all_parents(changed)}
    if untouched:
        return f"These files are in conflict, and still lack your change: {name_some(untouched)}"
    return None


def _separator(size: int) -> str:
    return f"^={{{size}}}\r?$"


async def _marker_size(git: Git, path: str) -> int:
    _, _, value = await git.records("check-attr", "-z", "conflict-marker-size", "--", path)
    return int(value) if value.isdecimal() and int(value) else _USUAL_SIZE


async def _count(git: Git, tree: str, path: str, pattern: str) -> int:
    """Return how many lines of a file match. A missing file has no lines."""
    question = (*_GREP, "--count", "-e", pattern, tree, "--", f":(top,literal){path}")
    return sum(map(int, (await git.run(*question, may_find_nothing=True)).split()))
