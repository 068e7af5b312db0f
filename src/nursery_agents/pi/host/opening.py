"""Builds the message that tells a shared host to open a session for one child."""

import json
import os
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

import attrs

from ..._secrets.model_key import variables_with_key
from ..._values.ancestry import Ancestry
from ..._values.context import Forked, Independent
from ..._values.nesting import variables_for_child
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, calls_back
from ..._values.worktree_env import Location, worktree_variables
from ...process.environment import require_folder
from ..agent_file import NamedAgent
from ..expected import Expected
from ..preflight import preflight
from ..sessions import open_session
from ..settings import Settings
from ..task_arguments import extension_config, task_flags
from . import needs

_UNREAD_FIELDS: Final = ("prompt", "key", "metadata", "_row")
_read_fields: Final = attrgetter(
    *(field.name for field in attrs.fields(Task) if field.name not in _UNREAD_FIELDS)
)


@attrs.frozen
class Opening:
    """All that is needed to open one child's session in a host.

    Attributes:
        message: The control message for the host.
        variables: The environment variables that the child's shell commands get, besides the
            child's id. None removes a variable.
        warnings: Diagnostics for the user.
        expected: What the session's state must show before it gets a prompt.
    """

    message: dict[str, Any]
    variables: dict[str, str | None]
    warnings: list[str]
    expected: Expected


def in_worktree_of(task: Task[object], env: Mapping[str, str]) -> Mapping[str, str]:
    """Return a host's variables, with the two that name the task's worktree if it has one."""
    location = Location.of(task.env)
    return env if location is None else {**env, **location.variables}


def opening_key(task: Task[object], ancestry: Ancestry) -> object:
    """Return a value that is equal for children that get the same `Opening` from one host."""
    # Equal names do not make two Python tools, or two agent files, the same.
    has_own_parts = task.allow_commands or task.agent or calls_back(task) or ancestry.depth > 0
    if has_own_parts or not isinstance(task.context, Independent):
        return object()
    return (_read_fields(task), id(task.output_type))  # Equal schemas may differ in their order.


def prepare_child(
    child_id: str,
    task: Task[object],
    agent: NamedAgent | None,
    ancestry: Ancestry,
    settings: Settings,
    scratch: str,
    *,
    shares_extensions: bool,
    max_line_bytes: int,
    saves_before_tools: bool,
) -> Opening:
    """Check the task, make its session file, and build its message. This may block.

    `scratch` is the host's temporary folder. The caller must hold the lock of a persistent session.
    """
    require_folder(settings.cwd)
    filled = agent.fill(task) if agent else task
    why = needs.of_model(settings, filled) or needs.of_project(settings)
    if why:
        raise CannotStartError(needs.refusal(why))
    variables = variables_for_child(settings.env, agent.name if agent else None, ancestry.agents)
    variables |= worktree_variables(task.env, settings.env)
    session = open_session(task.context, settings, Path(scratch, f"fork-{child_id}.jsonl"))
    temporary_files = [str(session.file)] if isinstance(task.context, Forked) else []
    try:
        checked = preflight(task, agent, settings, session, is_subagent=bool(ancestry.caller))
    except (CannotStartError, OSError):
        for file in temporary_files:  # The host removes only the files of a child that it opens.
            os.unlink(file)
        raise
    if "--extension" in checked.flags and not shares_extensions:
        raise CannotStartError(needs.refusal(f"extensions may load from {settings.project}/.pi"))
    user, project, *_ = [*settings.in_force.values(), {}]
    message = {
        "type": "open",
        # A process that was started in the folder would also see its real path.
        "cwd": str(settings.real_cwd),
        "project": str(settings.project),
        "trusted": settings.trusts(settings.project),
        # The host does not lock Pi's files, so it is sent the settings that were checked here.
        "settings": {"global": json.dumps(user), "project": json.dumps(project)},
        "args": [*settings.args, *task_flags(task, agent, settings, session), *checked.flags],
        "sessionFile": str(session.file) if session.file else None,
        "temporaryFiles": temporary_files,
        "basePrompt": filled.base_prompt,
        **extension_config(filled, max_line_bytes, saves_before_tools=saves_before_tools),
        "checks": checked.checks,
        "sharesExtensions": shares_extensions,
    }
    warning = needs.of_keys(settings)
    withheld = dict.fromkeys(variables_with_key(task, settings.env))
    return Opening(
        message, {**variables, **withheld}, [warning] if warning else [], checked.expected
    )
