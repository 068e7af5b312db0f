"""Finds the files that Pi runs or reads, which may lie anywhere."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..._values.context import cache_folder
from ..locate import pi_package_folder
from ..search_programs import SEARCH_PROGRAMS
from ..settings import Settings

_CODE_KINDS: Final = ("extensions", "packages")
_TEXT_KINDS: Final = ("skills", "prompts", "themes", "agents")
_TEXT_FLAGS: Final = (
    *("--skill", "--prompt-template", "--theme", "--system-prompt", "--append-system-prompt"),
)
_SCRIPTS: Final = (".ts", ".js", ".mjs", ".cjs", ".mts", ".cts")
_NOT_A_PATH: Final = re.compile(r"$|[!-]|\w+:|git@")
_PATTERN_PART: Final = re.compile(r"[^/]*[*?].*")
_LINK_DEPTH: Final = 2  # This reaches a linked file of a skill, as in `skills/name/SKILL.md`.


def installation(command: Sequence[str], settings: Settings) -> list[Path]:
    """Return the files and folders of Pi, of its Node, and of `rg` and `fd`."""
    path = settings.env.get("PATH")
    names = ("node", *(name for program in SEARCH_PROGRAMS for name in program.names))
    programs = [*filter(None, (shutil.which(name, path=path) for name in names))]
    programs += [word for word in command if os.path.isabs(word) and os.path.isfile(word)]
    found = [cache_folder(), *map(Path, programs)]
    for program in programs:
        real = os.path.realpath(program)
        package = pi_package_folder(real) if real.endswith(".js") else None
        if package is not None:  # A package's dependencies may be in any folder above it.
            found += [package, *(each / "node_modules" for each in package.parents)]
        elif real.endswith("/bin/node"):
            found.append(Path(real.removesuffix("bin/node"), "lib"))
    if settings.env.get("PI_PACKAGE_DIR"):
        found.append(settings.path(settings.env["PI_PACKAGE_DIR"], settings.cwd))
    return [each for each in dict.fromkeys(found) if os.path.exists(each)]


def listed_code(settings: Settings) -> list[Path]:
    """Return the extensions and packages that Pi's settings, folders and arguments name."""
    found = _existing(settings, settings.options("--extension", "-e"), settings.cwd)
    for folder in _folders_in_force(settings):
        found += _listed(settings, folder, _CODE_KINDS)
        found += _links_below(folder / "extensions", _LINK_DEPTH)
    return found


def listed_texts(settings: Settings) -> list[Path]:
    """Return the skills, prompts, themes and agent files that lie apart from Pi's folders."""
    found = _existing(settings, settings.options(*_TEXT_FLAGS), settings.cwd)
    shared_skills = settings.path("~/.agents/skills", settings.cwd)
    found += [shared_skills, *_links_below(shared_skills, _LINK_DEPTH)]
    for folder in _folders_in_force(settings):
        found += _listed(settings, folder, _TEXT_KINDS)
        for kind in _TEXT_KINDS:
            found += _links_below(folder / kind, _LINK_DEPTH)
    if settings.uses_project_files:
        found += _links_below(settings.project / ".pi", 1)
    return found


def instructions_above(folder: Path) -> Iterator[Path]:
    """Yield the places in a folder above `cwd` from which Pi takes instructions."""
    names = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
    return (folder / name for name in (*names, ".agents/skills") if os.path.exists(folder / name))


def imports_of(extension: Path) -> list[Path]:
    """Return the folders from which an extension may import, apart from its own folder."""
    real = Path(os.path.realpath(extension))
    found = [real.parent] if real.suffix in _SCRIPTS else []
    return [*found, *filter(os.path.isdir, (each / "node_modules" for each in real.parents))]


def _folders_in_force(settings: Settings) -> list[Path]:
    """Return Pi's folders. A worktree's `.pi` is the agent's to write, so the checkout's counts."""
    project = [settings.project / ".pi"] if settings.uses_project_files else []
    return [settings.agent_folder, *project]


def _listed(settings: Settings, folder: Path, kinds: Sequence[str]) -> list[Path]:
    listed = settings.read(folder)
    entries = [
        each for kind in kinds if isinstance(listed.get(kind), list) for each in listed[kind]
    ]
    sources = [entry.get("source") if isinstance(entry, dict) else entry for entry in entries]
    texts = [_PATTERN_PART.sub("", source) for source in sources if isinstance(source, str)]
    return _existing(settings, texts, folder)


def _existing(settings: Settings, written: Sequence[str], start: Path) -> list[Path]:
    texts = (text.strip().removeprefix("+").removeprefix("file://") for text in written)
    paths = (settings.path(text, start) for text in texts if not _NOT_A_PATH.match(text))
    return [Path(os.path.normpath(path)) for path in paths if os.path.exists(path)]


def _links_below(folder: Path, depth: int) -> list[Path]:
    """Return the links in a folder, and in its subfolders down to `depth` levels in all."""
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                found.append(Path(entry.path))
            is_searched = entry.name != "node_modules" and not entry.name.startswith(".")
            if depth > 1 and is_searched and entry.is_dir():
                found += _links_below(Path(entry.path), depth - 1)
    return found
