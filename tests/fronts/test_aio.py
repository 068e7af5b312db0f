"""The promise and the user's code under asyncio."""

import asyncio
import contextvars
import gc
import sqlite3
import threading
from contextlib import aclosing, closing
from functools import wraps

import anyio
import pytest
import uvloop
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import nursery_agents
from nursery_agents import Task, Timeouts, Worktree, aio, events, otel, sync
from nursery_agents._fronts import calls
from nursery_agents.aio import _map, _waiting
from nursery_agents.store import Store, StoreError
from nursery_agents.testing import Call, Reply, ScriptedRunner, UnscriptedTaskError
from tests.support import HANG, PATIENT, alive, bash, by_prompt, git, obey, recall, relay, until

USER = contextvars.ContextVar("user", default=None)


def on_asyncio(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def scripted(script=obey, stop_delay=0, **options):
    return aio.open_supervisor(runner=ScriptedRunner(script, stop_delay=stop_delay), **options)


class SlowToStop:
    """A tool that hangs, and whose clean-up lasts until the test lets it end."""

    def __init__(self):
        self.is_running = asyncio.Event()
        self.is_stopping = asyncio.Event()
        self.may_end = asyncio.Event()
        self.task = Task("task", tools=[self.hang])
        self.script = {"task": Call("hang"), "another": "done"}

    async def hang(self) -> str:
        self.is_running.set()
        try:
            return await asyncio.Future()
        finally:
            self.is_stopping.set()
            await self.may_end.wait()


async def in_run(supervisor, task):
    await supervisor.run(task)


async def in_child(supervisor, task):
    async with supervisor.spawn(task) as child:
        await child.wait()


async def in_map(supervisor, task):
    async with supervisor.map(iter([task])) as results:
        await anext(results)


async def in_conversation(supervisor, task):
    async with supervisor.conversation(tools=task.tools) as chat:
        await chat.send(task.prompt).wait()


PLACES = [in_run, in_child, in_map, in_conversation]


@pytest.mark.parametrize("wait", PLACES)
@on_asyncio
async def test_a_task_that_is_cancelled_twice_ends_only_after_teardown(wait):
    tool = SlowToStop()
    async with scripted(tool.script) as supervisor:
        waiting = asyncio.create_task(wait(supervisor, tool.task))
        await tool.is_running.wait()
        [child] = supervisor.children
        waiting.cancel()
        await tool.is_stopping.wait()
        waiting.cancel()
        await supervisor.run("another")
        assert (waiting.done(), child.status) == (False, "stopping")
        tool.may_end.set()
        await asyncio.wait([waiting])
        assert (waiting.cancelled(), child.state) == (True, "cancelled")


@pytest.mark.parametrize("is_leaving", [False, True])
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_timeout_ends_the_block_in_its_body_or_in_its_exit(run, is_leaving):
    async def main():
        with pytest.raises(TimeoutError):  # noqa: PT012
            async with asyncio.timeout(None) as timeout, scripted(stop_delay=0.05) as supervisor:
                child = supervisor.spawn("hang")
                await until(child, events.StateChanged, lambda event: event.state == "running")
                timeout.reschedule(0)
                if not is_leaving:
                    await asyncio.Future()
        assert (child.state, child.result.cancelled_by) == ("cancelled", "parent")

    run(main())


@on_asyncio
async def test_a_task_groups_failure_ends_a_real_tree(pi):
    tree = []

    async def fail(supervisor):
        async with supervisor.events() as stream:
            async for event in stream:
                if event.type == "tool_updated" and event.preview.strip():
                    tree.extend([supervisor.children[0].pid, int(event.preview)])
                    raise KeyError

    async with aio.open_scripted_model(obey) as model:
        async with aio.open_supervisor(runner=model.runner(pi.command, graces=PATIENT)) as agents:
            with pytest.RaisesGroup(KeyError):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(fail(agents))
                    tasks.create_task(agents.run("$ setsid sleep 1000 & echo $!; wait"))
            assert [alive(pid) for pid in tree] == [False, False]


@on_asyncio
async def test_anyio_does_not_cancel_a_teardown_again_and_again(monkeypatch):
    waits = []
    wait_for = _waiting._wait_for
    monkeypatch.setattr(_waiting, "_wait_for", lambda flag: waits.append(flag) or wait_for(flag))
    with anyio.CancelScope() as scope:
        async with scripted(stop_delay=0.1) as supervisor, supervisor.spawn("hang") as child:
            await until(child, events.StateChanged, lambda event: event.state == "running")
            waits.clear()
            scope.cancel()
            await child.wait()
    assert (scope.cancelled_caught, child.state, len(waits)) == (True, "cancelled", 4)


def test_the_end_of_asyncio_run_tears_down_a_block_that_was_left_running():
    children = []

    async def in_background(tool):
        async with scripted(tool.script, stop_delay=0.05) as supervisor:
            children.append(supervisor.spawn(tool.task))

    async def main():
        tool = SlowToStop()
        tool.may_end.set()
        background = asyncio.create_task(in_background(tool))
        await tool.is_running.wait()
        return background

    assert asyncio.run(main()).cancelled()
    assert children[0].result is not None


@on_asyncio
async def test_the_bodys_error_comes_out_as_itself():
    error = StopAsyncIteration()
    with pytest.raises(StopAsyncIteration) as caught:  # noqa: PT012
        async with scripted() as supervisor:
            child = supervisor.spawn("hang")
            raise error
    assert (caught.value, child.state) == (error, "cancelled")


@pytest.mark.parametrize(
    "wait", [*PLACES, lambda *_: asyncio.Future(), lambda *_: asyncio.sleep(0)]
)
@on_asyncio
async def test_an_error_of_the_library_interrupts_the_body_and_comes_out(wait, tmp_path):
    with pytest.raises(UnscriptedTaskError):  # noqa: PT012
        async with scripted({"hang": HANG}, store=tmp_path / "s.db") as supervisor:
            supervisor.spawn("unknown")
            await wait(supervisor, Task("hang"))
    assert asyncio.current_task().cancelling() == 0
    await asyncio.sleep(0)


@on_asyncio
async def test_an_error_of_the_body_is_not_lost_to_an_error_of_the_library():
    with pytest.RaisesGroup(KeyError, UnscriptedTaskError):
        async with scripted({}) as supervisor:
            try:
                await supervisor.run("unknown")
            finally:
                raise KeyError


@on_asyncio
async def test_a_block_serves_other_tasks_and_can_be_left_in_another_task():
    block = scripted()
    supervisor = await asyncio.create_task(block.__aenter__())
    results = await asyncio.gather(*map(supervisor.run, "abc"))
    last = supervisor.spawn("d")
    await asyncio.create_task(block.__aexit__(None, None, None))
    assert [result.value for result in [*results, await last.wait()]] == list("abcd")
    with pytest.raises(nursery_agents.SupervisorClosedError):
        supervisor.spawn("late")


def test_a_block_on_an_abandoned_loop_is_torn_down_once_it_is_collected():
    children = []

    async def main(tool):
        async with scripted(tool.script) as supervisor:
            children.append(supervisor.spawn(tool.task))
            await asyncio.Future()

    tool = SlowToStop()
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    body = main(tool)
    task = loop.create_task(body)
    loop.run_until_complete(tool.is_running.wait())
    loop.close()
    [engine] = [each for each in threading.enumerate() if each.name == "nursery-agents engine"]
    tool.may_end.set()
    body.close()
    engine.join()
    assert (task.done(), children[0].state) == (False, "cancelled")
    gc.collect()


@on_asyncio
async def test_async_functions_run_on_the_loop_in_the_context_of_their_spawn():
    seen = []

    def note(what):
        seen.append((what, asyncio.get_running_loop(), USER.get()))

    async def who() -> str:
        note("tool")
        return USER.get()

    async def approve(request):
        note("approve")
        return True

    async def verify(work):
        note("verify")

    def script(request):
        note("script")
        return relay(Call("who"))(request)

    async def ask(user):
        USER.set(user)
        task = Task("task", tools=[who], approve=approve, verify=verify)
        return (await supervisor.run(task)).value

    async with scripted(script) as supervisor:
        assert await asyncio.gather(ask("ann"), ask("bob")) == ["ann", "bob"]
    loop = asyncio.get_running_loop()
    kinds = ("script", "approve", "tool", "verify")
    assert set(seen) == {(kind, loop, user) for kind in kinds for user in ("ann", "bob")}


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(2), asyncio.CancelledError()])
@on_asyncio
async def test_a_tools_error_goes_to_the_model_and_leaves_the_loop_alone(error):
    async def broken() -> str:
        raise error

    async with scripted(relay(Call("broken"))) as supervisor:
        result = await supervisor.run(Task("task", tools=[broken]))
    assert type(error).__name__ in result.value or "task was cancelled" in result.value


@pytest.mark.parametrize("way", ["run", "spawn", "map", "lazy map", "conversation", "thread"])
@on_asyncio
async def test_a_tool_starts_subagents_under_its_childs_restrictions(way):
    results = []

    async def one_task():
        yield "below"

    async def delegate() -> str:
        if way == "run":
            results.append(await supervisor.run("below"))
        elif way == "spawn":
            results.append(await supervisor.spawn("below").wait())
        elif way == "thread":
            results.append(await (await asyncio.to_thread(supervisor.spawn, "below")).wait())
        elif way == "conversation":
            async with supervisor.conversation() as chat:
                results.append(await chat.send("below").wait())
        else:
            async with supervisor.map(["below"] if way == "map" else one_task()) as mapped:
                results.append(await anext(mapped))
        return "done"

    script = by_prompt({"task": relay(Call("delegate")), "below": lambda r: " ".join(r.tools)})
    async with scripted(script, max_concurrency=1) as supervisor:
        parent = await supervisor.run(Task("task", tools=["read", delegate]))
    [below] = results
    assert (below.parent, "read" in below.value, "bash" in below.value) == (parent.id, True, False)


@on_asyncio
async def test_a_plain_tool_may_call_the_plain_methods_from_its_thread():
    below = []

    def delegate() -> str:
        below.append(supervisor.spawn("hang"))
        below[0].cancel("the tool")
        return str(len(supervisor.children) > 0)

    async with scripted(by_prompt({"task": relay(Call("delegate"))})) as supervisor:
        parent = await supervisor.run(Task("task", tools=[delegate]))
    assert (parent.value, below[0].parent) == ("True", parent.id)
    assert below[0].result.cancelled_by == "the tool"


@on_asyncio
async def test_a_tools_timeout_cancels_the_tool_and_its_subagent():
    async def delegate() -> str:
        return (await supervisor.run("hang")).output

    async with scripted(by_prompt({"task": relay(Call("delegate"))})) as supervisor:
        parent = supervisor.spawn(Task("task", tools=[delegate], timeouts=Timeouts(run=0.2)))
        assert ((await parent.wait()).state, supervisor.children) == ("timed_out", ())


async def read_with_cancellations(iterator):
    """Read to the end, and cancel each read after a few turns of the loop, or of the engine."""
    items = []
    for attempt in range(10**6):
        read = asyncio.ensure_future(anext(iterator, None))
        await asyncio.wait([read], timeout=attempt % 5 / 10_000)
        read.cancel()
        await asyncio.wait([read])
        if not read.cancelled():
            if read.result() is None:
                return items
            items.append(read.result())
    raise AssertionError("the reading has no end")


@on_asyncio
async def test_a_cancelled_read_loses_no_event_and_no_result():
    words = [f"{number} " for number in range(100)]
    async with scripted(by_prompt({"talk": Reply(words, delay=0.001)})) as supervisor:
        async with supervisor.events() as stream, supervisor.map(words, ordered=True) as results:
            assert [each.value for each in await read_with_cancellations(results)] == words
            child = supervisor.spawn("talk")
            seen = await read_with_cancellations(child.events())
        assert await anext(stream, None) is None
    assert "".join(each.text for each in seen if each.type == "text_delta") == "".join(words)


@on_asyncio
async def test_a_reader_that_falls_behind_misses_events_and_holds_no_child_up():
    async with scripted({"talk": Reply(["x" * 1000] * 100, delay=0.0001)}) as supervisor:
        stream = supervisor.events(buffer_bytes=5000)
        await supervisor.run("talk")
    kinds = [event.type async for event in stream]
    assert ("missed" in kinds, kinds.count("text_delta") < 10) == (True, True)


@pytest.mark.parametrize("is_async", [False, True])
@on_asyncio
async def test_a_maps_input_is_read_lazily_on_the_loop_and_closed_there(is_async):
    read = []
    closed = []

    def rows():
        token = USER.set("reader")
        with closing(sqlite3.connect(":memory:")) as database:  # Only its own thread may use it.
            try:
                query = "WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c"
                for (number,) in database.execute(query):
                    read.append(asyncio.get_running_loop())
                    yield str(number)
            finally:
                closed.append((token.old_value, asyncio.get_running_loop()))

    async def rows_in_one_task():
        with anyio.CancelScope(), closing(rows()) as source:
            for row in source:
                yield row

    USER.set("ann")
    async with scripted() as supervisor:
        async with supervisor.map(
            rows_in_one_task() if is_async else rows(), limit=3, ordered=True
        ) as results:
            assert [(await anext(results)).value for _ in range(2)] == ["1", "2"]
            await supervisor.run("meanwhile")
        assert closed == [("ann", asyncio.get_running_loop())]
    assert (len(read) <= 5, set(read)) == (True, {asyncio.get_running_loop()})


@on_asyncio
async def test_a_waiting_input_holds_up_neither_results_nor_the_exit():
    async def tasks():
        yield "first"
        await asyncio.Future()

    source = tasks()
    async with scripted() as supervisor, aclosing(source):
        async with supervisor.map(source) as results:
            assert (await anext(results)).value == "first"
        assert source.ag_frame is None


@pytest.mark.parametrize("is_async", [False, True])
@on_asyncio
async def test_an_inputs_error_comes_after_the_results_under_way(is_async):
    def tasks():
        yield "first"
        raise KeyError

    async def async_tasks():
        for task in tasks():
            yield task

    async with scripted() as supervisor:
        async with supervisor.map(async_tasks() if is_async else tasks()) as results:
            assert (await anext(results)).value == "first"
            with pytest.raises(KeyError):
                await anext(results)


@on_asyncio
async def test_the_store_is_read_and_commands_a_child(tmp_path):
    store = aio.Store(tmp_path / "s.db")
    async with scripted(store=store) as supervisor:
        async with supervisor.map(["one"], batch="night") as results:
            [one] = [result async for result in results]
        child = supervisor.spawn("hang")
        async with store.watch() as changes:
            async for children in changes:
                if children[-1].state == "running":
                    break
        await store.steer(child.id, "Hurry")
        await store.follow_up(child.id, "Then")
        assert await supervisor.attach(child.id) == child
        assert (await store.cancel(child.id, "me")).state == "cancelled"
    assert [each.id for each in await store.children()] == [one.id, child.id]
    assert (await store.result(child.id)).cancelled_by == "me"
    assert [each.value for each in await store.results(batch="night")] == ["one"]
    async with store.log(one.id) as log:
        assert [event async for event in log][-1].state == (await store.status(one.id)).state
    assert await store.prune(everything=True) == 2
    with pytest.raises(StoreError):
        await store.status(one.id)


@on_asyncio
async def test_a_conversation_remembers():
    async with scripted(recall) as supervisor, supervisor.conversation() as chat:
        chat.send("one")
        assert (await chat.send("two").wait()).value == "one|two"


@on_asyncio
async def test_merge(pi, repository):
    async with aio.open_scripted_model({"task": [bash("echo new > c.txt"), "Done."]}) as model:
        async with aio.open_supervisor(runner=model.runner(pi.command)) as supervisor:
            result = await supervisor.run(Task("task", worktree=Worktree()))
            merged = await aio.merge(supervisor, iter([result]), into="all", verify="test -s c.txt")
    assert git("show", f"{merged.commit}:c.txt") == "new"


@on_asyncio
async def test_a_mistake_raises_at_once_and_names_the_right_form():
    with pytest.raises(RuntimeError, match=r"Under asyncio use nursery_agents\.aio"):
        await nursery_agents.open_supervisor().__aenter__()
    with pytest.raises(RuntimeError, match=r"Under asyncio use nursery_agents\.aio"):
        await Store("s.db").children()
    with pytest.raises(ValueError, match="max_concurrency"):
        await scripted(max_concurrency=0).__aenter__()
    async with scripted() as supervisor:
        for tasks in ("text", {}, 3):
            with pytest.raises(TypeError, match="an iterable of tasks"):
                supervisor.map(tasks)
        with pytest.raises(TypeError):
            supervisor.spawn(3)


async def test_under_trio_aio_names_the_right_form():
    with pytest.raises(RuntimeError, match="trio uses nursery_agents itself"):
        aio.open_supervisor()


@on_asyncio
async def test_nothing_changes_between_two_awaits(monkeypatch):
    monkeypatch.setattr(calls, "_LONGEST_PAUSE", 1000)
    async with scripted({"task": "answer"}) as supervisor:
        child = supervisor.spawn("task")
        assert {child.state for _ in range(300)} == {"queued"}
        texts = [event.text async for event in child.events() if event.type == "text_delta"]
    assert texts == ["answer"]


@on_asyncio
async def test_children_go_on_for_a_task_that_polls_or_blocks(monkeypatch):
    async with scripted({"task": "answer"}) as supervisor:
        monkeypatch.setattr(calls, "_LONGEST_PAUSE", 1000)
        child = supervisor.spawn("task")
        while child.result is None:  # noqa: ASYNC110
            await asyncio.sleep(0)
        supervisor.spawn("task")
        with sync.open_supervisor(runner=ScriptedRunner(obey)) as blocking:
            assert blocking.run("other").value == "other"
        monkeypatch.setattr(calls, "_LONGEST_PAUSE", 0.001)
        child = supervisor.spawn("task")
        while child.result is None:
            pass


@on_asyncio
async def test_a_group_resumes_equal_steps_in_the_order_of_their_tasks(tmp_path):
    answers = iter(range(100))
    rounds = []
    for _ in range(2):
        async with scripted(lambda _: str(next(answers)), store=tmp_path / "s.db") as supervisor:
            async with supervisor.group("plan", limit=1, resume=True) as group:
                results = await asyncio.gather(*(group.run("step") for _ in range(8)))
                async with group.map(iter(["row"])) as mapped:
                    results.append(await anext(mapped))
        rounds.append([(each.value, each.resumed) for each in results])
    assert rounds == [[(str(number), resumed) for number in range(9)] for resumed in (False, True)]


@on_asyncio
async def test_an_error_cancels_only_its_group_and_a_drain_cancels_the_rest():
    async with scripted() as supervisor:
        outside = supervisor.spawn("hang")
        with pytest.raises(KeyError):  # noqa: PT012
            async with supervisor.group("acme") as group:
                stream = group.events()
                inside = group.spawn("hang")
                assert (group.name, group.children) == ("acme", (inside,))
                raise KeyError
        assert [event async for event in stream][-1].state == inside.state == "cancelled"
        await supervisor.drain(0.01)
        assert outside.result.cancelled_by == "drain"


@on_asyncio
async def test_a_slow_reader_of_ready_results_still_lets_the_loop_run(monkeypatch):
    monkeypatch.setattr(_map, "_LONGEST_WITHOUT_YIELDING", 0)
    async with scripted() as supervisor, supervisor.map(list("abc")) as results:
        await supervisor.run("meanwhile")
        turns = []
        for number in range(3):
            asyncio.get_running_loop().call_soon(turns.append, number)
            await anext(results)
            assert turns[-1:] == [number]


@on_asyncio
async def test_spans_nest_from_the_caller_through_the_engine_into_a_tool():
    exporter = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")

    async def look() -> str:
        with tracer.start_as_current_span("inner"):
            return "seen"

    otel.instrument(provider)
    try:
        async with scripted(relay(Call("look"))) as supervisor:
            with tracer.start_as_current_span("request"):
                await supervisor.run(Task("task", tools=[look]))
    finally:
        otel.uninstrument()
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    line = [span for span in spans.values() if span.name == "inner"]
    while line[-1].parent is not None:
        line.append(spans[line[-1].parent.span_id])
    names = [span.name.split()[0] for span in line]
    assert names == ["inner", "execute_tool", "invoke_agent", "request"]
