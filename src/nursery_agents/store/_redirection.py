"""The hook by which `testing.override` keeps a test away from the user's stores."""

from collections.abc import Callable
from pathlib import Path

_redirect: Callable[[Path], Path] | None = None


def set_redirection(redirect: Callable[[Path], Path] | None) -> None:
    """Have `redirect` choose the file that stands for each store, in every thread."""
    global _redirect
    _redirect = redirect


def redirected(path: Path) -> Path:
    """Return the path to use in place of `path`, which differs only under an override."""
    redirect = _redirect
    return path if redirect is None else redirect(path)
