"""Gives one sandboxed Pi the login of its own model, and keeps that login fresh."""

import json
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import trio

from ..._util.services import Services
from ..._util.threads import in_thread
from ..._values.worktree_env import WORKTREE_VARIABLES
from ...pi.invocation import PiOptions
from ...pi.sandbox.fitting import Fitted
from ...pi.sandbox.login import Login, login_of, stand_in_logins, without_refresh_token
from ...process.sandbox import Layout
from .outside import Outside

# A task may point these at its own folder, where the agent could put code for a program outside.
_CHOOSE_CODE: Final = frozenset(
    {
        *("PATH", "NODE_OPTIONS", "NODE_PATH", "NODE_COMPILE_CACHE", "PI_PACKAGE_DIR", "TMPDIR"),
        *("LD_PRELOAD", "LD_LIBRARY_PATH", "LD_AUDIT", "BASH_ENV", "PYTHONPATH", "PYTHONHOME"),
        *("PERL5LIB", "PERL5OPT", "RUBYLIB", "RUBYOPT", *WORKTREE_VARIABLES),
    }
)


class ProviderAnswers(trio.abc.AsyncResource):
    """The provider that Pi takes for each doubtful name, which one supervisor asks only once."""

    def __init__(self) -> None:
        self._answers: dict[object, str | None] = {}
        self._turns: dict[object, trio.Lock] = defaultdict(trio.Lock)

    async def get(self, question: object, ask: Callable[[], Awaitable[str | None]]) -> str | None:
        async with self._turns[question]:
            if question not in self._answers:
                self._answers[question] = await ask()
            return self._answers[question]

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


class SandboxLogin:
    """The login of one Pi process. The methods raise `CannotStartError` or `OSError`."""

    def __init__(self, fitted: Fitted, options: PiOptions, services: Services) -> None:
        self._fitted = fitted
        self._outside = services.get(partial(Outside, services), key=Outside)
        self._answers = services.get(ProviderAnswers)
        self._folder = Path()
        self._login: Login | None = None
        of_task = {k: v for k, v in fitted.task.env.items() if k not in _CHOOSE_CODE}
        of_runner = {name: value for name, value in options.env.items() if name != "TMPDIR"}
        self._outside_env = {**of_runner, **of_task}

    @property
    def provider(self) -> str | None:
        return None if self._login is None else self._login.provider

    async def add_own(
        self, layout: Layout, ask_for_provider: Callable[[], Awaitable[str | None]]
    ) -> dict[str, str]:
        """Add the login of the model's provider to `layout`, and return Pi's environment."""
        fitted = self._fitted
        if fitted.cold_cache is not None:
            await self._outside.warm(fitted.cold_cache, fitted.command, self._outside_env)
        provider, question = fitted.choice
        if question is not None:
            provider = await self._answers.get(question, ask_for_provider)
        login = await self._read(
            lambda: login_of(provider, fitted.task, fitted.logins, self._folder)
        )
        files = await self._changing_files(login, is_start=True)
        self._add(layout, login.all_files(self._folder, await self._credential(login)) | files)
        return {**fitted.env, **login.variables}

    async def add_stand_ins(self, layout: Layout) -> dict[str, str]:
        """Like `add_own`, for a Pi that is only asked for its model, and gets no secret."""
        login = await self._read(partial(stand_in_logins, self._fitted.logins))
        self._add(layout, login.all_files(self._folder, None))
        return {**login.variables, **self._fitted.env, "PI_OFFLINE": "1"}

    async def renew(self) -> str:
        """Return the answer to a question of `login.mjs`."""
        login = self._login
        if login is None or not login.may_change:
            return json.dumps(None)
        files = await self._changing_files(login, is_start=False)
        answer = {
            "provider": login.provider,
            "credential": await self._credential(login),
            "files": {str(path): text for path, text in files.items()},
        }
        return json.dumps(answer)

    async def _read(self, make: Callable[[], Login]) -> Login:
        def read() -> Login:
            self._folder = Path(os.path.realpath(self._fitted.logins.settings.agent_folder))
            return make()

        self._login = await in_thread(read)
        return self._login

    async def _credential(self, login: Login) -> dict[str, Any] | None:
        if not login.is_oauth:
            return None
        assert login.provider is not None
        fresh = await self._outside.fresh_login(
            login.provider, self._folder, self._fitted.command, self._outside_env
        )
        return without_refresh_token(fresh)

    async def _changing_files(self, login: Login, *, is_start: bool) -> dict[Path, str]:
        files = await in_thread(login.read_copies) if login.copies else {}
        for key in login.commands:
            if is_start or key.is_repeated:
                files[key.file] = await self._outside.print_key(key.command, self._outside_env)
        return files

    def _add(self, layout: Layout, files: dict[Path, str]) -> None:
        for path, text in files.items():
            layout.add_file(path, text.encode())
