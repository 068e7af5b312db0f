"""Matching paths, which start from a worktree's top, against patterns and folders."""

import posixpath
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import Final

_NAMED_PATHS: Final = 20


def matches(pattern: str, subfolder: str, path: str) -> bool:
    """Whether `pattern`, which starts from `subfolder`, matches `path` or a folder above it."""
    wanted = _segments(pattern)
    start = _segments(subfolder)
    while wanted[:1] == [".."] and start:
        del wanted[0], start[-1]
    segments = path.split("/")
    return segments[: len(start)] == start and _match_start(wanted, segments[len(start) :])


def _segments(path: str) -> list[str]:
    return [segment for segment in posixpath.normpath(path).split("/") if segment != "."]


def _match_start(wanted: Sequence[str], segments: Sequence[str]) -> bool:
    ends = {0}  # How many segments the pattern so far can stand for.
    for each in wanted:
        if each == "**" and ends:
            ends = set(range(min(ends), len(segments) + 1))
        else:
            open_ends = (end for end in ends if end < len(segments))
            ends = {
                e + 1 for e in open_ends if segments[e] == each or fnmatchcase(segments[e], each)
            }
    return bool(ends)


def with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_below(path: str, roots: Container[str]) -> bool:
    """Whether `path` is one of `roots`, or is inside one of `roots`."""
    return any(each in roots for each in with_parents(path))


def all_parents(paths: Iterable[str]) -> set[str]:
    """Return `paths`, and every folder above any of the paths."""
    return {each for path in paths for each in with_parents(path)}


def name_some(paths: Collection[str]) -> str:
    """List the first few paths for a message, and count the others."""
    named = ", ".join(islice(sorted(paths), _NAMED_PATHS))
    others = len(paths) - _NAMED_PATHS
    return f"{named} and {others:,} more" if others > 0 else named
