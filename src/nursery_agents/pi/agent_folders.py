"""Reads the agent files in one folder, or in its subfolders. The functions here may block."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from .agent_file import NamedAgent, parse
from .front_matter import BadLineError

MAX_FILE_BYTES: Final = 1024 * 1024
_MOST_SUBFOLDERS: Final = 500  # A link may lead to a large tree, and each child reads all of it.
_NAME_LINE: Final = re.compile(r"^name[ \t]*:[ \t'\"]*([^\n\r'\"#]*)", re.MULTILINE | re.IGNORECASE)
_FRONT_MATTER: Final = re.compile(r"\W*?-\0?-\0?-")  # The NULs are those of UTF-16.
# A pack of agents often brings prompts, skills and commands, whose files have front matter too.
_FOLDERS_OF_OTHER_FILES: Final = ("node_modules", "skills", "commands", "prompts")


class Broken(NamedTuple):
    """An agent file that cannot be used, with the name that it would have given its agent."""

    name: str
    problem: str


@attrs.frozen
class Folder:
    """The agents in one folder, and the problems with its files."""

    path: Path
    by_name: dict[str, NamedAgent | Broken]  # The keys are case-folded.
    problems: list[str]
    is_readable: bool = True


def read_folder(path: Path) -> Folder:
    """Read the files that are directly in a folder of agents."""
    try:
        outcomes = [_read_file(file) for file in sorted(path.iterdir()) if _is_agent_file(file)]
    except FileNotFoundError:
        outcomes = []
    except OSError as error:
        return Folder(path, {}, [f"{path}: {error.strerror}"], is_readable=False)
    return _index(path, outcomes)


def read_subfolders(path: Path) -> Folder:
    """Read the files below the subfolders of a folder of agents, as if they were in one folder."""
    problems: list[str] = []
    files = (file for file in _walk_subfolders(path, problems) if _has_front_matter(file))
    folder = _index(path, [*map(_read_file, files)])
    return attrs.evolve(folder, problems=[*folder.problems, *problems])


def _walk_subfolders(top: Path, problems: list[str]) -> Iterator[Path]:
    """Yield each Markdown file below the subfolders of `top`, and add to `problems`.

    Links are followed, and a folder is read only once.
    """
    waiting = deque([top])
    seen = {os.path.realpath(top)}
    while waiting:
        folder = waiting.popleft()
        try:
            entries = [entry for entry in sorted(folder.iterdir()) if entry.name[0] != "."]
            subfolders = [entry for entry in entries if entry.is_dir()]
        except OSError as error:
            if folder != top:  # `read_folder` names a problem with the top.
                problems.append(f"{folder}: {error.strerror}")
            continue
        if folder != top:
            if folder / "SKILL.md" in entries:
                continue
            yield from filter(_is_agent_file, entries)
        for subfolder in subfolders:
            real = os.path.realpath(subfolder)
            if real in seen or subfolder.name in _FOLDERS_OF_OTHER_FILES:
                continue
            if len(seen) > _MOST_SUBFOLDERS:
                problems.append(f"{folder} is not searched: there are too many subfolders")
                break
            seen.add(real)
            waiting.append(subfolder)


def _has_front_matter(file: Path) -> bool:
    """Whether a file may be meant as an agent, as a pack's README is not."""
    with suppress(OSError):  # `_read_file` names the problem.
        if file.is_file():
            with file.open(encoding="utf-8-sig", errors="replace") as stream:
                return _FRONT_MATTER.match(stream.read(1024)) is not None
    return True


def _index(path: Path, outcomes: list[NamedAgent | Broken]) -> Folder:
    broken = [each for each in outcomes if isinstance(each, Broken)]
    by_key: dict[str, list[NamedAgent]] = defaultdict(list)
    for each in outcomes:
        if isinstance(each, NamedAgent):
            by_key[each.name.casefold()].append(each)
    for first, *others in by_key.values():
        if others:
            files = " and ".join(str(agent.file) for agent in (first, *others))
            broken.append(Broken(first.name, f"{files} have the same name, {first.name!r}"))
    usable = {key: agents[0] for key, agents in by_key.items() if len(agents) == 1}
    by_name = {each.name.casefold(): each for each in broken} | usable
    return Folder(path, by_name, [each.problem for each in broken])


def _is_agent_file(file: Path) -> bool:
    # Editors and macOS leave hidden files with the same suffix.
    return file.suffix.lower() == ".md" and not file.name.startswith(".") and not file.is_dir()


def _read_file(file: Path) -> NamedAgent | Broken:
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


@lru_cache(maxsize=2048)  # Each child of a fan-out reads every file, and YAML is slow.
def _parse_cached(file: Path, text: str) -> NamedAgent | Broken:
    try:
        return parse(file, text)
    except BadLineError as error:
        return _broken(file, str(error), text)


def _broken(file: Path, reason: str, text: str = "") -> Broken:
    """Describe a broken file, under the name that its text declares if that can be made out."""
    match = _NAME_LINE.search(text)
    declared = match[1].strip() if match else ""
    return Broken(declared or file.stem, f"{file}:{reason}")
