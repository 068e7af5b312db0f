"""The agent of `ScriptedRunner`: an imitation of Pi's loop of model calls and tool calls."""

import json
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, Self

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._tools.answers import ANSWER_TOOL
from .._tools.tools import SUBAGENT_TOOL, with_usual_tools
from .._util.framing import DEFAULT_MAX_LINE_BYTES
from .._util.threads import in_thread
from .._values import images
from .._values.ancestry import Caller
from .._values.context import Persistent
from .._values.events import MessageEnded
from .._values.lifecycle import StopReason
from .._values.model import Model, full_name
from .._values.nesting import variables_for_child
from .._values.repeats import WARNING, RepeatedFailures
from .._values.start_errors import CannotStartError
from ..pi.agent_file import NamedAgent
from ..pi.delegation import excluded_tools
from ..pi.translate import translate, verdict, with_provider_error
from ..runners import Accepted, Agent, Asked, Failed, Launch, Paused, Remembered
from ..runners._failures import stop_reason_for
from ._errors import error_text, is_retried
from ._script import (
    DOLLARS_PER_MILLION,
    MODEL,
    Call,
    HttpError,
    Reply,
    Request,
    Script,
    ask,
    calls_by_id,
)

_RETRY_DELAYS: Final = (2, 4, 8)  # Pi's defaults.
_USUAL_OPTIONS: Final = Model(MODEL)
_DEFAULT_TOOLS: Final = ("read", "bash", "edit", "write")
# Even an instant reply takes some rounds of the scheduler, so that early steering is in time.
_CHECKPOINTS_PER_REPLY: Final = 16


@attrs.define(slots=False)
class History:
    """The part of a conversation that a script gets to see. It stands in for a session.

    Attributes:
        images: The media type of each image.
        turns: How many replies the conversation has had.
    """

    user_messages: list[str] = attrs.field(factory=list)
    tool_results: list[str] = attrs.field(factory=list)
    images: list[str] = attrs.field(factory=list)
    turns: int = 0

    @classmethod
    def read(cls, file: Path) -> Self:
        """Read a file that has `as_line`. Any other session counts as empty. This blocks."""
        with suppress(OSError, ValueError, TypeError), file.open("rb") as lines:
            return cls(**json.loads(lines.readline()))
        return cls()

    def as_line(self) -> str:
        return json.dumps(vars(self)) + "\n"

    def add_user_message(self, text: str) -> None:
        self.user_messages.append(text)

    def add_tool_results(self, outputs: Iterable[str]) -> None:
        self.tool_results.extend(outputs)

    def add_images(self, media_types: Iterable[str]) -> None:
        self.images.extend(media_types)

    def count_turn(self) -> None:
        self.turns += 1


class ScriptedAgent(Agent):
    """An agent that plays a script.

    The agent makes Pi's own records, so that the same code translates and judges them as for Pi.
    """

    def __init__(
        self,
        launch: Launch,
        named: NamedAgent | None,
        history: History,
        script: Script,
        start_delay: float,
        nursery: trio.Nursery,
    ) -> None:
        self._launch = launch
        self._task = named.fill(launch.task) if named else launch.task
        self._excluded_tools = excluded_tools(launch.task, named)
        self._answer_tool = None if launch.answer_tool is None else ANSWER_TOOL
        self._supervisors_tools = {tool["name"] for tool in launch.offered_tools}
        self._history = history
        self._script = script
        self._start_delay = start_delay
        self._nursery = nursery
        self._run_scope = trio.CancelScope(shield=True)
        self._stopped: trio.Event | None = None  # For the latest run. None before any prompt.
        self._steering: deque[str] = deque()
        self._follow_ups: deque[str] = deque()
        self._last_answer: MessageEnded | None = None
        self._refusal: HttpError | None = None
        self._has_reply = False
        self._repeats = RepeatedFailures()
        self._replies: dict[str, trio.MemorySendChannel[tuple[Any, str | None]]] = {}

    @property
    def is_running(self) -> bool:
        return self._stopped is not None and not self._stopped.is_set()

    async def start(self) -> None:
        await trio.lowlevel.checkpoint()
        agents_above = self._launch.ancestry.agents
        try:
            if agents_above:
                # The guards on depth and cycles see only the task's variables, because an agent
                # that runs the test is no part of this tree.
                env = {name: value for name, value in self._task.env.items() if value is not None}
                variables_for_child(env, self._task.agent, agents_above)
            if self._task.images:
                load = partial(images.load, self._task.images, Path(), DEFAULT_MAX_LINE_BYTES)
                loaded = await in_thread(load)
                self._history.add_images(media_type for media_type, _ in loaded)
        except (CannotStartError, OSError, ValueError) as error:
            self._launch.report(Failed(stop_reason_for(error), str(error)))

    def prompt(self, text: str) -> None:
        if self._stopped is not None:
            self._run_scope = trio.CancelScope(shield=True)
            self._start_delay = 0  # Only the first prompt waits for a start.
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
        if self.is_running:
            queue.append(text)
        return self.is_running

    async def abort(self) -> None:
        self._run_scope.cancel()
        if self._stopped is None:
            await trio.lowlevel.checkpoint()
        else:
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
            self._remember()
            aborted = self._run_scope.cancelled_caught
            self._launch.report(verdict(self._last_answer, aborted=aborted))
        except Exception as error:
            self._launch.report(Failed(StopReason.RUNNER_ERROR, f"the script raised {error!r}"))
            raise
        finally:
            stopped.set()

    async def _converse(self, prompt: str) -> None:
        """Ask the script and act out its tool calls in turn, until a reply ends the run."""
        self._add_user_message(prompt)
        while True:
            turn = self._history.turns
            reply = await self._ask_with_retries(turn)
            if reply is None:
                return
            self._history.count_turn()
            calls = calls_by_id(reply, turn)
            self._has_reply = True
            if self._launch.saves_before_tools and calls:
                await self._pause(None)
            allowed = [call_id for call_id in calls if await self._begin_call(calls, call_id)]
            if allowed:
                async with trio.open_nursery() as tools:
                    for call_id in allowed:
                        tools.start_soon(self._act_out, calls, call_id)
            self._history.add_tool_results(call.output for call in calls.values())
            if self._steering:
                self._add_user_message(self._steering.popleft())
            elif all(call.name == self._answer_tool and not call.is_error for call in reply.calls):
                if not self._follow_ups:
                    return
                self._add_user_message(self._follow_ups.popleft())

    async def _ask_with_retries(self, turn: int) -> Reply | None:
        """Get the script's reply, with Pi's retries. Return None if the last try has failed."""
        for attempt, delay in enumerate((*_RETRY_DELAYS, None)):
            await self._pause(self._model)
            reply = await ask(self._script, self._request(turn, attempt))
            self._refusal = reply if isinstance(reply, HttpError) else None
            if isinstance(reply, HttpError):
                text = ""
                error = error_text(reply)
                may_retry = is_retried(reply)
            else:
                text = await self._stream(reply)
                if reply.end != "cut":
                    self._emit_reply(reply, text, turn)
                    return reply
                error = "terminated"
                may_retry = True
            content = [_text_block(text)] if text else []
            self._emit_assistant_message(content, stopReason="error", errorMessage=error)
            if delay is None or not may_retry:
                break
            self._emit(
                "auto_retry_start", attempt=attempt + 1, delayMs=delay * 1000, errorMessage=error
            )
            await trio.sleep(delay)
        return None

    async def _pause(self, model: str | None) -> None:
        self._remember()
        may_proceed = trio.Event()
        self._launch.report(Paused(model, may_proceed.set))
        await may_proceed.wait()

    def _remember(self) -> None:
        if self._has_reply and not isinstance(self._task.context, Persistent):
            self._launch.report(Remembered(self._history.as_line(), is_whole=True))

    @property
    def _model(self) -> str:
        name = full_name(self._task.model) or MODEL
        return name if "/" in name else f"{MODEL.partition('/')[0]}/{name}"

    @property
    def _tools(self) -> tuple[str, ...]:
        usual = [name for name in _DEFAULT_TOOLS if name not in self._excluded_tools]
        names = map(str, with_usual_tools(self._task.tools, tuple(usual)) or ())
        ours = [self._answer_tool, SUBAGENT_TOOL if self._task.delegate else None]
        return (*names, *filter(None, ours))

    def _request(self, turn: int, attempt: int) -> Request:
        task = self._task
        history = self._history
        options = task.model if isinstance(task.model, Model) else _USUAL_OPTIONS
        return Request(
            prompt=history.user_messages[0],
            turn=turn,
            attempt=attempt,
            user_messages=tuple(history.user_messages),
            tool_results=tuple(history.tool_results),
            tools=self._tools,
            model=self._model.partition("/")[2],
            temperature=options.temperature,
            max_output_tokens=options.max_output_tokens,
            images=tuple(history.images),
            system_prompt="\n\n".join(filter(None, [task.base_prompt, task.system_prompt])),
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

    async def _begin_call(self, calls: dict[str, Call], call_id: str) -> bool:
        """Announce a tool call, have it approved if need be, and return whether it may run."""
        call = calls[call_id]
        arguments = dict(call.arguments)
        self._emit("tool_execution_start", toolCallId=call_id, toolName=call.name, args=arguments)
        if self._task.approve is None or call.name == self._answer_tool:
            return True
        outcome = await self._ask_supervisor("approve", call, call_id)
        if outcome.is_error:
            self._end_call(calls, call_id, outcome)
        return not outcome.is_error

    @enable_ki_protection
    async def _act_out(self, calls: dict[str, Call], call_id: str) -> None:
        call = calls[call_id]
        if call.name in self._supervisors_tools:
            call = await self._ask_supervisor("call", call, call_id)
        else:
            await trio.sleep(call.seconds)
        self._end_call(calls, call_id, call)

    async def _ask_supervisor(
        self, kind: Literal["approve", "call"], call: Call, call_id: str
    ) -> Call:
        """Report `Asked`, and return the call with the supervisor's reply as its outcome."""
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
        history = attrs.asdict(self._history)
        branch = [{**history, "turns": self._history.turns - 1}]  # Without the turn of this call.
        return Caller(tools=[*self._tools], model=full_name(self._task.model), branch=branch)

    def _end_call(self, calls: dict[str, Call], call_id: str, call: Call) -> None:
        """Put a call with its real outcome into `calls`, and emit that outcome."""
        result = {"content": [_text_block(call.output)], "isError": call.is_error}
        self._emit("tool_execution_end", toolCallId=call_id, result=result, isError=call.is_error)
        if self._repeats.deserves_warning:
            call = attrs.evolve(call, output=call.output + WARNING)
            result = {**result, "content": [_text_block(call.output)]}
        calls[call_id] = call
        names = {"role": "toolResult", "toolCallId": call_id, "toolName": call.name}
        self._emit("message_end", message={**names, **result})

    def _add_user_message(self, text: str) -> None:
        self._history.add_user_message(text)
        self._emit("message_end", message={"role": "user", "content": [_text_block(text)]})

    def _emit_reply(self, reply: Reply, text: str, turn: int) -> None:
        calls = [
            {"type": "toolCall", "id": call_id, "name": call.name, "arguments": {**call.arguments}}
            for call_id, call in calls_by_id(reply, turn).items()
        ]
        tokens = {"input": reply.input_tokens, "output": reply.output_tokens}
        cost = sum(count * DOLLARS_PER_MILLION[kind] / 1e6 for kind, count in tokens.items())
        self._emit_assistant_message(
            [_text_block(text), *calls] if text else calls,
            stopReason="toolUse" if calls and reply.end == "stop" else reply.end,
            usage={**tokens, "cost": {"total": cost}},
        )

    def _emit_assistant_message(self, content: list[dict[str, Any]], **fields: object) -> None:
        provider, model = MODEL.split("/")
        author = {"role": "assistant", "provider": provider, "model": model}
        self._emit("message_end", message={**author, "content": content, **fields})

    def _emit(self, kind: str, **fields: object) -> None:
        event = translate(self._launch.child_id, {"type": kind, **fields})
        assert event is not None
        if isinstance(event, MessageEnded) and event.role == "assistant":
            if self._refusal is not None:
                headers = {name.lower(): value for name, value in self._refusal.headers.items()}
                event = with_provider_error(event, self._refusal.status, headers)
            self._last_answer = event
        self._repeats.observe(event)
        self._launch.report(event)


def _text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
