"""The settings with which one child's Codex runs. All of this may block.

Codex reads a file in its home when it starts. The adapter adds `CODEX_CONFIG` for the session,
which outranks a project's settings and never reaches a disk.
"""

from pathlib import Path
from typing import Final, NamedTuple

from ..._secrets.detection import find_secrets
from ..._tools.subagent_tool import offered_tools
from ..._tools.tools import MAX_OUTPUT_CHARS, named_own_tools
from ..._util.json_fields import Record, field, object_at
from ..._values.mcp_values import possible_secrets
from ..._values.task import Task
from ..._values.worktree_env import Location
from ..tool_server import SERVER_NAME
from . import tools
from .home import SETTINGS_FILE, merged, moved_hook_trust, read_toml
from .trust import trust_settings

_MACHINE_SETTINGS: Final = Path("/etc/codex", SETTINGS_FILE)
_MAY_HAVE_SECRETS: Final = ("mcp_servers", "shell_environment_policy")
# These are chosen for each child, or would have a child leave traces outside its home.
_NOT_TAKEN: Final = (
    *("model_provider", "model_providers", "openai_base_url", "projects", "agents"),
    *("sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions"),
    *("sqlite_home", "log_dir", "notify", "otel", "tui"),
)
_FEATURES_OFF: Final = (
    *("multi_agent", "multi_agent_v2"),  # The adapter leaves out the usage of Codex's subagents.
    *("goals", "memories"),  # These call the model outside a turn.
    *("shell_snapshot", "shell_snapshot_v2"),  # These write the environment to a file.
    "sleep_tool",  # The adapter hides its calls, which would look like a hung model.
    "plugins",  # Each new home would download the whole catalogue.
    *("unbounded_connection_retries", "skill_mcp_dependency_install"),
)
_ALWAYS: Final = {
    "approval_policy": "never",
    "approvals_reviewer": "user",
    "check_for_update_on_startup": False,
    "agents": {"enabled": False},
    "tools": {"experimental_request_user_input": {"enabled": False}},
    "features": dict.fromkeys(_FEATURES_OFF, False),
}
_SERVER_OFF: Final = {"enabled": False}
# The adapter passes on only a server's command, which takes the place of this one.
_OUR_SERVER: Final = {
    "command": "false",
    "required": True,
    "default_tools_approval_mode": "approve",
    "startup_timeout_sec": 120,
    "tool_timeout_sec": 10**8,
}
_END_COMMANDS: Final = (
    "Before you end your turn, wait for each command that is still running, or stop it. "
    "The task fails otherwise."
)


class Settings(NamedTuple):
    """A child's settings.

    Attributes:
        left_out: The names of the user's MCP servers that a sandbox does not get.
    """

    in_file: Record
    in_session: Record
    left_out: list[str]


def thinking_level(task: Task[object]) -> str | None:
    return "none" if task.thinking == "off" else task.thinking


def settings_for(
    task: Task[object], users: Record, user: Path, home: Path, *, is_sandboxed: bool
) -> Settings:
    """Make the settings for a task from the settings `users`, which are in the folder `user`."""
    assert task.cwd is not None
    location = Location.of(task.env)
    trust = trust_settings(task.cwd, location, user, users)
    in_file = {k: v for k, v in users.items() if k not in (*_NOT_TAKEN, *_MAY_HAVE_SECRETS)}
    in_session: Record = {name: users[name] for name in _MAY_HAVE_SECRETS if name in users}
    moves = {str(user.resolve()): str(home.resolve())}
    if location is not None:
        moves[location.checkout] = location.worktree
    in_file = merged(in_file, moved_hook_trust(users, moves))
    ours = merged(_ALWAYS, _for_task(task, home))
    names = named_own_tools(task.tools)
    if not tools.has_shell(names):
        # The adapter would take the approval policy from a trusted project, and patches would pass.
        trust = {"projects": {each: {"trust_level": "untrusted"} for each in trust["projects"]}}
    if names is not None:
        ours = merged(ours, tools.settings_for_list(names))
        in_session["mcp_servers"] = dict.fromkeys(_other_servers(trust), _SERVER_OFF)
    in_file |= trust
    if tools.has_shell(names):
        texts = [field(users, "developer_instructions", ""), _END_COMMANDS]
        in_file["developer_instructions"] = "\n\n".join(filter(None, texts))
    left_out: list[str] = []
    if is_sandboxed:
        in_session, left_out = _without_secrets(in_session)
    if offered_tools(task.tools, delegates=task.delegate) or task.output_type is not None:
        in_file["mcp_servers"] = {SERVER_NAME: _OUR_SERVER}
        # Otherwise the newer models reach the tools only by a search, and from a script.
        direct = {"direct_only_tool_namespaces": [f"mcp__{SERVER_NAME}"]}
        ours = merged(ours, {"features": {"code_mode": direct}})
        ours["tool_output_token_limit"] = MAX_OUTPUT_CHARS
    return Settings(merged(in_file, ours), merged(in_session, ours), left_out)


def _for_task(task: Task[object], home: Path) -> Record:
    settings: Record = {}
    if task.thinking is not None:
        settings["model_reasoning_effort"] = thinking_level(task)
    if not task.instruction_files:
        settings["project_doc_max_bytes"] = 0
    if task.base_prompt is not None:
        file = home / "base-prompt.md"
        file.write_text(task.base_prompt, encoding="utf-8")
        settings["model_instructions_file"] = str(file)
    return settings


def _other_servers(trust: Record) -> list[str]:
    """Return the names of the MCP servers of the machine and of a trusted project."""
    own, *above = trust["projects"].items()  # The adapter trusts the session's own folder.
    trusted = [own[0], *(name for name, each in above if each["trust_level"] == "trusted")]
    files = [_MACHINE_SETTINGS, *(Path(folder, ".codex", SETTINGS_FILE) for folder in trusted)]
    return [name for file in files for name in object_at(read_toml(file), "mcp_servers")]


def _without_secrets(settings: Record) -> tuple[Record, list[str]]:
    """Leave out the servers and the variables that have a secret, and name those servers."""
    servers = object_at(settings, "mcp_servers")
    left_out = [name for name in servers if _has_secret(object_at(servers, name))]
    policy = object_at(settings, "shell_environment_policy")
    variables = object_at(policy, "set").items()
    harmless = {name: value for name, value in variables if not any(find_secrets({name: value}))}
    kept = {name: server for name, server in servers.items() if name not in left_out}
    return {"mcp_servers": kept, "shell_environment_policy": {**policy, "set": harmless}}, left_out


def _has_secret(server: Record) -> bool:
    entry = {**server, "headers": object_at(server, "http_headers")}
    values = possible_secrets({"": entry})
    return "bearer_token" in server or any(any(find_secrets(each)) for each in values)
