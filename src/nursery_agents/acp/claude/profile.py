"""The profile of Claude Code."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from ..._util.json_fields import Record, field, object_at, objects_in
from ..._values.model import Model
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..connection import RemoteError
from ..profile import Package, Profile, Requests, ToolUse, read_error, read_stop_reason
from ..project import users_folder_for
from ..session_settings import SessionSettings
from ..start import Start
from ..turn import Ending, Turn
from . import sandbox, tools
from .model import DEFAULT, default_model, explain_unusable
from .sessions import ClaudeSessionFiles
from .setup import Setup, set_up
from .spending import Spending
from .stream import WANTED, Stream
from .user_files import PROJECT_SETTINGS, UserFiles, read_object, section


class ClaudeProfile(Profile):
    """How to treat Claude Code.

    Attributes:
        home: The child's own `CLAUDE_CONFIG_DIR`, which `prepare` makes.
    """

    package = Package("@agentclientprotocol/claude-agent-acp", "0.101.0", "claude-agent-acp")
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    # Claude Code gives the model a file in place of a longer output, and takes no higher limit.
    tool_meta: ClassVar = {"anthropic/maxResultSizeChars": 500_000}
    honours = (*Profile.honours, "tools", "approve", "instruction_files", "model_options")
    home: Path
    _setup: Setup
    _spending: Spending
    _stream: Stream

    def explain_refusal(self) -> str | None:
        task = self.task
        return (
            super().explain_refusal() or tools.explain_unknown(task.tools) or explain_unusable(task)
        )

    @property
    def reports_cost(self) -> bool:
        model = self.task.model
        return not isinstance(model, Model) or model.base_url is None or model.cost is not None

    def describe_defaults(self, env: Mapping[str, str]) -> dict[str, Any]:
        try:
            user = UserFiles(env)
        except CannotStartError:  # The child's start reports the error.
            return {}
        level = user.env.get("CLAUDE_CODE_EFFORT_LEVEL") or user.settings.get("effortLevel")
        defaults = {"model": default_model(user), "thinking": level}
        return {name: value for name, value in defaults.items() if not getattr(self.task, name)}

    def variables_in_settings(self, env: Mapping[str, str]) -> list[Mapping[str, str]]:
        user = UserFiles(env)
        files = [users_folder_for(self.task) / ".claude" / name for name in PROJECT_SETTINGS]
        sections = [section(user.settings, "env")]
        for file in files:
            with suppress(CannotStartError):  # Claude Code ignores a project's broken file too.
                sections.append(section(read_object(file), "env"))
        return [{name: str(value) for name, value in each.items()} for each in sections]

    def guarded_files(self, env: Mapping[str, str]) -> GuardedFiles:
        return sandbox.guarded_files(self.task, UserFiles(env))

    def prepare(self, start: Start) -> None:
        self._setup = set_up(self.task, start)
        self._spending = Spending(self.task.model)
        self._stream = Stream(self.task, self._setup.model.provider, self._spending)
        self.home = self._setup.home

    def session_files(self) -> ClaudeSessionFiles:
        return ClaudeSessionFiles(self.home)

    def client_capabilities(self) -> Record:
        return {"session": {"notices": {}}}

    def session_options(self) -> Record:
        wishes = {"options": self._setup.options, "emitRawSDKMessages": WANTED}
        return {"_meta": {"claudeCode": wishes}}

    def configure(self, settings: SessionSettings) -> Requests:
        yield from settings.set_mode("default")
        model, level = self._setup.model.name, self.task.thinking
        if model == DEFAULT and settings.current("model") != DEFAULT:
            yield from settings.choose("model", DEFAULT)
        has_levels = bool(settings.values("thought_level"))
        # Claude Code lets a model that has levels think, even if it is told not to.
        if level is not None and has_levels == (level == "off"):
            raise CannotStartError(f"its model {model!r} has no thinking level {level!r}")
        if level is not None and has_levels:
            yield from settings.choose("thought_level", level)

    def name_model(self, settings: SessionSettings) -> str:
        return f"{self._setup.model.provider}/{self._setup.model.name}"

    def take_notification(self, method: str, params: Record, turn: Turn) -> bool:
        if method == "_claude/sdkMessage":
            self._stream.take(object_at(params, "message"), turn)
        elif method == "_nursery_agents/cost":
            self._spending.count_cost(params, turn)
        update = object_at(params, "update")
        if update.get("sessionUpdate") == "tool_call":
            return "name" not in update  # The adapter also shows a compaction as a call.
        return update.get("sessionUpdate") not in ("tool_call_update", "notice")

    @property
    def is_model_writing(self) -> bool:
        return self._stream.is_writing

    def is_call_of_supervisor(self, call: Record) -> bool:
        return field(call, "name", "") in tools.of_supervisor(self.task)

    def has_arguments(self, call: Record) -> bool:
        return False  # A call is reported with its permission request, or else at its end.

    def word_tool_result(self, output: str) -> str:
        return output

    def describe_call(self, call: Record) -> ToolUse:
        return tools.describe(field(call, "name", ""), object_at(call, "rawInput"))

    def read_output(self, call: Record) -> str:
        """Return the output as the model gets it. A call's `content` has Markdown around that."""
        raw = call.get("rawOutput")
        if isinstance(raw, list):
            return "".join(field(block, "text", "") for block in objects_in(call, "rawOutput"))
        return raw if isinstance(raw, str) else super().read_output(call)

    def end_turn(self, reply: Record | RemoteError, turn: Turn) -> Ending:
        ending = self._stream.ending
        self._stream = Stream(self.task, self._setup.model.provider, self._spending)
        if ending is not None:
            return ending
        return read_error(reply) if isinstance(reply, RemoteError) else read_stop_reason(reply)
