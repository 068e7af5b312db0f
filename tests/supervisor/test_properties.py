"""Random reports, cancellations and clock jumps against the supervisor's invariants."""

from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from nursery_agents import ChildRunner, StopReason, Task, Timeouts, events, open_supervisor
from nursery_agents.runners import Accepted, Agent, Exited, Failed, Settled
from tests.support import collect, states

# The table is written out again, so that a wrong entry in the real table shows.
LEGAL = {
    "queued": {"starting", "cancelled"},
    "starting": {"running", "failed", "cancelled", "timed_out"},
    "running": {"settling", "failed", "cancelled", "timed_out"},
    "settling": {"completed", "failed"},
}
REPORTS = [
    lambda _: Accepted(),
    lambda _: Accepted(),
    lambda _: Settled(StopReason.FINISHED),
    lambda _: Settled(StopReason.MODEL_ERROR, "no"),
    lambda _: Failed(StopReason.PROTOCOL_ERROR, "no"),
    lambda _: Exited(1),
    lambda id: events.TextDelta(child_id=id, text="x"),
    lambda id: events.Retrying(child_id=id, attempt=1, delay=8, error="no"),
    lambda id: events.ToolStarted(child_id=id, call_id="1", name="t", arguments=None),
    lambda id: events.ToolEnded(child_id=id, call_id="1", preview="", is_error=False),
]


class IdleAgent(Agent):
    async def start(self):
        await trio.lowlevel.checkpoint()

    def prompt(self, text):
        pass

    steer = follow_up = abort = None


class ManualRunner(ChildRunner):
    name = "manual"

    def __init__(self):
        self.launches = []
        self.open_now = []
        self.most_open = self.most_mapped = 0

    @asynccontextmanager
    async def open(self, launch):
        self.launches.append(launch)
        self.open_now.append(launch)
        self.most_open = max(self.most_open, len(self.open_now))
        mapped = sum(launch.task.prompt == "mapped" for launch in self.open_now)
        self.most_mapped = max(self.most_mapped, mapped)
        try:
            yield IdleAgent()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(2)
            self.open_now.remove(launch)


STEPS = st.one_of(
    st.tuples(st.just("report"), st.integers(0, 9), st.sampled_from(REPORTS)),
    st.tuples(st.just("report"), st.integers(0, 2), st.sampled_from(REPORTS[:3])),
    st.tuples(st.sampled_from(["spawn", "cancel", "jump", "tick"]), st.integers(0, 9), st.none()),
)


SCENARIOS = {
    "limit": st.integers(1, 4),
    "map_limit": st.integers(1, 3),
    "steps": st.lists(STEPS, min_size=15, max_size=60),
    "ending": st.sampled_from(["wait", "shutdown", "cancel"]),
}


@pytest.mark.parametrize("examples", [60, pytest.param(300, marks=pytest.mark.extended)])
def test_every_child_ends_once_by_legal_moves_within_the_limits(examples):
    settings(max_examples=examples)(given(**SCENARIOS)(check_scenario))()


def check_scenario(limit, map_limit, steps, ending):
    clock, runner = trio.testing.MockClock(), ManualRunner()
    children, cancelled_in = {}, {}

    async def act(supervisor, action, number, report):
        children.update((child.id, child) for child in supervisor.children)
        if action == "spawn":
            supervisor.spawn(Task("spawned"))
        elif action == "jump":
            clock.jump(number)
        elif action == "tick":
            for _ in range(number):
                await trio.lowlevel.checkpoint()
        elif action == "cancel" and children:
            child = list(children.values())[number % len(children)]
            cancelled_in.setdefault(child.id, child.state)
            child.cancel()
        elif action == "report" and runner.launches:
            launch = runner.launches[-1 - number % len(runner.launches)]
            if children[launch.child_id].state != "queued":
                launch.report(report(launch.child_id))

    async def consume(supervisor, task_status):
        async with supervisor.map(["mapped"] * 5, limit=map_limit) as results:
            task_status.started()
            async for result in results:
                assert result.state.is_terminal

    async def main():
        timeouts = Timeouts(start=5, idle=7, run=20, tool=9)
        with trio.CancelScope() as outer:
            async with (
                open_supervisor(runner=runner, max_concurrency=limit, timeouts=timeouts) as sup,
                trio.open_nursery() as nursery,
            ):
                stream = sup.events()
                await nursery.start(consume, sup)
                await trio.testing.wait_all_tasks_blocked()
                for step in steps:
                    await act(sup, *step)
                clock.autojump_threshold = 0
                {"wait": lambda: None, "shutdown": sup.shutdown, "cancel": outer.cancel}[ending]()
        assert (sup.children, runner.open_now) == ((), [])
        return await collect(stream)

    lives = {}
    for event in trio.run(main, clock=clock):
        if isinstance(event, events.StateChanged):
            lives.setdefault(event.child_id, []).append(event.state)

    assert 1 <= runner.most_open <= limit
    assert runner.most_mapped <= map_limit
    for life in lives.values():
        assert life[0] == "queued"
        assert all(after in LEGAL[before] for before, after in pairwise(life))
        assert life[-1] not in LEGAL
    opened = [launch.child_id for launch in runner.launches]
    assert opened == [child_id for child_id in lives if child_id in opened]
    for child in children.values():
        assert states(child.result) == lives[child.id]
        assert (child.result.cancelled_by is not None) == (child.state == "cancelled")
        if cancelled_in.get(child.id) == "queued":
            assert lives[child.id] == ["queued", "cancelled"]
