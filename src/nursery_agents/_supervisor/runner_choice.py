"""Which runner a supervisor uses."""

from .. import runners
from .._util.threads import in_thread
from ..runners import ChildRunner


async def choose_runner(runner: ChildRunner | None) -> ChildRunner:
    """Check the `runner` argument of `open_supervisor`, and return the runner to use."""
    if runner is None:
        runner = await in_thread(lambda: runners.SubprocessRunner())  # Its first use imports it.
    elif not isinstance(runner, ChildRunner):
        raise TypeError(f"runner must be a ChildRunner instance, not {runner!r}")
    if isinstance(runner.honours, str):
        raise TypeError(f"a runner's honours must be a collection of names, not {runner.honours!r}")
    return runner
