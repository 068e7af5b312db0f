"""The form in which a task is stored, and the conversions to and from that form."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import attrs

from .._tools.answers import answer_format
from .._tools.tools import python_tools
from .._tools.user_functions import name_of_function
from .._util.public import public_in
from .context import Context, Continued, Forked, Independent, Persistent
from .images import name_of
from .model import Model, key_of, options_of
from .policies import Budget, Command, Worktree, argv_of
from .sandbox import Sandbox, SandboxChoice
from .task import FIELD_RULES, Task, Verifier, row_name_of
from .task_checks import THINKING_LEVELS
from .timeouts import Limits, Timeouts

_STORED_BY_OWN_NAME: Final = [name for name, each in FIELD_RULES.items() if each.stored == (name,)]


def _add_stored_fields(
    record_class: type, fields: "list[attrs.Attribute[Any]]"
) -> "list[attrs.Attribute[Any]]":
    """Add each stored field of `Task` that the class does not spell out, with its default."""
    present = {field.name for field in fields}
    of_task = attrs.fields_dict(Task)
    missing = [of_task[name] for name in _STORED_BY_OWN_NAME if name not in present]
    return [*fields, *missing]


def sandbox_from_json(value: SandboxChoice | Mapping[str, Any]) -> SandboxChoice:
    """Build a sandbox from its JSON. cattrs has no rule for this union, and leaves it to attrs."""
    if not isinstance(value, Mapping):
        return value
    return Sandbox(**{name: value[name] for name in attrs.fields_dict(Sandbox) if name in value})


@public_in("nursery_agents")
@attrs.frozen(kw_only=True, field_transformer=_add_stored_fields)
class TaskRecord:
    """A task as plain data that is safe to store, because it has no environment values.

    The fields that are not listed here are as the task had them, without what its agent file added.

    Attributes:
        cwd: The absolute path of the task's folder.
        env_names: The names in the task's `env`, without their values.
        runner_env_names: The names in the runner's `env`.
        env_unset: The names that were hidden from the agent. None if the record does not tell.
        omitted: The fields of which the record lacks a part, which is a function or a secret.
        row_name: The file that a row of `batch` is about, which names a row that has no key.
        model: The model's name.
        model_options: If the task had a `Model`, its other fields that were set, without the key.
        tools: The names of the tools, with those of Python functions.
        mcp_names: The names of the task's MCP servers, of which nothing else is kept.
        timeouts: The seconds that were in force, with None for no limit.
        agent_file: The path of the file that `agent` named.
        forked_from: The path of the session that was forked.
        continued_from: The id of the child whose conversation was continued.
        images: The path of each image, or the digest of its bytes.
        output_schema: The JSON Schema of `output_type`.
        verify: The command's arguments, or the function's name.
        approve: The function's name.
        worktree_base, worktree_copy, worktree_require_changes, worktree_allow_paths: The fields of
            the task's `Worktree`. `worktree_base` is None if the task had no worktree.
        worktree_setup: The arguments of the set-up command.
    """

    prompt: str
    cwd: str
    env_names: tuple[str, ...]
    model: str | None
    thinking: str | None
    tools: tuple[str, ...] | None
    system_prompt: str | None
    timeouts: dict[str, float | None]
    key: str | None
    metadata: dict[str, Any]
    allow_commands: bool
    agent: str | None = None
    agent_file: str | None = None
    forked_from: str | None = None
    continued_from: str | None = None
    isolated: bool = False
    images: tuple[str, ...] = ()
    output_schema: dict[str, Any] | None = None
    verify: tuple[str, ...] | None = None
    budget: Budget | None = None
    worktree_base: str | None = None
    worktree_setup: tuple[str, ...] | None = None
    approve: str | None = None
    delegate: bool = False
    worktree_copy: tuple[str, ...] = ()
    worktree_require_changes: bool = False
    worktree_allow_paths: tuple[str, ...] | None = None
    model_options: dict[str, Any] | None = None
    answer_tries: int = 3
    verify_tries: int = 3
    runner_env_names: tuple[str, ...] = ()
    env_unset: tuple[str, ...] | None = None
    omitted: tuple[str, ...] = ()
    row_name: str | None = None
    mcp_names: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    base_prompt: str | None = None
    instruction_files: bool = True
    harness: str | None = None
    sandbox: SandboxChoice = attrs.field(default=None, converter=sandbox_from_json)


def label_of(key: str | None, row_name: str | None, child_id: str) -> str:
    """Return the name by which people know a row, and which the commands take for the row."""
    return key or row_name or child_id


def revive_task(record: TaskRecord, session: str | None) -> Task:
    """Return the task as far as its record tells, with no secret, server, image, check or Model."""
    context: Context = Independent()
    if session is not None:
        context = Persistent(session)
    elif record.forked_from is not None:
        context = Forked(record.forked_from)
    elif record.continued_from is not None:
        context = Continued(record.continued_from)
    fields = {name: getattr(record, name) for name in _STORED_BY_OWN_NAME}
    seconds = {name: math.inf if s is None else s for name, s in record.timeouts.items()}
    fields |= {"timeouts": Timeouts(**seconds), "images": (), "verify": None, "approve": None}
    if record.thinking not in THINKING_LEVELS:  # A later version may have more levels.
        fields["thinking"] = None
    return Task(**fields, model=record.model, context=context, output_type=_revive_schema(record))


def _revive_schema(record: TaskRecord) -> Mapping[str, Any] | None:
    from .._tools.validation.schemas import refuse_example  # This is slow to import.

    try:
        refuse_example(record.output_schema or {})
    except ValueError:  # A store of schema 1 may have such a dict, which every answer fits.
        return {}
    return record.output_schema


def revive_worktree(record: TaskRecord) -> Worktree | None:
    if record.worktree_base is None:
        return None
    return Worktree(
        record.worktree_base,
        setup=record.worktree_setup,
        copy=record.worktree_copy,
        require_changes=record.worktree_require_changes,
        allow_paths=record.worktree_allow_paths,
    )


def record_task(
    task: Task[object],
    cwd: Path,
    limits: Limits,
    agent_file: Path | None,
    runner_env: Mapping[str, str | None],
) -> TaskRecord:
    """Return the record of a task that runs in `cwd` under `limits`."""
    env = {**runner_env, **task.env}
    in_force = {
        "start": limits.start,
        "idle": limits.idle,
        "run": limits.run,
        "tool": limits.tool or limits.idle,
    }
    fields: dict[str, Any] = {name: getattr(task, name) for name in _STORED_BY_OWN_NAME}
    # The task has these values in another form, or does not have them.
    fields |= {
        "cwd": str(cwd),
        "env_names": tuple(task.env),
        "runner_env_names": tuple(runner_env),
        "env_unset": tuple(name for name, value in env.items() if value is None),
        "omitted": _omitted_fields(task),
        "row_name": row_name_of(task),
        "model": task.model,
        "tools": None if task.tools is None else tuple(map(str, task.tools)),
        "mcp_names": tuple(sorted(task.mcp)),
        "timeouts": {name: None if math.isinf(s) else s for name, s in in_force.items()},
        "metadata": dict(task.metadata),
        "agent_file": None if agent_file is None else str(agent_file),
        "images": tuple(map(name_of, task.images)),
        "verify": _command_or_name(task.verify),
        "approve": None if task.approve is None else name_of_function(task.approve),
    }
    if isinstance(task.model, Model):
        fields |= {"model": task.model.name, "model_options": options_of(task.model)}
    if isinstance(task.context, Forked):
        fields["forked_from"] = str(task.context.session_file)
    elif isinstance(task.context, Continued):
        fields["continued_from"] = task.context.child_id
    if task.output_type is not None:
        fields["output_schema"] = answer_format(task.output_type).schema
    if task.worktree is not None:
        fields |= {
            "worktree_base": task.worktree.base,
            "worktree_setup": _command_or_name(task.worktree.setup),
            "worktree_copy": task.worktree.copy,
            "worktree_require_changes": task.worktree.require_changes,
            "worktree_allow_paths": task.worktree.allow_paths,
        }
    return TaskRecord(**fields)


def _omitted_fields(task: Task[object]) -> tuple[str, ...]:
    kind = task.output_type
    is_omitted = {
        "output_schema": kind is not None and answer_format(kind).uses_pydantic,
        "model": key_of(task.model),
        "tools": python_tools(task.tools),
        "mcp": task.mcp,
        "verify": callable(task.verify),
        "approve": task.approve,
        "on_dialog": task.on_dialog,
    }
    return tuple(name for name, value in is_omitted.items() if value)


def _command_or_name(check: Command | Verifier | None) -> tuple[str, ...] | None:
    if callable(check):
        return (name_of_function(check),)
    return None if check is None else argv_of(check)
