"""Giving a Pi in a worktree the trust, extensions and packages of the user's checkout.

Pi reads a project's files from its working folder alone, where git has put only the committed
ones. Flags can add an extension or a package from the checkout. Any other difference is refused.
Nothing is written to either folder, and all of this may block.
"""

import filecmp
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from .locate import CannotStartError
from .settings import Settings

_NPM_SOURCE: Final = re.compile(r"npm:\s*(@?[^@]+?)\s*(?:@.*)?")
_IGNORE_FILES: Final = frozenset({".gitignore", ".ignore", ".fdignore"})
_INDEX_FILES: Final = frozenset({"index.ts", "index.js"})
_SCRIPTS: Final = (".ts", ".js")
_NOT_A_PATH: Final = re.compile(
    r"^[!+~-]|[*?]|^\w+:"
)  # A pattern, a source, or not in the project.
_BY_PRODUCT: Final = re.compile(r"logs|cache|tmp|__pycache__|.*\.(log|tmp|pid|tsbuildinfo)")


class FromCheckout(NamedTuple):
    """The flags for Pi, and the packages that are to be found in the checkout."""

    flags: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


def take_from_checkout(settings: Settings) -> FromCheckout:
    """Raises `CannotStartError` or `OSError`."""
    if settings.project == settings.real_cwd:
        return FromCheckout()
    if not settings.trusts(settings.project):
        is_trusted_anyway = settings.trusts_by_path(settings.real_cwd)
        return FromCheckout(("--no-approve",) if is_trusted_anyway else ())
    copy, original = settings.real_cwd / ".pi", settings.project / ".pi"
    listed = settings.require(original / "settings.json")
    if listed != settings.require(copy / "settings.json"):
        raise _refusal(copy, original, Path("settings.json"))
    for name in ("SYSTEM.md", "APPEND_SYSTEM.md"):
        if (original / name).exists() and not (copy / name).exists():
            raise _refusal(copy, original, Path(name))
    packages = _packages_in_checkout(settings, copy, original)
    paths: list[Path] = []
    if not settings.has_switch("--no-extensions", "-ne"):
        if not settings.has_switch("--no-mcp"):
            _require_same(copy, original, Path("mcp.json"))
        for entry in _local_entries(listed):
            _require_same_entry(copy, original, entry)
        paths = [*_extensions_in_checkout(copy, original, listed), *packages.values()]
    flags = [word for path in paths for word in ("--extension", str(path))]
    return FromCheckout(("--approve", *flags), tuple(packages))


def _packages_in_checkout(settings: Settings, copy: Path, original: Path) -> dict[str, Path]:
    """The folder of each package that only the checkout has, and that a flag can load."""
    sources = settings.read(original).get("packages")
    if not settings.is_offline or not isinstance(sources, list):  # Online, Pi installs its own.
        return {}
    found = {}
    for source in sources:  # An object has filters, which a flag would drop.
        if isinstance(source, str) and (name := _NPM_SOURCE.fullmatch(source)):
            folder = Path("npm", "node_modules", name[1])
            if (original / folder).is_dir() and not (copy / folder).exists():
                found[source] = original / folder
    return found


def _extensions_in_checkout(copy: Path, original: Path, listed: dict[str, Any]) -> list[Path]:
    """The extensions that only the checkout has. The other extensions must be the same in both."""
    folder = Path("extensions")
    in_copy, in_original = _names(copy / folder), _names(original / folder)
    # Each of these can keep Pi from loading a file in the folder, and a flag would load the file.
    has_rules = listed.get("extensions") or in_original & {
        "package.json",
        *_IGNORE_FILES,
        *_INDEX_FILES,
    }
    found = []
    for name in sorted(in_copy | in_original):
        path = original / folder / name
        if name in in_copy or has_rules:
            _require_same(copy, original, folder / name)
        elif path.is_file():
            if name.endswith(_SCRIPTS):
                found.append(path)
        elif "package.json" in _names(path):  # A flag would take the folder for a whole package.
            raise _refusal(copy, original, folder / name)
        else:
            found += sorted(path / index for index in _names(path) & _INDEX_FILES)[-1:]
    return found


def _local_entries(listed: dict[str, Any]) -> Iterator[Path]:
    """The extensions and packages that the settings name by a path from `.pi`."""
    for key in ("extensions", "packages"):
        for entry in listed[key] if isinstance(listed.get(key), list) else ():
            source = entry.get("source") if isinstance(entry, dict) else entry
            if isinstance(source, str) and not _NOT_A_PATH.search(source.strip()):
                yield Path(os.path.normpath(source.strip()))


def _require_same_entry(copy: Path, original: Path, entry: Path) -> None:
    """If the project itself is the package, only the parts that Pi loads must be the same."""
    is_project = set(entry.parts) <= {".."}
    for name in (entry / "package.json", entry / "extensions") if is_project else (entry,):
        _require_same(copy, original, name)


def _require_same(copy: Path, original: Path, name: Path) -> None:
    ours, theirs = copy / name, original / name
    if os.path.realpath(ours) == os.path.realpath(theirs):
        return
    if ours.is_dir() and theirs.is_dir():
        for entry in sorted(_names(ours) | _names(theirs)):
            _require_same(copy, original, name / entry)
    elif ours.is_file() and theirs.is_file():
        if not filecmp.cmp(ours, theirs, shallow=False):
            raise _refusal(copy, original, name)
    elif ours.exists() or theirs.exists():
        raise _refusal(copy, original, name)


def _names(folder: Path) -> set[str]:
    """The entries of a folder, without those that are no part of an extension."""
    try:
        names = set(os.listdir(folder)) - {"node_modules"}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    shown = {name for name in names if not name.startswith(".") or name in _IGNORE_FILES}
    return {name for name in shown if not _BY_PRODUCT.fullmatch(name)}


def _refusal(copy: Path, original: Path, name: Path) -> CannotStartError:
    if not (copy / name).exists():
        return CannotStartError(
            f"the worktree lacks {original / name}, so Pi would run without it. "
            "Commit it, or bring it along with --copy .pi, or Worktree(copy=['.pi'])"
        )
    return CannotStartError(
        f"the worktree's .pi/{name} differs from the checkout's {original / name}, so Pi would "
        "not run as it does there. Commit or undo the change, or choose a base that has the same"
    )
