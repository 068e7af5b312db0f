"""Sending a result back to its agent, with the same conversation, checks and restrictions."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from .._child.handle import Child
from .._secrets.mcp_servers import describe_servers
from .._supervisor.core import SupervisorCore
from .._supervisor.tasks_of_results import TasksOfResults
from .._util.threads import in_thread
from .._values.context import Continued
from .._values.identity import Membership, digest
from .._values.mcp_servers import McpServers
from .._values.model import Model
from .._values.result import Result
from .._values.row_origin import RowOrigin
from .._values.sandbox import SandboxChoice, anchored_at
from .._values.sandbox_combining import sandbox_in, strictest
from .._values.task import Task
from .._values.task_record import TaskRecord, revive_task, revive_worktree
from ..store._membership import read_children_of_same_rows, read_successors_membership

_COMMIT: Final = re.compile(r"[0-9a-f]{40,64}")
# An agent cannot be held to the same rules without the whole of these fields.
_NEEDED_FIELDS: Final = (
    *("tools", "verify", "approve", "on_dialog"),
    *("system_prompt", "base_prompt", "output_schema", "worktree_setup", "model_options"),
)


class CannotSendBackError(Exception):
    """A result cannot go back to its agent under the same rules, as the message says."""


class SecondTask(NamedTuple):
    """A task that goes on with an earlier result, and what its child is to be stored under."""

    task: Task[Any]
    membership: Membership


@attrs.frozen
class Sender:
    """Starts children that go on with earlier results.

    Attributes:
        env: The values of the variables that the tasks had, which a record lacks.
        api_key: The key for a task whose record has lost the key of its `Model`.
        mcp: MCP servers for the tasks that had servers with these names.
        change_sandbox: Gives the sandbox that the user wants in place of the tasks' own.
    """

    core: SupervisorCore
    env: Mapping[str, str | None] = attrs.field(repr=False)
    api_key: str | None = attrs.field(default=None, repr=False)
    mcp: McpServers = attrs.field(factory=dict, repr=False)
    change_sandbox: Callable[[SandboxChoice], SandboxChoice] = lambda sandbox: sandbox

    def missing_variables(self, results: Iterable[Result[Any]]) -> list[str]:
        """Return the variables that the tasks had, and of whose values nothing is known now."""
        of_runner = self.core.options.runner.base_environment()
        missing: set[str] = set()
        for record in (result.task for result in results if self._recall(result) is None):
            needed = {*record.env_names, *(set(record.runner_env_names) - of_runner.keys())}
            missing |= needed - {*(record.env_unset or ()), *self.env}
        return sorted(missing)

    def environment_of(self, result: Result[Any]) -> dict[str, str | None]:
        """Return the overlay that a result's task had, provided that no variable is missing."""
        task = self._recall(result)
        return {
            **dict.fromkeys(result.task.env_unset or ()),
            **(task.env if task else {}),
            **self.env,
        }

    def sandbox_for(self, results: Iterable[Result[Any]]) -> SandboxChoice:
        """Return the sandbox for a process that runs the work of all these results."""
        return self.change_sandbox(strictest(map(self._sandbox_of, results)))

    def _sandbox_of(self, result: Result[Any]) -> SandboxChoice:
        """Return a result's own sandbox, or else the supervisor's, with all that either hides."""
        folder = Path(result.task.cwd)
        task = self._recall(result)  # After a resume, this may differ from the task that ran.
        asked = task and task.sandbox and anchored_at(task.sandbox, folder)
        own = sandbox_in(result.task)
        if asked:
            own = strictest([own, asked])
        default = self.core.options.sandbox
        if not default:
            return default if own is None else own
        default = anchored_at(default, folder)
        return attrs.evolve(own, hide=[*own.hide, *default.hide]) if own else default

    async def find_children_of_same_rows(self, ids: Collection[str]) -> dict[str, list[str]]:
        """Return all children of each child's row, as far as the supervisor's store knows them."""
        journal = self.core.journal
        read = partial(read_children_of_same_rows, child_ids=ids)
        return {} if journal is None else await journal.store._read(read)

    async def prepare(self, result: Result[Any], prompt: str, sent_back_by: str) -> SecondTask:
        """Return what goes on with `result`, in its row. Raises `CannotSendBackError`."""
        task = self._make_task(result, prompt)
        membership = Membership()
        if self.core.journal is not None:
            read = partial(
                read_successors_membership, child_id=result.id, sent_back_by=sent_back_by
            )
            membership = await self.core.journal.store._read(read)
        if membership.identity is not None:
            defaults = await in_thread(partial(self.core.options.runner.describe_defaults, task))
            arguments = defaults.get("arguments")
            if membership.identity.parts.get("arguments") != (arguments and digest(arguments)):
                raise CannotSendBackError(
                    "its Pi had other arguments, such as --approve or --no-extensions, than this "
                    "runner gives"
                )
            servers = digest(describe_servers(task.mcp)) if task.mcp else None
            if membership.identity.parts.get("mcp") != servers:
                raise CannotSendBackError("its MCP servers differed in more than their secrets")
        return SecondTask(task, membership)

    def spawn(self, second: SecondTask) -> Child[Any]:
        self.core.stopping.require_open()
        return self.core.children.handle_of(self.core.spawner.spawn(*second))

    def _make_task(self, result: Result[Any], prompt: str) -> Task[Any]:
        task = self._recall(result) or self._revive(result.task)
        worktree = task.worktree or revive_worktree(result.task)
        if worktree is not None and result.changes is not None:
            worktree = attrs.evolve(worktree, base=first_base_of(result))
        return attrs.evolve(
            task,
            prompt=prompt,
            context=Continued(result.id),
            cwd=result.task.cwd,
            env=self.environment_of(result),
            images=(),
            worktree=worktree,
            sandbox=self.sandbox_for([result]),
            row=RowOrigin(cell=lambda _: "", used_cells=(), name=result.task.row_name),
        )

    def _recall(self, result: Result[Any]) -> Task[Any] | None:
        return self.core.services.get(TasksOfResults).recall(result)

    def _revive(self, record: TaskRecord) -> Task[Any]:
        omitted = [name for name in record.omitted if name in _NEEDED_FIELDS]
        if omitted or record.approve:
            raise CannotSendBackError(
                f"its task had a function or a secret in {', '.join(omitted) or 'approve'}, which "
                "no record keeps. Only the supervisor that gave the result can send it back"
            )
        model: str | Model | None = record.model
        if "model" in record.omitted and self.api_key is None:
            raise CannotSendBackError("its Model had a key, which no record keeps")
        if record.model is not None and record.model_options is not None:
            key = self.api_key if "model" in record.omitted else None
            model = Model(record.model, api_key=key, **record.model_options)
        missing = [name for name in record.mcp_names if name not in self.mcp]
        if missing:
            raise CannotSendBackError(
                f"its task had the MCP server {', '.join(missing)}, which no record keeps. Only "
                "the supervisor that gave the result can send it back, or a command with --mcp"
            )
        servers = {name: self.mcp[name] for name in record.mcp_names}
        task = revive_task(record, None)
        return attrs.evolve(task, model=model, verify=record.verify, mcp=servers)


def first_base_of(result: Result[Any]) -> str:
    """Return the commit from which a row first started, even if a merge has sent it back since."""
    assert result.changes is not None
    base = result.task.worktree_base or ""
    return base if result.task.continued_from and _COMMIT.fullmatch(base) else result.changes.base
