"""Reading the refs that an agent has left in its git folder. Everything here may block.

The files are read directly, because git would also follow the config that the agent can write.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import attrs

from ...files import files_below
from ...git import WorktreeError
from ...no_links import has_no_link, read_file

_OBJECT_NAME: Final = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
_AUTOSTASHES: Final = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
_MAX_LINKS: Final = 5  # git follows no more symbolic refs than this number.


@attrs.frozen(kw_only=True)
class AgentsGit:
    """The commits that an agent's repository names.

    Attributes:
        head: None on a branch that has no commit yet, or if the git folder is gone.
        merging: The other parents of a merge that has not been committed.
        refs: The value of each ref that is not symbolic.
        stashes: The commits of the stashes, oldest first.
    """

    head: str | None = None
    merging: tuple[str, ...] = ()
    refs: dict[str, str] = attrs.field(factory=dict)
    stashes: tuple[str, ...] = ()


def locate_git_folder(work_tree: Path, worktree: Path) -> Path:
    """Return the git folder of `work_tree`.

    `git submodule` may have replaced `.git` with a file that says where the folder went. A
    place outside `worktree` does not count, and so the git folder is then as good as deleted.
    """
    text = _read(work_tree / ".git")
    is_pointer = text.startswith("gitdir: ") and "\0" not in text
    folder = Path(os.path.realpath(work_tree / (text[len("gitdir: ") :] if is_pointer else ".git")))
    return folder if folder.is_relative_to(worktree) else work_tree / ".git"


def read_agents_git(folder: Path) -> AgentsGit:
    """Read HEAD, the refs and the stashes of a git folder. Raises `WorktreeError` or `OSError`."""
    if (folder / "reftable").exists():
        raise WorktreeError(f"the refs in {folder} have been converted to another format")
    texts = dict(_packed_refs(folder))
    for file in files_below(folder / "refs"):
        if file.suffix != ".lock" and file.is_file() and has_no_link(file):
            texts[file.relative_to(folder).as_posix()] = _read(file)
    log = _read(folder / "logs/refs/stash").split("\n")
    stashes = [line.split(" ")[1] for line in log if " " in line]
    stashes += [texts.get("refs/stash", ""), *(_read(folder / name) for name in _AUTOSTASHES)]
    refs = {name: _checked(text, name) for name, text in texts.items() if text[:5] != "ref: "}
    return attrs.evolve(
        read_head(folder, texts),
        refs=refs,
        stashes=tuple(_checked(each, "the stash") for each in dict.fromkeys(stashes) if each),
    )


def read_head(folder: Path, refs: dict[str, str]) -> AgentsGit:
    """Read only HEAD and MERGE_HEAD. `refs` resolves a symbolic HEAD."""
    head = _read(folder / "HEAD")
    for _ in range(_MAX_LINKS):
        if head.startswith("ref: "):
            head = refs.get(head.removeprefix("ref: "), "")
    merging = (_checked(each, "MERGE_HEAD") for each in _read(folder / "MERGE_HEAD").split())
    return AgentsGit(head=_checked(head, "HEAD") if head else None, merging=tuple(merging))


def explain_dependants(folder: Path) -> Iterator[str]:
    """Describe what the git folder's removal would lose or break, although no ref holds it."""
    for note in folder.glob("worktrees/*/gitdir"):
        linked = note.parent / _read(note)
        if linked != note.parent and os.path.exists(linked):
            yield f"the agent made another worktree, {linked.parent}"
    if (folder / "annex/objects").exists():
        yield "git-annex has files in it"


def _packed_refs(folder: Path) -> Iterator[tuple[str, str]]:
    for line in _read(folder / "packed-refs").split("\n"):
        if line[:1] not in ("", "#", "^"):
            value, _, name = line.partition(" ")
            yield name, value


def _checked(value: str, where: str) -> str:
    if not _OBJECT_NAME.fullmatch(value):
        raise WorktreeError(f"{where} is damaged in the agent's git folder")
    return value


def _read(file: Path) -> str:
    try:
        return os.fsdecode(read_file(file)).strip()
    except FileNotFoundError:
        return ""
