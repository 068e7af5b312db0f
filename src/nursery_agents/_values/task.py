"""What a child is asked to do."""

import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Generic, Literal, TypeAlias

import attrs
from typing_extensions import TypeForm, TypeVar

from .._tools.answers import answer_format
from .._tools.questions import Approver, DialogHandler, is_async_function
from .._tools.tools import checked_tools, declarations
from .._util.errors import (
    require_count,
    require_optional,
    require_size,
    require_switch,
    require_text,
)
from .._util.public import public_in
from .context import Context, Independent, Persistent
from .descent import Defaults
from .images import Image, checked_images, name_of
from .policies import Budget, Command, Retries, Worktree, checked_command
from .row_origin import RowOrigin
from .timeouts import Timeouts

AnswerT = TypeVar("AnswerT", covariant=True, default=str)

# A child has its own id in this, so a supervisor that it starts knows its parent.
CHILD_VARIABLE: Final = "NURSERY_AGENTS_CHILD_ID"
_LIST_OR_PATTERN: Final = frozenset(",;*? ")
THINKING_LEVELS: Final = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Work(Generic[AnswerT]):
    """What a `verify` function is given.

    Attributes:
        cwd: Where the agent worked, which is in its worktree if it has one.
        value: Its answer.
    """

    child_id: str
    cwd: Path
    value: AnswerT


Verifier: TypeAlias = Callable[[Work[Any]], Awaitable[str | bool | None]]


def _check(
    verify: str | Sequence[str | os.PathLike[str]] | Verifier | None,
) -> Command | Verifier | None:
    if not callable(verify):
        return checked_command(verify)
    if not is_async_function(verify):
        raise TypeError("verify must be a command or an async function, or a partial of one")
    return verify


def environment_overlay(env: Mapping[str, str | None] | None) -> Mapping[str, str | None]:
    """A checked copy of `env`. No error shows a value, which may be a secret."""
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise TypeError(f"env must be a mapping, not {type(env).__name__}")
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise ValueError("a name in env must be a non-empty str without '=' or NUL")
        if value is None and not _LIST_OR_PATTERN.isdisjoint(name):
            raise ValueError(f"{name!r} would unset nothing: give each variable's exact name")
        if value is not None and not isinstance(value, str):
            raise TypeError(f"env[{name!r}] must be a str, or None to unset it")
        if value is not None and "\0" in value:
            raise ValueError(f"env[{name!r}] contains NUL")
    return dict(env)


def _directory(cwd: str | os.PathLike[str] | None) -> Path | None:
    return None if cwd is None else Path(cwd)


def _false_if_none(switch: bool | None) -> bool:
    return False if switch is None else switch


def _plain_json(metadata: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
    try:
        return dict(json.loads(json.dumps(dict(metadata), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise type(error)(f"metadata must be JSON data: {error}") from None


@public_in("nursery_agents")
@attrs.frozen
class Task(Generic[AnswerT]):
    """A prompt and the setting in which to run it.

    Attributes:
        cwd: The agent's working folder. Default: the current one at `spawn`.
        env: Laid over this process's environment. None as a value unsets the name.
        model: Pi's name for a model, best as `provider/id`. Default: the user's own.
        thinking: off, minimal, low, medium, high, xhigh or max.
        tools: An exact allowlist; `[]` is no tools. Default: Pi's own selection. A typed async
            function in it becomes a tool, and the attribute has its name.
        system_prompt: Appended to Pi's system prompt.
        key: The caller's name for the task. It comes back in `result.task`.
        metadata: The caller's JSON data. It comes back in `result.task`.
        allow_commands: Let a leading `/` run a Pi command, skill or prompt template.
        context: `Independent()`, `Forked(session_file)` or `Persistent(session_id)`.
        agent: The name of an agent file, which gives what the task leaves open.
        on_shutdown: With "detach", a persistent child runs under a supervisor process of its
            own, and goes on when this one leaves. Only `cancel()` stops it.
        isolated: It must have a Pi process to itself, and no shared host.
        images: Files, relative to `cwd`, or their bytes: PNG, JPEG, GIF or WebP.
        output_type: The type of the answer, which the agent submits through a tool: anything that
            cattrs structures, or a JSON Schema as a dict.
        verify: Checks the work once the agent has settled. A line for `sh`, or a program and its
            arguments, passes by exiting with 0. An async function gets a `Work`, and passes by
            returning None or True. What it says or raises otherwise goes back to the agent.
        answer_tries, verify_tries: The agent's tries at a valid answer, and at `verify`.
        budget: For this task alone.
        retries: Default: the supervisor's.
        worktree: Work on a branch and in a folder of its own.
        approve: Gets a `ToolRequest` before each tool call, its subagents' too. Only True allows
            the call. A str is the reason that the agent is given.
        on_dialog: Gets each `Dialog` of Pi's extensions, and returns the answer or, to cancel it,
            None. Default: all are cancelled.
        delegate: Add the `subagent` tool, whose children live and end within this one.
        cpus, memory: The cores and bytes that `RayRunner` reserves for it. Default: the runner's.
    """

    prompt: str
    cwd: Path | None = attrs.field(default=None, converter=_directory, kw_only=True)
    env: Mapping[str, str | None] = attrs.field(
        default=None,
        converter=environment_overlay,
        repr=lambda env: repr(dict.fromkeys(env, ...)),
        hash=False,
        kw_only=True,
    )
    model: str | None = attrs.field(default=None, kw_only=True)
    thinking: str | None = attrs.field(default=None, kw_only=True)
    tools: tuple[str, ...] | None = attrs.field(default=None, converter=checked_tools, kw_only=True)
    system_prompt: str | None = attrs.field(default=None, kw_only=True)
    timeouts: Timeouts | None = attrs.field(default=None, kw_only=True)
    key: str | None = attrs.field(default=None, kw_only=True)
    metadata: Mapping[str, Any] = attrs.field(
        default=None, converter=_plain_json, hash=False, kw_only=True
    )
    allow_commands: bool = attrs.field(default=False, kw_only=True)
    context: Context = attrs.field(default=Independent(), kw_only=True)
    agent: str | None = attrs.field(default=None, kw_only=True)
    on_shutdown: Literal["cancel", "detach"] = attrs.field(default="cancel", kw_only=True)
    isolated: bool = attrs.field(default=False, kw_only=True)
    images: tuple[Image, ...] = attrs.field(
        default=(),
        converter=checked_images,
        repr=lambda images: repr([*map(name_of, images)]),
        kw_only=True,
    )
    output_type: type[AnswerT] | TypeForm[AnswerT] | Mapping[str, Any] | None = attrs.field(
        default=None, hash=False, kw_only=True
    )
    answer_tries: int = attrs.field(default=3, kw_only=True)
    verify: Command | Verifier | None = attrs.field(default=None, converter=_check, kw_only=True)
    verify_tries: int = attrs.field(default=3, kw_only=True)
    budget: Budget | None = attrs.field(default=None, kw_only=True)
    retries: Retries | None = attrs.field(default=None, kw_only=True)
    worktree: Worktree | None = attrs.field(default=None, kw_only=True)
    approve: Approver | None = attrs.field(default=None, kw_only=True)
    on_dialog: DialogHandler | None = attrs.field(default=None, kw_only=True)
    delegate: bool = attrs.field(default=False, converter=_false_if_none, kw_only=True)
    cpus: float | None = attrs.field(default=None, kw_only=True)
    memory: float | None = attrs.field(default=None, kw_only=True)
    _defaults: Defaults = attrs.field(default=Defaults(), repr=False, eq=False, kw_only=True)
    _row: RowOrigin | None = attrs.field(default=None, repr=False, eq=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_text("the prompt", self.prompt)
        for name in ("model", "agent"):
            if (text := getattr(self, name)) is not None:
                require_text(name, text)
        if not isinstance(self.context, Context):
            raise TypeError(
                "context must be Independent(), Forked(session_file) or Persistent(session_id), "
                f"not {self.context!r}"
            )
        if self.on_shutdown not in ("cancel", "detach"):
            raise ValueError(f"on_shutdown must be 'cancel' or 'detach', not {self.on_shutdown!r}")
        if self.on_shutdown == "detach" and not isinstance(self.context, Persistent):
            raise ValueError("only a task with context=Persistent(session_id) can be detached")
        for name, kind in _OPTIONAL_FIELDS.items():
            require_optional(name, getattr(self, name), kind)
        for name in ("allow_commands", "isolated", "delegate"):
            require_switch(name, getattr(self, name))
        for name in ("approve", "on_dialog"):
            if (callback := getattr(self, name)) is not None and not is_async_function(callback):
                raise TypeError(f"{name} must be an async function, or a partial of one")
        if self.worktree is not None and isinstance(self.context, Persistent):
            raise ValueError("a persistent session belongs to one folder, so it takes no worktree")
        require_count("answer_tries", self.answer_tries)
        require_count("verify_tries", self.verify_tries)
        require_size(self.cpus, self.memory)
        if self.output_type is not None:
            answer_format(self.output_type)
        if self.thinking is not None and self.thinking not in THINKING_LEVELS:
            # Pi would only warn, and run at another level.
            raise ValueError(
                f"thinking must be one of {', '.join(THINKING_LEVELS)}, not {self.thinking!r}"
            )


_OPTIONAL_FIELDS: Final = {
    "system_prompt": str,
    "key": str,
    "timeouts": Timeouts,
    "budget": Budget,
    "retries": Retries,
    "worktree": Worktree,
}


def as_task(task: Task[Any] | str) -> Task[Any]:
    if not isinstance(task, Task | str):
        raise TypeError(f"a task must be a Task or a str, not {type(task).__name__}")
    return Task(task) if isinstance(task, str) else task


def has_functions(task: Task[object]) -> bool:
    """Whether its agent calls the user's Python code."""
    return bool(task.approve or task.on_dialog or declarations(task.tools))


def calls_back(task: Task[object]) -> bool:
    return task.delegate or has_functions(task)


def is_verified(task: Task[object]) -> bool:
    """Whether the task has a `verify`, or a worktree with a check of its own."""
    if task.verify is not None:
        return True
    worktree = task.worktree
    return worktree is not None and (worktree.require_changes or worktree.allow_paths is not None)


def absolute_cwd(task: Task[object]) -> Path:
    return (task.cwd or Path()).absolute()


def session_file(task: Task[object]) -> Path | None:
    return task.context.session_file if isinstance(task.context, Persistent) else None
