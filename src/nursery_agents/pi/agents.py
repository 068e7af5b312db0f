"""Finding named agents. All of this may block."""

import difflib
import os
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Final

import attrs

from .agent_file import NamedAgent, parse
from .front_matter import BadLineError
from .locate import CannotStartError
from .settings import Settings

MAX_FILE_BYTES: Final = 1024 * 1024
_LISTED_NAMES: Final = 20


@attrs.frozen
class _Folder:
    """Both mappings are by the name in lower case. A broken file goes by its own name."""

    path: Path
    agents: dict[str, NamedAgent]
    problems: dict[str, str]


class Catalogue:
    """The agents that a task can name.

    Attributes:
        untrusted: A project's folder of agents that was not read.
    """

    def __init__(self, settings: Settings) -> None:
        self.untrusted: Path | None = None
        paths = [settings.agent_folder / "agents"]
        cwd = settings.cwd.resolve()
        for project in (cwd, *cwd.parents):
            if os.path.isdir(folder := project / ".pi/agents"):
                if settings.trusts(project):
                    paths.insert(0, folder)
                else:
                    self.untrusted = folder
                break
        self._folders = list(map(_read_folder, paths))

    @property
    def agents(self) -> list[NamedAgent]:
        found = {key: a for folder in self._folders[::-1] for key, a in folder.agents.items()}
        return [found[key] for key in sorted(found)]

    @property
    def problems(self) -> list[str]:
        return [problem for folder in self._folders for problem in folder.problems.values()]

    @property
    def folders(self) -> list[Path]:
        return [folder.path for folder in self._folders]

    def find(self, name: str) -> NamedAgent:
        """Raises `CannotStartError`."""
        key = name.strip().casefold()
        for folder in self._folders:
            if key in folder.agents:
                return folder.agents[key]
            if key in folder.problems:  # The user's own of that name might have more tools.
                raise CannotStartError(f"agent {name!r} is broken: {folder.problems[key]}")
        names = {agent.name.casefold(): agent.name for agent in self.agents}
        lines = [f"no agent {name!r} in {' or '.join(map(str, self.folders))}."]
        if near := difflib.get_close_matches(key, names, n=1):
            lines[0] += f" Did you mean {names[near[0]]!r}?"
        elif names:
            lines[0] += f" There are: {', '.join(list(names.values())[:_LISTED_NAMES])}."
        lines += [f"Not loaded: {problem}" for problem in self.problems[:_LISTED_NAMES]]
        if self.untrusted is not None:
            lines.append(explain_untrusted(self.untrusted))
        raise CannotStartError("\n".join(lines))


def explain_untrusted(folder: Path) -> str:
    return (
        f"{folder} was not read, since the project is not trusted. "
        "Type /trust in Pi there, or pass --approve."
    )


def _read_folder(path: Path) -> _Folder:
    problems: dict[str, str] = {}
    claims: dict[str, list[NamedAgent]] = defaultdict(list)
    try:
        files = sorted(file for file in path.iterdir() if _is_agent_file(file))
    except FileNotFoundError:
        files = []
    except OSError as error:
        files, problems[""] = [], f"{path}: {error.strerror}"
    for file in files:
        if isinstance(outcome := _read_file(file), NamedAgent):
            claims[outcome.name.casefold()].append(outcome)
        else:
            problems[file.stem.casefold()] = outcome
    for key, agents in claims.items():
        if len(agents) > 1:
            rivals = " and ".join(str(agent.file) for agent in agents)
            problems[key] = f"{rivals} have the same name, {agents[0].name!r}"
    return _Folder(path, {key: a[0] for key, a in claims.items() if len(a) == 1}, problems)


def _is_agent_file(file: Path) -> bool:
    # Editors and macOS leave hidden files with the same suffix.
    return file.suffix.lower() == ".md" and not file.name.startswith(".") and not file.is_dir()


def _read_file(file: Path) -> NamedAgent | str:
    try:
        size = file.stat().st_size
        if not file.is_file() or size > MAX_FILE_BYTES:
            return f"{file}: not a plain file of up to {MAX_FILE_BYTES:,} bytes"
        return _parse_once(file, file.read_text("utf-8-sig"))
    except OSError as error:
        return f"{file}: {error.strerror}"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"{file}:{line}: not UTF-8; save the file with that encoding"


@lru_cache(maxsize=256)  # Each child of a fan-out reads every file, and YAML is slow.
def _parse_once(file: Path, text: str) -> NamedAgent | str:
    try:
        return parse(file, text)
    except BadLineError as error:
        return f"{file}:{error}"
