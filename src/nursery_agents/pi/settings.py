"""The user's Pi configuration, read as a child would read it. All of this may block."""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Final

import attrs

from .._worktree_env import Location

_MODEL_FLAGS: Final = frozenset({"--model", "--models", "--provider", "--agent-dir"})
_MODEL_SETTINGS: Final = frozenset({"defaultProvider", "defaultModel", "enabledModels"})
_TRUST_FLAGS: Final = {"--approve": True, "-a": True, "--no-approve": False, "-na": False}


@attrs.frozen
class Settings:
    """What a Pi would find, if it were started with these arguments, variables and folder."""

    args: Sequence[str]
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: Path

    @property
    def agent_folder(self) -> Path:
        folder = (
            dict(pairwise(self.args)).get("--agent-dir")
            or self.env.get("PI_CODING_AGENT_DIR")
            or "~/.pi/agent"
        )
        if folder.startswith("~/") and "HOME" in self.env:
            folder = self.env["HOME"] + folder[1:]
        return self.cwd / os.path.expanduser(folder)

    @property
    def project(self) -> Path:
        """The real path of `cwd` or, in a worktree, of the same folder in the user's checkout."""
        cwd, location = self.cwd.resolve(), Location.of(self.env)
        if location is None or not cwd.is_relative_to(location.worktree):
            return cwd
        return location.checkout / cwd.relative_to(location.worktree)

    @staticmethod
    def read(folder: Path) -> dict[str, Any]:
        return _read_object(folder / "settings.json")

    def default_model(self) -> str | None:
        """The user's default model, where nothing else has a say.

        A Pi that finds `settings.json` locked by another only warns, and picks some other model.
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

        Pi also takes a project with none of its own files in `.pi` as trusted. That is no word
        from the user, so it does not count here.
        """
        cwd = self.cwd.resolve()
        flags = [_TRUST_FLAGS[word] for word in self.args if word in _TRUST_FLAGS]
        # Approval speaks of this project, and not of a shared folder above it, such as /tmp.
        if flags and (not flags[-1] or project == cwd or (project / ".git").exists()):
            return flags[-1]
        saved = _read_object(self.agent_folder / "trust.json")
        if _nearest_decision(saved, cwd) is False:
            return False
        if (decision := _nearest_decision(saved, project)) is not None:
            return decision
        return self.read(self.agent_folder).get("defaultProjectTrust") == "always"


def environment(*overlays: Mapping[str, str | None]) -> dict[str, str]:
    """This process's environment, beneath `overlays`."""
    layers: dict[str, str | None] = dict(os.environ)
    for overlay in overlays:
        layers.update(overlay)
    return {name: value for name, value in layers.items() if value is not None}


def _nearest_decision(saved: Mapping[str, Any], folder: Path) -> bool | None:
    decisions = (saved.get(str(each)) for each in (folder, *folder.parents))
    return next((decision for decision in decisions if isinstance(decision, bool)), None)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}  # It is Pi's file, and Pi complains if it is broken.
    return content if isinstance(content, dict) else {}
