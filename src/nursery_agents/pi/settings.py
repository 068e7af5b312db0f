"""The user's Pi configuration, read as a child would read it. All of this may block."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Final

import attrs

from .._values.worktree_env import Location, python_hook_folder
from .locate import CannotStartError

_MODEL_FLAGS: Final = frozenset({"--model", "--models", "--provider", "--agent-dir"})
_MODEL_SETTINGS: Final = frozenset({"defaultProvider", "defaultModel", "enabledModels"})
_TRUST_FLAGS: Final = {"--approve": True, "-a": True, "--no-approve": False, "-na": False}


class LockedError(CannotStartError):
    """Another program holds the lock of one of Pi's files, so a later start may succeed."""

    def __init__(self, file: Path) -> None:
        super().__init__(
            f"{file} stays locked, so Pi cannot read it. "
            f"If no other Pi is running, remove the folder {file}.lock"
        )


@attrs.frozen
class Settings:
    """What a Pi would find, if it were started with these arguments, variables and folder.

    Each file is read once, so all answers agree with each other.
    """

    args: Sequence[str]
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: Path
    _files: dict[Path, dict[str, Any] | CannotStartError] = attrs.field(
        factory=dict, init=False, repr=False, eq=False
    )

    @cached_property
    def agent_folder(self) -> Path:
        folder = self.option("--agent-dir") or self.env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
        return self.path(folder, self.cwd)

    @cached_property
    def real_cwd(self) -> Path:
        return self.cwd.resolve()

    @cached_property
    def project(self) -> Path:
        """The real path of `cwd` or, in a worktree, of the same folder in the user's checkout."""
        return self._in_checkout(self.real_cwd)

    @cached_property
    def uses_project_files(self) -> bool:
        """Whether the project has a `.pi` folder that the user trusts."""
        has_folder = any(os.path.exists(f"{each}/.pi") for each in {self.real_cwd, self.project})
        if has_folder and _TRUST_FLAGS.keys().isdisjoint(self.args):
            self._require_valid_trust()
        return has_folder and self.trusts(self.project)

    @cached_property
    def in_force(self) -> dict[Path, dict[str, Any]]:
        """The user's settings and then a trusted project's, by folder.

        Raises `CannotStartError` for a file that Pi would go on without.
        """
        folders = [self.agent_folder]
        if self.uses_project_files:
            folders.append(self.real_cwd / ".pi")
        return {folder: self.require(folder / "settings.json") for folder in folders}

    @property
    def is_offline(self) -> bool:
        """Whether Pi does without downloads, and so without whatever is not installed."""
        is_set = self.env.get("PI_OFFLINE", "").lower() in ("1", "true", "yes")
        return is_set or self.has_switch("--offline")

    def value(self, name: str) -> Any:
        """The setting in force, or None. Raises `CannotStartError`."""
        return next((each[name] for each in reversed(self.in_force.values()) if name in each), None)

    def options(self, *flags: str) -> list[str]:
        """The argument after each use of one of `flags`."""
        return [word for before, word in pairwise(self.args) if before in flags]

    def option(self, *flags: str) -> str | None:
        """The argument after the last use of one of `flags`, which is the use that counts."""
        return next(reversed(self.options(*flags)), None)

    def has_switch(self, *flags: str) -> bool:
        return any(flag in self.args for flag in flags)

    def path(self, written: str, start: Path) -> Path:
        """A path from an argument or a setting, which may begin with the child's `~`."""
        if written.startswith("~/") and "HOME" in self.env:
            written = self.env["HOME"] + written[1:]
        return start / os.path.expanduser(written)

    def read(self, folder: Path) -> dict[str, Any]:
        """The `settings.json` in `folder`. A broken file counts as empty."""
        return self._read_or_empty(folder / "settings.json")

    def require(self, file: Path) -> dict[str, Any]:
        """One of Pi's JSON files. A missing file counts as empty. Raises `CannotStartError`."""
        if file not in self._files:
            self._files[file] = _read_object(file)
        if isinstance(content := self._files[file], CannotStartError):
            raise content
        return content

    def default_model(self) -> str | None:
        """The user's default model, where nothing else has a say.

        A Pi that does not know its default model picks some other model, unless it is named.
        """
        project = self.read(self.cwd / ".pi")
        if not _MODEL_FLAGS.isdisjoint(self.args) or not _MODEL_SETTINGS.isdisjoint(project):
            return None
        user = self.read(self.agent_folder)
        provider, model = user.get("defaultProvider"), user.get("defaultModel")
        return (
            f"{provider}/{model}" if provider and model and not user.get("enabledModels") else None
        )

    def trusts(self, project: Path) -> bool:
        """Whether the user has said that they trust `project`, a real path at or above `cwd`.

        A folder in a worktree is judged by the same folder in the user's checkout, and `project`
        may be either. Pi also takes a project with none of its own files in `.pi` as trusted.
        That is no word from the user, so it does not count here.
        """
        cwd, project = self.project, self._in_checkout(project)
        flags = [_TRUST_FLAGS[word] for word in self.args if word in _TRUST_FLAGS]
        # Approval speaks of this project, and not of a shared folder above it, such as /tmp.
        if flags and (not flags[-1] or project == cwd or (project / ".git").exists()):
            return flags[-1]
        return self._saved_trust(cwd) is not False and self.trusts_by_path(project)

    def trusts_by_path(self, folder: Path) -> bool:
        """What Pi decides with no flag. Pi knows nothing of a worktree's checkout."""
        if (decision := self._saved_trust(folder)) is not None:
            return decision
        return self.read(self.agent_folder).get("defaultProjectTrust") == "always"

    def _saved_trust(self, folder: Path) -> bool | None:
        """The decision in `trust.json` on `folder`, or on the nearest folder above it."""
        if not (saved := self._read_or_empty(self.agent_folder / "trust.json")):
            return None
        decisions = (saved.get(str(each)) for each in (folder, *folder.parents))
        return next((decision for decision in decisions if isinstance(decision, bool)), None)

    def _require_valid_trust(self) -> None:
        file = self.agent_folder / "trust.json"
        if not all(isinstance(each, bool | None) for each in self.require(file).values()):
            raise CannotStartError(f"{file} is broken: each value must be true, false or null")

    def _read_or_empty(self, file: Path) -> dict[str, Any]:
        try:
            return self.require(file)
        except CannotStartError:
            return {}

    def _in_checkout(self, folder: Path) -> Path:
        location, seen = Location.of(self.env), set()
        while location and location not in seen and folder.is_relative_to(location.worktree):
            seen.add(location)
            folder = location.checkout / folder.relative_to(location.worktree)
            location = _location_of_worktree(location.checkout)
        return folder


def environment(*overlays: Mapping[str, str | None]) -> dict[str, str]:
    """This process's environment, beneath `overlays`."""
    layers: dict[str, str | None] = dict(os.environ)
    for overlay in overlays:
        layers.update(overlay)
    return {name: value for name, value in layers.items() if value is not None}


def _location_of_worktree(folder: str) -> Location | None:
    """A subagent's worktree may have been made from its parent's worktree."""
    try:
        places = (python_hook_folder(folder) / "places").read_bytes()
    except OSError:
        return None
    worktree, checkout, *_ = [*os.fsdecode(places).split("\0"), ""]
    return Location(worktree, checkout) if worktree == folder and checkout else None


def _read_object(file: Path) -> dict[str, Any] | CannotStartError:
    # Pi rewrites a file in place, under a lock. The writer may finish right after the first read.
    for _ in range(2):
        try:
            data = file.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            return CannotStartError(f"{file} cannot be read: {error.strerror}")
        try:
            content = json.loads(data.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError) as error:
            problem = str(error)
        else:
            if isinstance(content, dict):
                return content
            problem = "it is not a JSON object"
        if os.path.exists(f"{file}.lock"):
            return LockedError(file)
    return CannotStartError(f"{file} is broken: {problem}") if data else {}
