"""Git's own files in a whole sandbox. All of this may block.

Git must find its files inside, wherever they lie. The agent must not change the files by which the
user's git would later run a program: config files, hooks, and the files that say where those are.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from ..._values.context import state_folder
from ..._values.sandbox import Confinement
from .git_config import Config, read_config, read_settings, read_text
from .layout import Access, Layout, SandboxError
from .reach import is_in_reach, writable_folders

_MAX_ALTERNATES: Final = 20


class _Checkout(NamedTuple):
    """A checkout's git folder, and its top folder. A bare repository is its own top."""

    git_dir: Path
    top: Path

    @property
    def common(self) -> Path:
        """The git folder that all checkouts of the repository share."""
        return _real(self.git_dir / read_text(self.git_dir / "commondir").removesuffix("\n"))


def protect_git_files(layout: Layout, confinement: Confinement) -> None:
    """Show what git needs, and make the hooks and the config of the user's repositories read-only.

    Raises:
        SandboxError: A link leads to such a file, or the sandbox hides a config file.
    """
    users = read_config(_global_config_files())
    own_folders = [_real(state_folder()), *map(_real, confinement.private)]

    def is_users(path: Path) -> bool:  # The repository in a worktree is the agent's.
        return not any(map(path.is_relative_to, own_folders))

    for file in users.files:
        _show_config(layout, file, is_needed=bool(confinement.repositories))
        if os.path.lexists(file):
            _protect(layout, file)
    for hooks in users.values["core.hookspath"]:
        path = Path(os.path.expanduser(hooks))
        if path.is_absolute():
            layout.show(path)
            _protect_hooks(layout, path)
    for folder in dict.fromkeys(_folders_of_work(confinement)):
        for checkout in _find_at_or_above(folder) if is_users(folder) else ():
            # What an agent has written must bring nothing into sight.
            if not is_in_reach(confinement.parent, checkout.top):
                _show_repository(layout, checkout, confinement, own_folders)
    found: dict[Path, _Checkout] = {}
    for folder in filter(is_users, writable_folders(confinement)):
        pending = [*_find_at_or_above(folder)] or [*_find_directly_in(folder)]
        while pending:
            checkout = pending.pop()
            if checkout.git_dir not in found and is_users(checkout.git_dir):
                found[checkout.git_dir] = checkout
                pending += _find_related(checkout)
    for checkout in found.values():
        _protect_checkout(layout, checkout, users)


def _folders_of_work(confinement: Confinement) -> Iterator[Path]:
    """Yield the checkouts and folders in which the agent and its ancestors work."""
    for each in confinement.with_ancestors():
        # Each of `repositories` is a git folder, or a checkout that leads to its git folder.
        tops = (path for path in each.repositories if os.path.lexists(f"{path}/.git"))
        yield from map(_real, (each.cwd, *tops))


def _global_config_files() -> list[Path]:
    home = Path.home()
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    usual = [config_home / "git/config", home / ".gitconfig"]
    chosen = os.environ.get("GIT_CONFIG_GLOBAL")
    system = Path(os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig")
    files = [system, *(usual if chosen is None else [Path(chosen or os.devnull)])]
    return [file.absolute() for file in files]


def _find_at(folder: Path) -> Iterator[_Checkout]:
    """Yield the checkout whose top or git folder is `folder`, if any."""
    dot_git = folder / ".git"
    if os.path.lexists(dot_git):
        place = read_text(dot_git).removeprefix("gitdir: ").rstrip("\r\n")
        git_dir = _real(folder / place if place else dot_git)
        if os.path.lexists(git_dir / "HEAD"):
            yield _Checkout(git_dir, folder)
    elif os.path.lexists(folder / "HEAD") and os.path.isdir(folder / "objects"):
        yield _Checkout(folder, folder.parent if folder.name == ".git" else folder)


def _find_at_or_above(folder: Path) -> Iterator[_Checkout]:
    for each in (folder, *folder.parents):
        for checkout in _find_at(each):
            yield checkout
            return


def _find_directly_in(folder: Path) -> Iterator[_Checkout]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and os.path.lexists(f"{entry.path}/.git"):
                yield from _find_at(Path(entry.path))


def _find_related(checkout: _Checkout) -> Iterator[_Checkout]:
    """Yield the repository's other checkouts, and its submodules, checked out or not."""
    yield from _find_at(checkout.common)
    for note in checkout.git_dir.glob("worktrees/*/gitdir"):
        yield _Checkout(note.parent, _real(note.parent / read_text(note).rstrip("\n")).parent)
    for folder, subfolders, files in os.walk(checkout.git_dir / "modules"):
        if "HEAD" in files:
            subfolders.clear()
            settings = dict(read_settings(Path(folder, "config")))
            yield _Checkout(Path(folder), _real(Path(folder, settings.get("core.worktree", ""))))
    for name, path in read_settings(checkout.top / ".gitmodules"):
        if name == "submodule.path":  # An old submodule has its git folder inside.
            yield from _find_at(_real(checkout.top / path))


def _read_own_config(checkout: _Checkout) -> Config:
    config = read_config([checkout.common / "config"])
    if not config.values["extensions.worktreeconfig"]:
        return config
    return read_config([checkout.common / "config", checkout.git_dir / "config.worktree"])


def _show_repository(
    layout: Layout, checkout: _Checkout, confinement: Confinement, own_folders: list[Path]
) -> None:
    """Show the parts of a repository that lie outside its checkout, such as borrowed objects."""
    if not layout.is_visible(checkout.top):
        return
    config = _read_own_config(checkout)
    hooks = [checkout.top / os.path.expanduser(path) for path in config.values["core.hookspath"]]
    objects = [checkout.common / "objects"]
    for folder in objects:  # The list grows with each alternate.
        lines = read_text(folder / "info/alternates").splitlines()[: _MAX_ALTERNATES - len(objects)]
        objects += [folder / line for line in lines if os.path.isdir(folder / line / "pack")]
    for path in (checkout.git_dir, checkout.common, *hooks, *objects):
        if not any(map(_real(path).is_relative_to, own_folders)):
            layout.show(path)
    for file in config.files:
        _show_config(layout, file, is_needed=bool(confinement.repositories))


def _show_config(layout: Layout, file: Path, *, is_needed: bool) -> None:
    if not os.path.isfile(file):
        return
    layout.show(file)
    if is_needed and not layout.is_visible(file):
        raise SandboxError(f"the sandbox hides {file}, which git needs for a worktree")


def _protect_checkout(layout: Layout, checkout: _Checkout, users: Config) -> None:
    dot_git = checkout.top / ".git"
    pointers = [checkout.git_dir / "commondir", checkout.git_dir / "gitdir"]
    if os.path.islink(dot_git) or os.path.isfile(dot_git):
        pointers.append(dot_git)
    for file in filter(os.path.lexists, pointers):
        _protect(layout, file)
    config = _read_own_config(checkout)
    for file in config.files:
        _protect(layout, file)
    _protect_hooks(layout, checkout.common / "hooks")
    for path in filter(None, (*users.values["core.hookspath"], *config.values["core.hookspath"])):
        hooks = checkout.top / os.path.expanduser(path)
        if hooks.name == "_":  # Husky's hooks only call the scripts in the folder above.
            _protect(layout, hooks.parent, is_folder=True)
        _protect_hooks(layout, hooks)


def _protect_hooks(layout: Layout, folder: Path) -> None:
    """Protect a folder of hooks, and each script to which a hook links."""
    _protect(layout, folder, is_folder=True)
    links = []
    with suppress(OSError), os.scandir(folder) as entries:
        links = [Path(entry.path) for entry in entries if entry.is_symlink()]
    for link in filter(os.path.exists, links):
        _protect(layout, link)


def _protect(layout: Layout, path: Path, *, is_folder: bool = False) -> None:
    """Make a path read-only. A missing path is first made empty, or the agent could make it."""
    link = layout.link_in_reach(path)
    if link is not None:
        raise SandboxError(
            f"git finds its config or hooks through the link {link}, which the agent could "
            "replace. Give the task a worktree, or put the link's target in the link's place"
        )
    if layout.access(path) is not Access.WRITE:
        return
    real = _real(path)
    if not os.path.exists(real):
        real.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            real.mkdir(exist_ok=True)
        else:
            real.touch()
    layout.protect(real)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
