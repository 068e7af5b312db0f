"""Where the user's files are, and which of them a task opens on purpose. All of this may block."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from ..._values.sandbox import Confinement
from ..environment import environment
from .layout import Layout, StrPath

# The folder in the home folder that each of these variables replaces.
MOVABLE: Final = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle",
}


class UserSetup:
    """The environments that say where the user's files are, for one whole sandbox.

    Args:
        layout: The sandbox's layout, which must have its writable paths before a method is called.
        above: The layout of the parent's sandbox, beyond which a subagent opens nothing.

    Attributes:
        env: The environment that the agent would have without a sandbox.
        given: The names of the variables that the agent is given on purpose.
    """

    def __init__(
        self,
        confinement: Confinement,
        runner_env: Mapping[str, str | None],
        layout: Layout,
        above: Layout | None,
    ) -> None:
        assert confinement.sandbox is not None
        self.confinement = confinement
        self.sandbox = confinement.sandbox
        self.env = environment(runner_env, confinement.env)
        self.given = {*runner_env, *confinement.env, *self.sandbox.forward_env}
        self._layout = layout
        self._above = above
        self._envs = [environment(), runner_env]
        self._envs += [each.env for each in confinement.with_ancestors()]

    @cached_property
    def homes(self) -> list[str]:
        """The home folders of the supervisor, of the agent and of the user's account."""
        import pwd  # Windows has no such module.

        homes = [*self.values("HOME")]
        with suppress(KeyError):
            homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        return [home for home in dict.fromkeys(homes) if os.path.isabs(home)]

    @cached_property
    def written(self) -> set[Path]:
        """The real paths that `write` names."""
        return self._real_paths(map(os.path.expanduser, self.sandbox.write))

    def values(self, name: str) -> list[str]:
        """Return each value that a variable has for the supervisor, the agent or an ancestor."""
        return list(dict.fromkeys(filter(None, (env.get(name) for env in self._envs))))

    def paths(self, text: str) -> list[str]:
        """Return the absolute paths in a variable's value, which may be a list."""
        home = self.env.get("HOME", "")
        paths = (home + part[1:] if part.startswith("~/") else part for part in text.split(":"))
        return list(filter(os.path.isabs, paths))

    def find(self, names: Iterable[str]) -> Iterator[str]:
        """Yield the existing paths for names in the home folder, also where variables move them."""
        places = [("", home) for home in self.homes]
        for variable, folder in MOVABLE.items():
            places += [(f"{folder}/", path) for path in self.values(variable) if path[0] == "/"]
        for name in names:
            for start, place in places:
                path = f"{place}/{name.removeprefix(start)}"
                if name.startswith(start) and os.access(path, os.F_OK):
                    yield path

    def opens(self, paths: Iterable[StrPath]) -> set[Path]:
        """Return the real paths that the task names on purpose, together with those of `paths`."""
        return self._own_paths | self._real_paths(paths)

    def show(self, path: StrPath) -> None:
        """Show a path, unless an agent could have chosen where the path leads."""
        if os.access(path, os.F_OK) and self._may_follow(path):
            self._layout.show(path)

    @cached_property
    def _own_paths(self) -> set[Path]:
        own = (self.confinement.cwd, *self.confinement.repositories)
        return self.written | self._real_paths(own)

    def _real_paths(self, paths: Iterable[StrPath]) -> set[Path]:
        return {self._layout.real_path(path) for path in paths if self._may_follow(path)}

    def _may_follow(self, path: StrPath) -> bool:
        if self._above is not None and not self._above.is_visible(path):
            return False
        return self._layout.link_in_reach(path) is None
