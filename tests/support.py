import base64
import os
import shlex
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import attrs
import psutil
import trio
import trio.testing

from nursery_agents import Task, events, open_supervisor
from nursery_agents.pi.locate import managed_command
from nursery_agents.runners import Graces, SubprocessRunner
from nursery_agents.testing import Call, Reply, open_scripted_model

FAKE_PI = Path(__file__).with_name("fake_pi.py")
# The tests run on the pinned Pi. The runners' contract also runs on the oldest and the newest.
OLDEST, PINNED, NEWEST = "0.82.1", "1.10.0", "1.11.0"
HANG = Reply("partial", end="hang")
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
ANSWER = "accept(); say('done'); settle(); serve()"
# A test that ends within its time limit under these did not sit out any rung.
PATIENT = Graces(abort=1000, exit=1000, terminate=1000)


def fake_command(source):
    return [sys.executable, "-S", str(FAKE_PI), textwrap.dedent(source)]


def fake(source, **options):
    return SubprocessRunner(fake_command(source), **{"graces": PATIENT, **options})


async def run_one(runner, task="task"):
    async with open_supervisor(runner=runner) as supervisor:
        return await supervisor.run(task)


async def until(child, kind, check=lambda event: True):
    """Wait for an event. Call it before the child can have sent that event."""
    async with child.events() as stream:
        async for event in stream:
            if isinstance(event, kind) and check(event):
                return event
    raise AssertionError(f"no such event; the result is {child.result}")


async def until_state(child, state):
    await until(child, events.StateChanged, lambda event: event.state == state)


async def until_stored(store, child_id, state):
    async with store.watch() as changes:
        async for children in changes:
            for child in children:
                if child.id == child_id and (child.state == state or child.state.is_terminal):
                    assert child.state == state
                    return child
    raise AssertionError("a watch has no end")


async def skip(clock, seconds):
    """Move the clock forward, and let every timeout that has passed take effect.

    A timeout that is noticed late first gives its child up to a second, so that is skipped too.
    """
    for step in (seconds, 1):
        clock.jump(step)
        await trio.testing.wait_all_tasks_blocked()


def open_fifo(path):
    """Make a FIFO, and return a stream that holds both of its ends, so that no `open` blocks."""
    os.mkfifo(path)
    return trio.lowlevel.FdStream(os.open(path, os.O_RDWR))


async def read_log(store, child_id, **options):
    async with store.log(child_id, **options) as log:
        return [event async for event in log]


def wait_for_orphans():
    """With the `orphanage` fixture: return once all that was left running has ended by itself."""
    with suppress(ChildProcessError):
        while True:
            os.wait()


async def collect(stream):
    async with stream:
        return [event async for event in stream]


def states(result):
    return [transition.state for transition in result.transitions]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@attrs.frozen
class RealPi:
    version: str
    command: tuple[str, ...]

    def environment(self, model):
        return {**os.environ, **model.env, **using(self.command)}

    @asynccontextmanager
    async def open(
        self,
        script,
        *,
        extension=None,
        settings=None,
        store=None,
        kind=SubprocessRunner,
        max_concurrency=8,
        provider_wait=0,
        **options,
    ):
        """Yield a supervisor of real Pi children, and their scripted model."""
        settings = {"retry": {"baseDelayMs": 10}, **(settings or {})}
        async with open_scripted_model(script, settings=settings) as model:
            if extension:
                write_extension(model, extension)
            options = {"graces": PATIENT, **options, "env": {**model.env, **options.get("env", {})}}
            runner = kind(self.command, **options)
            async with open_supervisor(
                runner=runner,
                store=store,
                max_concurrency=max_concurrency,
                provider_wait=provider_wait,
            ) as supervisor:
                yield supervisor, model

    async def run(self, script, task="task", **options):
        async with self.open(script, **options) as (supervisor, model):
            return await supervisor.run(task), model.requests


def write_extension(model, body):
    (folder := model.agent_dir / "extensions").mkdir(exist_ok=True)
    (folder / "test.js").write_text(
        f'import fs from "node:fs";\nexport default function (pi) {{\n{body}\n}}\n'
    )


def real_pi(version):
    command = managed_command(version)
    assert command, f"Pi {version} is not installed; `make test-all` installs it"
    return RealPi(version, command)


async def read_until(stream, words, seen=b""):
    while words.encode() not in seen:
        data = await stream.receive_some()
        assert data, seen.decode()
        seen += data
    return seen


def using(command):
    return {"NURSERY_AGENTS_PI": shlex.join(command)}


def write_program(path, shell):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{shell}\n")
    path.chmod(0o755)
    return path


def bash(command, **arguments):
    return Call("bash", {"command": command, **arguments})


@attrs.frozen
class Review:
    """A verdict on one file."""

    score: int = attrs.field(validator=attrs.validators.le(10))
    notes: list[str] = attrs.field(factory=list)


def submit(**arguments):
    return Call("submit_answer", arguments)


def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True).strip()


def obey(request):
    """A script that runs a prompt such as "$ ls" and answers with its output, hangs, or echoes."""
    if request.prompt.startswith("$ "):
        return request.tool_results[-1] if request.turn else bash(request.prompt[2:])
    return HANG if request.prompt == "hang" else request.prompt


async def hanging(supervisor, **fields):
    """With `obey`: a child that is waiting for the model."""
    child = supervisor.spawn(Task("hang", **fields))
    await until(child, events.TextDelta)
    return child


async def remarks(child):
    return [event.text for event in await collect(child.events()) if event.type == "diagnostic"]


def recall(request):
    """A script that answers with all that the user has said."""
    return "|".join(request.user_messages)


def subagent(task=None, **arguments):
    return Call("subagent", {"task": task, **arguments} if task else arguments)


def relay(*calls):
    """Make these calls, each in a turn of its own, and answer with what the last one gave."""
    return lambda request: (
        calls[request.turn] if request.turn < len(calls) else request.tool_results[-1]
    )


def by_prompt(scripts):
    """A script whose values may be functions, as `relay` makes. For other prompts, `obey`."""

    def script(request):
        steps = scripts.get(request.prompt, obey)
        return steps(request) if callable(steps) else steps

    return script


async def until_child(supervisor, prompt, kind=events.TextDelta, check=lambda event: True):
    """Wait for an event of the child with this prompt, which need not exist yet."""
    async with supervisor.events() as stream:
        async for event in stream:
            if isinstance(event, kind) and check(event):
                for child in supervisor.children:
                    if (child.id, child.task.prompt) == (event.child_id, prompt):
                        return child
    raise AssertionError("the supervisor has ended")
