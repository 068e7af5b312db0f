"""Gives a Pi in a worktree the trust, extensions and packages of the user's checkout.

Pi reads a project's files from its working folder alone, and a worktree has only the committed
files. Flags can add an extension or a package from the checkout. Any other difference is refused.
Here `original` is the checkout's `.pi` folder, and `copy` is the worktree's.

Nothing is written to either folder. The functions here may block, so call them in a thread.
"""

import filecmp
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from .._values.start_errors import CannotStartError
from .settings import Settings

_NPM_SOURCE: Final = re.compile(r"npm:\s*(@?[^@]+?)\s*(?:@.*)?")
_IGNORE_FILES: Final = frozenset({".gitignore", ".ignore", ".fdignore"})
_INDEX_FILES: Final = frozenset({"index.ts", "index.js"})
_SCRIPTS: Final = (".ts", ".js")
# An entry in the settings that is a pattern, a remote source, or a path outside the project.
_NOT_A_PATH: Final = re.compile(r"^[!+~-]|[*?]|^\w+:")
# Files and folders that an extension writes as it runs.
_BY_PRODUCT: Final = re.compile(r"logs|cache|tmp|__pycache__|.*\.(log|tmp|pid|tsbuildinfo)")


class FromCheckout(NamedTuple):
    """What a worktree takes from the checkout: flags for Pi, and the sources of packages."""

    flags: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


def take_from_checkout(settings: Settings) -> FromCheckout:
    """Compare a worktree's Pi files with the checkout's. Raises `CannotStartError` or `OSError`."""
    if settings.project == settings.real_cwd:
        return FromCheckout()
    if not settings.trusts(settings.project):
        is_trusted_anyway = settings.trusts_by_path(settings.real_cwd)
        return FromCheckout(("--no-approve",) if is_trusted_anyway else ())
    copy = settings.real_cwd / ".pi"
    original = settings.project / ".pi"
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
    """Return the folder of each package that only the checkout has, and that a flag can load."""
    sources = settings.read(original).get("packages")
    # A Pi that is online installs missing packages itself.
    if not settings.is_offline or not isinstance(sources, list):
        return {}
    found = {}
    for source in sources:
        # A source that is a JSON object has filters, which a flag would drop.
        name = _NPM_SOURCE.fullmatch(source) if isinstance(source, str) else None
        if name:
            folder = Path("npm", "node_modules", name[1])
            if (original / folder).is_dir() and not (copy / folder).exists():
                found[source] = original / folder
    return found


def _extensions_in_checkout(copy: Path, original: Path, listed: dict[str, Any]) -> list[Path]:
    """Return the extensions that only the checkout has. All others must be the same in both."""
    folder = Path("extensions")
    in_copy = _names(copy / folder)
    in_original = _names(original / folder)
    # These files and the setting can keep Pi from loading an extension that a flag would load.
    rule_files = {"package.json", *_IGNORE_FILES, *_INDEX_FILES}
    has_rules = bool(listed.get("extensions") or in_original & rule_files)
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
    """Yield the extensions and packages that the settings name by a path from `.pi`."""
    for key in ("extensions", "packages"):
        for entry in listed[key] if isinstance(listed.get(key), list) else ():
            source = entry.get("source") if isinstance(entry, dict) else entry
            if isinstance(source, str) and not _NOT_A_PATH.search(source.strip()):
                yield Path(os.path.normpath(source.strip()))


def _require_same_entry(copy: Path, original: Path, entry: Path) -> None:
    """Require that an extension or a package is the same in the worktree and the checkout.

    If the project itself is the package, only the parts that Pi loads must be the same.
    """
    is_project = set(entry.parts) <= {".."}
    for name in (entry / "package.json", entry / "extensions") if is_project else (entry,):
        _require_same(copy, original, name)


def _require_same(copy: Path, original: Path, name: Path) -> None:
    in_copy = copy / name
    in_original = original / name
    if os.path.realpath(in_copy) == os.path.realpath(in_original):
        return
    if in_copy.is_dir() and in_original.is_dir():
        for entry in sorted(_names(in_copy) | _names(in_original)):
            _require_same(copy, original, name / entry)
    elif in_copy.is_file() and in_original.is_file():
        if not filecmp.cmp(in_copy, in_original, shallow=False):
            raise _refusal(copy, original, name)
    elif in_copy.exists() or in_original.exists():
        raise _refusal(copy, original, name)


def _names(folder: Path) -> set[str]:
    """List a folder, without the entries that are no part of an extension."""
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
