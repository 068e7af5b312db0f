import gc
import itertools
from collections import Counter

import pytest
import trio

from nursery_agents import Result, Stop, open_supervisor
from nursery_agents._child.record import ChildRecord
from nursery_agents.testing import HttpError, Reply, ScriptedRunner
from tests.support import states


@pytest.fixture
async def supervisor():
    """Yield a supervisor whose children answer with their prompt, after that many seconds."""
    runner = ScriptedRunner(lambda request: Reply(request.prompt, delay=float(request.prompt)))
    async with open_supervisor(runner=runner, max_concurrency=4) as supervisor:
        yield supervisor


async def test_results_come_in_completion_order(supervisor, autojump_clock):
    async with supervisor.map(["3", "1", "2"]) as results:
        assert [result.output async for result in results] == ["1", "2", "3"]
    async with supervisor.map([]) as results:
        assert [result async for result in results] == []


@pytest.mark.parametrize(("limit", "seconds"), [(2, 40), (None, 20), (100, 20)])
async def test_both_limits_hold(supervisor, limit, seconds, autojump_clock):
    async with supervisor.map(["10"] * 8, limit=limit) as results:
        assert len([result async for result in results]) == 8
    assert trio.current_time() == seconds


async def test_a_slow_reader_holds_back_an_endless_input(supervisor, autojump_clock):
    counter = itertools.count()
    async with supervisor.map(("1" for _ in counter), limit=3) as results:
        await anext(results)
        await trio.sleep(1000)
    assert next(counter) == 4


async def test_results_flow_while_an_async_input_waits(supervisor, autojump_clock):
    closed = []

    async def tasks():
        try:
            yield "1"
            await trio.sleep_forever()
        finally:
            closed.append(True)

    async with supervisor.map(tasks()) as results:
        assert (await anext(results)).output == "1"
    assert closed == [True]


async def test_a_channel_is_an_input(supervisor, autojump_clock):
    send, receive = trio.open_memory_channel(2)
    with send:
        send.send_nowait("1")
    with receive:
        async with supervisor.map(receive) as results:
            assert [result.output async for result in results] == ["1"]


async def test_leaving_ends_only_its_own_children(supervisor, autojump_clock):
    other = supervisor.spawn("99")
    async with supervisor.map(["1", "50", "50"]) as results:
        await anext(results)
        mine = supervisor.children[1:]
    assert [child.result.cancelled_by for child in mine] == ["caller", "caller"]
    assert supervisor.children == (other,)


async def test_the_bodys_exception_comes_out_as_itself(supervisor, autojump_clock):
    with pytest.raises(KeyError):  # noqa: PT012
        async with supervisor.map(["50"]):
            await trio.sleep(1)
            raise KeyError
    assert supervisor.children == ()


async def test_a_bad_input_loses_no_result(supervisor, autojump_clock):
    async with supervisor.map(["1", "2", None, "3"]) as results:
        assert [(await anext(results)).output for _ in range(2)] == ["1", "2"]
        with pytest.raises(TypeError, match="NoneType"):
            await anext(results)


async def test_a_bad_input_is_raised_even_if_nobody_reads(supervisor, autojump_clock):
    with pytest.raises(ValueError, match="empty"):
        async with supervisor.map([""]):
            await trio.sleep(1)


async def test_shutdown_ends_the_input_and_delivers_the_rest(supervisor, autojump_clock):
    async with supervisor.map(itertools.repeat("50"), limit=2) as results:
        await trio.sleep(1)
        supervisor.shutdown()
        assert [result.state async for result in results] == ["cancelled"] * 2


async def test_finished_children_do_not_pile_up(supervisor, autojump_clock):
    def in_memory():
        gc.collect()
        return sum(isinstance(item, ChildRecord | Result) for item in gc.get_objects())

    before = in_memory()
    async with supervisor.map(itertools.repeat("1")) as results:
        for _ in range(500):
            await anext(results)
        assert in_memory() - before <= 12


async def test_a_task_taken_just_before_shutdown_gets_a_result(supervisor, autojump_clock):
    send, receive = trio.open_memory_channel(0)
    async with send, receive, supervisor.map(receive) as results:
        await trio.sleep(1)
        send.send_nowait("1")
        supervisor.shutdown("me")
        [result] = [result async for result in results]
    assert (states(result), result.cancelled_by) == (["queued", "cancelled"], "me")


async def test_a_task_taken_just_before_leaving_never_starts(supervisor, autojump_clock):
    send, receive = trio.open_memory_channel(0)
    async with send, receive, supervisor.map(receive):
        await trio.sleep(1)
        send.send_nowait("1")
    assert supervisor.children == ()


async def test_an_ordered_map_keeps_the_order_of_its_input(supervisor, autojump_clock):
    counter = itertools.count()
    tasks = ("100" if number == 0 else "1" for number in counter)
    async with supervisor.map(tasks, ordered=True, limit=6) as results:
        await trio.sleep(99)
        assert (next(counter), len(supervisor.children)) == (6, 1)
        assert [(await anext(results)).output for _ in range(3)] == ["100", "1", "1"]


async def test_after_too_many_failures_only_the_running_children_finish(autojump_clock):
    runner = ScriptedRunner({"bad": HttpError(400), "slow": Reply("ok", delay=5)})
    async with open_supervisor(runner=runner, max_concurrency=2) as supervisor:
        tasks = ["slow", "bad", "bad", *["slow"] * 10]
        async with supervisor.map(tasks, limit=4, max_failures=2) as results:
            ends = Counter([result.stop_reason async for result in results])
    assert (ends["model_error"], ends["finished"]) == (2, 1)
    assert ends["cancelled"] >= 1
    assert results.stopped == Stop("max_failures", "2 task(s) failed")


@pytest.mark.parametrize("stops", [True, False])
async def test_a_rejected_key_can_stop_all(stops, autojump_clock):
    runner = ScriptedRunner({"key": HttpError(401), "slow": Reply("ok", delay=5)})
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.map(["slow", "key"], stop_on_setup_error=stops) as results:
            ends = [result.state async for result in results]
    assert ends == ["failed", "cancelled" if stops else "completed"]
    assert results.stopped.reason == ("setup_error" if stops else "provider_error")
