"""The MCP server through which one child's agent reaches the tools that the supervisor runs."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from .._tools.answers import ANSWER_TOOL
from .._tools.tools import SUBAGENT_TOOL
from .._util.json_fields import Record, field, object_at
from .._values.ancestry import Caller
from .connection import Connection, RequestId
from .questions import Questions
from .turn import Turn

SERVER_NAME: Final = "nursery_agents"
# The server uses nothing that differs between these versions of MCP. The last is the default.
_VERSIONS: Final = ("2024-11-05", "2025-03-26", "2025-11-25", "2025-06-18")
# The protocol has no way for a tool to end a turn.
_ANSWER_RECEIVED: Final = "Received. Call no other tool, and end your turn now."


class ToolServer:
    """What the connections of one child's agent share.

    Args:
        tools: The name, description and parameters of each tool, and perhaps its `_meta`.
        current_turn: Gives the turn that is under way, or None.
        caller: The agent as its subagents are to know it.
        word_result: Turns a tool's output into the text for the agent.
        on_fault: Takes what is wrong with a line from the agent.
    """

    def __init__(
        self,
        tools: Sequence[dict[str, Any]],
        questions: Questions,
        *,
        current_turn: Callable[[], Turn | None],
        caller: Caller,
        needs_approval: bool,
        word_result: Callable[[str], str],
        on_fault: Callable[[str], None],
    ) -> None:
        self.tools = {tool["name"]: tool for tool in tools}
        self.questions = questions
        self.current_turn = current_turn
        self.caller = caller
        self.needs_approval = needs_approval
        self.word_result = word_result
        self.on_fault = on_fault
        self._numbers = itertools.count(1)

    def new_call_id(self) -> str:
        return f"{SERVER_NAME}_{next(self._numbers)}"


class ToolConnection:
    """One connection to the server. An agent may start its MCP servers more than once."""

    def __init__(
        self, server: ToolServer, send: Callable[[bytes], None], max_line_bytes: int
    ) -> None:
        self._server = server
        self._connection = Connection(send, self, max_line_bytes)
        self._questions: dict[RequestId, str | None] = {}  # What each open call waits for.

    def receive(self, data: bytes) -> None:
        self._connection.receive(data)

    def close(self) -> None:
        """Cancel the calls that are under way, since the agent has hung up."""
        for question in filter(None, [*self._questions.values()]):
            self._server.questions.cancel(question)

    def take_request(self, request_id: RequestId, method: str, params: Record) -> None:
        respond = partial(self._connection.respond, request_id)
        match method:
            case "initialize":
                wanted = params.get("protocolVersion")
                version = wanted if wanted in _VERSIONS else _VERSIONS[-1]
                about = {"name": SERVER_NAME, "version": "1"}
                offer: Record = {"tools": {}}
                respond({"protocolVersion": version, "capabilities": offer, "serverInfo": about})
            case "ping":
                respond({})
            case "tools/list":
                respond({"tools": [*map(_as_mcp_tool, self._server.tools.values())]})
            case "tools/call":
                self._call(request_id, field(params, "name", ""), object_at(params, "arguments"))
            case _:
                self._connection.refuse_method(request_id)

    def take_notification(self, method: str, params: Record) -> None:
        if method == "notifications/cancelled":
            question = self._questions.get(params.get("requestId", ""))
            if question is not None:
                self._server.questions.cancel(question)

    def take_bad_line(self, problem: str, *, is_stray: bool) -> None:
        self._server.on_fault(problem)

    def _call(self, request_id: RequestId, name: str, arguments: Record) -> None:
        server = self._server
        turn = server.current_turn()
        if turn is None or name not in server.tools:
            self._respond(request_id, f"Tool {name} not found", is_error=True)
            return
        call_id = server.new_call_id()
        self._questions[request_id] = None

        def end(value: str | bool | None, error: str | None) -> None:
            self._questions.pop(request_id, None)
            output = str(value or "") if error is None else error
            turn.end_call(call_id, output, is_error=error is not None)
            self._respond(request_id, server.word_result(output), is_error=error is not None)

        def run(_: object, denial: str | None) -> None:
            if denial is not None:
                end(None, denial)
            else:
                caller = server.caller if name == SUBAGENT_TOOL else None
                wait_for(server.questions.ask("call", name, arguments, call_id, end, caller))

        def wait_for(question: str) -> None:
            if request_id in self._questions:  # The reply may have come at once.
                self._questions[request_id] = question

        turn.start_call(call_id, name, arguments)
        if name == ANSWER_TOOL:  # The supervisor reads the answer from the call's events.
            end(_ANSWER_RECEIVED, None)
        elif server.needs_approval:
            wait_for(server.questions.ask("approve", name, arguments, call_id, run))
        else:
            run(True, None)

    def _respond(self, request_id: RequestId, text: str, *, is_error: bool) -> None:
        result = {"content": [{"type": "text", "text": text}], "isError": is_error}
        self._connection.respond(request_id, result)


def _as_mcp_tool(tool: dict[str, Any]) -> Record:
    schema = tool["parameters"]
    shown = {"name": tool["name"], "description": tool["description"], "inputSchema": schema}
    return {**shown, "_meta": tool["_meta"]} if tool.get("_meta") else shown
