"""Marking a name as public, so that users see the module from which they import that name."""

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T", bound=Callable[..., object])


def public_in(module: str) -> Callable[[_T], _T]:
    """Give a class or a function the `__module__` that tracebacks and `help()` should name."""

    def decorate(public: _T) -> _T:
        public.__module__ = module
        return public

    return decorate
