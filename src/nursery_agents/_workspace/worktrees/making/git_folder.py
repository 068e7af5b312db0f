"""Making an agent's git folder: a repository of its own, which borrows the user's objects."""

import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

import attrs

from ...._values.worktree_env import git_exclusions, git_setting
from ...git import Git, Repository, is_shared_ref
from ...no_links import append_to_file, copy_file, make_folder, write_file

_WANTED_SETTINGS: Final = (
    r"^(includeif\.gitdir.*\.path|core\.(hookspath|worktree)|user\.(name|email)"
    r"|extensions\.partialclone|lfs\.storage|filter\..+\.(clean|process))$"
)
_OVERRIDES: Final = (
    "core.bare=false",
    # The index must be one file, which this library can read.
    *("core.splitIndex=false", "index.sparse=false"),
    # These features do work that is of no use to a repository that is about to be removed.
    *("core.fsmonitor=", "gc.auto=0", "maintenance.auto=false"),
)
# A sandbox hides the user's keys, and a commit or a tag would fail for want of them.
UNSIGNED: Final = ("commit.gpgSign=false", "tag.gpgSign=false", "tag.forceSignAnnotated=false")
_SHA_256_DIGITS: Final = 64


@attrs.frozen
class UsersConfig:
    """The few facts about the user's git config that including its files does not carry over.

    Attributes:
        values: The last value of each of a few settings.
        files: The files to include, in order.
    """

    values: dict[str, str]
    files: list[Path]

    @property
    def filters(self) -> tuple[str, ...]:
        """The names of the filters that change what git stores."""
        names = (name for name, value in self.values.items() if value and name[:7] == "filter.")
        return tuple(dict.fromkeys(name[7:].rpartition(".")[0] for name in names))


async def read_users_config(git: Git, repository: Repository) -> UsersConfig:
    """Read the user's config.

    `git` must run in the user's checkout, so that `includeIf "gitdir:..."` applies as it does for
    the user.
    """
    question = ("config", "-z", "--show-scope", "--show-origin", "--get-regexp", _WANTED_SETTINGS)
    fields = await git.records(*question, may_find_nothing=True)
    values: dict[str, str] = {}
    conditional: list[tuple[str, Path]] = []
    for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        name, _, value = setting.partition("\n")
        if scope != "command" and name.startswith("includeif."):
            folder = Path(origin.removeprefix("file:")).parent
            conditional.append((scope, folder / os.path.expanduser(value)))  # noqa: ASYNC240
        elif scope != "command":
            values[name] = value
    if conditional:
        # Only names are listed, since a value may be a secret.
        origins = await git.records("config", "-z", "--show-origin", "--name-only", "--list")
        in_force = {Path(origin.removeprefix("file:")) for origin in origins[::2]}
        conditional = [(scope, file) for scope, file in conditional if file in in_force]
    files = [file for scope, file in conditional if scope in ("system", "global")]
    files += [Path(repository.common, "config"), Path(repository.git_dir, "config.worktree")]
    files += [file for scope, file in conditional if scope not in ("system", "global")]
    return UsersConfig(values, files)


def make_git_folder(
    folder: Path,
    repository: Repository,
    config: UsersConfig,
    settings: Iterable[str],
    listed_refs: bytes,
    branch: str,
    base: str,
) -> None:
    """Write the layout of gitrepository-layout(5), with `branch` at `base`. This blocks.

    `git init` and `git update-ref` would write a file for each ref, and use the user's templates.
    """
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        make_folder(folder / name)
    common = Path(repository.common)
    git_dir = Path(repository.git_dir)
    _write(folder / "objects/info/alternates", f"{common / 'objects'}\n")
    _write_refs(folder, listed_refs, branch, base)
    sources = dict.fromkeys(("shallow", "info/exclude", "info/attributes", "info/grafts"), common)
    for name, source in {**sources, "info/sparse-checkout": git_dir}.items():
        file = source / name
        with suppress(FileNotFoundError):  # A sandboxed agent's link is not followed.
            copy_file(file if repository.confinement else file.resolve(), folder / name)
    # Link each key and not their folder, since `git-crypt lock` deletes the keys.
    for key in (git_dir / "git-crypt/keys").glob("*"):
        make_folder(folder / "git-crypt/keys")
        (folder / "git-crypt/keys" / key.name).symlink_to(key)
    append_to_file(folder / "info/exclude", b"\n__pycache__/\n")
    own = dict(setting.split("=") for setting in (*_OVERRIDES, *settings))
    hooks = Path(os.path.expanduser(config.values.get("core.hookspath", common / "hooks")))
    if hooks.is_absolute():  # A relative path leads into the worktree by itself.
        _forward_hooks(hooks, folder / "hooks")
        if "core.hookspath" in config.values:
            own["core.hooksPath"] = str(folder / "hooks")
    _write_config(folder / "config", config, own, base)


def _write_refs(folder: Path, listed_refs: bytes, branch: str, base: str) -> None:
    packed = ["# pack-refs with: sorted \n"]
    loose = {"HEAD": f"ref: refs/heads/{branch}", f"refs/heads/{branch}": base}
    for line in os.fsdecode(listed_refs).split("\n")[:-1]:
        value, name, target = line.split(" ")
        if target:
            loose[name] = f"ref: {target}"
        elif is_shared_ref(name):
            packed.append(f"{value} {name}\n")
    _write(folder / "packed-refs", "".join(packed))
    for name, text in loose.items():
        _write(folder / name, f"{text}\n")


def _forward_hooks(users: Path, own: Path) -> None:
    """Write a script that calls each of the user's hooks.

    The user's hooks then run from where they are, and a hook that the agent installs stays in
    `own`.
    """
    for hook in users.glob("*"):
        if hook.is_file() and os.access(hook, os.X_OK) and hook.suffix != ".sample":
            _write(own / hook.name, f'#!/bin/sh\nexec {shlex.quote(str(hook))} "$@"\n', 0o755)


def _write_config(file: Path, config: UsersConfig, own: dict[str, str], base: str) -> None:
    """Write a config that includes the user's files, and then overrides some settings.

    The repository's format is repeated, because git does not read the format from an included file.
    """
    extensions = {"extensions.objectFormat": "sha256"} if len(base) == _SHA_256_DIGITS else {}
    remote = config.values.get("extensions.partialclone")
    if remote:
        extensions["extensions.partialClone"] = remote
    if "core.worktree" in config.values:
        own["core.worktree"] = ".."
    identity = {name: value for name, value in config.values.items() if name.startswith("user.")}
    own |= {"core.repositoryFormatVersion": "1" if extensions else "0", **extensions, **identity}
    lines = [git_setting("include.path", included) for included in config.files]
    _write(file, "".join([*lines, *(git_setting(name, value) for name, value in own.items())]))


def exclude_from_git(git_folder: Path, paths: Iterable[str]) -> None:
    """Keep the agent's `git add --all` away from `paths`. This blocks."""
    lines = git_exclusions(paths)
    if lines:
        with suppress(OSError):
            append_to_file(git_folder / "info/exclude", lines)


def _write(file: Path, text: str, mode: int = 0o666) -> None:
    write_file(file, os.fsencode(text), mode)
