"""Giving the toolchains in a sandbox caches of their own. All of this may block.

Many tools fail if they cannot write to their cache. The user's own caches must stay read-only,
because the user's builds run the code in them.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Final

from ..._values.sandbox import Sandbox
from ..._values.worktree_env import Location, private_folder
from .layout import Layout, SandboxError
from .user_setup import UserSetup

_PNPM_STORE: Final = "npm_config_store_dir"
# Each variable's usual folder in the home folder, which is also its place among the private caches.
_CACHES: Final = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_STATE_HOME": ".local/state",
    "PIP_CACHE_DIR": ".cache/pip",
    "UV_CACHE_DIR": ".cache/uv",
    "UV_TOOL_DIR": ".local/share/uv/tools",
    "PRE_COMMIT_HOME": ".cache/pre-commit",
    "CCACHE_DIR": ".cache/ccache",
    "npm_config_cache": ".npm",
    _PNPM_STORE: ".local/share/pnpm/store",
    "pnpm_config_store_dir": ".local/share/pnpm/store",
    "YARN_GLOBAL_FOLDER": ".yarn/berry",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
    "GOCACHE": ".cache/go-build",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GRADLE_USER_HOME": ".gradle",
    "MAVEN_USER_HOME": ".m2",
}
# What a private folder links to in the user's own: settings, and programs that were installed.
_LINKED: Final = {
    "XDG_CACHE_HOME": ("nursery-agents", "ms-playwright", "Cypress"),
    "XDG_STATE_HOME": ("mise",),
    "CARGO_HOME": ("config.toml", "config"),
    "GRADLE_USER_HOME": ("gradle.properties", "init.gradle", "init.gradle.kts", "init.d"),
}


def make_caches(layout: Layout, user: UserSetup, scratch: str) -> None:
    """Make the folder of the private caches, and let the sandbox write there."""
    top = _caches_folder(user.confinement.location, scratch)
    try:
        top.mkdir(0o700)
    except FileExistsError:  # An agent may have changed the folder, so we write nothing more in it.
        if top.is_symlink():
            raise SandboxError(f"a link has taken the place of its caches, {top}") from None
    else:
        _link_to_users_files(top, user)
    layout.allow_writes(top)


def cache_variables(
    sandbox: Sandbox, whole: Mapping[str, str], given: Collection[str], scratch: str
) -> dict[str, str]:
    """Return the variables that lead each tool to its cache.

    A tool keeps the user's cache if `write` has that cache, or if the agent is given its variable.
    """
    top = _caches_folder(Location.of({name: whole.get(name) for name in given}), scratch)
    written = [os.path.expanduser(path) for path in sandbox.write]
    chosen = {name.upper() for name in (*given, *sandbox.forward_env) if name in whole}
    variables = {}
    for name, place in _CACHES.items():
        if name.upper() not in chosen:
            is_written = any(_users_folder(name, whole).is_relative_to(each) for each in written)
            is_shared = is_written or name in sandbox.forward_env
            variables[name] = str(_users_folder(name, whole)) if is_shared else f"{top}/{place}"
    if shutil.which("pnpm", path=whole.get("PATH")) is None:
        variables.pop(_PNPM_STORE, None)  # npm warns of this variable.
    repository = _users_folder("MAVEN_USER_HOME", whole) / "repository"
    options = whole.get("MAVEN_OPTS", "")
    is_chosen = "MAVEN_OPTS" in chosen and "maven.repo.local=" in options
    if not is_chosen and not any(map(repository.is_relative_to, written)):
        variables["MAVEN_OPTS"] = (
            f"{options} -Dmaven.repo.local={top}/.m2/repository "
            f"-Dmaven.repo.local.tail={repository}"
        ).lstrip()
    return variables


def _caches_folder(location: Location | None, scratch: str) -> Path:
    """Return the folder of the caches. In a worktree, the agent finds there what set-up fetched."""
    return (Path(scratch) if location is None else private_folder(location.worktree)) / "caches"


def _users_folder(name: str, env: Mapping[str, str]) -> Path:
    place = _CACHES[name]
    for outer in ("XDG_CACHE_HOME", "GOPATH"):
        if env.get(outer) and place.startswith(f"{_CACHES[outer]}/"):
            place = env[outer].partition(":")[0] + place.removeprefix(_CACHES[outer])
    return Path(env.get("HOME", "/"), env.get(name) or env.get(name.upper()) or place)


def _link_to_users_files(top: Path, user: UserSetup) -> None:
    for name, files in _LINKED.items():
        users = _users_folder(name, user.env)
        # Cargo also reads `.cargo` in each folder above a project, and would repeat each list.
        if users.name == ".cargo" and Path(user.confinement.cwd).is_relative_to(users.parent):
            continue
        written = [path.name for path in user.written if path.parent == users.resolve()]
        for file in {*files, *written}:
            if os.access(f"{users}/{file}", os.F_OK):
                (top / _CACHES[name]).mkdir(parents=True, exist_ok=True)
                (top / _CACHES[name] / file).symlink_to(users / file)
