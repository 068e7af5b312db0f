"""Replacing secrets in text and in JSON data. Every method takes linear time."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Final, NamedTuple, TypeVar

from .detection import find_secrets

_DataT = TypeVar("_DataT")

# An excerpt may have lost one end of a secret. The rest is masked if it has this many characters,
# or fewer where the excerpt itself begins or ends.
_SHORTEST_PIECE: Final = 12
_SHORTEST_PIECE_AT_EDGE: Final = 6
_OPENING_CHARS: Final = 4


class _Span(NamedTuple):
    start: int
    end: int
    name: str


class Masker:
    """Puts `[secret:NAME]` in the place of each of some secrets. Get one from `masker_for`.

    Attributes:
        secrets: The name of a variable for each spelling of its value.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.secrets = secrets
        size = _SHORTEST_PIECE_AT_EDGE
        self._ends = {end for value in self.secrets for end in (value[:size], value[-size:])}
        self._longest = max(map(len, self.secrets), default=0)
        self._opening = re.compile("|".join(map(_opening_pattern, self.secrets)) or "(?!)")

    def union(self, other: "Masker") -> "Masker":
        if other.secrets.keys() <= self.secrets.keys():
            return self
        return Masker({**other.secrets, **self.secrets})

    def text(self, text: str) -> str:
        return _replace(text, self._whole_secrets(text)) if self._has_secret(text) else text

    def excerpt(self, text: str) -> str:
        """Like `text`, for a text that may have been cut in the middle of a secret."""
        if not self._may_have_piece(text):
            return text
        return _replace(text, [*self._whole_secrets(text), *self._pieces(text)])

    def data(self, data: _DataT, *, has_excerpts: bool = False) -> _DataT:
        """JSON data with its strings masked, or `data` itself if no string has changed."""
        is_suspect = self._may_have_piece if has_excerpts else self._has_secret
        if not self.secrets or not is_suspect("\0".join(_strings(data))):
            return data
        mask = self.excerpt if has_excerpts else self.text
        if all(mask(text) == text for text in _strings(data)):
            return data
        copy: _DataT = _with_strings_changed(data, mask)
        return copy

    def stream(self, text: str) -> tuple[str, str]:
        """Split a text that will go on: the masked part, and an end that may begin a secret."""
        # A secret that begins before the last few characters is whole, and is found faster so.
        near_end = max(len(text) - self._longest, 0)
        if not (self._opening.search(text, near_end) or (near_end and self._has_secret(text))):
            return text, ""
        spans, cut = self._whole_secrets(text), self._start_of_unfinished_secret(text, near_end)
        whole = [span for span in spans if span.start < cut]
        cut = max([cut, *(span.end for span in whole)])
        return _replace(text[:cut], whole), text[cut:]

    def _has_secret(self, text: str) -> bool:
        return any(map(text.__contains__, self.secrets))

    def _may_have_piece(self, text: str) -> bool:
        return any(map(text.__contains__, self._ends))

    def _whole_secrets(self, text: str) -> list[_Span]:
        spans = []
        for value, name in self.secrets.items():
            end = 0
            while (start := text.find(value, end)) >= 0:
                end = start + len(value)
                spans.append(_Span(start, end, name))
        return spans

    def _pieces(self, text: str) -> Iterator[_Span]:
        size, backwards = len(text), text[::-1]
        for value, name in self.secrets.items():
            for start, end in _beginnings(value, text):
                yield _Span(start, end, name)
            for start, end in _beginnings(value[::-1], backwards):
                yield _Span(size - end, size - start, name)

    def _start_of_unfinished_secret(self, text: str, position: int) -> int:
        while match := self._opening.search(text, position):
            rest = text[match.start() :]
            if any(value != rest and value.startswith(rest) for value in self.secrets):
                return match.start()
            position = match.start() + 1
        return len(text)


def masker_for(*overlays: Mapping[str, str | None]) -> Masker:
    """The masker of the secrets in this process's environment and in `overlays`."""
    return masker_of(os.environ, *overlays)


def masker_of(*environments: Mapping[str, str | None]) -> Masker:
    return _shared_masker(tuple(pair for env in environments for pair in find_secrets(env)))


@lru_cache(maxsize=64)
def _shared_masker(secrets: tuple[tuple[str, str], ...]) -> Masker:
    return Masker({each: name for value, name in secrets for each in _spellings(value)})


def _spellings(value: str) -> tuple[str, ...]:
    """The value as it is, as JSON has it, and as a shell has it between double quotes."""
    in_json = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    return value, *in_json, re.sub(r'[$`"\\]', r"\\\g<0>", value)


def _opening_pattern(value: str) -> str:
    """A pattern for the first characters of `value`, or for fewer of them at the end of a text."""
    first, *others = map(re.escape, value[:_OPENING_CHARS])
    return first + "".join(rf"(?:{char}|\Z)" for char in others)


def _beginnings(value: str, text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each piece of `text` with which `value` begins."""
    end, head = 0, value[:_SHORTEST_PIECE]
    while (start := text.find(head, end)) >= 0:
        end = start + len(head)
        while end - start < len(value) and text[end : end + 1] == value[end - start]:
            end += 1
        yield start, end
    for size in range(_SHORTEST_PIECE_AT_EDGE, len(head)):
        if text.endswith(head[:size]) and not head[:size].isalpha():  # A word may be chance.
            yield len(text) - size, len(text)


def _replace(text: str, spans: list[_Span]) -> str:
    parts, position = [], 0
    for start, end, name in sorted(spans, key=lambda span: (span.start, -span.end)):
        if end > position:
            parts += [text[position:start], f"[secret:{name}]"]
            position = end
    return "".join([*parts, text[position:]])


def _is_long_number(item: object) -> bool:
    """Whether `item` has as many digits as a secret that is only a number."""
    return type(item) is int and 10**11 <= item < 10**100


def _strings(data: object) -> Iterator[str]:
    pending = [data]
    while pending:  # No recursion: a model chooses how deep its tool arguments nest.
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif _is_long_number(item):
            yield str(item)
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item


def _with_strings_changed(data: object, change: Callable[[str], str]) -> Any:
    top = [data]
    pending: list[tuple[Any, Any]] = [(top, 0)]
    while pending:
        holder, place = pending.pop()
        item = holder[place]
        if isinstance(item, str):
            holder[place] = change(item)
        elif _is_long_number(item) and (changed := change(str(item))) != str(item):
            holder[place] = changed
        elif isinstance(item, dict):
            copy = {change(k) if isinstance(k, str) else k: value for k, value in item.items()}
            holder[place] = copy
            pending += [(copy, key) for key in copy]
        elif isinstance(item, list):
            holder[place] = list(item)
            pending += [(holder[place], index) for index in range(len(item))]
    return top[0]
