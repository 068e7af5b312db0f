"""Deciding what a sandbox shows, hides and lets its processes change. All of this may block."""

import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..._values.context import state_folder
from ..._values.sandbox import Confinement
from ..._values.worktree_env import git_config_folder, python_hook_folder
from .caches import make_caches
from .credentials import hide_credentials
from .git_files import protect_git_files
from .guarded_files import protect_agent_settings
from .hidden_from_git import keep_hidden_paths_from_git
from .layout import Access, Layout, SandboxError
from .owners import require_permissions
from .reach import find_hidden_in_worktree, real_path_of
from .settings_files import cut_secrets_from_settings
from .ssh_config import give_ssh_its_config
from .toolchains import show_toolchains
from .user_setup import UserSetup
from .variables import require_writable_tmpdir

_TEMPORARY_FOLDERS: Final = ("/tmp", "/var/tmp")
_PATTERN_SIGNS: Final = frozenset("*?$")
_LIBRARY: Final = Path(__file__).parents[2]


def layout_for(
    confinement: Confinement,
    scratch: str,
    temp_root: str,
    runner_env: Mapping[str, str | None] | None = None,
) -> Layout:
    """Return the layout of an attempt's sandbox. Raises `OSError`.

    Args:
        scratch: The new, empty temporary folder of the sandbox's keeper.
        temp_root: The folder that has the temporary folders of all children.
        runner_env: What the runner sets for its agent, apart from the task's `env`.
    """
    if confinement.sandbox is None:
        layout = _layout_that_protects_checkout(confinement)
        layout.allow_writes(scratch)
        give_ssh_its_config(layout, scratch)
        return layout
    layout, user = _whole_layout(confinement, temp_root, runner_env or {})
    require_permissions(layout, user)
    cut_secrets_from_settings(layout, user, scratch)
    keep_hidden_paths_from_git(layout, confinement, scratch)
    give_ssh_its_config(layout, scratch)
    make_caches(layout, user, scratch)
    for number, folder in enumerate(_TEMPORARY_FOLDERS):
        if layout.access(folder) is Access.COVERED:
            stand_in = Path(scratch, f"tmp-{number}")  # A folder in memory could fill the memory.
            stand_in.mkdir()
            layout.make_private(folder, stand_in)
    layout.allow_writes(scratch)
    require_writable_tmpdir(layout, confinement, _TEMPORARY_FOLDERS)
    return layout


def _layout_that_protects_checkout(confinement: Confinement) -> Layout:
    layout = Layout(is_whole=False)
    for folder in confinement.repositories:
        layout.protect(folder)
    if confinement.location is not None:  # The worktree may lie in the checkout.
        layout.allow_writes(confinement.location.worktree)
        layout.allow_writes(git_config_folder(confinement.location.worktree))
    return layout


def _whole_layout(
    confinement: Confinement, temp_root: str, runner_env: Mapping[str, str | None]
) -> tuple[Layout, UserSetup]:
    assert confinement.sandbox is not None
    above = None
    if confinement.parent is not None and confinement.parent.sandbox is not None:
        above, _ = _whole_layout(confinement.parent, temp_root, runner_env)
    layout = Layout(is_whole=True, above=above)
    user = UserSetup(confinement, runner_env, layout, above)
    for folder in (*_TEMPORARY_FOLDERS, "/run", tempfile.gettempdir(), temp_root):
        layout.cover(folder)
    _allow_own_folder(layout, confinement, above)
    _allow_more_writes(layout, confinement, above)
    _refuse_wide_writes(layout, confinement, temp_root)
    for home in user.homes:
        user.show(home)
    with suppress(OSError):  # A sibling may make the folder later, and it would then be in sight.
        state_folder().mkdir(0o700, parents=True, exist_ok=True)
    for path in (str(state_folder()), *confinement.private):
        _hide_own_files(layout, Path(path))
    for folder in confinement.repositories:
        layout.show(folder)
    hide_credentials(layout, user)
    _hide_more(layout, confinement)
    if confinement.location is not None:
        layout.show(python_hook_folder(confinement.location.worktree))
    for path in (str(_LIBRARY), sys.prefix, sys.base_prefix):  # The supervisor runs these outside.
        layout.show(path)
        layout.protect(path)
    show_toolchains(layout, user)
    protect_git_files(layout, confinement)
    protect_agent_settings(layout, confinement)
    if not layout.is_visible(confinement.cwd):
        raise SandboxError(f"the sandbox hides the agent's own folder, {confinement.cwd}")
    return layout, user


def _allow_own_folder(layout: Layout, confinement: Confinement, above: Layout | None) -> None:
    """Open the agent's folder, as far as the parent's sandbox `above` has that folder."""
    location = confinement.location
    folder = confinement.cwd if location is None else location.worktree
    access = Access.WRITE
    if above is not None and not confinement.has_own_worktree:
        access = above.access(folder)
    if access is Access.READ:
        layout.show(folder)
    elif access is not Access.WRITE:
        raise SandboxError(f"its parent's sandbox does not show its folder, {folder}")
    else:
        layout.allow_writes(folder)
        if location is not None:
            layout.allow_writes(git_config_folder(location.worktree))


def _allow_more_writes(layout: Layout, confinement: Confinement, above: Layout | None) -> None:
    assert confinement.sandbox is not None
    named = map(os.path.expanduser, confinement.sandbox.write)
    paths = [path for path in named if layout.access(path) is not Access.WRITE]
    for path in paths:
        if not os.path.exists(path):
            raise SandboxError(f"the sandbox's `write` names {path}, which does not exist")
        if above is not None and above.access(path) is not Access.WRITE:
            raise SandboxError(f"its parent's sandbox does not let a subagent write to {path}")
        layout.allow_writes(path)
    for path in paths:
        link = layout.link_in_reach(path)
        if link is not None:
            raise SandboxError(
                f"the sandbox's `write` leads through the link {link}, which an agent could point "
                "anywhere. Name the link's target"
            )


def _refuse_wide_writes(layout: Layout, confinement: Confinement, temp_root: str) -> None:
    """Refuse a sandbox that would be no guard. Only `write` can open the home folder."""
    assert confinement.sandbox is not None
    if layout.access("/") is Access.WRITE:
        raise SandboxError("a sandbox cannot let its agent write to all of /")
    if layout.access(temp_root) is Access.WRITE:
        raise SandboxError(
            f"a sandbox cannot let its agent write to all of {temp_root}, which has other agents' "
            "temporary folders. Use a subfolder"
        )
    home = Path.home().resolve()
    named = map(real_path_of, confinement.sandbox.write)
    if layout.access(home) is Access.WRITE and not any(map(home.is_relative_to, named)):
        raise SandboxError(
            f"the agent's folder, {confinement.cwd}, would open your whole home folder and "
            "your shell's start-up files. Use a subfolder"
        )


def _hide_own_files(layout: Layout, path: Path) -> None:
    """Hide a file or folder of the supervisor's, which may have worktrees in it."""
    if os.path.isdir(path):
        layout.cover(path)
    else:
        layout.hide(path)


def _hide_more(layout: Layout, confinement: Confinement) -> None:
    """Hide what the task names. A path in the user's checkout is hidden in worktrees too."""
    assert confinement.sandbox is not None
    for written in confinement.sandbox.hide:
        path = real_path_of(written)
        missing = (each.name for each in (path, *path.parents) if not os.path.exists(each))
        if not _PATTERN_SIGNS.isdisjoint("".join(missing)):
            raise SandboxError(
                f"the sandbox's `hide` takes no pattern or variable, as in {written}"
            )
        layout.hide(path)
    for location in {each.location for each in confinement.with_ancestors() if each.location}:
        for path in find_hidden_in_worktree(confinement.sandbox, location):
            layout.hide(path)
