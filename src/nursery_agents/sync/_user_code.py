"""Refusing async functions, for which blocking code has no event loop."""

from collections.abc import Awaitable, Callable
from typing import Final, NoReturn, TypeVar

from .._tools.tools import python_tools
from .._tools.user_functions import is_async_function
from .._values.task import Task

_T = TypeVar("_T")
ADVICE: Final = "nursery_agents.sync has no event loop. Use a plain one, or nursery_agents.aio"


def without_async_functions(task: _T) -> _T:
    """Return the task, or raise `TypeError` if one of its tools or callbacks is async."""
    if isinstance(task, Task):
        functions: dict[str, object] = {
            f"the tool {name}": tool.function for name, tool in python_tools(task.tools).items()
        }
        functions |= {"approve": task.approve, "on_dialog": task.on_dialog, "verify": task.verify}
        for name, function in functions.items():
            if function is not None and is_async_function(function):
                raise TypeError(f"{name} is an async function, but {ADVICE}")
    return task


async def refuse_async_call(function: Callable[[], Awaitable[object]]) -> NoReturn:
    """Fail a call whose function looked plain, but has returned an awaitable."""
    raise TypeError(f"the function has returned an awaitable, but {ADVICE}")
