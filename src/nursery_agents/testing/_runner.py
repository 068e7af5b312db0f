"""A runner that acts out a script on trio's clock, with no process and no socket."""

import json
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._tools.answers import ANSWER_TOOL
from .._tools.tools import SUBAGENT_TOOL
from .._util.errors import require_seconds
from .._util.public import public_in
from .._util.scopes import in_thread, open_transparent_nursery, protected_context
from .._values import images
from .._values.ancestry import Caller
from .._values.context import Forked, Independent
from .._values.events import MessageEnded
from .._values.lifecycle import StopReason
from .._values.task import Task, absolute_cwd
from ..pi.agent_file import NamedAgent
from ..pi.delegation import descend
from ..pi.framing import DEFAULT_MAX_LINE_BYTES
from ..pi.locate import CannotStartError
from ..pi.settings import Settings, environment
from ..pi.translate import translate, verdict
from ..runners import Accepted, Agent, Asked, ChildRunner, Exited, Failed, Launch
from ..runners._pi.defaults import describe_agent
from ..runners._pi.resolve import resolve
from ._script import (
    DOLLARS_PER_MILLION,
    MODEL,
    Call,
    HttpError,
    Reply,
    Request,
    Script,
    calls_by_id,
    play,
)

_RETRY_DELAYS: Final = (2, 4, 8)  # Pi's defaults.
_DEFAULT_TOOLS: Final = ("read", "bash", "edit", "write")
# Even an instant reply takes some rounds of the scheduler, so that early steering is in time.
_CHECKPOINTS_PER_REPLY: Final = 16


@attrs.define
class _History:
    user_messages: list[str] = attrs.field(factory=list)
    tool_results: list[str] = attrs.field(factory=list)
    images: list[str] = attrs.field(factory=list)
    turns: int = 0


@public_in("nursery_agents.testing")
class ScriptedRunner(ChildRunner):
    """Children that behave as Pi does with a scripted model, except that none of its tools runs.

    Python tools, approvals and subagents are real.
    A task that the script does not cover raises `UnscriptedTaskError` from the supervisor.
    Sessions are kept in the runner and not in files, so one that it has not played is empty.

    Args:
        start_delay: Seconds until a prompt is accepted.
        stop_delay: Seconds that teardown takes.
    """

    name = "scripted"

    def __init__(
        self, script: Script | None = None, *, start_delay: float = 0, stop_delay: float = 0
    ) -> None:
        self._script = {} if script is None else script
        self._start_delay = require_seconds("start_delay", start_delay)
        self._stop_delay = require_seconds("stop_delay", stop_delay)
        self._sessions: dict[Path, _History] = {}

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        filled, agent = describe_agent(
            task, Settings((), environment(task.env), absolute_cwd(task))
        )
        return {"runner": self.name, "agent": agent, "model": filled.model}

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        task, named = await resolve(launch, (), {}, reads_sessions=False)
        launch = attrs.evolve(launch, task=task)
        history = self._history(launch)
        if launch.ancestry.caller is not None and isinstance(task.context, Forked):
            history = _History(**json.loads(await in_thread(task.context.session_file.read_bytes)))
        async with open_transparent_nursery() as nursery:
            agent = _ScriptedAgent(launch, named, history, self._script, self._start_delay, nursery)
            try:
                yield agent
            finally:
                with trio.CancelScope(shield=True):
                    await agent.abort()
                    await trio.sleep(self._stop_delay)
                launch.report(Exited(0))

    def _history(self, launch: Launch) -> _History:
        if isinstance(context := launch.task.context, Independent):
            return _History()
        history = self._sessions.setdefault(context.session_file, _History())
        return deepcopy(history) if isinstance(context, Forked) else history


class _ScriptedAgent(Agent):
    """It makes Pi's own events, so that they are translated and judged by the same code."""

    def __init__(
        self,
        launch: Launch,
        named: NamedAgent | None,
        history: _History,
        script: Script,
        start_delay: float,
        nursery: trio.Nursery,
    ) -> None:
        self._launch = launch
        self._task = named.fill(launch.task) if named else launch.task
        self._excluded_tools = named.excluded_tools if named else ()
        self._base_prompt = named.body if named and named.replaces_prompt else None
        self._last_word = None if launch.answer_tool is None else ANSWER_TOOL
        self._offered = {tool["name"] for tool in launch.offered_tools}
        self._history = history
        self._script = script
        self._start_delay = start_delay
        self._nursery = nursery
        self._run_scope = trio.CancelScope(shield=True)
        self._stopped: trio.Event | None = None
        self._steering: deque[str] = deque()
        self._follow_ups: deque[str] = deque()
        self._last_answer: MessageEnded | None = None
        self._replies: dict[str, trio.MemorySendChannel[tuple[Any, str | None]]] = {}

    async def start(self) -> None:
        await trio.lowlevel.checkpoint()
        if above := self._launch.ancestry.agents:  # Whatever runs the test is no part of the tree.
            env = {name: value for name, value in self._task.env.items() if value is not None}
            try:
                descend(env, self._task.agent, above)
            except CannotStartError as error:
                self._launch.report(Failed(error.stop_reason, str(error)))
        if self._task.images:
            load = partial(images.load, self._task.images, Path(), DEFAULT_MAX_LINE_BYTES)
            try:
                self._history.images += [media_type for media_type, _ in await in_thread(load)]
            except images.DamagedImageError as error:
                self._launch.report(Failed(StopReason.PROMPT_REJECTED, str(error)))
            except (OSError, ValueError) as error:
                self._launch.report(Failed(StopReason.SPAWN_ERROR, str(error)))

    def prompt(self, text: str) -> None:
        if self._stopped is not None:
            self._run_scope, self._start_delay = trio.CancelScope(shield=True), 0
        self._stopped = trio.Event()
        self._nursery.start_soon(self._run, text, self._stopped)

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        if question in self._replies:
            self._replies.pop(question).send_nowait((value, error))

    async def steer(self, text: str) -> bool:
        return await self._queue(self._steering, text)

    async def follow_up(self, text: str) -> bool:
        return await self._queue(self._follow_ups, text)

    async def _queue(self, queue: deque[str], text: str) -> bool:
        await trio.lowlevel.checkpoint()
        if in_time := self._stopped is not None and not self._stopped.is_set():
            queue.append(text)
        return in_time

    async def abort(self) -> None:
        self._run_scope.cancel()
        await trio.lowlevel.checkpoint()
        if self._stopped is not None:
            await self._stopped.wait()

    async def catch_up(self, late: float) -> None:
        # No pipe was blocked, and a test that jumps the clock expects its timeout at once.
        await trio.lowlevel.checkpoint()

    @enable_ki_protection
    async def _run(self, prompt: str, stopped: trio.Event) -> None:
        try:
            with self._run_scope:
                await trio.sleep(self._start_delay)
                self._launch.report(Accepted())
                await self._converse(prompt)
            aborted = self._run_scope.cancelled_caught
            self._launch.report(verdict(self._last_answer, aborted=aborted))
        except Exception as error:
            self._launch.report(Failed(StopReason.RUNNER_ERROR, f"the script raised {error!r}"))
            raise
        finally:
            stopped.set()

    async def _converse(self, prompt: str) -> None:
        self._hear(prompt)
        while reply := await self._ask_with_retries(turn := self._history.turns):
            self._history.turns += 1
            calls = calls_by_id(reply, turn)
            allowed = [call_id for call_id in calls if await self._begin(calls, call_id)]
            async with trio.open_nursery() as tools:
                for call_id in allowed:
                    tools.start_soon(self._act_out, calls, call_id)
            self._history.tool_results += [call.output for call in calls.values()]
            if self._steering:
                self._hear(self._steering.popleft())
            elif all(call.name == self._last_word and not call.is_error for call in reply.calls):
                if not self._follow_ups:
                    return
                self._hear(self._follow_ups.popleft())

    async def _ask_with_retries(self, turn: int) -> Reply | None:
        for attempt, delay in enumerate((*_RETRY_DELAYS, None)):
            reply = play(self._script, self._request(turn, attempt))
            if isinstance(reply, HttpError):
                error, text = f"{reply.status}: {reply.message}", ""
                delay = delay if reply.status == 429 or reply.status >= 500 else None
            else:
                error, text = "terminated", await self._stream(reply)
                if reply.end != "cut":
                    self._answer(reply, text, turn)
                    return reply
            self._say([_text_block(text)], stopReason="error", errorMessage=error)
            if delay is None:
                break
            self._emit(
                "auto_retry_start", attempt=attempt + 1, delayMs=delay * 1000, errorMessage=error
            )
            await trio.sleep(delay)
        return None

    @property
    def _tools(self) -> tuple[str, ...]:
        usual = [name for name in _DEFAULT_TOOLS if name not in self._excluded_tools]
        names = usual if self._task.tools is None else map(str, self._task.tools)
        ours = [self._last_word, SUBAGENT_TOOL if self._task.delegate else None]
        return (*names, *filter(None, ours))

    def _request(self, turn: int, attempt: int) -> Request:
        task, history = self._task, self._history
        return Request(
            prompt=history.user_messages[0],
            turn=turn,
            attempt=attempt,
            user_messages=tuple(history.user_messages),
            tool_results=tuple(history.tool_results),
            tools=self._tools,
            model=(task.model or MODEL).split("/", 1)[-1],
            images=tuple(history.images),
            system_prompt="\n\n".join(filter(None, [self._base_prompt, task.system_prompt])),
        )

    async def _stream(self, reply: Reply) -> str:
        for _ in range(_CHECKPOINTS_PER_REPLY):
            await trio.lowlevel.checkpoint()
        for piece in reply.pieces:
            await trio.sleep(reply.delay)
            if piece:
                delta = {"type": "text_delta", "delta": piece}
                self._emit("message_update", assistantMessageEvent=delta)
        if reply.end == "hang":
            await trio.sleep_forever()
        return "".join(reply.pieces)

    async def _begin(self, calls: dict[str, Call], call_id: str) -> bool:
        """Return whether it may run. Each call in `calls` comes to have its real outcome."""
        call = calls[call_id]
        arguments = dict(call.arguments)
        self._emit("tool_execution_start", toolCallId=call_id, toolName=call.name, args=arguments)
        if self._task.approve is None or call.name == self._last_word:
            return True
        if (outcome := await self._ask("approve", call, call_id)).is_error:
            self._end(calls, call_id, outcome)
        return not outcome.is_error

    @enable_ki_protection
    async def _act_out(self, calls: dict[str, Call], call_id: str) -> None:
        call = calls[call_id]
        if call.name in self._offered:
            call = await self._ask("call", call, call_id)
        else:
            await trio.sleep(call.seconds)
        self._end(calls, call_id, call)

    async def _ask(self, kind: Literal["approve", "call"], call: Call, call_id: str) -> Call:
        self._replies[call_id], replies = trio.open_memory_channel[tuple[Any, str | None]](1)
        self._launch.report(
            Asked(
                id=call_id,
                kind=kind,
                name=call.name,
                arguments=json.loads(json.dumps(dict(call.arguments))),
                call_id=call_id,
                caller=self._as_caller() if (kind, call.name) == ("call", SUBAGENT_TOOL) else None,
            )
        )
        value, error = await replies.receive()
        return attrs.evolve(
            call, output=value if error is None else error, is_error=error is not None
        )

    def _as_caller(self) -> Caller:
        said = attrs.asdict(self._history)
        branch = [{**said, "turns": self._history.turns - 1}]  # Without the turn of this call.
        return Caller(tools=[*self._tools], model=self._task.model, branch=branch)

    def _end(self, calls: dict[str, Call], call_id: str, call: Call) -> None:
        calls[call_id] = call
        result = {"content": [_text_block(call.output)], "isError": call.is_error}
        self._emit("tool_execution_end", toolCallId=call_id, result=result, isError=call.is_error)
        names = {"role": "toolResult", "toolCallId": call_id, "toolName": call.name}
        self._emit("message_end", message={**names, **result})

    def _hear(self, text: str) -> None:
        self._history.user_messages.append(text)
        self._emit("message_end", message={"role": "user", "content": [_text_block(text)]})

    def _answer(self, reply: Reply, text: str, turn: int) -> None:
        calls = [
            {"type": "toolCall", "id": call_id, "name": call.name, "arguments": {**call.arguments}}
            for call_id, call in calls_by_id(reply, turn).items()
        ]
        tokens = {"input": reply.input_tokens, "output": reply.output_tokens}
        cost = sum(count * DOLLARS_PER_MILLION[kind] / 1e6 for kind, count in tokens.items())
        self._say(
            [_text_block(text), *calls] if text else calls,
            stopReason="toolUse" if calls and reply.end == "stop" else reply.end,
            usage={**tokens, "cost": {"total": cost}},
        )

    def _say(self, content: list[dict[str, Any]], **fields: object) -> None:
        provider, model = MODEL.split("/")
        author = {"role": "assistant", "provider": provider, "model": model}
        self._emit("message_end", message={**author, "content": content, **fields})

    def _emit(self, kind: str, **fields: object) -> None:
        event = translate(self._launch.child_id, {"type": kind, **fields})
        assert event is not None
        if isinstance(event, MessageEnded) and event.role == "assistant":
            self._last_answer = event
        self._launch.report(event)


def _text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
