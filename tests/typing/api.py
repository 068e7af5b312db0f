"""Checked by mypy, with and without trio-typing. Never run."""

import math
from collections.abc import AsyncIterator
from pathlib import Path
from typing import assert_type

from nursery_agents import (
    Budget,
    Child,
    Dialog,
    Forked,
    Persistent,
    Result,
    Retries,
    State,
    Stop,
    Supervisor,
    Task,
    Timeouts,
    ToolRequest,
    Work,
    Worktree,
    aio,
    events,
    open_supervisor,
    sync,
)
from nursery_agents.runners import AutoRunner, Graces, SdkRunner, SubprocessRunner
from nursery_agents.store import ChildStatus, Store
from nursery_agents.testing import Call, Reply, ScriptedRunner, open_scripted_model


async def use(typed: Task[int], lazy: AsyncIterator[str]) -> None:
    runner = SubprocessRunner(command=["pi"], graces=Graces(abort=1))
    open_supervisor(runner=SdkRunner(args=["--no-extensions"], max_children_per_host=100))
    open_supervisor(runner=AutoRunner(share_extensions=True, hang_timeout=math.inf))
    task = Task("a", cwd="x", env={"A": None}, tools=["read"], timeouts=Timeouts(run=math.inf))
    assert_type(task, Task[str])
    assert_type(task.cwd, Path | None)
    Task("a", tools=3)  # type: ignore[arg-type]

    async with open_supervisor(max_concurrency=8, runner=runner) as supervisor:
        assert_type(supervisor, Supervisor)
        assert_type(await supervisor.run("a"), Result[str])
        assert_type((await supervisor.run(typed)).check().value, int)
        supervisor.spawn(3)  # type: ignore[arg-type]

        async with supervisor.spawn(task) as child, child.events() as stream:
            assert_type(child, Child[str])
            assert_type(child.state, State)
            assert_type(child.result, Result[str] | None)
            async for event in stream:
                if event.type == "text_delta":
                    assert_type(event, events.TextDelta)

        async with supervisor.map([typed], limit=4) as numbers, supervisor.map(lazy) as texts:
            assert_type(await anext(numbers), Result[int])
            assert_type(await anext(texts), Result[str])

    class Review: ...

    async def check(work: Work[Review]) -> str | None:
        return None

    assert_type(Task("a", output_type=Review, verify=check, worktree=Worktree()), Task[Review])
    assert_type(Task("a", output_type=list[Review], verify=["make"]), Task[list[Review]])
    Task("a", verify=lambda work: None)
    async with open_supervisor(budget=Budget(cost=1), retries=Retries(2)) as supervisor:
        async with supervisor.map([Task("a", output_type=Review)], ordered=True) as reviews:
            assert_type((await anext(reviews)).value, Review)
        assert_type(reviews.stopped, Stop | None)

    async def lookup(number: int) -> list[str]:
        return []

    async def approve(request: ToolRequest) -> bool:
        return request.name == "read"

    async def decline(dialog: Dialog) -> None: ...

    calling = Task("a", tools=["read", lookup], approve=approve, on_dialog=decline, delegate=True)
    assert_type(calling.tools, tuple[str, ...] | None)
    Task("a", approve=decline)  # type: ignore[arg-type]

    store = Store(Path("store.db"))
    async with open_supervisor(store=store) as supervisor:
        supervisor.spawn(Task("a", context=Persistent("id"), on_shutdown="detach", agent="scout"))
        Task("a", context=Forked)  # type: ignore[arg-type]
        assert_type(await supervisor.attach("id"), Child[str])
        async with supervisor.conversation(cwd="x", tools=["read"]) as chat:
            assert_type(chat.send("a"), Child[str])
        supervisor.conversation(tools=3)  # type: ignore[arg-type]
    assert_type(await store.children(), list[ChildStatus])
    assert_type(await store.result("id"), Result[str] | None)

    ScriptedRunner(lambda request: Reply(request.prompt))
    async with open_scripted_model({"a": [Call("bash"), "done"]}) as model:
        assert_type(model.runner(), SubprocessRunner)


async def use_aio(typed: Task[int], lazy: AsyncIterator[str]) -> None:
    store = aio.Store("store.db")
    async with aio.open_supervisor(store=store) as supervisor, supervisor.group("a") as group:
        assert_type(await supervisor.run("a"), Result[str])
        assert_type((await group.run(typed)).value, int)
        async with group.spawn(typed) as child, child.events() as stream:
            assert_type(child, aio.Child[int])
            assert_type(child.result, Result[int] | None)
            assert_type(await anext(stream), events.Event)
        async with supervisor.map([typed]) as numbers, group.map(lazy) as texts:
            assert_type(await anext(numbers), Result[int])
            assert_type([text async for text in texts], list[Result[str]])
        async with supervisor.conversation(cwd="x") as chat:
            assert_type(chat.send("a"), aio.Child[str])
        supervisor.conversation(tools=3)  # type: ignore[arg-type]
        assert_type((await aio.merge(supervisor, [], into="a", verify="make")).checks, int)
    assert_type(await store.children(), list[ChildStatus])
    async with aio.open_scripted_model({"a": "done"}) as model:
        assert_type(model.runner(), SubprocessRunner)


def use_sync(typed: Task[int], lazy: AsyncIterator[str]) -> None:
    store = sync.Store("store.db")
    with sync.open_supervisor(store=store) as supervisor, supervisor.group("a") as group:
        assert_type(supervisor.run("a"), Result[str])
        assert_type(group.run(typed).value, int)
        with group.spawn(typed) as child, child.events() as stream:
            assert_type(child.wait(), Result[int])
            assert_type(next(stream), events.Event)
        with supervisor.map([typed]) as numbers:
            assert_type(list(numbers), list[Result[int]])
        supervisor.map(lazy)  # type: ignore[arg-type]
        supervisor.conversation(tools=3)  # type: ignore[arg-type]
    with store.watch() as changes:
        assert_type(next(changes), list[ChildStatus])
