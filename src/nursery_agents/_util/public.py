"""Marking a class as public, so that users see the module from which they import the class."""

from collections.abc import Callable
from typing import TypeVar

_ClassT = TypeVar("_ClassT", bound=type)


def public_in(module: str) -> Callable[[_ClassT], _ClassT]:
    """Give a class the `__module__` that tracebacks, `help()` and pickles should name."""

    def decorate(public_class: _ClassT) -> _ClassT:
        public_class.__module__ = module
        return public_class

    return decorate
