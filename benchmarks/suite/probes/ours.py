"""The probe of this library, with `map` for the tasks and one subscriber for all deltas."""

from collections import defaultdict

import trio

import nursery_agents
from nursery_agents import State, Task, Worktree, events, open_supervisor
from nursery_agents.runners import SdkRunner, SubprocessRunner

from .. import work
from ..meters import Stalls, stopwatch

_RUNNERS = {"SdkRunner": SdkRunner, "SubprocessRunner": SubprocessRunner}


async def _collect(stream, deltas):
    async with stream:
        async for event in stream:
            if isinstance(event, events.TextDelta):
                deltas[event.child_id].append(event.text)


async def _run(client, command, tasks, concurrency, stalls, subscribe):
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
            if subscribe:
                nursery.start_soon(_collect, supervisor.events(), deltas)
            async with supervisor.map(tasks) as results:
                async for result in results:
                    if result.state is State.COMPLETED:
                        assert result.runtime == runner.name
                        answers[result.task.prompt] = (result.output, result.id)
                    else:
                        outcomes[result.task.prompt] = f"{result.stop_reason}: {result.error}"
        watcher.cancel_scope.cancel()
    for prompt, (text, child) in answers.items():
        outcomes[prompt] = [text, "".join(deltas[child])] if subscribe else [text]
    return outcomes


def tasks(
    client,
    command,
    prompts,
    concurrency,
    watch_stalls,
    sandbox="default",
    repository=None,
    subscribe=True,
):
    """Run the prompts.

    Args:
        sandbox: "whole", "default" or "off".
        repository: Gives each task a worktree of this repository.
        subscribe: Whether the subscriber reads the events.
    """
    fields = {}
    if sandbox != "default":
        fields["sandbox"] = nursery_agents.Sandbox() if sandbox == "whole" else False
    if repository is not None:
        fields |= {"cwd": repository, "worktree": Worktree("HEAD")}
    to_run = (Task(prompt, **fields) for prompt in prompts)
    stalls = Stalls()
    meter = stalls if watch_stalls else None
    with stopwatch() as figures:
        outcomes = trio.run(_run, client, command, to_run, concurrency, meter, subscribe)
    return figures | stalls.figures | work.judge(prompts, outcomes)
