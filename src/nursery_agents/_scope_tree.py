"""A child's whole life, as one tree of scopes."""

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ._admission import Place
from ._deadline import Deadline
from ._journal import Journal
from ._lifecycle import State, StopReason
from ._record import Cause, ChildRecord
from ._services import Services
from .runners import Agent, ChildRunner, Launch


@enable_ki_protection  # Ctrl-C would go through the ladder's shield; the parent takes it instead.
async def supervise(
    child: ChildRecord,
    place: Place,
    runner: ChildRunner,
    services: Services,
    journal: Journal | None,
) -> None:
    task = attrs.evolve(child.task, cwd=child.cwd)
    launch = Launch(child.id, task, child.report, services, cwd_is_default=child.task.cwd is None)
    try:
        with child.scope, place:
            await place.wait()
            async with runner.open(launch) as agent:  # Leaving this block is the ladder.
                try:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    await _run(child, agent)
                except trio.Cancelled:
                    child.cancel("parent")  # Latched now, before the abort settles the agent.
                    raise
                except Exception as error:
                    child.blame_runner(error)
                    raise
    except Exception as error:  # From the runner's entry or exit.
        child.blame_runner(error)
        raise
    finally:
        child.cancel("parent")  # Counts only if nothing came first: it was still queued.
        result = child.conclude()
        child.finish(await journal.commit(child, result) if journal else result)


async def _run(child: ChildRecord, agent: Agent) -> None:
    if child.unresolved:
        error = f"the runner {child.runtime!r} takes no named agent and no context mode"
        child.decide(Cause(StopReason.SPAWN_ERROR, error))
    if child.cause is not None:
        return
    child.agent = agent
    child.move(State.STARTING)
    with trio.move_on_after(child.limits.run) as run_scope:
        await agent.start()
        if child.cause is None:
            agent.prompt(child.task.prompt)
        start_deadline = Deadline()
        start_deadline.move_to(trio.current_time() + child.limits.start)
        if await start_deadline.passes_before(child.past_start, agent.catch_up):
            error = f"the prompt was not accepted within {child.limits.start:g} s"
            child.decide(Cause(StopReason.START_TIMEOUT, error))
        if await child.idle_deadline.passes_before(child.decided, agent.catch_up):
            during = f" in {tool.summary}" if (tool := child.progress.running_tool) else ""
            error = f"no progress for {child.silence_limit:g} s{during}"
            child.decide(Cause(StopReason.IDLE_TIMEOUT, error))
    if run_scope.cancelled_caught:
        await agent.catch_up(trio.current_time() - run_scope.deadline)
        child.decide(Cause(StopReason.RUN_TIMEOUT, f"not done after {child.limits.run:g} s"))
