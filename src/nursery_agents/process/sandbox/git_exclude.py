"""Keeping `git add --all` at work in a checkout that has hidden files. This may block."""

import os
from pathlib import Path

from ..._values.sandbox import Confinement
from ..._values.worktree_env import git_exclusions
from .git_config import read_text
from .layout import Access, Layout


def have_git_ignore_hidden_files(layout: Layout, confinement: Confinement, scratch: str) -> None:
    """Give the sandbox an `info/exclude` that also has the hidden files of the user's checkout.

    A hidden file, such as a batch's output, looks like a device, which git would refuse to add.
    """
    top = layout.real_path(confinement.cwd)
    exclude = top / ".git/info/exclude"
    if confinement.location is not None or not os.path.isfile(exclude):
        return
    hidden = [str(file.relative_to(top)) for file in layout.hidden_files() if top in file.parents]
    if hidden and layout.access(exclude) is Access.WRITE and not layout.link_in_reach(exclude):
        copy = Path(scratch, "git-exclude")
        copy.write_bytes(os.fsencode(read_text(exclude)) + git_exclusions(hidden))
        layout.replace(exclude, copy)
