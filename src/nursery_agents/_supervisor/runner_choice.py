"""Which runner and which store a supervisor uses, which `testing.override` may replace."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Final

from .. import runners
from .._util.errors import SupervisorClosedError
from .._util.threads import in_thread
from ..runners import ChildRunner
from ..store import Store

# This variable names a folder that exists for as long as the override in an ancestor process does.
OVERRIDE_VARIABLE: Final = "NURSERY_AGENTS_OVERRIDE"


class Choice:
    """The runner and the store of one supervisor. An override makes a subclass of this class."""

    def __init__(self, runner: ChildRunner) -> None:
        self.runner = runner

    def use_store(
        self, path: str | os.PathLike[str] | None
    ) -> AbstractAsyncContextManager[Store | None]:
        """Return a block in which the supervisor has its store, whatever override begins later."""
        return nullcontext(None if path is None else Store(path)._fixed())

    def explain_refusal(self) -> str | None:
        """Say why the supervisor may start nothing at present, or return None."""
        if _override is None:
            return None
        return (
            "this supervisor was opened before testing.override(), so it has its real runner and "
            "store. Open it inside the block"
        )


_override: Callable[[ChildRunner], Choice] | None = None


def set_override(choose: Callable[[ChildRunner], Choice] | None) -> None:
    """Have `choose` replace the runner of each supervisor that opens, in every thread."""
    global _override
    _override = choose


async def choose_runner(runner: ChildRunner | None) -> Choice:
    """Check the `runner` argument of `open_supervisor`, and choose what the supervisor uses."""
    if runner is None:
        runner = await in_thread(lambda: runners.SubprocessRunner())  # Its first use imports it.
    elif not isinstance(runner, ChildRunner):
        raise TypeError(f"runner must be a ChildRunner instance, not {runner!r}")
    if isinstance(runner.honours, str):
        raise TypeError(f"a runner's honours must be a collection of names, not {runner.honours!r}")
    choose = _override
    if choose is not None:
        return choose(runner)
    if OVERRIDE_VARIABLE in os.environ and await in_thread(_is_under_ancestors_override):
        raise SupervisorClosedError(
            "this process was started inside testing.override(), whose script cannot follow it. "
            "Run the program in the test's process, or use open_scripted_model with no override"
        )
    return Choice(runner)


def _is_under_ancestors_override() -> bool:
    return os.path.isdir(os.environ.get(OVERRIDE_VARIABLE, ""))
