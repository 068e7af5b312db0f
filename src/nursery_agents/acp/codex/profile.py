"""The profile of Codex."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from ..._tools.tools import named_own_tools
from ..._util.json_fields import Record, object_at
from ..._values.model import Model
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task
from ..connection import RemoteError
from ..profile import Package, Profile, Requests, ToolUse
from ..session_files import SessionFiles
from ..session_settings import Request, SessionSettings
from ..start import Start
from ..tool_server import SERVER_NAME
from ..turn import Ending, Turn
from . import tools
from .home import INSTRUCTION_FILES, fill_home, read_user_settings, user_home
from .provider import LOGIN_VARIABLE, Provider, choose_provider, explain_model_refusal
from .reader import TurnReader
from .sessions import CodexSessionFiles
from .settings import settings_for, thinking_level
from .variables import set_variables

_DEFAULTS: Final = ("model", "model_provider", "model_reasoning_effort")


class CodexProfile(Profile):
    """How to treat Codex.

    Attributes:
        home: The child's own `CODEX_HOME`, which `prepare` makes.
    """

    package = Package("@agentclientprotocol/codex-acp", "2.13.0", "codex-acp")
    honours = (*Profile.honours, "tools", "instruction_files", "model_options")
    key_variables = ("OPENAI_API_KEY", LOGIN_VARIABLE)
    sets_base_prompt = True
    home: Path
    _provider: Provider

    def __init__(self, task: Task[object]) -> None:
        super().__init__(task)
        self._prices = task.model.cost if isinstance(task.model, Model) else None
        self._reader: TurnReader | None = None
        self._remarks: list[str] = []

    def explain_refusal(self) -> str | None:
        return (
            super().explain_refusal()
            or tools.explain_list_refusal(named_own_tools(self.task.tools) or ())
            or explain_model_refusal(self.task.model)
        )

    @property
    def reports_cost(self) -> bool:
        return self._prices is not None

    def describe_defaults(self, env: Mapping[str, str]) -> dict[str, Any]:
        try:
            settings = read_user_settings(env)
        except (CannotStartError, OSError, TypeError):
            return {}  # The start will say what is wrong.
        unused = {"model_reasoning_effort"} if self.task.thinking is not None else set()
        if self.task.model is not None:
            unused.add("model")
        if isinstance(self.task.model, Model) and self.task.model.base_url is not None:
            unused.add("model_provider")
        return {name: settings[name] for name in _DEFAULTS if name in settings.keys() - unused}

    def variables_in_settings(self, env: Mapping[str, str]) -> list[Mapping[str, str]]:
        with suppress(TypeError):  # The start will say what is wrong.
            added = object_at(read_user_settings(env), "shell_environment_policy", "set")
            return [{name: str(value) for name, value in added.items()}]
        return []

    def guarded_files(self, env: Mapping[str, str]) -> GuardedFiles:
        return GuardedFiles(hidden=(str(user_home(env)),))

    def prepare(self, start: Start) -> None:
        try:
            self._prepare(start)
        except TypeError as error:
            raise CannotStartError(f"in its settings, {error}") from None

    def _prepare(self, start: Start) -> None:
        user, users = user_home(start.env), read_user_settings(start.env)
        is_sandboxed = start.layout is not None and start.layout.is_whole
        provider = self._provider = choose_provider(self.task.model, users, start.env, user)
        if provider.login_files and is_sandboxed:
            raise CannotStartError(
                "a sandbox cannot have a ChatGPT login, whose refresh token would be in sight. "
                f"Set {LOGIN_VARIABLE}"
            )
        self.home = start.scratch / "codex"
        self.home.mkdir(mode=0o700)
        settings = settings_for(self.task, users, user, self.home, is_sandboxed=is_sandboxed)
        self._remarks = [
            f"the MCP server {name!r} has a secret, so it is left out of the sandbox"
            for name in settings.left_out
        ]
        store = {"cli_auth_credentials_store": "file" if provider.login_files else "ephemeral"}
        instructions = INSTRUCTION_FILES if self.task.instruction_files else ()
        linked = [*provider.login_files, *(name for name in instructions if (user / name).exists())]
        fill_home(self.home, user, settings.in_file | store, linked, start.layout)
        start.forward(provider.needed)
        set_variables(start, self.home, settings.in_session | provider.settings, provider.secrets)

    def session_files(self) -> SessionFiles:
        return CodexSessionFiles(self.home)

    def client_capabilities(self) -> Record:
        return {"session": {"notices": {}}}  # Otherwise warnings are a part of the answer.

    def configure(self, settings: SessionSettings) -> Requests:
        yield from settings.set_mode(tools.approval_mode(named_own_tools(self.task.tools)))
        model = self._provider.settings.get("model")
        if model not in (None, settings.current("model")):
            yield from settings.choose("model", model)
        level = thinking_level(self.task)
        if level is not None and settings.values("thought_level"):  # Codex knows the model.
            yield from settings.choose("thought_level", level)
        # The adapter asks a model for the title of a session that has none.
        yield Request("session/set_title", {"sessionId": settings.session_id, "title": "Task"})

    def name_model(self, settings: SessionSettings) -> str:
        return f"{self._provider.name}/{settings.current('model')}"

    def quote_prompt(self, text: str) -> list[str]:
        # The adapter looks for a command in the first block, after any white space.
        return [" ", text] if text.lstrip().lstrip("\ufeff").startswith("/") else [text]

    def take_notification(self, method: str, params: Record, turn: Turn) -> bool:
        while self._remarks:
            turn.remark(self._remarks.pop(0))
        return method == "session/update" and self._reader_of(turn).take(
            object_at(params, "update")
        )

    @property
    def is_model_writing(self) -> bool:
        return False  # Codex runs a tool before it reports the usage, so nothing can wait for that.

    def is_call_of_supervisor(self, call: Record) -> bool:
        return tools.mcp_server_of(call) == SERVER_NAME

    def word_tool_result(self, output: str) -> str:
        return output

    def describe_call(self, call: Record) -> ToolUse:
        return tools.describe(call) or super().describe_call(call)

    def read_output(self, call: Record) -> str:
        output = None if self._reader is None else self._reader.output_of(call["toolCallId"])
        return super().read_output(call) if output is None else output

    def end_turn(self, reply: Record | RemoteError, turn: Turn) -> Ending:
        return self._reader_of(turn).end(reply)

    def _reader_of(self, turn: Turn) -> TurnReader:
        if self._reader is None or self._reader.turn is not turn:
            self._reader = TurnReader(turn, self._prices)
        return self._reader
