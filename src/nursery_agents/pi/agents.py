"""Finds the named agents in the user's Pi folder and in a project.

The functions here may block, so call them in a thread.
"""

import difflib
import os
from pathlib import Path
from typing import Final

import attrs

from .._values.start_errors import CannotStartError
from .agent_file import NamedAgent
from .agent_folders import Broken, Folder, read_folder, read_subfolders
from .settings import Settings

_LISTED_NAMES: Final = 20


class Catalogue:
    """The named agents that a task can choose from.

    An agent in a subfolder counts only if no file directly in a folder of agents has its name.

    Attributes:
        folders: The folders of agents that are in use, with the first to be searched first.
        untrusted: The project's folder of agents, if it is unused because the project is not
            trusted.
    """

    def __init__(self, settings: Settings) -> None:
        self.untrusted: Path | None = None
        self._by_name: dict[str, NamedAgent | Broken] = {}
        self._ambiguous: dict[str, str] = {}
        self._file_problems: list[str] = []
        own = settings.agent_folder / "agents"
        self.folders = [own]
        project = _project_folder(settings.project)
        if project is not None:
            if attrs.evolve(settings, cwd=settings.project).trusts(project.parent.parent):
                self.folders.insert(0, project)
            else:
                self.untrusted = project
        top = None if project is None else read_folder(project)
        self._add(read_folder(own), top)
        below = None if project is None else read_subfolders(project)
        if top is not None and below is not None and self.untrusted is not None:
            below = attrs.evolve(below, by_name=below.by_name | top.by_name)
        self._add(read_subfolders(own), below)

    def _add(self, own: Folder, project: Folder | None) -> None:
        """Add the user's and the project's agents, under the names that are still free."""
        by_name = dict(own.by_name)
        ambiguous = {}
        if project is not None:
            if self.untrusted is None:
                # Even a broken agent of the project hides the user's agent of the same name,
                # because the user's agent might have more tools.
                by_name |= project.by_name
                self._file_problems += project.problems
            ambiguous = _find_ambiguous(own, project, is_trusted=self.untrusted is None)
        self._file_problems += own.problems
        for key, agent in by_name.items():
            if key in self._by_name or key in self._ambiguous:
                if isinstance(agent, NamedAgent):
                    self._file_problems.append(
                        f"{agent.file} is not used: a file outside the subfolders has the "
                        f"name {agent.name!r}"
                    )
            elif key in ambiguous:
                self._ambiguous[key] = ambiguous[key]
            else:
                self._by_name[key] = agent

    @property
    def agents(self) -> list[NamedAgent]:
        return [each for _, each in sorted(self._by_name.items()) if isinstance(each, NamedAgent)]

    @property
    def descriptions(self) -> dict[str, str]:
        return {agent.name: agent.description for agent in self.agents}

    @property
    def problems(self) -> list[str]:
        return [*self._file_problems, *self._ambiguous.values()]

    def find(self, name: str) -> NamedAgent:
        """Return the agent with this name. Raises `CannotStartError`, which says why not."""
        key = name.strip().casefold()
        found = self._by_name.get(key)
        if isinstance(found, NamedAgent):
            return found
        if key in self._ambiguous:
            hints = [] if self.untrusted is None else [explain_untrusted(self.untrusted)]
            raise CannotStartError("\n".join([self._ambiguous[key], *hints]))
        if found is not None:
            raise CannotStartError(f"agent {name!r} is broken: {found.problem}")
        names = {key: each.name for key, each in sorted(self._by_name.items())}
        lines = [f"no agent {name!r} in {' or '.join(map(str, self.folders))}."]
        near = difflib.get_close_matches(key, names, n=1)
        if near:
            lines[0] += f" Did you mean {names[near[0]]!r}?"
        elif names:
            lines[0] += f" There are: {', '.join(list(names.values())[:_LISTED_NAMES])}."
        lines += [f"Not loaded: {problem}" for problem in self.problems[:_LISTED_NAMES]]
        if self.untrusted is not None:
            lines.append(explain_untrusted(self.untrusted))
        raise CannotStartError("\n".join(lines))


def explain_untrusted(folder: Path) -> str:
    """Say why a project's folder of agents is not used, and how to trust the project."""
    return (
        f"{folder} is not used, since the project is not trusted. "
        f"Type /trust in Pi there, or run in {folder.parent.parent} with --approve."
    )


def _project_folder(cwd: Path) -> Path | None:
    folders = (each / ".pi/agents" for each in (cwd, *cwd.parents))
    return next(filter(os.path.isdir, folders), None)


def _find_ambiguous(own: Folder, project: Folder, *, is_trusted: bool) -> dict[str, str]:
    """Explain each name of the user's under which the project may mean another agent."""
    explanations = {}
    for key, agent in own.by_name.items():
        theirs = project.by_name.get(key, agent)
        if not project.is_readable:
            reason = f"{project.path}, which cannot be read, may have another"
        elif is_trusted or theirs is agent or _is_same_agent(agent, theirs):
            continue
        else:
            reason = f"{project.path} has another. Rename one, or trust the project"
        explanations[key] = f"agent {agent.name!r} is ambiguous: you have one, and {reason}"
    return explanations


def _is_same_agent(one: NamedAgent | Broken, other: NamedAgent | Broken) -> bool:
    if isinstance(one, Broken) or isinstance(other, Broken):
        return False
    return attrs.evolve(one, file=other.file) == other
