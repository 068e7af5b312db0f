"""Making a worktree: its branch's name, its checkouts and its Python hook."""

import os
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Final

import attrs
import trio

from ..._util.text import one_line
from ..._util.threads import in_thread
from ..._values.task import Task, row_of
from ..._values.worktree_env import git_config_folder, python_hook_folder
from ..commands import Commands
from .checkout import Checkout, probe_file_system
from .claims import Claim, ClaimRecord
from .git import Git, WorktreeError
from .git_folder import make_git_folder, read_users_config
from .repository import (
    PREFIX,
    Repository,
    find_repository,
    parse_refs,
    require_free_prefix,
    resolve_base,
)
from .starting_point import StartingPoint, find_start_of_submodule

_PYTHON_HOOK: Final = Path(__file__).with_name("python_hook.py")
_LABEL_CHARS: Final = 40
_SUBJECT_CHARS: Final = 50
_PATH_CHARS: Final = 200
_PIN_PATIENCE: Final = 60.0


def new_record(task: Task[object], name: str) -> ClaimRecord:
    """Return a new claim's record, which names the branch after the task's key or row's file."""
    row = row_of(task)
    path = None if task.key or row is None else row.path or row.name
    words = "-".join(re.findall(r"[A-Za-z0-9_]+", task.key or path or ""))
    # Paths differ most at their ends.
    label = (words[-_LABEL_CHARS:] if path else words[:_LABEL_CHARS]).strip("-")
    key = one_line((task.key or "").replace("\0", " "), _SUBJECT_CHARS)
    purpose = key or one_line(path or "", _PATH_CHARS)
    subject = f"Work of agent {name} on {purpose}" if purpose else f"Work of agent {name}"
    return ClaimRecord(
        branch=f"{PREFIX}/{label}-{name}" if label else f"{PREFIX}/{name}",
        subject=subject.encode(errors="replace").decode(),
    )


async def fill_worktree(
    commands: Commands, claim: Claim, repository: Repository, top: StartingPoint, *, has_setup: bool
) -> None:
    """Check out `top` with the user's submodules. Raises `WorktreeError` or `OSError`."""
    await in_thread(partial(claim.private.mkdir, 0o700))
    await in_thread(git_config_folder(claim.folder).mkdir)
    settings = await in_thread(partial(probe_file_system, claim.private))
    pending = [("", repository, top)]
    while pending:
        prefix, source, start = pending.pop()
        checkout = Checkout(
            folder=str(claim.folder / prefix),
            private=str(claim.private / str(len(claim.record.checkouts))),
            prefix=prefix,
            repository=source,
            base=start.commit,
            earlier=start.earlier,
            settings=settings,
        )
        for path, wanted in (await _fill_checkout(commands, claim, checkout)).items():
            inner = await find_start_of_submodule(commands, source, start, path, wanted)
            copy = await _users_copy(commands, Path(source.top, path), inner, has_setup=has_setup)
            if copy is not None:
                pending.append((f"{prefix}{path}/", copy, inner))
    await in_thread(partial(_install_python_hook, claim.folder, repository.top))


async def _fill_checkout(commands: Commands, claim: Claim, checkout: Checkout) -> dict[str, str]:
    """Make one checkout's git folder and files. Return the commit of each submodule."""
    repository = checkout.repository
    listed_refs = await repository.list_refs(commands)
    require_free_prefix(repository, await in_thread(partial(parse_refs, listed_refs)))
    in_checkout = Git(commands, Path(repository.top), {"GIT_DIR": repository.git_dir})
    config = await read_users_config(in_checkout, repository)
    checkout = attrs.evolve(checkout, lfs_storage=config.values.get("lfs.storage") or "lfs")

    def prepare() -> None:
        claim.update(checkouts=(*claim.record.checkouts, checkout))
        Path(checkout.private).mkdir()
        Path(checkout.private, "base-refs").write_bytes(listed_refs)
        make_git_folder(
            Path(checkout.folder, ".git"),
            repository,
            config,
            checkout.settings,
            listed_refs,
            claim.record.branch,
            checkout.base,
        )

    await in_thread(prepare)
    with trio.move_on_after(_PIN_PATIENCE, shield=True):  # SIGKILL would leave git's lock behind.
        await repository.pin(commands, claim.folder.name, checkout.base)
    return await checkout.fill(commands)


async def _users_copy(
    commands: Commands, folder: Path, start: StartingPoint, *, has_setup: bool
) -> Repository | None:
    """Return the user's repository of a submodule, or None if the submodule is to stay empty."""
    if not await in_thread((folder / ".git").exists):
        return None
    repository, subfolder = await find_repository(commands, folder)
    if subfolder:  # The folder's `.git` is no repository, so git has found an outer repository.
        return None
    try:
        await resolve_base(commands, folder, start.commit)
    except WorktreeError:
        if start.earlier is not None:
            raise WorktreeError(
                f"the earlier work is gone: the submodule {folder} does not have the commit "
                f"{start.commit}"
            ) from None
        if has_setup:  # The set-up may fetch the commit.
            return None
        raise WorktreeError(
            f"the submodule {folder} lacks the commit {start.commit}, which the base needs. "
            "Run `git fetch` there"
        ) from None
    return repository


def _install_python_hook(worktree: Path, checkout: str) -> None:
    folder = python_hook_folder(worktree)
    folder.mkdir()
    shutil.copyfile(_PYTHON_HOOK, folder / "sitecustomize.py")
    places = [str(worktree), checkout, *os.listdir(worktree)]
    (folder / "places").write_bytes(os.fsencode("\0".join(places)))
