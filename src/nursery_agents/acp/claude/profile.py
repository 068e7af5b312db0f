"""The profile of Claude Code."""

from pathlib import Path

from ..._util.json_fields import Record, field, object_at
from ..profile import Package, Profile, ToolUse
from ..start import Start
from . import tools
from .home import make_home, user_folder
from .sessions import ClaudeSessionFiles


class ClaudeProfile(Profile):
    """How to treat Claude Code.

    Attributes:
        home: The child's own `CLAUDE_CONFIG_DIR`, which `prepare` makes.
    """

    package = Package("@agentclientprotocol/claude-agent-acp", "0.101.0", "claude-agent-acp")
    honours = (*Profile.honours, "approve")
    home: Path

    @property
    def reports_cost(self) -> bool:
        return True

    def prepare(self, start: Start) -> None:
        self.home = start.scratch / "claude"
        user = user_folder(start.env)
        make_home(self.home, user)
        if start.layout is not None and start.layout.is_whole:
            start.layout.show(str(user))
        start.forward(name for name in start.env if name.startswith(("ANTHROPIC_", "CLAUDE_")))
        start.set_variables(
            {
                "CLAUDE_CONFIG_DIR": str(self.home),
                "CLAUDE_CODE_MAX_RETRIES": start.env.get("CLAUDE_CODE_MAX_RETRIES", "3"),
                "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
                "ENABLE_TOOL_SEARCH": "false",
            }
        )

    def session_files(self) -> ClaudeSessionFiles:
        return ClaudeSessionFiles(self.home)

    def client_capabilities(self) -> Record:
        return {"session": {"notices": {}}}

    def session_options(self) -> Record:
        options = {
            "title": "Task",
            # With a snapshot, a resumed session would ignore the new task's system prompt.
            "extraArgs": {"system-prompt-snapshot": "off"},
            "allowDangerouslySkipPermissions": False,
            "promptSuggestions": False,
            "settingSources": ["user"],
            "settings": {"permissions": {"ask": ["*"]}},
        }
        return {"_meta": {"claudeCode": {"options": options}}}

    def is_call_of_supervisor(self, call: Record) -> bool:
        return field(call, "name", "").startswith(tools.SUPERVISOR_PREFIX)

    def has_arguments(self, call: Record) -> bool:
        return False  # Each call is reported with its permission request.

    def describe_call(self, call: Record) -> ToolUse:
        return tools.describe(field(call, "name", ""), object_at(call, "rawInput"))
