"""The probe of this library, with `map` for the tasks and one subscriber for all deltas."""

from collections import defaultdict

import trio

from nursery_agents import Sandbox, State, Task, Worktree, events, open_supervisor
from nursery_agents.runners import SdkRunner, SubprocessRunner

from .. import work
from ..meters import Stalls, stopwatch

_RUNNERS = {"SdkRunner": SdkRunner, "SubprocessRunner": SubprocessRunner}
_SANDBOXES = {"whole": Sandbox(), "default": None, "off": False}


async def _collect(stream, deltas):
    async with stream:
        async for event in stream:
            if isinstance(event, events.TextDelta):
                deltas[event.child_id].append(event.text)


async def _run(client, command, tasks, concurrency, stalls):
    runner = _RUNNERS[client](command)
    deltas = defaultdict(list)
    answers = {}
    outcomes = {}
    async with trio.open_nursery() as watcher:
        if stalls:
            watcher.start_soon(stalls.watch, trio.sleep)
        async with (
            trio.open_nursery() as nursery,
            open_supervisor(runner=runner, max_concurrency=concurrency) as supervisor,
        ):
            nursery.start_soon(_collect, supervisor.events(), deltas)
            async with supervisor.map(tasks) as results:
                async for result in results:
                    if result.state is State.COMPLETED:
                        assert result.runtime == runner.name
                        answers[result.task.prompt] = (result.output, result.id)
                    else:
                        outcomes[result.task.prompt] = f"{result.stop_reason}: {result.error}"
        watcher.cancel_scope.cancel()
    return outcomes | {p: (text, "".join(deltas[child])) for p, (text, child) in answers.items()}


def tasks(client, command, prompts, concurrency, watch_stalls, sandbox="default", repository=None):
    """Run the prompts. With a `repository`, each task has a worktree of that repository."""
    fields = {"sandbox": _SANDBOXES[sandbox]}
    if repository is not None:
        fields |= {"cwd": repository, "worktree": Worktree("HEAD")}
    to_run = (Task(prompt, **fields) for prompt in prompts)
    stalls = Stalls()
    meter = stalls if watch_stalls else None
    with stopwatch() as figures:
        outcomes = trio.run(_run, client, command, to_run, concurrency, meter)
    return figures | stalls.figures | work.judge(prompts, outcomes)
