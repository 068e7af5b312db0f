"""The checks for JSON Schema's `format`. A format with no check is only a hint to the model."""

import datetime
import ipaddress
from collections.abc import Callable
from typing import Final

from .patterns import Matcher

_DATE: Final = r"\d{4}-\d\d-\d\d"
_TIME: Final = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL: Final = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_HOST: Final = rf"{_LABEL}(\.{_LABEL})*"
_ATOM: Final = r"[\w!#$%&'*+/=?^`{|}~-]+"
_SCHEME: Final = r"[A-Za-z][A-Za-z0-9+.-]*:"
_URI_TEXT: Final = r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]++|%[0-9A-Fa-f]{2})*+"
_IRI_TEXT: Final = r'[^\x00-\x20<>"\\^`{|}]*'
_POINTER: Final = r"(?:/(?:[^~/]++|~[01])*+)*+"

_PATTERNS: Final = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?)",
    "email": rf'({_ATOM}(\.{_ATOM})*|"([^"\\]|\\.)*")@({_HOST}|\[[\w:.]+\])',
    "idn-email": r"[^\s@]+@[^\s@]+",
    "hostname": rf"(?=.{{1,254}}$){_HOST}\.?",
    "ipv4": r"[\d.]{7,15}",
    "ipv6": r"[0-9A-Fa-f:.]{2,45}",
    "uri": _SCHEME + _URI_TEXT,
    "uri-reference": _URI_TEXT,
    "iri": _SCHEME + _IRI_TEXT,
    "iri-reference": _IRI_TEXT,
    "url": _SCHEME + _IRI_TEXT,
    "uuid": r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
}
# Each parser raises `ValueError` for a text that matches its pattern and is wrong all the same.
_PARSERS: Final[dict[str, Callable[[str], object]]] = {
    "date": datetime.date.fromisoformat,
    "date-time": lambda text: datetime.date.fromisoformat(text[:10]),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
}


def format_pattern(name: str) -> str | None:
    """Return the pattern that a text of this format must match, or None if there is no check."""
    return f"^(?:{_PATTERNS[name]})$" if name in _PATTERNS else None


def has_format(name: str, text: str, matcher: Matcher) -> bool:
    """Whether the text has the named format. Every text has a format that is not checked."""
    pattern = format_pattern(name)
    if pattern is None:
        return True
    if not matcher.search(pattern, text):
        return False
    try:
        _PARSERS.get(name, str)(text)
    except ValueError:
        return False
    return True
