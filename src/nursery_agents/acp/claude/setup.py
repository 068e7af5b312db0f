"""The variables and the options with which one child's Claude Code runs. This may block."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

from ..._tools.tools import named_own_tools
from ..._util.json_fields import Record
from ..._values.task import Task
from ..project import users_folder_for
from ..start import Start
from . import tools
from .home import Home
from .model import KEY_VARIABLE, ModelChoice, stored_key
from .refusals import refuse_hooks_that_approve, refuse_list_of_models
from .sandbox import let_in
from .user_files import UserFiles

_PRELOAD: Final = Path(__file__).with_name("preload.mjs")
_LONGEST_TIMER: Final = str(2**31 - 1)
# The user's own value for one of these is kept.
_DEFAULTS: Final = {
    "CLAUDE_CODE_MAX_RETRIES": "3",
    "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000",
}
_FIXED: Final = {
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # No work may outlast the turn.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",  # Such a call would show no progress.
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    "CLAUDE_CODE_RETRY_WATCHDOG": "0",  # Long waits are the supervisor's.
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
    "MCP_TOOL_TIMEOUT": _LONGEST_TIMER,
    "ENABLE_TOOL_SEARCH": "false",
    "DISABLE_AUTOUPDATER": "1",
}
# A rule that asks beats every rule that allows, and only the request shows that a call starts.
# With a rule for `Read`, Claude Code changes no file that the model has not read.
_ASKED_ANYWAY: Final = ("Bash", "Agent", "Skill", "WebFetch", "WebSearch", "mcp__*")


class Setup(NamedTuple):
    """A process that has been set up.

    Attributes:
        options: The options of the Claude Agent SDK for the session.
    """

    home: Path
    model: ModelChoice
    options: Record


def set_up(task: Task[object], start: Start) -> Setup:
    """Make the child's home, and set its variables. Raises `CannotStartError` or `OSError`."""
    assert task.cwd is not None
    user = UserFiles(start.env)
    model = ModelChoice(task, user)
    project = users_folder_for(task)
    is_trusted = user.trusts(project)
    if task.approve is not None:
        refuse_hooks_that_approve([user.folder, *([task.cwd / ".claude"] if is_trusted else [])])
    if not is_trusted:
        refuse_list_of_models(task.cwd)
    home = Home(start, user)
    if start.layout is not None and start.layout.is_whole:
        let_in(start, user, home.folder, model.provider)
    elif named_own_tools(task.tools) is None:
        home.add_users_servers(project)
    fixed = {**_FIXED, **model.variables}
    if not task.instruction_files:
        fixed["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
    start.set_variables({name: start.env.get(name, value) for name, value in _DEFAULTS.items()})
    key = stored_key(user)
    if model.key is not None:
        home.add_secret(KEY_VARIABLE, model.key)
    elif key is not None:
        home.add_secret("ANTHROPIC_API_KEY", key)
    fixed |= home.finish()
    start.set_variables({name: value or None for name, value in fixed.items()})
    start.set_variables({"NODE_OPTIONS": _with_preload(start.env)})
    options = _options(task, fixed)
    options["settingSources"] = ["user", "project", "local"] if is_trusted else ["user"]
    if task.instruction_files and not is_trusted:
        options["additionalDirectories"] = home.folders_with_instructions(task.cwd.resolve())
    if model.key is not None:
        options["settings"]["apiKeyHelper"] = f'printf %s "${KEY_VARIABLE}"'
    return Setup(home.folder, model, options)


def _options(task: Task[object], variables: Mapping[str, str]) -> Record:
    has_list = named_own_tools(task.tools) is not None
    is_limited = has_list or task.approve is not None
    options: Record = {
        "title": "Task",  # A session with no title has a model write one.
        # With a snapshot, a resumed session would ignore the new task's system prompt.
        "extraArgs": {"system-prompt-snapshot": "off"},
        "promptSuggestions": False,
        "allowDangerouslySkipPermissions": False,
        "forwardSubagentText": True,
        "tools": tools.built_in(task.tools),
        "strictMcpConfig": has_list,
        # Otherwise an `@path` in a prompt has the file read with no tool.
        "verbatimPrompts": is_limited and not task.allow_commands,
        "settings": {
            "env": {**variables},
            "permissions": {"ask": ["*"] if task.approve else _ASKED_ANYWAY},
            "sandbox": {"autoAllowBashIfSandboxed": False},
        },
    }
    if is_limited:
        options["settings"]["disableSkillShellExecution"] = True
    if not task.instruction_files:
        options["skills"] = []
    if task.thinking == "off":
        options["thinking"] = {"type": "disabled"}
    if task.budget is not None and task.budget.cost and isinstance(task.model, str | None):
        options["maxBudgetUsd"] = task.budget.cost
    return options


def _with_preload(env: Mapping[str, str]) -> str:
    return f"{env.get('NODE_OPTIONS', '')} --import={_PRELOAD.as_uri()}"
