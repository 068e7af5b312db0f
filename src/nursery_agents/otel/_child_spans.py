"""The spans of one child: one for its agent, and below that one for each model call and tool."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from opentelemetry import context, trace

from .._child.record import ChildRecord
from .._values import events
from .._values.context import Persistent
from .._values.harness import PI
from .._values.lifecycle import State
from .._values.model import full_name
from .._values.usage import Usage
from . import _attributes
from ._span import Attributes, Span, failures_logged

_MOST_INPUTS: Final = 1000
_MOST_OPEN_TOOLS: Final = 1000


class ChildSpans:
    """Turns one child's events, which are already masked, into spans."""

    def __init__(self, tracer: trace.Tracer, captures_content: bool, child: ChildRecord) -> None:
        self._tracer = tracer
        self._captures_content = captures_content
        self._child = child
        self._chat: Span | None = None
        self._tools: dict[str, Span] = {}
        self._inputs: deque[_attributes.Message] = deque(maxlen=_MOST_INPUTS)
        self._model: str | None = None  # This stays None if the runner announces no call.
        self._ready_at = child.origin.queued_at  # An unannounced call is taken to begin then.
        self._ended_attempts = 0
        task = child.task
        batch = child.origin.membership.batch
        session = task.context if isinstance(task.context, Persistent) else None
        attributes = {
            "gen_ai.agent.name": task.agent,
            "gen_ai.conversation.id": None if session is None else session.session_id,
            "gen_ai.output.type": "text" if task.output_type is None else "json",
            "nursery_agents.child_id": child.id,
            "nursery_agents.harness": task.harness or PI,
            "nursery_agents.group": None if batch is None else child.masking.masker.text(batch),
            **_attributes.of_request(full_name(task.model), task.model),
        }
        self._agent = Span(
            tracer, context.get_current(), "invoke_agent", task.agent, self._ready_at, attributes
        )
        child.timeline.add_listener(self._listen)

    def note_model_call(self, model: str) -> None:
        now = time.time()
        self._end_chat(now)  # A call for a summary may end with no event.
        self._model = model
        self._chat = self._start_chat(model, now)

    @contextmanager
    def serving(self, call_id: str | None) -> Iterator[None]:
        token = context.attach(self._span_of(call_id).context)
        try:
            yield
        finally:
            context.detach(token)

    def _span_of(self, call_id: str | None) -> Span:
        """Return the span of a call, or of the nearest call above it, or else of the agent."""
        # A call that a codemode script makes has the id of the script's call, a slash and more.
        while call_id and call_id not in self._tools:
            call_id = call_id.rpartition("/")[0]
        return self._tools[call_id] if call_id else self._agent

    def _listen(self, event: events.Event) -> None:
        if not isinstance(event, events.Delta):
            with failures_logged():
                self._take(event)

    def _take(self, event: events.Event) -> None:
        match event:
            case events.StateChanged() if event.state.is_terminal:
                self._end_all(event.at)
            case events.StateChanged():
                self._take_state(event)
            case events.MessageEnded(role="assistant"):
                self._take_reply(event)
            case events.MessageEnded():
                self._ready_at = event.at
                if self._captures_content:
                    self._inputs.append(_attributes.as_input(event))
                self._count_side_call(event.usage, event.role, event.at)
            case events.ToolStarted():
                self._start_tool(event)
            case events.ToolEnded():
                self._end_tool(event)
            case events.Retrying():  # Only a call for a summary is still open by now.
                self._end_chat(event.at, "other", event.error)
                self._ready_at = event.at + event.delay
            case events.Compacted() if self._chat is not None:
                self._chat.add_attributes(_side_call(event.usage, "compaction"))
                self._end_chat(event.at)
            case events.Compacted():
                self._count_side_call(event.usage, "compaction", event.at)
                self._ready_at = event.at
            case events.Spent():
                self._count_side_call(event.usage, event.purpose, event.at)

    def _take_state(self, event: events.StateChanged) -> None:
        self._agent.add_event(event.state.value, event.at)
        self._ready_at = event.at
        if event.state is State.QUEUED:  # The agent is gone, for a retry or for a wait.
            attempts = self._child.retries.ended
            is_retry = len(attempts) > self._ended_attempts
            self._ended_attempts = len(attempts)
            self._end_calls(event.at, attempts[-1].stop_reason if is_retry else "aborted")
            self._inputs.clear()

    def _start_chat(self, model: str | None, at: float) -> Span:
        attributes = _attributes.of_request(model, self._child.task.model)
        name = _attributes.split_model(model)[1]
        return Span(self._tracer, self._agent.context, "chat", name, at, attributes)

    def _take_reply(self, reply: events.MessageEnded) -> None:
        if self._chat is None:
            # Pi adds an empty message if it is stopped between two calls.
            is_stopped = reply.outcome == "aborted" or (reply.outcome == "error" and self._model)
            if is_stopped and reply.usage == Usage():
                return
            self._chat = self._start_chat(reply.model, min(self._ready_at, reply.at))
        self._chat.add_attributes(_attributes.of_reply(reply))
        if self._captures_content:
            self._chat.add_attributes(_attributes.content_of_reply([*self._inputs], reply))
            if reply.outcome != "error":
                self._inputs.clear()
        self._end_chat(reply.at, _attributes.error_type_of(reply), reply.error)
        self._ready_at = reply.at

    def _end_chat(self, at: float, error_type: str | None = None, error: str | None = None) -> None:
        if self._chat is not None:
            self._chat.end(at, error_type, self._if_captured(error))
            self._chat = None

    def _count_side_call(self, usage: Usage, purpose: str, at: float) -> None:
        """Give a span with no length to a call of which only the usage is known."""
        if usage.total_tokens or usage.cost:
            span = self._start_chat(self._model, at)
            span.add_attributes(_side_call(usage, purpose))
            span.end(at)

    def _start_tool(self, event: events.ToolStarted) -> None:
        if event.call_id in self._tools or len(self._tools) >= _MOST_OPEN_TOOLS:
            return
        attributes = {
            "gen_ai.tool.name": event.name,
            "gen_ai.tool.call.id": event.call_id,
            "gen_ai.tool.type": "function",
        }
        parent = self._span_of(event.call_id).context
        span = Span(self._tracer, parent, "execute_tool", event.name, event.at, attributes)
        self._tools[event.call_id] = span
        if self._captures_content:
            arguments = _attributes.as_json(event.arguments)
            span.add_attributes({"gen_ai.tool.call.arguments": arguments})

    def _end_tool(self, event: events.ToolEnded) -> None:
        self._ready_at = event.at
        span = self._tools.pop(event.call_id, None)
        if span is None:
            return
        output = self._if_captured(event.preview)
        if event.is_error:
            span.end(event.at, "tool_error", output)
        else:
            span.add_attributes({"gen_ai.tool.call.result": output})
            span.end(event.at)

    def _end_calls(self, at: float, error_type: str | None) -> None:
        """End the spans of the calls that the agent's end has cut short."""
        self._end_chat(at, error_type)
        while self._tools:
            self._tools.popitem()[1].end(at, error_type)

    def _end_all(self, at: float) -> None:
        result = self._child.result
        assert result is not None
        has_failed = result.state not in (State.COMPLETED, State.DETACHED)
        error_type = result.stop_reason if has_failed else None
        self._end_calls(at, error_type)
        # The task's texts are taken only now, since a runner may have named more secrets.
        self._agent.add_attributes(
            {
                "nursery_agents.key": result.task.key,
                "nursery_agents.stop_reason": result.stop_reason.value,
                "nursery_agents.attempts": len(result.attempts),
                "nursery_agents.runtime": result.runtime,
            }
        )
        if self._captures_content:
            self._agent.add_attributes(_attributes.content_of_result(result))
        self._agent.end(at, error_type, self._if_captured(result.error))

    def _if_captured(self, text: str | None) -> str | None:
        return text if self._captures_content else None


def _side_call(usage: Usage, purpose: str) -> Attributes:
    return {"nursery_agents.purpose": purpose, **_attributes.of_usage(usage)}
