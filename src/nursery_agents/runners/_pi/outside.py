"""Runs for a sandboxed Pi what needs the user's own files: a key's command, or another Pi.

These run in an empty folder of their own, and load nothing that an agent can have written.
"""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._util.services import Services
from ..._util.threads import in_thread
from ..._values.start_errors import CannotStartError
from ..._workspace.commands import Commands
from ...pi import sandbox
from ...pi.invocation import SDK_EXTENSION, share_caches
from ...pi.sandbox.caches import ColdCache
from ...pi.sandbox.logins import Logins
from ...pi.settings import LockedError, Settings

Overlay = Mapping[str, str | None]

_FLAGS: Final = (
    *("--mode", "rpc", "--no-session", "--no-approve", "--no-extensions", "--no-skills"),
    *("--no-prompt-templates", "--no-themes", "--no-context-files", "--extension"),
)
_REFRESH: Final = (*_FLAGS, str(Path(sandbox.__file__).with_name("refresh.mjs")))
_WARM: Final = (
    *_FLAGS,
    str(Path(sandbox.__file__).with_name("warm.mjs")),
    "-e",
    str(SDK_EXTENSION),
)
# Without the second variable, a Pi whose folder is its TMPDIR caches compiled extensions in /tmp.
_VARIABLES: Final = {"PI_OFFLINE": "1", "JITI_RESPECT_TMPDIR_ENV": "1"}
_FAILURE: Final = re.compile(r"nursery-agents:refresh-failed: (.*)")
_PI_SECONDS: Final = 90.0  # Pi waits 30 s for its lock, and 15 s for the provider.
_COMMAND_SECONDS: Final = 10.0  # Pi gives a key's command as long.
_REFRESH_AHEAD_SECONDS: Final = 300.0  # Pi refreshes a token that expires within this time.


@attrs.define
class _Refresh:
    """One refresh of a login, for which any number of children may wait."""

    done: trio.Event = attrs.field(factory=trio.Event)
    failure: str | None = None

    def end(self, failure: str | None) -> None:
        self.failure = failure
        self.done.set()


class Outside(trio.abc.AsyncResource):
    """The work that one supervisor does outside for all of its sandboxed children."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._refreshes: dict[tuple[Path, str], _Refresh] = {}  # Those that are under way.
        # Older versions of Pi refresh only a token that has expired. This has its time of expiry.
        self._declined: dict[tuple[Path, str], float] = {}
        self._warming: dict[ColdCache, trio.Lock] = defaultdict(trio.Lock)
        self._warmed: set[ColdCache] = set()

    async def aclose(self) -> None:
        for refresh in list(self._refreshes.values()):
            await refresh.done.wait()

    async def print_key(self, command: str, env: Overlay) -> str:
        """Return what a `!command` prints. Raises `CannotStartError` or `OSError`."""
        argv = ["/bin/sh", "-c", f"exec 2>/dev/null\n{command}"]
        problem = f"takes over {_COMMAND_SECONDS:g} s"
        async with Commands(self._services) as commands:
            folder = await commands.folder()
            with trio.move_on_after(_COMMAND_SECONDS):
                printed = await commands.capture(argv, folder, env, b"")
                key = printed.stdout.decode(errors="replace").strip()
                if key and not printed.code:
                    return key
                problem = f"exits with {printed.code}" if printed.code else "prints nothing"
        raise CannotStartError(
            f"the command for the model's key, `{command}`, {problem}. For a sandbox, such a "
            "command runs outside, in an empty folder"
        )

    async def warm(self, cache: ColdCache, command: Sequence[str], env: Overlay) -> None:
        """Fill the caches by starting a Pi with no settings. A failure only costs speed."""
        async with self._warming[cache]:
            if cache in self._warmed:
                return
            with suppress(OSError), trio.move_on_after(_PI_SECONDS):
                async with Commands(self._services) as commands:
                    folder = await commands.folder()
                    await in_thread(partial(share_caches, str(folder), cache.temp_root))
                    own = {
                        "NODE_COMPILE_CACHE": str(cache.folder),
                        "PI_CODING_AGENT_DIR": str(folder),
                        **_VARIABLES,
                    }
                    outcome = await commands.run([*command, *_WARM], folder, {**env, **own})
                if outcome.code >= 0:  # Node writes the cache at any exit.
                    await in_thread(cache.mark.touch)
            self._warmed.add(cache)

    async def fresh_login(
        self, provider: str, folder: Path, command: Sequence[str], env: Overlay
    ) -> dict[str, Any]:
        """Return the OAuth login in the agent folder, once Pi has refreshed it if need be.

        Raises `CannotStartError` or `OSError`.
        """
        key = (folder, provider)
        with suppress(LockedError):  # Another Pi is writing the file, and ours waits for that Pi.
            login = await in_thread(partial(_read_login, folder, provider))
            ahead = 0 if self._declined.get(key) == login["expires"] else _REFRESH_AHEAD_SECONDS
            if _seconds_left(login) > ahead:
                return login
        if key not in self._refreshes:
            self._refreshes[key] = _Refresh()
            self._services.nursery.start_soon(self._refresh, folder, provider, command, env)
        refresh = self._refreshes[key]
        await refresh.done.wait()
        login = await in_thread(partial(_read_login, folder, provider))
        if _seconds_left(login) <= 0:
            raise CannotStartError(
                f"{refresh.failure or f'Pi has not refreshed the login of {provider}'}. If that "
                "lasts, run `nursery-agents pi` and type /login"
            )
        if refresh.failure is None and _seconds_left(login) <= _REFRESH_AHEAD_SECONDS:
            self._declined[key] = login["expires"]
        return login

    @enable_ki_protection
    async def _refresh(
        self, folder: Path, provider: str, command: Sequence[str], env: Overlay
    ) -> None:
        """Run Pi to its end. A Pi that is stopped could lose the only valid refresh token."""
        own = {
            "PI_CODING_AGENT_DIR": str(folder),
            **_VARIABLES,
            "NURSERY_AGENTS_REFRESH": provider,
        }
        failure: str | None = f"Pi took over {_PI_SECONDS:g} s to refresh the login of {provider}"
        try:
            with trio.move_on_after(_PI_SECONDS, shield=True):
                async with Commands(self._services, spared=True) as commands:
                    empty = await commands.folder()
                    outcome = await commands.run([*command, *_REFRESH], empty, {**env, **own})
                    reported = _FAILURE.search(outcome.output)
                    failure = reported[1] if reported else outcome.failure
        except OSError as error:
            failure = str(error)
        finally:
            self._refreshes.pop((folder, provider)).end(failure)


def _read_login(folder: Path, provider: str) -> dict[str, Any]:
    settings = Settings((), {"PI_CODING_AGENT_DIR": str(folder)}, folder)
    login = Logins(settings).stored.get(provider, {})
    if login.get("type") != "oauth" or not isinstance(login.get("expires"), int | float):
        raise CannotStartError(
            f"{folder / 'auth.json'} has no valid login for {provider}. Run `nursery-agents pi` "
            "and type /login"
        )
    return login


def _seconds_left(login: Mapping[str, Any]) -> float:
    return float(login["expires"]) / 1000 - time.time()
