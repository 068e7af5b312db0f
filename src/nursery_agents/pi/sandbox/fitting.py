"""Adds all that Pi needs to a whole sandbox, apart from the login."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Final

import attrs

from ..._secrets.detection import without_secret
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, confinement_of
from ...process.sandbox import Layout, sandbox_environment
from ...process.sandbox.guarded_files import guard_files
from ..expected import ModelRule
from ..host.needs import of_extensions
from ..sessions import Session
from ..settings import Settings
from .agent_folder import rebuild_agent_folder
from .caches import ColdCache, make_jiti_cache_private, show_compile_cache
from .guarded import guarded_files
from .loaded_files import imports_of, installation, instructions_above, listed_code, listed_texts
from .logins import Logins
from .project_folder import make_room_for_lock
from .provider_choice import ProviderChoice, choose_provider

_NEEDED_VARIABLES: Final = (
    *("NODE_COMPILE_CACHE", "NODE_DISABLE_COMPILE_CACHE", "NODE_USE_SYSTEM_CA"),
    "NODE_TLS_REJECT_UNAUTHORIZED",
)
# These describe the session of a Pi that has started this program.
_OF_ANOTHER_SESSION: Final = ("PI_SESSION_", "PI_CODING_AGENT_SESSION_DIR")


@attrs.frozen(kw_only=True, repr=False)
class Fitted:
    """A sandbox that lacks only its login.

    Attributes:
        task: The task, as its named agent has filled it in.
        command: The command that runs Pi.
        servers_left_out: The servers of the user's `mcp.json` whose entries have secrets.
        folder_to_seal: The project's `.pi`, if what is written there would be lost.
    """

    task: Task[object]
    command: Sequence[str]
    env: dict[str, str]
    logins: Logins
    choice: ProviderChoice
    cold_cache: ColdCache | None
    servers_left_out: Sequence[str]
    folder_to_seal: Path | None


@attrs.frozen(kw_only=True)
class PiStart:
    """What is known of a Pi that is about to start.

    Attributes:
        argv: Pi's whole command line, which begins with `command`.
        given: The variables that the task, its runner or this library has set.
    """

    settings: Settings
    session: Session
    model: ModelRule | None
    command: Sequence[str]
    argv: Sequence[str]
    given: Collection[str]
    scratch: str
    temp_root: str


def fit_into_sandbox(layout: Layout, task: Task[object], start: PiStart) -> Fitted:
    """Add Pi's files to `layout`. Raises `CannotStartError` or `OSError`."""
    confinement = confinement_of(task)
    assert confinement is not None
    assert confinement.sandbox is not None
    settings = start.settings
    installed = installation(start.command, settings)
    guarded = guarded_files(task, settings, installed)
    guard_files(layout, guarded)
    _refuse_links_in_reach(layout, settings, guarded)
    left_out = rebuild_agent_folder(layout, settings)
    _show(layout, installed)
    _show_loaded_files(layout, start)
    folder_to_seal = make_room_for_lock(layout, settings)
    cold_cache = show_compile_cache(layout, settings, start.command, start.scratch, start.temp_root)
    if start.session.file is not None:
        layout.allow_writes(start.session.file)
    compiles = of_extensions(settings) is not None or any(w.endswith(".ts") for w in start.argv)
    make_jiti_cache_private(start.scratch, is_needed=compiles)

    logins = Logins(settings)
    given = {*start.given, *_NEEDED_VARIABLES, *_variables_of_pi(settings)}
    return Fitted(
        task=task,
        command=start.command,
        env=sandbox_environment(confinement.sandbox, settings.env, given, start.scratch),
        logins=logins,
        choice=choose_provider(task, start.model, logins),
        cold_cache=cold_cache,
        servers_left_out=() if settings.has_switch("--no-mcp") else left_out,
        folder_to_seal=folder_to_seal,
    )


def _refuse_links_in_reach(layout: Layout, settings: Settings, guarded: GuardedFiles) -> None:
    """Refuse a link to one of Pi's files that the agent could replace. No mount covers a link."""
    for path in (str(settings.agent_folder), *guarded.protected):
        link = layout.link_in_reach(path)
        if link is not None:
            raise CannotStartError(
                f"Pi reaches {path} through the link {link}, which the agent could point at code "
                "of its own. Use a worktree, or put the link's target in the link's place"
            )


def _show_loaded_files(layout: Layout, start: PiStart) -> None:
    settings = start.settings
    for folder in settings.real_cwd.parents:
        if not layout.is_visible(folder):
            _show(layout, instructions_above(folder))
    # These arguments also name the task's skills, and the extensions of a worktree's checkout.
    whole = Settings(start.argv, settings.env, settings.cwd)
    code = listed_code(whole)
    skills = [Path(file) for file in whole.options("--skill") if file.endswith("/SKILL.md")]
    _show(layout, [*code, *listed_texts(whole), *(file.parent for file in skills)])
    for extension in code:
        if layout.link_in_reach(extension) is None:
            _show(layout, imports_of(extension))


def _show(layout: Layout, paths: Iterable[Path]) -> None:
    for path in filter(os.path.exists, paths):
        if layout.link_in_reach(path) is None:
            layout.show(path)


def _variables_of_pi(settings: Settings) -> list[str]:
    return [
        name
        for name, value in settings.env.items()
        if name.startswith("PI_")
        and not name.startswith(_OF_ANOTHER_SESSION)
        and without_secret(name, value) == value
    ]
