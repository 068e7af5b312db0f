"""A hook that makes Python import a project from a worktree, and not from the user's checkout.

An editable install names the checkout, in a `.pth` file or in an import hook. This file is copied
to the front of PYTHONPATH as `sitecustomize.py`, which every interpreter loads after the `.pth`
files. This file must import nothing from this library, and must run on Python 3.7.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _below(folder: str, path: str) -> list[str] | None:
    """Return the names that lead from `folder` to `path`, or None if `path` is elsewhere."""
    start = folder.rstrip(os.sep).split(os.sep)
    names = path.split(os.sep)
    return names[len(start) :] if names[: len(start)] == start else None


class WorktreeFinder:
    """An import finder that asks the other finders, and swaps checkout files for worktree files."""

    def __init__(self, worktree: str, checkout: str, top_names: Sequence[str]) -> None:
        self._worktree = worktree
        self._checkout = checkout
        self._top_names = frozenset(top_names)
        prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
        self._installations = [prefix for prefix in prefixes if _below(checkout, prefix)]
        self._counterparts: dict[str, str | None] = {}

    def counterpart_of(self, folder: str) -> str | None:
        """Return the worktree's folder that stands for `folder`, or None outside the project."""
        if folder not in self._counterparts:
            self._counterparts[folder] = self._find_counterpart(os.path.realpath(folder))
        return self._counterparts[folder]

    def _find_counterpart(self, folder: str) -> str | None:
        if any(_below(each, folder) is not None for each in (self._worktree, *self._installations)):
            return None
        # A sibling's `pip install -e .` may have pointed a shared environment at its own worktree.
        in_sibling = _below(os.path.dirname(self._worktree), folder)
        names = in_sibling[1:] if in_sibling else _below(self._checkout, folder)
        if names is None or "site-packages" in names or (names and names[0] not in self._top_names):
            return None
        return os.path.join(self._worktree, *names)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                return self._redirect(spec)
        return None

    def _redirect(self, spec: ModuleSpec) -> ModuleSpec | None:
        if not (spec.has_location and spec.origin):
            folders = list(spec.submodule_search_locations or ())
            if any(map(self.counterpart_of, folders)):  # The module is a namespace package.
                spec.submodule_search_locations = [
                    self.counterpart_of(each) or each for each in folders
                ]
            return spec
        folder, file = os.path.split(spec.origin)
        counterpart = self.counterpart_of(folder)
        if counterpart is None:
            return spec
        if not os.path.exists(os.path.join(counterpart, file)):
            raise ModuleNotFoundError(
                f"No module named {spec.name!r} in the worktree, which lacks {counterpart}/{file}. "
                "If git ignores that file, the worktree's `copy` or `setup` must bring it",
                name=spec.name,
            )
        from importlib.util import spec_from_file_location

        return spec_from_file_location(spec.name, os.path.join(counterpart, file))


def _run_the_usual_sitecustomize() -> None:
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def _install() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    with open(os.path.join(here, "places"), "rb") as places:
        worktree, checkout, *top_names = os.fsdecode(places.read()).split("\0")
    try:
        _run_the_usual_sitecustomize()
    finally:
        finder = WorktreeFinder(worktree, checkout, top_names)
        # Each original stays, after its counterpart, as it may have the project's metadata.
        entries = ((finder.counterpart_of(entry), entry) for entry in sys.path)
        sys.path[:] = [each for pair in entries for each in pair if each is not None]
        sys.meta_path.insert(0, finder)


if __name__ == "sitecustomize":
    _install()
