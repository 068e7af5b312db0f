"""The task, which says what a child is to do, and the questions that the core asks about a task."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Final, Generic, Literal, TypeAlias

import attrs
from typing_extensions import TypeForm, TypeVar

from .._tools.answers import answer_format
from .._tools.questions import Approver, DialogHandler
from .._tools.tools import USUAL_TOOLS, checked_tools, declarations
from .._tools.user_functions import require_one_argument
from .._util.errors import require_size
from .._util.public import public_in
from . import task_checks
from .ancestry import ToolsAndModel
from .context import Context, Independent, Persistent
from .field_rules import rules, rules_by_name
from .harness import checked_harness, is_pi
from .images import Image, checked_images, name_of
from .mcp_servers import McpServers, checked_servers, servers_named_in
from .mcp_values import possible_secrets
from .model import Model, key_of
from .policies import Budget, Command, Retries, Worktree, checked_command
from .resolution import Resolution
from .row_origin import RowOrigin
from .sandbox import Confinement, Sandbox, SandboxChoice
from .skills import checked_skills
from .timeouts import Timeouts

AnswerT = TypeVar("AnswerT", covariant=True, default=str)

# This variable holds a child's id, so that a supervisor which the child starts knows its parent.
CHILD_VARIABLE: Final = "NURSERY_AGENTS_CHILD_ID"
_WORKTREE_FIELDS: Final = (
    "worktree_base",
    "worktree_setup",
    "worktree_copy",
    "worktree_require_changes",
    "worktree_allow_paths",
)


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Work(Generic[AnswerT]):
    """An agent's finished work, which a `verify` function is given to check.

    Attributes:
        child_id: The id of the child that did the work.
        cwd: The folder in which the agent worked. With a worktree, the folder is in that worktree.
        value: The agent's answer, which is typed if the task has an `output_type`.
    """

    child_id: str
    cwd: Path
    value: AnswerT


Verifier: TypeAlias = Callable[[Work[Any]], Awaitable[str | bool | None] | str | bool | None]


def _checked_verify(
    verify: str | Sequence[str | os.PathLike[str]] | Verifier | None,
) -> Command | Verifier | None:
    if not callable(verify):
        return checked_command(verify)
    require_one_argument("verify", verify)
    return verify


@public_in("nursery_agents")
@attrs.frozen
class Task(Generic[AnswerT]):
    """A prompt and the setting in which to run it.

    Attributes:
        prompt: What to do. A leading `/` runs no command unless `allow_commands` is set.
        cwd: The agent's working folder. Default: the current folder at the time of `spawn`.
        env: Variables to lay over this process's environment. A value of None unsets a variable.
        harness: The agent program: "pi", "claude", "codex", or a name in the runner's `harnesses`.
            A task with a field that its program cannot keep is a `spawn_error`. Default: that of
            the parent or of the child that is continued, and otherwise Pi.
        model: The agent program's name for a model, which for Pi is best `provider/id`, or a
            `Model`. Default: the user's default model.
        thinking: The thinking level: off, minimal, low, medium, high, xhigh or max.
        tools: The exact list of the agent's tools, so `[]` gives it none. An unknown name is a
            `spawn_error`, before any model call. A typed function in the list becomes a tool,
            and the attribute has the function's name. `["*", function]` adds a function to the
            tools that the agent would have with no list. Default: the agent's own selection.
        mcp: MCP servers for this task alone, by name, as in the `mcpServers` of other clients:
            `{"db": {"command": "db-mcp"}}`. Values stay text, and are never stored. A server's
            tools are added to `tools`, unless that list names some of them. A server that does not
            connect is a `spawn_error`, before any model call.
        skills: Skills for this task alone, each a folder with a `SKILL.md`, or a Markdown file.
            Paths start at `cwd`. The agent needs `read` to use a skill. A skill that the model
            would not be told about is a `spawn_error`.
        system_prompt: Text to append to the agent's system prompt.
        base_prompt: Text to replace the agent's own system prompt, or a `SYSTEM.md`.
        instruction_files: With False, leave out what instructions the agent finds in the user's and
            the project's files: `AGENTS.md`, `CLAUDE.md`, `SYSTEM.md`, `APPEND_SYSTEM.md` and
            skills other than `skills`.
        timeouts: This task's timeouts, which come before its agent file's and the supervisor's.
        key: The caller's name for the task. It comes back in `result.task`.
        metadata: The caller's JSON data. It comes back in `result.task`.
        allow_commands: Let a leading `/` run a command, skill or prompt template.
        context: `Independent()`, `Forked(session_file)`, `Persistent(session_id)` or
            `Continued(child_id)`.
        agent: The name of an agent file, which supplies what the task leaves open.
        on_shutdown: With "detach", a persistent child runs under a supervisor process of its
            own, and goes on when your supervisor's block ends. Only `cancel()` stops it.
        isolated: Give the child a Pi process to itself, and never a shared host.
        images: PNG, JPEG, GIF or WebP images, as bytes or as paths relative to `cwd`. In Base64
            they must fit the runner's `max_line_bytes`. An image that is cut short, or a model that
            cannot see images, is a `prompt_rejected`.
        output_type: The type of the answer, which the agent submits through a tool. It may be
            a Pydantic model, anything that cattrs structures, or a JSON Schema as a dict.
        verify: A check of the work, once the agent has settled. A line for `sh`, or a program and
            its arguments, passes by exiting with 0. A function gets a `Work`, and passes by
            returning None or True. What a failed check prints, returns or raises goes back to the
            agent.
        answer_tries, verify_tries: The agent's tries at a valid answer, and at passing `verify`.
        budget: The limit on what this child and its subagents spend.
        retries: How the child is tried again after a failure. Default: the supervisor's policy.
        worktree: Have the child work on a branch and in a folder of its own.
        sandbox: A `Sandbox` for the agent and its commands. Without one, a task with a worktree
            still cannot write to your checkout where bubblewrap works, unless this is False.
            Default: the supervisor's.
        approve: A function that gets a `ToolRequest` before each tool call of the agent and
            of its subagents. Only True allows the call. A str is the reason that the agent is told.
        on_dialog: A function that gets each `Dialog` of Pi's extensions. It returns the
            answer, or None to cancel the dialog. Default: every dialog is cancelled.
        delegate: Add the `subagent` tool, whose children live and end within this child.
        cpus, memory: The cores and bytes that `RayRunner` reserves for the child. Other runners
            ignore them. Default: the runner's values.
    """

    prompt: str = attrs.field(
        validator=task_checks.check_prompt,
        metadata=rules(
            stored=True, fingerprinted=True, inherited=False, needs=None, in_conversation=False
        ),
    )
    cwd: Path | None = attrs.field(
        default=None,
        converter=task_checks.as_path,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=True, needs=None),
    )
    # A resume compares the variables apart from the fingerprint, without their secrets.
    env: Mapping[str, str | None] = attrs.field(
        default=None,
        converter=task_checks.environment_overlay,
        repr=lambda env: repr(dict.fromkeys(env, ...)),
        hash=False,
        kw_only=True,
        metadata=rules(
            stored=("env_names", "env_unset"),
            fingerprinted=False,
            inherited=True,
            needs={"env": bool},
        ),
    )
    harness: str | None = attrs.field(
        default=None,
        converter=checked_harness,
        kw_only=True,
        metadata=rules(
            stored=True,
            fingerprinted=True,
            inherited=True,
            needs={"harness": lambda harness: not is_pi(harness)},
        ),
    )
    model: str | Model | None = attrs.field(
        default=None,
        validator=task_checks.check_model,
        kw_only=True,
        metadata=rules(
            stored=("model", "model_options"),
            fingerprinted=True,
            inherited=True,
            needs={"model": bool, "model_options": lambda model: isinstance(model, Model)},
        ),
    )
    thinking: str | None = attrs.field(
        default=None,
        validator=task_checks.check_thinking,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=True, needs="thinking"),
    )
    tools: tuple[str, ...] | None = attrs.field(
        default=None,
        converter=checked_tools,
        kw_only=True,
        metadata=rules(
            stored=True,
            fingerprinted=True,
            inherited=True,
            needs={"callbacks": declarations, "tools": lambda tools: tools is not None},
        ),
    )
    # A resume compares the servers apart from the fingerprint, without their secrets.
    mcp: McpServers = attrs.field(
        default=None,
        converter=checked_servers,
        repr=lambda servers: repr(dict.fromkeys(servers, ...)),
        hash=False,
        kw_only=True,
        metadata=rules(
            stored=("mcp_names",), fingerprinted=True, inherited=True, needs={"mcp": bool}
        ),
    )
    skills: tuple[str, ...] = attrs.field(
        default=(),
        converter=checked_skills,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=True, needs="skills"),
    )
    system_prompt: str | None = attrs.field(
        default=None,
        validator=task_checks.optional(str),
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=False, needs="system_prompt"),
    )
    base_prompt: str | None = attrs.field(
        default=None,
        validator=task_checks.check_name,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=False, needs="base_prompt"),
    )
    instruction_files: bool = attrs.field(
        default=True,
        validator=task_checks.check_switch,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=True, needs="instruction_files"),
    )
    timeouts: Timeouts | None = attrs.field(
        default=None,
        validator=task_checks.optional(Timeouts),
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=False, inherited=False, needs=None),
    )
    key: str | None = attrs.field(
        default=None,
        validator=task_checks.optional(str),
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=False, inherited=False, needs=None),
    )
    metadata: Mapping[str, Any] = attrs.field(
        default=None,
        converter=task_checks.as_plain_json,
        hash=False,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=False, inherited=False, needs=None),
    )
    allow_commands: bool = attrs.field(
        default=False,
        validator=task_checks.check_switch,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=False, needs=None),
    )
    context: Context = attrs.field(
        default=Independent(),
        validator=task_checks.check_context,
        kw_only=True,
        metadata=rules(
            stored=("forked_from", "continued_from"),
            fingerprinted=True,
            inherited=False,
            needs="context",
            in_conversation=False,
        ),
    )
    agent: str | None = attrs.field(
        default=None,
        validator=task_checks.check_name,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=False, needs="agent"),
    )
    on_shutdown: Literal["cancel", "detach"] = attrs.field(
        default="cancel",
        validator=task_checks.check_on_shutdown,
        kw_only=True,
        metadata=rules(
            stored=False, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    isolated: bool = attrs.field(
        default=False,
        validator=task_checks.check_switch,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=False, inherited=True, needs="isolated"),
    )
    images: tuple[Image, ...] = attrs.field(
        default=(),
        converter=checked_images,
        repr=lambda images: repr([*map(name_of, images)]),
        kw_only=True,
        metadata=rules(
            stored=True, fingerprinted=True, inherited=False, needs="images", in_conversation=False
        ),
    )
    output_type: type[AnswerT] | TypeForm[AnswerT] | Mapping[str, Any] | None = attrs.field(
        default=None,
        hash=False,
        kw_only=True,
        metadata=rules(
            stored=("output_schema",),
            fingerprinted=True,
            inherited=False,
            needs="output_type",
            in_conversation=False,
        ),
    )
    answer_tries: int = attrs.field(
        default=3,
        validator=task_checks.check_count,
        kw_only=True,
        metadata=rules(
            stored=True, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    verify: Command | Verifier | None = attrs.field(
        default=None,
        converter=_checked_verify,
        kw_only=True,
        metadata=rules(
            stored=True, fingerprinted=True, inherited=False, needs=None, in_conversation=False
        ),
    )
    verify_tries: int = attrs.field(
        default=3,
        validator=task_checks.check_count,
        kw_only=True,
        metadata=rules(
            stored=True, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    # A parent's budget covers its subagents, which therefore need no copy.
    budget: Budget | None = attrs.field(
        default=None,
        validator=task_checks.optional(Budget),
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=False, inherited=False, needs=None),
    )
    retries: Retries | None = attrs.field(
        default=None,
        validator=task_checks.optional(Retries),
        kw_only=True,
        metadata=rules(stored=False, fingerprinted=False, inherited=False, needs=None),
    )
    worktree: Worktree | None = attrs.field(
        default=None,
        validator=task_checks.optional(Worktree),
        kw_only=True,
        metadata=rules(
            stored=_WORKTREE_FIELDS,
            fingerprinted=True,
            inherited=False,
            needs=None,
            in_conversation=False,
        ),
    )
    sandbox: SandboxChoice = attrs.field(
        default=None,
        validator=task_checks.check_sandbox,
        kw_only=True,
        metadata=rules(
            stored=True,
            fingerprinted=False,
            inherited=True,
            needs={"sandbox": lambda sandbox: isinstance(sandbox, Sandbox)},
        ),
    )
    approve: Approver | None = attrs.field(
        default=None,
        validator=task_checks.check_callback,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=False, inherited=True, needs="callbacks"),
    )
    on_dialog: DialogHandler | None = attrs.field(
        default=None,
        validator=task_checks.check_callback,
        kw_only=True,
        metadata=rules(stored=False, fingerprinted=False, inherited=True, needs="callbacks"),
    )
    delegate: bool = attrs.field(
        default=False,
        validator=task_checks.check_switch,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=False, needs="delegate"),
    )
    cpus: float | None = attrs.field(
        default=None,
        kw_only=True,
        metadata=rules(stored=False, fingerprinted=False, inherited=False, needs=None),
    )
    memory: float | None = attrs.field(
        default=None,
        kw_only=True,
        metadata=rules(stored=False, fingerprinted=False, inherited=False, needs=None),
    )
    _defaults: ToolsAndModel = attrs.field(
        default=ToolsAndModel(),
        repr=False,
        eq=False,
        kw_only=True,
        metadata=rules(
            stored=False, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    # This names those of the fields `mcp` and `skills` that a subagent has from its parent.
    _from_parent: tuple[str, ...] = attrs.field(
        default=(),
        repr=False,
        eq=False,
        kw_only=True,
        metadata=rules(
            stored=False, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    # An attempt's task has its own limits here. Before that, a subagent's task has its parent's.
    _confinement: Confinement | None = attrs.field(
        default=None,
        repr=False,
        eq=False,
        kw_only=True,
        metadata=rules(
            stored=False, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    _row: RowOrigin | None = attrs.field(
        default=None,
        repr=False,
        eq=False,
        kw_only=True,
        metadata=rules(
            stored=False, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )
    _resolution: Resolution | None = attrs.field(
        default=None,
        repr=False,
        eq=False,
        kw_only=True,
        metadata=rules(
            stored=False, fingerprinted=False, inherited=False, needs=None, in_conversation=False
        ),
    )

    def __attrs_post_init__(self) -> None:
        if self.on_shutdown == "detach" and not isinstance(self.context, Persistent):
            raise ValueError("only a task with context=Persistent(session_id) can be detached")
        if self.worktree is not None and isinstance(self.context, Persistent):
            raise ValueError("a persistent session belongs to one folder, so it takes no worktree")
        require_size(self.cpus, self.memory)
        if self.output_type is not None:
            answer_format(self.output_type)

    @property
    def parent_defaults(self) -> ToolsAndModel:
        """The parent's tools and model, with which a runner completes a subagent's task."""
        return self._defaults


FIELD_RULES: Final = rules_by_name(Task)
_NEEDS: Final = [
    (name, need, asks_for_it)
    for name, each in FIELD_RULES.items()
    for need, asks_for_it in each.needs.items()
]


def unmet_need(task: Task[object], honoured: Collection[str]) -> tuple[str, str] | None:
    """Return a field of the task that needs more of a runner than `honoured`, with that need."""
    for name, need, asks_for_it in _NEEDS:
        if need not in honoured and asks_for_it(getattr(task, name)):
            return name, need
    return None


def as_task(task: Task[Any] | str) -> Task[Any]:
    if not isinstance(task, Task | str):
        raise TypeError(f"a task must be a Task or a str, not {type(task).__name__}")
    return Task(task) if isinstance(task, str) else task


def secret_sources(task: Task[object], retries: Retries | None) -> list[Mapping[str, str | None]]:
    """Return the task's `env`, and in that form its models' keys and its servers' values."""
    models = [task.model, task.parent_defaults.model, *(retries.fallback_models if retries else ())]
    keys = [{"api_key": key} for key in map(key_of, models) if key]
    return [task.env, *keys, *possible_secrets(task.mcp)]


def is_inherited(task: Task[object], field: Literal["mcp", "skills"]) -> bool:
    """Return whether a subagent has the value of this field from its parent."""
    return field in task._from_parent


def without_unused_servers(task: Task[AnswerT], tools: Collection[str] | None) -> Task[AnswerT]:
    """Drop each inherited MCP server of which a subagent with these tools has no tool.

    A server that stayed would add all its tools, even those that the parent lacks.
    """
    if tools is None or USUAL_TOOLS in tools or not is_inherited(task, "mcp"):
        return task
    return attrs.evolve(task, mcp=servers_named_in(tools, task.mcp))


def has_functions(task: Task[object]) -> bool:
    """Return whether the task's agent calls the user's Python code."""
    return bool(task.approve or task.on_dialog or declarations(task.tools))


def calls_back(task: Task[object]) -> bool:
    """Return whether the task's agent may ask anything of the supervisor."""
    return task.delegate or has_functions(task)


def has_verify(task: Task[object]) -> bool:
    """Return whether a command or function of the user's checks the task's work."""
    return task.verify is not None or task._resolution is not None


def is_verified(task: Task[object]) -> bool:
    """Return whether the task has a `verify`, or a worktree with a check of its own."""
    if has_verify(task):
        return True
    worktree = task.worktree
    return worktree is not None and (worktree.require_changes or worktree.allow_paths is not None)


def confinement_of(task: Task[object]) -> Confinement | None:
    """Return the limits on the processes of an attempt's task, if there are any."""
    return task._confinement


def row_of(task: Task[object]) -> RowOrigin | None:
    """Return the row of a task file from which the `batch` command made the task, if it did."""
    return task._row


def resolution_of(task: Task[object]) -> Resolution | None:
    """Return what a merge has added to the task, if a merge has sent the task back."""
    return task._resolution


def row_name_of(task: Task[object]) -> str | None:
    return None if task._row is None else task._row.name or task._row.path


def is_put_off(task: Task[object]) -> bool:
    """Return whether the task's row comes after those of a pilot, so that the task never starts."""
    return task._row is not None and task._row.is_put_off


def absolute_cwd(task: Task[object]) -> Path:
    return _as_shared_path(os.getcwd()) if task.cwd is None else task.cwd.absolute()


@lru_cache(maxsize=1)
def _as_shared_path(folder: str) -> Path:
    """Give all children in one folder the same `Path`, which is slow to make and to hash."""
    return Path(folder)


def session_file(task: Task[object]) -> Path | None:
    """Return the session file of a persistent task, and None for any other task."""
    return task.context.session_file if isinstance(task.context, Persistent) else None
