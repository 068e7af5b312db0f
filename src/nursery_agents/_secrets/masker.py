"""Replacing secrets in text and in JSON data. Every method takes linear time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Final, NamedTuple, TypeVar

from .._util.environ import current_environment
from .detection import find_secrets

_DataT = TypeVar("_DataT")
_Secrets = tuple[tuple[str, str], ...]  # Each secret comes with the name of its variable.

# An excerpt may have lost one end of a secret. The remaining piece is masked if it has this many
# characters. A shorter piece is masked where the excerpt itself begins or ends.
_SHORTEST_PIECE: Final = 12
_SHORTEST_PIECE_AT_EDGE: Final = 6
_OPENING_CHARS: Final = 4

_searched: tuple[object, _Secrets] = (None, ())  # The latest environment, with its secrets.


class _Span(NamedTuple):
    """A stretch of a text to mask, and the name of the variable that has the secret."""

    start: int
    end: int
    name: str


class Masker:
    """Replaces each secret that it knows with `[secret:NAME]`. Get one from `masker_for`.

    Attributes:
        secrets: Maps each spelling of each secret to the name of its variable.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.secrets = secrets
        size = _SHORTEST_PIECE_AT_EDGE
        self._ends = {end for value in self.secrets for end in (value[:size], value[-size:])}
        self._longest = max(map(len, self.secrets), default=0)
        self._opening = re.compile("|".join(map(_opening_pattern, self.secrets)) or "(?!)")

    def union(self, other: "Masker") -> "Masker":
        """Return a masker that knows the secrets of both maskers."""
        if other.secrets.keys() <= self.secrets.keys():
            return self
        return Masker({**other.secrets, **self.secrets})

    def text(self, text: str) -> str:
        """Mask each whole secret in a text."""
        return _replace(text, self._whole_secrets(text)) if self._has_secret(text) else text

    def excerpt(self, text: str) -> str:
        """Mask a text that may have been cut in the middle of a secret."""
        if not self._may_have_piece(text):
            return text
        return _replace(text, [*self._whole_secrets(text), *self._pieces(text)])

    def data(self, data: _DataT, *, has_excerpts: bool = False) -> _DataT:
        """Return JSON data with its strings masked, or `data` itself if no string changes."""
        is_suspect = self._may_have_piece if has_excerpts else self._has_secret
        if not self.secrets or not is_suspect("\0".join(_strings(data))):
            return data
        mask = self.excerpt if has_excerpts else self.text
        if all(mask(text) == text for text in _strings(data)):
            return data
        copy: _DataT = _with_strings_changed(data, mask)
        return copy

    def json_lines(self, lines: str) -> str:
        """Mask the strings in whole lines of JSON, which may be excerpts."""
        if not self._may_have_piece(lines):
            return lines
        return "".join(map(self._json_line, lines.split("\n")[:-1]))

    def _json_line(self, line: str) -> str:
        try:
            return json.dumps(self.data(json.loads(line), has_excerpts=True)) + "\n"
        except (ValueError, RecursionError):
            return self.excerpt(line) + "\n"

    def stream(self, text: str) -> tuple[str, str]:
        """Split an unfinished text into a masked start, and an end that may begin a secret."""
        # A secret that begins before `near_end` must be whole, so a faster plain search finds it.
        near_end = max(len(text) - self._longest, 0)
        if not (self._opening.search(text, near_end) or (near_end and self._has_secret(text))):
            return text, ""
        cut = self._start_of_unfinished_secret(text, near_end)
        whole = [span for span in self._whole_secrets(text) if span.start < cut]
        cut = max([cut, *(span.end for span in whole)])
        return _replace(text[:cut], whole), text[cut:]

    def _has_secret(self, text: str) -> bool:
        return any(map(text.__contains__, self.secrets))

    def _may_have_piece(self, text: str) -> bool:
        return any(map(text.__contains__, self._ends))

    def _whole_secrets(self, text: str) -> list[_Span]:
        spans = []
        for value, name in self.secrets.items():
            start = text.find(value)
            while start >= 0:
                end = start + len(value)
                spans.append(_Span(start, end, name))
                start = text.find(value, end)
        return spans

    def _pieces(self, text: str) -> Iterator[_Span]:
        """Yield each stretch of a text with which a secret begins or ends."""
        size = len(text)
        backwards = text[::-1]
        for value, name in self.secrets.items():
            for start, end in _beginnings(value, text):
                yield _Span(start, end, name)
            for start, end in _beginnings(value[::-1], backwards):
                yield _Span(size - end, size - start, name)

    def _start_of_unfinished_secret(self, text: str, position: int) -> int:
        match = self._opening.search(text, position)
        while match is not None:
            rest = text[match.start() :]
            if any(value != rest and value.startswith(rest) for value in self.secrets):
                return match.start()
            match = self._opening.search(text, match.start() + 1)
        return len(text)


def masker_for(*overlays: Mapping[str, str | None]) -> Masker:
    """Return the masker of the secrets in this process's environment and in `overlays`."""
    global _searched
    environment = current_environment()
    searched, secrets = _searched
    if environment is not searched:
        secrets = tuple(find_secrets(environment))
        _searched = (environment, secrets)
    return _shared_masker(secrets + _secrets_in(overlays))


def masker_of(*environments: Mapping[str, str | None]) -> Masker:
    """Return the masker of the secrets in `environments` alone."""
    return _shared_masker(_secrets_in(environments))


def _secrets_in(environments: Iterable[Mapping[str, str | None]]) -> _Secrets:
    return tuple(pair for env in environments if env for pair in find_secrets(env))


@lru_cache(maxsize=64)
def _shared_masker(secrets: _Secrets) -> Masker:
    return Masker({each: name for value, name in secrets for each in _spellings(value)})


def _spellings(value: str) -> tuple[str, ...]:
    """Return the value as it is, as JSON has it, and as a shell has it between double quotes."""
    in_json = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    return value, *in_json, re.sub(r'[$`"\\]', r"\\\g<0>", value)


def _opening_pattern(value: str) -> str:
    """Return a pattern for the first characters of `value`, or for fewer at the end of a text."""
    first, *others = map(re.escape, value[:_OPENING_CHARS])
    return first + "".join(rf"(?:{char}|\Z)" for char in others)


def _beginnings(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each piece of `text` with which `value` begins."""
    head = value[:_SHORTEST_PIECE]
    start = text.find(head)
    while start >= 0:
        end = start + len(head)
        while end - start < len(value) and text[end : end + 1] == value[end - start]:
            end += 1
        yield start, end
        start = text.find(head, end)
    for size in range(_SHORTEST_PIECE_AT_EDGE, len(head)):
        # A short piece that has only letters may be an ordinary word.
        if text.endswith(head[:size]) and not head[:size].isalpha():
            yield len(text) - size, len(text)


def _replace(text: str, spans: list[_Span]) -> str:
    parts = []
    position = 0
    for start, end, name in sorted(spans, key=lambda span: (span.start, -span.end)):
        if end > position:
            parts += [text[position:start], f"[secret:{name}]"]
            position = end
    return "".join([*parts, text[position:]])


def _is_long_number(item: object) -> bool:
    """Return whether `item` has enough digits to be a secret that is only a number."""
    return type(item) is int and 10**11 <= item < 10**100


def _strings(data: object) -> Iterator[str]:
    pending = [data]
    while pending:  # Recursion could overflow, since a model chooses how deep its arguments nest.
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
    """Return a copy of JSON data, with `change` applied to each string and long number."""
    top = [data]
    pending: list[tuple[Any, Any]] = [(top, 0)]
    while pending:
        container, index = pending.pop()
        item = container[index]
        if isinstance(item, str):
            container[index] = change(item)
        elif _is_long_number(item):
            changed = change(str(item))
            if changed != str(item):
                container[index] = changed
        elif isinstance(item, dict):
            copy = {change(k) if isinstance(k, str) else k: value for k, value in item.items()}
            container[index] = copy
            pending += [(copy, key) for key in copy]
        elif isinstance(item, list):
            items = list(item)
            container[index] = items
            pending += [(items, position) for position in range(len(items))]
    return top[0]
