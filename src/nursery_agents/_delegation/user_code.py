"""The one rule for an error in a user's tool, `approve`, `on_dialog` or `verify` function."""

from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

from .._util.scopes import unprotected
from .._util.text import explain_error

_T = TypeVar("_T")
# `SystemExit` counts because libraries such as argparse exit on bad arguments, which a model
# may have chosen. Such an exit must not end the child's siblings.
_FAILURES: Final = (Exception, SystemExit)


class UserCodeError(Exception):
    """A user's function has raised `error`. The message has that error's type and text."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(explain_error(error))
        self.error = error


async def call_user_code(function: Callable[[], Awaitable[_T]]) -> _T:
    """Call a user's function, and raise its failure as `UserCodeError`.

    Only a cancellation and Ctrl-C come out as themselves.
    """
    try:
        return await unprotected(function)
    except _FAILURES as error:
        raise UserCodeError(error) from None
    except BaseExceptionGroup as group:
        if group.split(_FAILURES)[1] is not None:
            raise
        raise UserCodeError(group) from None
