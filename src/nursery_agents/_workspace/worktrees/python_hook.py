"""Makes Python import a project from a worktree, where it would import the user's checkout.

An editable install names the checkout, in a `.pth` file or in an import hook. This file is copied
to the front of PYTHONPATH as `sitecustomize.py`, which every interpreter loads after those. It
must import nothing from this library, and must run on Python 3.7.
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
    """The names that lead from `folder` to `path`, or None if `path` is elsewhere."""
    start, names = folder.rstrip(os.sep).split(os.sep), path.split(os.sep)
    return names[len(start) :] if names[: len(start)] == start else None


class WorktreeFinder:
    """Asks the finders behind it, and swaps a file of the checkout for the worktree's."""

    def __init__(self, worktree: str, checkout: str, top_names: Sequence[str]) -> None:
        self._worktree = worktree
        self._checkout = checkout
        self._top_names = frozenset(top_names)
        prefixes = map(os.path.realpath, (sys.prefix, sys.base_prefix))
        self._installations = [prefix for prefix in prefixes if _below(checkout, prefix)]
        self._twins: dict[str, str | None] = {}

    def twin_of(self, folder: str) -> str | None:
        """The worktree's folder that stands for `folder`, if that is part of the project."""
        if folder not in self._twins:
            self._twins[folder] = self._find_twin(os.path.realpath(folder))
        return self._twins[folder]

    def _find_twin(self, folder: str) -> str | None:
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
            if any(map(self.twin_of, folders)):  # It is a namespace package.
                spec.submodule_search_locations = [self.twin_of(each) or each for each in folders]
            return spec
        folder, file = os.path.split(spec.origin)
        twin = self.twin_of(folder)
        if twin is None:
            return spec
        if not os.path.exists(os.path.join(twin, file)):
            raise ModuleNotFoundError(
                f"No module named {spec.name!r} in the worktree, which lacks {twin}/{file}. "
                "If git ignores that file, the worktree's `copy` or `setup` must bring it",
                name=spec.name,
            )
        from importlib.util import spec_from_file_location

        return spec_from_file_location(spec.name, os.path.join(twin, file))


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
        # The originals stay behind their twins, as they may have the project's metadata.
        entries = ((finder.twin_of(entry), entry) for entry in sys.path)
        sys.path[:] = [each for pair in entries for each in pair if each is not None]
        sys.meta_path.insert(0, finder)


if __name__ == "sitecustomize":
    _install()
