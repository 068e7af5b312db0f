"""Finds the named agents in the user's Pi folder and in a project.

The functions here may block, so call them in a thread.
"""

import difflib
import os
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from .agent_file import NamedAgent, parse
from .front_matter import BadLineError
from .locate import CannotStartError
from .settings import Settings

MAX_FILE_BYTES: Final = 1024 * 1024
_LISTED_NAMES: Final = 20
_NAME_LINE: Final = re.compile(r"^name[ \t]*:[ \t'\"]*([^\n\r'\"#]*)", re.MULTILINE | re.IGNORECASE)


class _Broken(NamedTuple):
    """An agent file that cannot be used, with the name that it would have given its agent."""

    name: str
    problem: str


@attrs.frozen
class _Folder:
    """The agents in one folder, and the problems with its files."""

    path: Path
    by_name: dict[str, NamedAgent | _Broken]  # The keys are case-folded.
    problems: list[str]
    is_readable: bool = True


class Catalogue:
    """The named agents that a task can choose from.

    Attributes:
        untrusted: The project's folder of agents, if it is unused because the project is not
            trusted.
    """

    def __init__(self, settings: Settings) -> None:
        self.untrusted: Path | None = None
        own = _read_folder(settings.agent_folder / "agents")
        self._folders = [own]
        self._by_name = dict(own.by_name)
        self._ambiguous: dict[str, str] = {}
        path = _project_folder(settings.project)
        if path is None:
            return
        project = _read_folder(path)
        is_trusted = attrs.evolve(settings, cwd=settings.project).trusts(path.parent.parent)
        if is_trusted:
            self._folders.insert(0, project)
            # Even a broken agent of the project hides the user's agent of the same name, because
            # the user's agent might have more tools.
            self._by_name |= project.by_name
        else:
            self.untrusted = path
        for key, agent in own.by_name.items():
            in_project = project.by_name.get(key, agent)
            if not project.is_readable:
                self._make_ambiguous(key, f"{path}, which cannot be read, may have another")
            elif (
                not is_trusted and in_project is not agent and not _is_same_agent(agent, in_project)
            ):
                self._make_ambiguous(key, f"{path} has another. Rename one, or trust the project")

    def _make_ambiguous(self, key: str, reason: str) -> None:
        name = self._by_name.pop(key).name
        self._ambiguous[key] = f"agent {name!r} is ambiguous: you have one, and {reason}"

    @property
    def agents(self) -> list[NamedAgent]:
        return [each for _, each in sorted(self._by_name.items()) if isinstance(each, NamedAgent)]

    @property
    def descriptions(self) -> dict[str, str]:
        return {agent.name: agent.description for agent in self.agents}

    @property
    def problems(self) -> list[str]:
        broken = [problem for folder in self._folders for problem in folder.problems]
        return [*broken, *self._ambiguous.values()]

    @property
    def folders(self) -> list[Path]:
        return [folder.path for folder in self._folders]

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


def _is_same_agent(one: NamedAgent | _Broken, other: NamedAgent | _Broken) -> bool:
    if isinstance(one, _Broken) or isinstance(other, _Broken):
        return False
    return attrs.evolve(one, file=other.file) == other


def _read_folder(path: Path) -> _Folder:
    try:
        outcomes = [_read_file(file) for file in sorted(path.iterdir()) if _is_agent_file(file)]
    except FileNotFoundError:
        outcomes = []
    except OSError as error:
        return _Folder(path, {}, [f"{path}: {error.strerror}"], is_readable=False)
    broken = [each for each in outcomes if isinstance(each, _Broken)]
    by_key: dict[str, list[NamedAgent]] = defaultdict(list)
    for each in outcomes:
        if isinstance(each, NamedAgent):
            by_key[each.name.casefold()].append(each)
    for first, *others in by_key.values():
        if others:
            files = " and ".join(str(agent.file) for agent in (first, *others))
            broken.append(_Broken(first.name, f"{files} have the same name, {first.name!r}"))
    usable = {key: agents[0] for key, agents in by_key.items() if len(agents) == 1}
    by_name = {each.name.casefold(): each for each in broken} | usable
    return _Folder(path, by_name, [each.problem for each in broken])


def _is_agent_file(file: Path) -> bool:
    # Editors and macOS leave hidden files with the same suffix.
    return file.suffix.lower() == ".md" and not file.name.startswith(".") and not file.is_dir()


def _read_file(file: Path) -> NamedAgent | _Broken:
    try:
        size = file.stat().st_size
        if not file.is_file() or size > MAX_FILE_BYTES:
            return _broken(file, f" not a plain file of up to {MAX_FILE_BYTES:,} bytes")
        return _parse_cached(file, file.read_text("utf-8-sig"))
    except OSError as error:
        return _broken(file, f" {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        text = error.object.decode(errors="replace")
        return _broken(file, f"{line}: not UTF-8; save the file with that encoding", text)


@lru_cache(maxsize=256)  # Each child of a fan-out reads every file, and YAML is slow.
def _parse_cached(file: Path, text: str) -> NamedAgent | _Broken:
    try:
        return parse(file, text)
    except BadLineError as error:
        return _broken(file, str(error), text)


def _broken(file: Path, reason: str, text: str = "") -> _Broken:
    """Describe a broken file, under the name that its text declares if that can be made out."""
    match = _NAME_LINE.search(text)
    declared = match[1].strip() if match else ""
    return _Broken(declared or file.stem, f"{file}:{reason}")
