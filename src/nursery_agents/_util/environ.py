"""Reading this process's environment, which is slow to decode and seldom changes."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import AnyStr

_latest: tuple[object, Mapping[str, str]] = (None, {})


def current_environment() -> Mapping[str, str]:
    """Return a copy of `os.environ`. The copy is the same object until a variable changes."""
    global _latest
    # CPython keeps the undecoded variables in a plain dict, which is compared in a microsecond.
    present = getattr(os.environ, "_data", os.environ)
    undecoded, decoded = _latest
    if present != undecoded:
        copy = dict(present)
        decoded = _decode(copy)
        _latest = (copy, decoded)
    return decoded


def _decode(variables: Mapping[AnyStr, AnyStr]) -> Mapping[str, str]:
    pairs = variables.items()
    return MappingProxyType({os.fsdecode(name): os.fsdecode(value) for name, value in pairs})
