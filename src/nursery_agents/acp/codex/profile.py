"""The profile of Codex."""

import json
from pathlib import Path

from ..._util.json_fields import Record, object_at
from ..profile import Package, Profile, Requests
from ..session_settings import Request, SessionSettings
from ..start import Start
from ..tool_server import SERVER_NAME
from .home import SETTINGS_FILE, user_home
from .sessions import CodexSessionFiles


class CodexProfile(Profile):
    """Codex, through the adapter of the protocol's makers.

    Attributes:
        home: The child's own `CODEX_HOME`, which `prepare` makes.
    """

    package = Package("@agentclientprotocol/codex-acp", "2.13.0", "codex-acp")
    home: Path

    def prepare(self, start: Start) -> None:
        self.home = start.scratch / "codex"
        self.home.mkdir()
        for name in (SETTINGS_FILE, "models.json"):
            file = user_home(start.env) / name
            (self.home / name).symlink_to(file)
            if start.layout is not None:
                start.layout.show(file)
        settings = json.dumps({"features": {"plugins": False}})
        start.set_variables({"CODEX_HOME": str(self.home), "CODEX_CONFIG": settings})

    def session_files(self) -> CodexSessionFiles:
        return CodexSessionFiles(self.home)

    def client_capabilities(self) -> Record:
        return {"session": {"notices": {}}}

    def configure(self, settings: SessionSettings) -> Requests:
        yield from settings.set_mode("agent-full-access")
        # The adapter asks a model for the title of a session that has none.
        yield Request("session/set_title", {"sessionId": settings.session_id, "title": "Task"})

    def is_call_of_supervisor(self, call: Record) -> bool:
        is_mcp = object_at(call, "_meta").get("is_mcp_tool_call") is True
        return is_mcp and object_at(call, "rawInput").get("server") == SERVER_NAME
