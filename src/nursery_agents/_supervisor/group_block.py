"""The block that a group and a map have in common: one run of a batch, and its children."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from typing import Any

import attrs
import trio

from .._child.block_events import BlockEvents
from .._child.handle import stop_and_wait
from .._child.record import ChildRecord
from .._persistence.batch_run import BatchRun, Preview, ResumeOptions
from .._persistence.journal import require_journal
from .._persistence.resume import Changed
from .._util.errors import SupervisorClosedError, require_text
from .._util.scopes import protected_context
from .._util.slots import Slots
from .._values.identity import Membership
from .._values.task import Task
from .._values.verdicts import is_verdict
from .core import SupervisorCore
from .group_accounts import GroupLimits
from .map_results import Stop
from .steps import StepLookUp


@attrs.frozen(kw_only=True)
class BatchOptions:
    """The name of a group or a map, and how its batch is resumed."""

    name: str
    resume: bool = False
    retry_failed: bool = False
    changed: Changed = "rerun"
    preview: Preview | None = None

    def __attrs_post_init__(self) -> None:
        require_text("the name of a batch or group", self.name)
        if self.changed not in ("rerun", "keep"):
            raise ValueError(f"changed must be 'rerun' or 'keep', not {self.changed!r}")


class GroupBlock:
    """One open block of a group, or of a map, which is a group with no limits of its own.

    Attributes:
        run: The block's run of its batch, if the supervisor has a store.
        events: Has the events of the block's children and of their subagents.
        leaves_work: A resume would have something to do.
    """

    def __init__(self, core: SupervisorCore, name: str, run: BatchRun | None) -> None:
        self.core = core
        self.name = name
        self.run = run
        self.events = BlockEvents()
        self.leaves_work = False
        self._opened_for = core.spawner.current_parent()
        self._turns_to_look_up = Slots(1)
        self._children: dict[ChildRecord, None] = {}
        self._maps: list[Callable[[Stop], None]] = []
        self._emptied = trio.lowlevel.ParkingLot()
        self._stop: Stop | None = None
        self._is_cancelled = False
        self._is_closed = False

    @property
    def was_stopped(self) -> bool:
        return self._stop is not None

    def may_reuse(self) -> bool:
        """Return False in a function of any child but the one that this block was opened for.

        A resumed child repeats no call, so a later call would get an earlier call's result.
        """
        return self.core.spawner.current_parent() is self._opened_for

    def require_open(self) -> None:
        if self._is_closed:
            raise SupervisorClosedError(f"the block of the group {self.name!r} has ended")
        self.core.stopping.require_open()

    def spawn_step(self, task: Task[Any]) -> ChildRecord:
        """Queue a child, which first looks for its stored result."""
        self.require_open()
        if task.on_shutdown == "detach":
            raise ValueError("a group waits for its children, so it spawns no detached child")
        look_up = None
        if self.run is not None:
            look_up = StepLookUp(self.run, self._turns_to_look_up, self.may_reuse())
        spawner = self.core.spawner
        child = spawner.spawn(task, Membership(self.name), block=self.events, look_up=look_up)
        self._add(child)
        if self._is_cancelled:
            child.cancel("user")
        return child

    def spawn(self, task: Task[Any], membership: Membership, limit: Slots | None) -> ChildRecord:
        """Queue a map's child, whose task has no stored result."""
        child = self.core.spawner.spawn(task, membership, block=self.events, extra_limit=limit)
        self._add(child)
        return child

    @contextmanager
    def holding_map(self, stop_map: Callable[[Stop], None]) -> Iterator[None]:
        """Have a map stopped with this block, which may be at once, and have the block wait."""
        self._maps.append(stop_map)
        try:
            if self._stop is not None:
                stop_map(self._stop)
            yield
        finally:
            self._maps.remove(stop_map)
            self._notice_if_empty()

    def note_work_left(self) -> None:
        self.leaves_work = True

    def stop(self, stop: Stop) -> None:
        """Have the block's maps start no more children."""
        self._stop = self._stop or stop
        self._is_cancelled |= stop.reason == "shutdown"
        for stop_map in self._maps:
            stop_map(stop)
        self._notice_if_empty()

    async def wait_and_close(self) -> None:
        """Wait for the children and the maps, which may add more children meanwhile."""
        while self._children or self._maps:
            await self._emptied.park()
        self._is_closed = True

    async def cancel_and_close(self) -> None:
        """End the children, and wait for their teardown. The wait is shielded."""
        self._is_closed = True
        self.stop(Stop("shutdown", f"the block of the group {self.name!r} has ended"))
        await stop_and_wait(list(self._children))

    def _add(self, child: ChildRecord) -> None:
        self._children[child] = None
        child.on_finish(self._forget)

    def _forget(self, child: ChildRecord) -> None:
        result = child.result
        assert result is not None
        is_settled = result.stored and is_verdict(result.stop_reason, result.error, result)
        self.leaves_work |= not (is_settled or result.resumed)
        del self._children[child]
        self._notice_if_empty()

    def _notice_if_empty(self) -> None:
        if self._children or self._maps:
            return
        self._emptied.unpark_all()
        if self._is_cancelled and self.run is not None:
            self.run.record_stop()  # `cancel --batch` waits for this, and a block may stay open.


def open_group_block(
    core: SupervisorCore, options: BatchOptions, limits: GroupLimits | None
) -> AbstractAsyncContextManager[GroupBlock]:
    """Return the block of a group or, with no `limits`, of a map.

    Raises `ValueError` at once if a resume has no store.
    """
    resume = None
    if options.resume or options.retry_failed:
        require_journal(core.journal, "resume")
        resume = ResumeOptions(
            retry_failed=options.retry_failed,
            changed=options.changed,
            is_workflow=limits is not None,
            count_earlier=core.ledger.add_earlier if core.ledger.has_budget else None,
            preview=options.preview,
        )
    run = None
    if core.journal is not None:
        run = BatchRun(core.journal, core.services, core.options.runner, options.name, resume)
    return _open(GroupBlock(core, options.name, run), limits)


@protected_context
async def _open(block: GroupBlock, limits: GroupLimits | None) -> AsyncIterator[GroupBlock]:
    core = block.core
    run = block.run
    has_begun = False
    with ExitStack() as stack:
        stack.callback(block.events.end)
        if limits is not None:
            stack.enter_context(core.accounts.open(block.name, limits))
        # Another process can cancel the batch as soon as `begin` has stored the run.
        core.stopping.add_block(block.stop, block.name)
        stack.callback(core.stopping.remove_block, block.stop)
        try:
            if run is not None:
                await run.begin(
                    is_group=limits is not None, budget=limits.budget if limits else None
                )
            account = core.accounts.find(block.name)
            if account is not None:
                await account.count_earlier(None if run is None else run.read_usage)
                if account.ledger.refusal is not None:
                    block.stop(Stop("budget_exceeded", account.ledger.refusal))
            has_begun = True
            yield block
            await block.wait_and_close()
            if limits is not None and run is not None and run.resumes and block.was_stopped:
                block.note_work_left()  # The workflow may have left out its later steps.
        except BaseException:
            if limits is not None:  # The rest of the block's body has not run.
                block.note_work_left()
            await block.cancel_and_close()
            raise
        finally:
            if run is not None:
                await run.end(is_finished=has_begun and not block.leaves_work)
