"""Reads the user's Pi configuration as a child's Pi would read it.

The functions here may block, so call them in a thread.
"""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Final

import attrs

from .._values.start_errors import CannotStartError
from .._values.worktree_env import Location, python_hook_folder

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
    """The configuration of a Pi that is started with these arguments, variables and folder.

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
        """The user's Pi folder, which is `~/.pi/agent` by default."""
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
        """The user's settings and then a trusted project's settings, by their folders.

        Raises `CannotStartError` for a broken file, which Pi would go on without.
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
        """Return the setting in force, or None. Raises `CannotStartError`."""
        return next((each[name] for each in reversed(self.in_force.values()) if name in each), None)

    def options(self, *flags: str) -> list[str]:
        """Return the argument after each use of any of `flags`."""
        return [word for before, word in pairwise(self.args) if before in flags]

    def option(self, *flags: str) -> str | None:
        """Return the argument after the last use of any of `flags`, which is what Pi takes."""
        return next(reversed(self.options(*flags)), None)

    def has_switch(self, *flags: str) -> bool:
        return any(flag in self.args for flag in flags)

    def path(self, written: str, start: Path) -> Path:
        """Resolve a path from an argument or a setting. A `~` is the child's home."""
        if written.startswith("~/") and "HOME" in self.env:
            written = self.env["HOME"] + written[1:]
        return start / os.path.expanduser(written)

    def read(self, folder: Path) -> dict[str, Any]:
        """Read the `settings.json` in `folder`. A broken file counts as empty."""
        return self._read_or_empty(folder / "settings.json")

    def require(self, file: Path) -> dict[str, Any]:
        """Read one of Pi's JSON files. A missing file counts as empty.

        Raises `CannotStartError` if the file is broken or cannot be read.
        """
        if file not in self._files:
            self._files[file] = _read_object(file)
        content = self._files[file]
        if isinstance(content, CannotStartError):
            raise content
        return content

    def default_model(self) -> str | None:
        """Return the user's default model, unless a flag or another setting affects the choice.

        We pass this name to Pi as `--model`. Without that flag, a Pi that does not know its default
        model picks some other model.
        """
        project = self.read(self.cwd / ".pi")
        if not _MODEL_FLAGS.isdisjoint(self.args) or not _MODEL_SETTINGS.isdisjoint(project):
            return None
        user = self.read(self.agent_folder)
        provider = user.get("defaultProvider")
        model = user.get("defaultModel")
        if not provider or not model or user.get("enabledModels"):
            return None
        return f"{provider}/{model}"

    def trusts(self, project: Path) -> bool:
        """Return whether the user has said that they trust `project`.

        `project` is a real path at or above `cwd`, in a worktree or in the user's checkout. A
        folder in a worktree is judged by the same folder in the checkout.

        Pi also trusts a project that has none of Pi's own files in `.pi`. The user has not said so,
        and so that rule does not count here.
        """
        cwd = self.project
        project = self._in_checkout(project)
        flags = [_TRUST_FLAGS[word] for word in self.args if word in _TRUST_FLAGS]
        # `--approve` covers this project, and not a shared folder above it, such as /tmp.
        if flags and (not flags[-1] or project == cwd or (project / ".git").exists()):
            return flags[-1]
        return self._saved_trust(cwd) is not False and self.trusts_by_path(project)

    def trusts_by_path(self, folder: Path) -> bool:
        """Return whether Pi, with no flag, trusts `folder`. Pi knows nothing of worktrees."""
        decision = self._saved_trust(folder)
        if decision is not None:
            return decision
        return self.read(self.agent_folder).get("defaultProjectTrust") == "always"

    def _saved_trust(self, folder: Path) -> bool | None:
        """Return the decision in `trust.json` on `folder`, or on the nearest folder above it."""
        saved = self._read_or_empty(self.agent_folder / "trust.json")
        if not saved:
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
        """Map a folder in a worktree to the same folder in the user's checkout."""
        location = Location.of(self.env)
        seen = set()
        while location and location not in seen and folder.is_relative_to(location.worktree):
            seen.add(location)
            folder = location.checkout / folder.relative_to(location.worktree)
            location = _location_of_worktree(location.checkout)
        return folder


def _location_of_worktree(folder: str) -> Location | None:
    """Return the location of `folder`, if the folder is itself one of our worktrees.

    A subagent's worktree may have been made from its parent's worktree.
    """
    try:
        places = (python_hook_folder(folder) / "places").read_bytes()
    except OSError:
        return None
    worktree, checkout, *_ = [*os.fsdecode(places).split("\0"), ""]
    return Location(worktree, checkout) if worktree == folder and checkout else None


def _read_object(file: Path) -> dict[str, Any] | CannotStartError:
    """Read a JSON object. An error is returned and not raised, so that it can be cached."""
    # Pi rewrites a file in place, under a lock. A second read is needed in case the writer finishes
    # between the first read and the look for its lock.
    for _ in range(2):
        try:
            if file.is_fifo() or file.is_char_device():  # Reading either may never end.
                return {} if file.samefile(os.devnull) else CannotStartError(f"{file} is no file")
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
