"""What all of a supervisor's children use, and what each attempt is given of that."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Final

import attrs

from .._child.cause import Cause
from .._child.record import ChildRecord
from .._child.reports import ReportTaker
from .._delegation.callbacks import Callbacks, open_callbacks
from .._delegation.subagent_group import CurrentCall
from .._delegation.subagents import Spawn
from .._delegation.user_code import AsyncCaller
from .._limits.admission import AdmissionTicket
from .._persistence import earlier_work
from .._persistence.journal import Journal
from .._persistence.sessions import KeptSessions
from .._util.alarms import Alarms
from .._util.services import Services
from .._util.threads import in_thread
from .._values.lifecycle import StopReason
from .._values.reports import Report
from .._values.task import Task, calls_back, has_verify
from .._values.worktree_env import Location
from .._workspace.commands import AttemptCommands, open_commands
from .._workspace.worktrees import Folder, open_folder
from ..runners import ChildRunner, Launch
from ..store._files import files_to_hide

_NOTHING_TO_OPEN: Final = nullcontext()


@attrs.frozen
class Shared:
    """The supervisor as the scope tree sees it."""

    runner: ChildRunner
    services: Services
    alarms: Alarms
    journal: Journal | None
    sessions: KeptSessions
    current_call: CurrentCall
    spawn: Spawn
    call_async: AsyncCaller

    async def take_over(self, child: ChildRecord) -> None:
        """Give a child the earlier work that it goes on from, whose harness may be new to it."""
        harness = child.task.harness
        await earlier_work.take_over(child, self.sessions)
        if child.task.harness == harness:
            return
        if self.journal is not None:  # After a kill, nothing else would have the harness.
            self.journal.record_task(child)
        refusal = self.runner.explain_refusal(child.task)
        if refusal is not None:
            child.stop(Cause(StopReason.SPAWN_ERROR, refusal))

    async def files_to_hide_from(self, child: ChildRecord) -> tuple[Path, ...]:
        """Return the supervisor's own files, if the child has a sandbox that hides them."""
        if not child.task.sandbox or self.journal is None:
            return ()
        try:
            return await in_thread(partial(files_to_hide, self.journal.store.path))
        except OSError as error:  # No thread could be started.
            child.attempt.decide(
                Cause(StopReason.SPAWN_ERROR, f"could not make its sandbox: {error}")
            )
            return ()

    def folder(
        self, child: ChildRecord, private: tuple[Path, ...]
    ) -> AbstractAsyncContextManager[Folder]:
        task = child.task_for_attempt()
        earlier = child.retries.ended
        on_top_of = child.continuation.on_top_of
        return open_folder(
            task, child.id, earlier, self.services, child.attempt, on_top_of, private
        )

    def commands(
        self, child: ChildRecord, folder: Folder
    ) -> AbstractAsyncContextManager[AttemptCommands | None]:
        task = folder.task
        if task.worktree is None and not task.sandbox and not has_verify(task):
            return _NOTHING_TO_OPEN
        return open_commands(self.services, task, folder.lock, ReportTaker(child).take)

    def callbacks(
        self, child: ChildRecord, task: Task[object], ticket: AdmissionTicket
    ) -> AbstractAsyncContextManager[Callbacks | None]:
        if not calls_back(task) and not callable(task.verify):
            return _NOTHING_TO_OPEN
        return open_callbacks(
            child, task, ticket, self.services, self.spawn, self.current_call, self.call_async
        )

    async def launch(
        self, child: ChildRecord, folder: Folder, report: Callable[[Report], None]
    ) -> Launch | None:
        """Return what the runner gets for the next run, or else decide that the attempt fails."""
        lock = folder.lock
        if lock is None and child.parent is not None:
            lock = child.parent.attempt.folder_lock  # A subagent may work in its parent's worktree.
        child.attempt.hold_folder(lock)
        try:
            conversation = await self.sessions.file_for_run(child)
        except OSError as error:
            why = f"could not save the conversation, so the agent cannot go on: {error}"
            child.attempt.decide(Cause(StopReason.SESSION_ERROR, why))
            return None
        task = child.continuation.task_for_run(folder.task, conversation)
        location = Location.of(task.env)
        if location is not None:
            texts = filter(None, [task.system_prompt, location.system_prompt_addition])
            task = attrs.evolve(task, system_prompt="\n\n".join(texts))
        return Launch(
            child.id,
            task,
            report,
            services=self.services,
            cwd_is_default=child.task.cwd is None,
            needs_price=child.spending.needs_price,
            folder_lock=lock,
            ancestry=child.origin.ancestry,
            earlier_endings=tuple(each.stop_reason for each in child.retries.ended),
            saves_before_tools=self.sessions.must_outlast_kill(child),
        )
