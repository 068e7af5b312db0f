"""What may differ between the agents that speak the protocol."""

import json
import re
from collections.abc import Collection, Generator, Mapping
from typing import Any, ClassVar, Final, NamedTuple, TypeAlias

from .._tools.answers import ANSWER_TOOL
from .._tools.tools import SUBAGENT_TOOL, named_own_tools
from .._util.json_fields import Record, amount, field, object_at, objects_in
from .._values.lifecycle import StopReason
from .._values.provider_errors import ProviderError
from .._values.sandbox import GuardedFiles
from .._values.task import Task, unmet_need
from .._values.usage import Usage
from .connection import RemoteError
from .session_files import SessionFiles
from .session_settings import Request, SessionSettings
from .start import Start
from .tool_server import SERVER_NAME
from .turn import CUT_OFF, Ending, Turn

# Such a generator yields requests. It is sent each reply, or has the reply's `RemoteError` raised.
Requests: TypeAlias = Generator[Request, Record, None]

_OTHER_JSON: Final = re.compile(r'\s*(?:[-\d\["]|true|false|null)')
_AUTH_REQUIRED: Final = -32000
_ENDINGS: Final = {
    "end_turn": Ending(StopReason.FINISHED),
    "max_tokens": CUT_OFF,
    "cancelled": Ending(StopReason.ABORTED, "the run was aborted from inside the agent"),
    "max_turn_requests": Ending(StopReason.ABORTED, "the agent reached its own limit of calls"),
    "refusal": Ending(StopReason.MODEL_ERROR, "the model refused to go on", ProviderError("other")),
}
_WORDS_FOR_NEEDS: Final = {
    "instruction_files": "instruction_files=False",
    "model_options": "a Model, only a model's name",
}


class Package(NamedTuple):
    """The npm package of an agent program, as its makers publish it.

    Attributes:
        name: The package's name, which the agent also gives as its own.
        version: The version that `install-harness` installs.
        program: The name of the package's command.
    """

    name: str
    version: str
    program: str


class ToolUse(NamedTuple):
    """A call of one of an agent's tools, by Pi's names where Pi has a tool for the same job."""

    name: str
    arguments: dict[str, Any]


class Profile:
    """How to treat one child's agent. This class is for an agent of which nothing is known.

    A subclass has all that is particular to one agent. A method that reads the agent's JSON raises
    `TypeError` for a field of a wrong shape.

    Attributes:
        key_variables: The variables that may have the agent's key, for `doctor` to look at.
        honours: What the agent can keep, in the words of `ChildRunner.honours`. "approve"
            means that the agent asks before each call of a tool.
        tool_meta: The `_meta` of each tool that the supervisor offers by MCP.
        sets_base_prompt: `prepare` gives the agent `base_prompt`, so the protocol need not.
        task: The attempt's task, whose `harness` and `cwd` are set.
    """

    package: ClassVar[Package | None] = None
    sets_base_prompt: ClassVar[bool] = False
    tool_meta: ClassVar[Mapping[str, object]] = {}
    key_variables: ClassVar[tuple[str, ...]] = ()
    honours: ClassVar[Collection[str]] = (
        *("harness", "env", "model", "thinking", "system_prompt", "base_prompt", "isolated"),
        *("images", "output_type", "callbacks", "delegate", "sandbox", "context"),
    )

    def __init__(self, task: Task[object]) -> None:
        self.task = task
        self._cost = 0.0  # The dollars of the whole session, as last reported.

    # The methods from here to `prepare` are called before the agent's process starts.

    def explain_refusal(self) -> str | None:
        """Say why the agent cannot keep what the task asks, or return None. Must not block."""
        unmet = unmet_need(self.task, {*self.honours, "tools"})
        if unmet is not None:
            return f"it cannot take {_WORDS_FOR_NEEDS.get(unmet[1], f'`{unmet[0]}`')}"
        if named_own_tools(self.task.tools) is not None and "tools" not in self.honours:
            return 'it cannot be held to a list of `tools`. Add "*" to the list for its usual tools'
        if self.task.approve is not None and "approve" not in self.honours:
            return "it may run commands without asking, so it cannot take `approve`"
        return None

    @property
    def reports_cost(self) -> bool:
        """Whether the cost of the task will be known, which a budget of cost needs."""
        return False

    def explain_missing_price(self) -> str | None:
        """Say why the agent cannot keep a budget of cost, or return None."""
        if self.reports_cost:
            return None
        return (
            f"the harness {self.task.harness!r} reports no cost, so a budget of cost cannot be "
            "kept. Use a budget of tokens"
        )

    def describe_defaults(self, env: Mapping[str, str]) -> dict[str, Any]:
        """Describe what the user's settings add to the task, such as a model. This may block."""
        return {}

    def variables_in_settings(self, env: Mapping[str, str]) -> list[Mapping[str, str]]:
        """Return the variables of each file of settings, whose secrets get masked. May block."""
        return []

    def guarded_files(self, env: Mapping[str, str]) -> GuardedFiles:
        """Return the agent's files that a sandbox must hide or keep unchanged. This may block."""
        return GuardedFiles()

    def prepare(self, start: Start) -> None:
        """Set the process up. This may block, and may raise `CannotStartError` or `OSError`."""

    def session_files(self) -> SessionFiles | None:
        """After `prepare`, describe the sessions in the child's own home, if there is one."""
        return None

    @property
    def session_cost(self) -> float:
        """The dollars that the agent has last reported for its whole session."""
        return self._cost

    def go_on_from_cost(self, dollars: float) -> None:
        """Take what earlier children have spent in the session, which must not count again."""
        self._cost = dollars

    # The methods from here to `configure` open the session. They may raise `CannotStartError`.

    def client_capabilities(self) -> Record:
        return {}

    def session_options(self) -> Record:
        """Return more parameters for the request that opens the session."""
        return {}

    def configure(self, settings: SessionSettings) -> Requests:
        """Set the session's approval mode, model and thinking level."""
        if "default" in settings.modes:  # The other usual modes ask a model, or change nothing.
            yield from settings.set_mode("default")
        if isinstance(self.task.model, str):
            yield from settings.choose("model", self.task.model)
        if self.task.thinking is not None:
            yield from settings.choose("thought_level", self.task.thinking)

    def name_model(self, settings: SessionSettings) -> str:
        """Return the session's model as `provider/id`. Children on one provider wait together."""
        return f"{self.task.harness}/{settings.current('model') or 'default'}"

    def quote_prompt(self, text: str) -> list[str]:
        """Return the blocks of text in which the agent takes a prompt for no command."""
        return [f" {text}" if text.startswith("/") else text]

    # The other methods read a turn.

    def take_notification(self, method: str, params: Record, turn: Turn) -> bool:
        """See a notification first. Return True to keep it from being read in the usual way."""
        update = object_at(params, "update") if method == "session/update" else {}
        cost = object_at(update, "cost") if update.get("sessionUpdate") == "usage_update" else {}
        total = amount(cost, "amount") if cost.get("currency") == "USD" else 0.0
        if total and total != self._cost:
            # A total that falls is one that the agent has begun anew, as some do in a fork.
            turn.count(Usage(cost=total - self._cost if total > self._cost else total))
            self._cost = total
        return False

    @property
    def is_model_writing(self) -> bool | None:
        """Whether a model call is under way, or None if the agent does not tell.

        Updates and permission requests wait for the call's end, so that a message and its usage
        come before its tool calls. A profile that can tell calls `Turn.expect_message` itself.
        """
        return None

    def is_call_of_supervisor(self, call: Record) -> bool:
        """Return whether a tool call goes to the supervisor's own MCP server.

        The protocol does not tell, so this guesses. A profile that honours "approve" must know.
        """
        label = field(call, "name", "") or field(call, "title", "")
        ours = (ANSWER_TOOL, SUBAGENT_TOOL, *(self.task.tools or ()))
        is_named = SERVER_NAME in label or not set(re.findall(r"[\w-]+", label)).isdisjoint(ours)
        return is_named and field(call, "kind", "other") == "other"

    def word_tool_result(self, output: str) -> str:
        """Return the text in which the model gets the output of one of the supervisor's tools."""
        # Some agents take a text that is JSON for a structured result, which must be an object.
        return f"Result: {output}" if _OTHER_JSON.match(output) else output

    def has_arguments(self, call: Record) -> bool:
        """Return whether a call that has not ended is known well enough to be reported."""
        return call.get("status") == "in_progress"

    def describe_call(self, call: Record) -> ToolUse:
        raw = call.get("rawInput")
        arguments = raw if isinstance(raw, dict) else {}
        title = field(call, "title", "")
        if call.get("kind") == "execute":
            return ToolUse("bash", {"command": title, **arguments})
        name = field(call, "name", "") or field(call, "kind", "other")
        return ToolUse(name, arguments or {"title": title})

    def read_output(self, call: Record) -> str:
        """Return what a tool call has put out so far."""
        blocks = (object_at(each, "content") for each in objects_in(call, "content"))
        text = "".join(field(block, "text", "") for block in blocks)
        raw = call.get("rawOutput")
        if text or raw is None:
            return text
        return raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)

    def end_turn(self, reply: Record | RemoteError, turn: Turn) -> Ending:
        """Count what the reply to a prompt has of usage, and say how the turn ended."""
        if isinstance(reply, RemoteError):
            return read_error(reply)
        turn.count(_read_tokens(object_at(reply, "usage")))
        return read_stop_reason(reply)


def read_stop_reason(reply: Record) -> Ending:
    reason = field(reply, "stopReason", "")
    unknown = Ending(StopReason.PROTOCOL_ERROR, f"the turn ended with {reason!r:.80}")
    return _ENDINGS.get(reason, unknown)


def read_error(error: RemoteError) -> Ending:
    """Read the error with which a prompt was answered. Some agents use an HTTP status as a code."""
    if error.code == _AUTH_REQUIRED:
        return Ending(StopReason.MODEL_ERROR, str(error), ProviderError("auth"))
    is_status = isinstance(error.code, int) and 400 <= error.code < 600
    text = str(error).removeprefix("Internal error: ")
    return Ending(StopReason.MODEL_ERROR, f"{error.code} {text}" if is_status else text)


def _read_tokens(usage: Record) -> Usage:
    """Read a count of tokens. Agents differ in whether their input includes the cached tokens."""
    output = int(amount(usage, "outputTokens"))
    read = int(amount(usage, "cachedReadTokens"))
    written = int(amount(usage, "cachedWriteTokens"))
    rest = int(amount(usage, "totalTokens")) - output - read - written
    return Usage(
        input_tokens=rest if rest > 0 else int(amount(usage, "inputTokens")),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
