"""Making a worktree: its branch's name, its checkouts and its Python hook."""

import os
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import attrs
import trio

from ...._secrets.masker import Masker
from ...._util.text import one_line
from ...._util.threads import in_thread
from ...._values.sandbox import Confinement
from ...._values.task import Task, row_of
from ...._values.worktree_env import git_config_folder, python_hook_folder
from ...commands import Commands
from ...git import (
    PREFIX,
    Git,
    Repository,
    WorktreeError,
    find_repository,
    parse_refs,
    require_free_prefix,
    resolve_base,
)
from ...git.sandbox_notes import note_sandbox
from ...no_links import write_file
from ..state.checkout import Checkout
from ..state.claims import Claim, ClaimRecord
from .git_folder import UNSIGNED, make_git_folder, read_users_config
from .starting_point import StartingPoint, find_start_of_submodule

_PYTHON_HOOK: Final = Path(__file__).with_name("python_hook.py")
_LABEL_CHARS: Final = 40
_SUBJECT_CHARS: Final = 50
_PATH_CHARS: Final = 200
_PIN_PATIENCE: Final = 60.0


def new_record(task: Task[object], name: str, masker: Masker) -> ClaimRecord:
    """Return a new claim's record, which names the branch after the task's key or row's file."""
    row = row_of(task)
    key = masker.text(task.key or "")
    path = None if key or row is None else row.path or row.name
    words = "-".join(re.findall(r"[A-Za-z0-9_]+", key or path or ""))
    # Paths differ most at their ends.
    label = (words[-_LABEL_CHARS:] if path else words[:_LABEL_CHARS]).strip("-")
    purpose = one_line(key.replace("\0", " "), _SUBJECT_CHARS) or one_line(path or "", _PATH_CHARS)
    subject = f"Work of agent {name} on {purpose}" if purpose else f"Work of agent {name}"
    return ClaimRecord(
        branch=f"{PREFIX}/{label}-{name}" if label else f"{PREFIX}/{name}",
        subject=subject.encode(errors="replace").decode(),
    )


async def fill_worktree(
    commands: Commands,
    claim: Claim,
    repository: Repository,
    top: StartingPoint,
    *,
    has_setup: bool,
    confinement: Confinement | None,
    parent: Confinement | None = None,
) -> None:
    """Check out `top` with the user's submodules. Raises `WorktreeError` or `OSError`.

    Args:
        confinement: The sandbox for our git commands in the worktree, if any.
        parent: The sandbox of the agent for whose subagent the worktree is made, if any.
    """

    def make_folders() -> tuple[str, ...]:
        claim.private.mkdir(0o700)
        claim.git_files.mkdir()
        git_config_folder(claim.folder).mkdir()
        if confinement is not None:
            claim.folder.mkdir()
            note_sandbox(claim.folder, confinement)
        return _probe_file_system(claim.private)

    settings = await in_thread(make_folders)
    pending = [("", repository, top)]
    # Only outside a sandbox can git fetch what a partial clone or Git LFS still lacks. That is safe
    # for as long as no agent can have written a file that the user's filters would run.
    is_all_the_users = confinement is not None and parent is None
    while pending:
        prefix, source, start = pending.pop()
        checkout = Checkout(
            folder=str(claim.folder / prefix),
            private=str(claim.git_files / str(len(claim.record.checkouts))),
            prefix=prefix,
            repository=source,
            base=start.commit,
            earlier=start.earlier,
            settings=settings,
            confinement=confinement,
        )
        checkout = await _prepare_checkout(commands, claim, checkout)
        is_all_the_users = is_all_the_users and await checkout.is_base_the_users(commands)
        if is_all_the_users:
            checkout = attrs.evolve(checkout, confinement=None)
        for path, wanted in (await checkout.fill(commands)).items():
            inner = await find_start_of_submodule(
                commands.within(parent), source, start, path, wanted
            )
            copy = await _users_copy(
                commands, Path(source.top, path), inner, parent, has_setup=has_setup
            )
            if copy is not None:
                pending.append((f"{prefix}{path}/", copy, inner))
    await in_thread(partial(_install_python_hook, claim.folder, repository.top))


async def _prepare_checkout(commands: Commands, claim: Claim, checkout: Checkout) -> Checkout:
    """Make one checkout's git folder. Return the checkout with what the user's config adds."""
    repository = checkout.repository
    listed_refs = await repository.list_refs(commands)
    require_free_prefix(repository, await in_thread(partial(parse_refs, listed_refs)))
    place = {"GIT_DIR": repository.git_dir}
    in_checkout = Git(commands, Path(repository.top), place, confinement=repository.confinement)
    config = await read_users_config(in_checkout, repository)
    # A sandboxed parent must not choose the folder to which this process copies files.
    storage = None if repository.confinement else config.values.get("lfs.storage")
    checkout = attrs.evolve(checkout, lfs_storage=storage or "lfs", filters=config.filters)

    def prepare() -> None:
        claim.update(checkouts=(*claim.record.checkouts, checkout))
        write_file(Path(checkout.private, "base-refs"), listed_refs)
        make_git_folder(
            Path(checkout.folder, ".git"),
            repository,
            config,
            (*checkout.settings, *(UNSIGNED if checkout.confinement else ())),
            listed_refs,
            claim.record.branch,
            checkout.base,
        )

    await in_thread(prepare)
    with trio.move_on_after(_PIN_PATIENCE, shield=True):  # SIGKILL would leave git's lock behind.
        await repository.pin(commands, claim.folder.name, checkout.base)
    return checkout


async def _users_copy(
    commands: Commands,
    folder: Path,
    start: StartingPoint,
    parent: Confinement | None,
    *,
    has_setup: bool,
) -> Repository | None:
    """Return the user's repository of a submodule, or None if the submodule is to stay empty."""
    if not await in_thread((folder / ".git").exists):
        return None
    repository, subfolder = await find_repository(commands, folder, parent)
    if subfolder:  # The folder's `.git` is no repository, so git has found an outer repository.
        return None
    try:
        await resolve_base(commands.within(repository.confinement), folder, start.commit)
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


def _probe_file_system(folder: Path) -> tuple[str, ...]:
    """Return the git settings that describe the file system of `folder`.

    The user's config describes the file system of the user's checkout, which may be another.
    """
    probe = folder / "probe"
    probe.touch(0o600)
    was_executable = probe.stat().st_mode & 0o100
    with suppress(OSError):
        probe.chmod(0o700)
    has_modes = not was_executable and bool(probe.stat().st_mode & 0o100)
    ignores_case = (folder / "PROBE").exists()
    return f"core.fileMode={str(has_modes).lower()}", f"core.ignoreCase={str(ignores_case).lower()}"
