"""What all of a supervisor's children use, and what an attempt is given of it."""

from contextlib import AbstractAsyncContextManager, nullcontext

import attrs

from .._child.record import ChildRecord
from .._delegation.callbacks import Callbacks, Calling, open_callbacks
from .._delegation.subagents import Spawn
from .._limits.admission import AdmissionTicket
from .._limits.throttle import Throttle
from .._persistence.journal import Journal
from .._util.services import Services
from .._values.task import Task, calls_back
from .._values.worktree_env import Location
from .._workspace.worktrees import Folder, open_folder
from ..runners import ChildRunner, Launch


@attrs.frozen
class Shared:
    runner: ChildRunner
    services: Services
    journal: Journal | None
    throttle: Throttle
    calling: Calling
    spawn: Spawn

    def folder(self, child: ChildRecord) -> AbstractAsyncContextManager[Folder]:
        task = child.task_for_attempt()
        return open_folder(task, child.id, child.attempts, self.services, child.attempt)

    def callbacks(
        self, child: ChildRecord, task: Task[object], place: AdmissionTicket
    ) -> AbstractAsyncContextManager[Callbacks | None]:
        if not calls_back(task) and not callable(task.verify):
            return nullcontext()
        return open_callbacks(child, task, place, self.services, self.spawn, self.calling)

    def launch(self, child: ChildRecord, folder: Folder) -> Launch:
        # A subagent may be at work in its parent's worktree.
        inherited = child.parent.attempt.folder_lock if child.parent else None
        child.attempt.folder_lock = inherited if folder.lock is None else folder.lock
        task = folder.task
        if (location := Location.of(task.env)) is not None:
            texts = filter(None, [task.system_prompt, location.sentence])
            task = attrs.evolve(task, system_prompt="\n\n".join(texts))
        return Launch(
            child.id,
            task,
            child.report,
            self.services,
            cwd_is_default=child.task.cwd is None,
            needs_price=child.spending.needs_price,
            folder_lock=child.attempt.folder_lock,
            descent=child.descent,
        )
