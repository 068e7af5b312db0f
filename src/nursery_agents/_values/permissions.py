"""What one attempt may do, and how its commands and subagents inherit those restrictions."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Self, TypeVar

import attrs

from .._tools.questions import DialogHandler
from .._tools.tools import python_tools
from .ancestry import ToolsAndModel
from .context import Continued, Independent, Persistent
from .harness import PI, is_pi
from .reports import Resolved
from .sandbox import SandboxChoice
from .task import FIELD_RULES, Task, confinement_of, is_inherited, without_unused_servers
from .worktree_env import WORKTREE_VARIABLES, Location

_AnswerT = TypeVar("_AnswerT")


@attrs.frozen(kw_only=True, repr=False)
class Permissions:
    """The folder, environment, approval, tools and model of one attempt.

    A subagent inherits each field of `task` that is declared as inherited. Trust in a project
    follows from `cwd` and, in a worktree, from the checkout that the task's `env` names.

    Attributes:
        task: The attempt's task, whose `env` has the variables of its worktree.
        runner_env: The runner's overlay, which lies beneath the task's `env`.
        defaults: The tools and the model, as the task and its agent file have chosen them.
    """

    task: Task[object]
    cwd: Path
    runner_env: Mapping[str, str | None]
    defaults: ToolsAndModel

    @classmethod
    def of(cls, task: Task[object], cwd: Path, resolved: Resolved | None = None) -> Self:
        """Combine an attempt's task with what its runner has `resolved`."""
        resolved = resolved or Resolved()
        chosen = resolved.chosen or ToolsAndModel(
            tools=task.tools, model=task.model, thinking=task.thinking
        )
        defaults = _without_functions(chosen, task)
        return cls(task=task, cwd=cwd, runner_env=resolved.env, defaults=defaults)

    @property
    def command_env(self) -> dict[str, str | None]:
        """The overlay for the set-up and the checks, which have a `TMPDIR` of their own."""
        beneath = {name: value for name, value in self.runner_env.items() if name != "TMPDIR"}
        return {**beneath, **self.task.env}

    def for_approver(self) -> Self:
        """Return the permissions of the subagents that `approve` starts.

        `approve` cannot be asked about the calls of those subagents, so they inherit no tools.
        """
        task = attrs.evolve(self.task, approve=None)
        return attrs.evolve(self, task=task, defaults=attrs.evolve(self.defaults, tools=()))

    def restrict(self, task: Task[_AnswerT]) -> Task[_AnswerT]:
        """Return a subagent's task with all that it inherits.

        Raises:
            ValueError: The subagent cannot be held to these permissions.
        """
        if task.harness is not None and task.harness != (self.task.harness or PI):
            return self._for_harness(task.harness).restrict(task)
        from_parent = tuple(
            name
            for name in ("mcp", "skills")
            if getattr(self.task, name) and (is_inherited(task, name) or not getattr(task, name))
        )
        fields: dict[str, Any] = {
            "defaults": self.defaults,
            "from_parent": from_parent,
            "confinement": confinement_of(self.task),
        }
        for field in _INHERITED:
            own = getattr(task, field.name)
            if field.name in _OWN_WAYS_TO_INHERIT:
                fields[field.name] = _OWN_WAYS_TO_INHERIT[field.name](self, task)
            elif own == field.default:
                fields[field.name] = getattr(self.task, field.name)
        if task.on_shutdown == "detach" and Location.of(fields["env"]) is not None:
            raise ValueError(
                "a detached child would outlive the worktree of the child that starts it. "
                "Give it a cwd outside that worktree"
            )
        return without_unused_servers(attrs.evolve(task, **fields), fields["tools"])

    def _for_harness(self, harness: str) -> Self:
        """Drop what means nothing to another agent program. Every restriction stays."""
        task = attrs.evolve(self.task, harness=harness, mcp=None, skills=())
        defaults = attrs.evolve(self.defaults, model=None, thinking=None)
        return attrs.evolve(self, task=task, defaults=defaults)


def _inherit_cwd(parent: Permissions, task: Task[Any]) -> Path | None:
    has_folder_of_session = isinstance(task.context, Persistent) and task.context.by_path
    return task.cwd or (None if has_folder_of_session else parent.cwd)


def _inherit_harness(parent: Permissions, task: Task[Any]) -> str | None:
    """Pass the harness on, except to a task that takes the harness of the child it continues."""
    return task.harness or (None if isinstance(task.context, Continued) else parent.task.harness)


def _inherit_env(parent: Permissions, task: Task[Any]) -> dict[str, str | None]:
    """Merge the overlays, so that a task with its own `env` regains no variable that was unset."""
    inherited = dict(parent.task.env)
    location = Location.of(inherited)
    if location and task.cwd and not task.cwd.absolute().is_relative_to(location.worktree):
        for name in WORKTREE_VARIABLES:
            del inherited[name]
    return {**inherited, **task.env}


def _inherit_skills(parent: Permissions, task: Task[Any]) -> Sequence[str | Path]:
    """Pass on the parent's skills by their full paths, since the subagent may work elsewhere."""
    folder = parent.cwd
    location = Location.of(parent.task.env)
    if location and folder.is_relative_to(location.worktree):
        folder = location.checkout / folder.relative_to(location.worktree)
    return task.skills or [folder / skill for skill in parent.task.skills]


def _inherit_sandbox(parent: Permissions, task: Task[Any]) -> SandboxChoice:
    confinement = confinement_of(parent.task)
    if confinement is not None:
        return confinement.narrow(task.sandbox)
    return parent.task.sandbox if task.sandbox is None else task.sandbox


def _inherit_on_dialog(parent: Permissions, task: Task[Any]) -> DialogHandler | None:
    """Pass the handler on, except to a detached child, whose dialogs are then all cancelled.

    A detached child runs in another process, where no function of this process can be called.
    """
    return task.on_dialog or (None if task.on_shutdown == "detach" else parent.task.on_dialog)


def _inherit_choice(name: str) -> Callable[[Permissions, Task[Any]], object]:
    """Return the rule for `tools`, `model` or `thinking`.

    On Pi, an agent file and the model of a session come before the parent's choice. Only the runner
    can read those files, so the runner completes such a task from `Task.parent_defaults`.
    """

    def inherit(parent: Permissions, task: Task[Any]) -> object:
        session_may_choose = name != "tools" and not isinstance(task.context, Independent)
        if is_pi(parent.task.harness) and (task.agent is not None or session_may_choose):
            return getattr(task, name)
        return parent.defaults.fields_for(task.tools, task.model, task.thinking)[name]

    return inherit


_INHERITED: Final = [field for field in attrs.fields(Task) if FIELD_RULES[field.name].inherited]
# For any other inherited field, a subagent's task takes the parent's value in place of the default.
_OWN_WAYS_TO_INHERIT: Final[dict[str, Callable[[Permissions, Task[Any]], object]]] = {
    "cwd": _inherit_cwd,
    "env": _inherit_env,
    "harness": _inherit_harness,
    "mcp": lambda parent, task: task.mcp or parent.task.mcp,
    "skills": _inherit_skills,
    "sandbox": _inherit_sandbox,
    "on_dialog": _inherit_on_dialog,
    **{name: _inherit_choice(name) for name in ("tools", "model", "thinking")},
}


def _without_functions(chosen: ToolsAndModel, task: Task[object]) -> ToolsAndModel:
    """Leave the task's Python tools out of what its subagents inherit.

    A Python tool that starts a subagent would otherwise start subagents without end. An agent with
    only Python tools has chosen none of Pi's tools, so it hands down its own parent's choice.
    """
    functions = python_tools(task.tools)
    if not functions:
        return chosen
    tools = tuple(name for name in chosen.tools or () if name not in functions)
    if tools:
        return attrs.evolve(chosen, tools=tools)
    above = task.parent_defaults
    return attrs.evolve(chosen, tools=above.tools, excluded_tools=above.excluded_tools)
