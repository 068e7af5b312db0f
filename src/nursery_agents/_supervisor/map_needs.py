"""What a map's task shares with other tasks: an account, a model, a repository and a check."""

import os
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeAlias

import trio

from .._limits.provider import Provider
from .._limits.providers import Providers, Route, route_of
from .._util.threads import in_thread
from .._values.identity import digest
from .._values.outside_faults import Culprit
from .._values.policies import Retries
from .._values.task import Task, absolute_cwd

# Tasks that share a thing have an equal key for that thing. The first item says what kind it is.
Key: TypeAlias = tuple[Hashable, ...]
_REMEMBERED_FOLDERS: Final = 1_000


class Needs(NamedTuple):
    """The things on which one task depends.

    Attributes:
        keys: For each kind of thing, the task's keys, with the narrowest key first.
    """

    route: Route
    fallbacks: tuple[Route, ...]
    keys: dict[Culprit, tuple[Key, ...]]

    @property
    def harness_key(self) -> Key:
        return ("harness", self.route.harness)

    def account_key(self, provider: Provider | None) -> Key:
        """Return the key of the task's account. With None, the key is the likeliest guess."""
        if provider is None or self.fallbacks:
            return ("account", self.route.anywhere, self.fallbacks)
        return ("account", provider)


class NeedsFinder:
    """Works out the `Needs` of one map's tasks. `retries` is the supervisor's default."""

    def __init__(self, providers: Providers, retries: Retries | None) -> None:
        self._providers = providers
        self._retries = retries
        self._repositories: dict[Path, str] = {}
        self._latest: Needs | None = None

    async def needs_of(self, task: Task[Any]) -> Needs:
        cwd = absolute_cwd(task)
        route = route_of(task, cwd)
        retries = task.retries or self._retries
        fallback_models = retries.fallback_models if retries else ()
        fallbacks = tuple(route_of(task, cwd, model) for model in fallback_models)
        tools = tuple(each for each in task.tools or () if isinstance(each, str))
        servers = digest(task.mcp) if task.mcp else None
        keys: dict[Culprit, tuple[Key, ...]] = {
            "model": (("model", route.anywhere, fallbacks),),
            "start": (("start", route, task.agent, cwd, tools, servers, task.skills),),
        }
        if task.worktree is not None:
            keys["repository"] = (("repository", await self._repository_of(cwd)),)
        if task.verify is not None and not callable(task.verify):
            # The checks of a batch often differ in their arguments alone.
            words = task.verify.split(maxsplit=1) if isinstance(task.verify, str) else task.verify
            keys["check"] = (("check", task.verify), ("check's program", words[0]))
        needs = Needs(route, fallbacks, keys)
        if needs != self._latest:  # Most tasks need the same, and then keep one value between them.
            self._latest = needs
        return self._latest

    def account_key(self, needs: Needs) -> Key:
        """Return the key of a task's account, as far as earlier children have shown it."""
        return needs.account_key(self._providers.find(needs.route))

    async def _repository_of(self, cwd: Path) -> str:
        if cwd not in self._repositories:
            if len(self._repositories) >= _REMEMBERED_FOLDERS:
                self._repositories.clear()
            with trio.CancelScope(shield=True):  # The task has been read, and is owed a result.
                self._repositories[cwd] = await in_thread(partial(_find_checkout, cwd))
        return self._repositories[cwd]


def _find_checkout(cwd: Path) -> str:
    """Return the top of the checkout. Git is not asked, since git may be what fails."""
    folder = Path(os.path.realpath(cwd))
    tops = (each for each in (folder, *folder.parents) if os.path.lexists(each / ".git"))
    return str(next(tops, folder))
