"""What one attempt may do, as one value from which its commands and subagents take their own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, Self, TypeVar

import attrs

from .._tools.questions import Approver, DialogHandler
from .._tools.tools import python_tools
from .context import Independent, Persistent
from .descent import Defaults
from .reports import Resolved
from .task import Task
from .worktree_env import WORKTREE_VARIABLES, Location

_AnswerT = TypeVar("_AnswerT")
_RULE: Final = "rule"


def _folder(parent: "Permissions", task: Task[Any]) -> Path | None:
    has_folder_of_session = isinstance(task.context, Persistent) and task.context.by_path
    return task.cwd or (None if has_folder_of_session else parent.cwd)


def _environment(parent: "Permissions", task: Task[Any]) -> dict[str, str | None]:
    """A task that sets one variable must not get back a variable that its parent has unset."""
    inherited, location = dict(parent.env), Location.of(parent.env)
    if location and task.cwd and not task.cwd.absolute().is_relative_to(location.worktree):
        for name in WORKTREE_VARIABLES:
            del inherited[name]
    return {**inherited, **task.env}


def _dialogs(parent: "Permissions", task: Task[Any]) -> DialogHandler | None:
    """No function can follow a detached child, whose dialogs are then all cancelled."""
    return task.on_dialog or (None if task.on_shutdown == "detach" else parent.on_dialog)


@attrs.frozen(kw_only=True, repr=False)
class Permissions:
    """Each field is named as in `Task`, and a subagent inherits it unless its task has its own.

    A field may have a rule instead, which gives the subagent's value, or None for no such value.

    Trust in a project follows from `cwd` and, in a worktree, from the checkout that `env` names.
    A budget needs no field: `Spending` counts a child's subagents against that child's budget.

    Attributes:
        env: The task's overlay, with the variables of its worktree.
        runner_env: The runner's overlay, which lies beneath `env`. Subagents have the same runner.
        defaults: The tools and the model, as the task and its named agent have chosen them.
    """

    cwd: Path = attrs.field(metadata={_RULE: _folder})
    env: Mapping[str, str | None] = attrs.field(metadata={_RULE: _environment})
    runner_env: Mapping[str, str | None] = attrs.field(metadata={_RULE: None})
    defaults: Defaults = attrs.field(metadata={_RULE: lambda parent, _: parent.defaults})
    on_dialog: DialogHandler | None = attrs.field(metadata={_RULE: _dialogs})
    approve: Approver | None
    isolated: bool

    @classmethod
    def of(cls, task: Task[object], cwd: Path, resolved: Resolved | None = None) -> Self:
        """`task` is the attempt's, and `resolved` is what its runner has added."""
        resolved = resolved or Resolved()
        chosen = resolved._chosen or Defaults(
            tools=task.tools, model=task.model, thinking=task.thinking
        )
        worked_out: dict[str, Any] = {
            "cwd": cwd,
            "runner_env": resolved.env,
            "defaults": _without_functions(chosen, task),
        }
        names = attrs.fields_dict(cls).keys() - worked_out.keys()
        return cls(**worked_out, **{name: getattr(task, name) for name in names})

    @property
    def command_env(self) -> dict[str, str | None]:
        """The overlay for the set-up and the checks, which have a `TMPDIR` of their own."""
        beneath = {name: value for name, value in self.runner_env.items() if name != "TMPDIR"}
        return {**beneath, **self.env}

    def for_approver(self) -> Self:
        """For the subagents that `approve` starts, whose own calls it cannot be asked about."""
        return attrs.evolve(self, approve=None, defaults=attrs.evolve(self.defaults, tools=()))

    def restrict(self, task: Task[_AnswerT]) -> Task[_AnswerT]:
        """A subagent's task. Raises `ValueError` if the subagent cannot be held to these."""
        fields: dict[str, Any] = {}
        for field in attrs.fields(type(self)):
            if _RULE not in field.metadata:
                fields[field.name] = getattr(task, field.name) or getattr(self, field.name)
            elif (rule := field.metadata[_RULE]) is not None:
                fields[field.name] = rule(self, task)
        # A named agent or a session comes before the parent, and only the runner can read those.
        if task.agent is None:
            chosen = self.defaults.fields_for(task.tools, task.model, task.thinking)
            fields |= (
                chosen if isinstance(task.context, Independent) else {"tools": chosen["tools"]}
            )
        if task.on_shutdown == "detach" and Location.of(fields["env"]) is not None:
            raise ValueError(
                "a detached child would outlive the worktree of the child that starts it. "
                "Give it a cwd outside that worktree"
            )
        return attrs.evolve(task, **fields)


def _without_functions(chosen: Defaults, task: Task[object]) -> Defaults:
    """A Python tool that starts a subagent would start more without end if the subagent had it.

    An agent with only Python tools has no say in Pi's, so it hands down what its own parent did.
    """
    if not (functions := python_tools(task.tools)):
        return chosen
    if tools := tuple(name for name in chosen.tools or () if name not in functions):
        return attrs.evolve(chosen, tools=tools)
    above = task._defaults
    return attrs.evolve(chosen, tools=above.tools, excluded_tools=above.excluded_tools)
