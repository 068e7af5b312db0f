"""Following the links in many paths that share their folders. All of this may block."""

import os
from collections.abc import Mapping
from typing import NamedTuple


class Resolved(NamedTuple):
    """A real path, and the text of each link on the way there, by the link's own real path."""

    path: str
    links: Mapping[str, str]


class Resolver:
    """Does what `os.path.realpath` does, but looks at each name once, and also gives the links."""

    def __init__(self) -> None:
        self._known: dict[str, Resolved] = {}

    def resolve(self, path: str) -> Resolved:
        if path not in self._known:
            self._known[path] = Resolved(path, {})  # A loop of links ends at this entry.
            self._known[path] = self._resolve_last_name(path)
        return self._known[path]

    def _resolve_last_name(self, path: str) -> Resolved:
        if path in ("", "/"):
            return Resolved(path or os.getcwd(), {})
        start, slash, name = path.rpartition("/")
        folder, links = self.resolve(start or slash)
        if name in ("", "."):
            return Resolved(folder, links)
        if name == "..":
            return Resolved(os.path.dirname(folder), links)
        place = f"{folder.removesuffix('/')}/{name}"
        try:
            text = os.readlink(place)
        except OSError:
            return Resolved(place, links)
        target = self.resolve(os.path.join(folder, text))
        return Resolved(target.path, {**links, place: text, **target.links})
