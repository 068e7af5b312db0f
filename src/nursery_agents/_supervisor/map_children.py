"""Starting a child for each of a map's tasks that may still run, and following that child."""

from functools import partial
from typing import Any, NamedTuple

import trio

from .._child.handle import stop_and_wait
from .._child.record import ChildRecord
from .._util.logging import LOG
from .._util.slots import Slots
from .._values.identity import Identity, Membership
from .._values.task import Task
from .group_block import GroupBlock
from .map_backlogs import Backlogs
from .map_blocks import Blocks, Turns, without_quote
from .map_needs import Needs, NeedsFinder
from .map_policy import MapOptions, StopPolicy
from .map_results import Promise, ResultQueue, Stop


class Pending(NamedTuple):
    """A task that has been read, and that has no stored result.

    Attributes:
        may_start_streak: False for a task that was in a streak before, and now runs ahead of
            other tasks. The task may be a bad one, and must not block the others again.
    """

    task: Task[Any]
    membership: Membership
    needs: Needs
    may_start_streak: bool


class MapChildren:
    """The live children of one map, and the tasks that wait in a provider's backlog.

    Args:
        nursery: The map's own nursery, which outlasts the children.
        may_skip: A task that does not run may be left without a result, as if it were unread.
    """

    def __init__(
        self,
        block: GroupBlock,
        options: MapOptions,
        queue: ResultQueue,
        policy: StopPolicy,
        nursery: trio.Nursery,
        *,
        may_skip: bool,
    ) -> None:
        core = block.core
        self.backlogs = Backlogs(options.limit, self.start)
        self._block = block
        self._options = options
        self._queue = queue
        self._policy = policy
        self._run = block.run
        self._nursery = nursery
        self._may_skip = may_skip
        self._finder = NeedsFinder(core.spawner.providers, core.options.retries)
        self._blocks = Blocks(
            self._finder,
            self._enforce_block,
            self._record_streak,
            keep_going=options.keep_going,
            needs_prices=options.spares_other_harnesses,
        )
        self._live: dict[ChildRecord, Needs] = {}
        self._is_abandoned = False
        # An ordered map cannot go on past a task that waits, so backlogs would be of no use.
        self._uses_backlogs = core.options.provider_wait > 0 and not options.ordered
        # Several windows hold more than `limit` children, but no more than that may be at work.
        self._at_work = Slots(options.limit) if self._uses_backlogs else None

    async def prepare(self, task: Task[Any], membership: Membership) -> Pending:
        was_in_streak = membership.identity is not None and membership.identity.is_in_streak
        return Pending(task, membership, await self._finder.needs_of(task), not was_in_streak)

    def reason_not_to_run(self, pending: Pending) -> Stop | None:
        return self._policy.reason or self._blocks.reason_to_block(pending.needs)

    def set_aside(self, pending: Pending, nursery: trio.Nursery) -> bool:
        """Put a task in its provider's backlog if need be, and return whether that was done."""
        if not self._uses_backlogs or self.reason_not_to_run(pending) is not None:
            return False
        return self.backlogs.set_aside(pending, self._finder.account_key(pending.needs), nursery)

    def start(self, pending: Pending, window: trio.Semaphore) -> None:
        """Spawn the child of a task that has a place in `window`, or skip the task."""
        if self._may_skip and self.reason_not_to_run(pending) is not None:
            self._policy.note_skipped()
            window.release()
        else:
            self.spawn(pending, window)

    def spawn(self, pending: Pending, window: trio.Semaphore) -> None:
        """Spawn a task's child. The child is cancelled at once if the task may no longer run."""
        if self._is_abandoned:
            return
        task, membership, needs, may_start_streak = pending
        child = self._block.spawn(task, membership, self._at_work)
        promise = self._queue.promise(window)
        self._live[child] = needs
        stop = self.reason_not_to_run(pending)
        turns = self._blocks.take_turns(needs) if may_start_streak else ()
        child.on_finish(partial(self._collect, promise, turns))
        if self._uses_backlogs:
            child.on_wait(partial(self._move_to_backlog, promise))
        if stop is not None:
            child.cancel(stop.reason)

    async def abandon(self) -> None:
        """Start no more children, and end the live children."""
        self._is_abandoned = True
        await stop_and_wait(list(self._live))

    def _collect(self, promise: Promise, turns: Turns, child: ChildRecord) -> None:
        assert child.result is not None
        needs = self._live.pop(child)
        self._queue.deliver(promise, child.result)
        self._policy.note_result(child.result, self._live)
        self._blocks.note_result(child, needs, turns)

    def _move_to_backlog(self, promise: Promise, child: ChildRecord) -> None:
        provider = child.calls.provider
        if provider is not None:
            needs = self._live[child]
            keys = needs.account_key(provider), needs.account_key(None)
            promise.move_to(self.backlogs.window_for(provider, *keys))

    def _enforce_block(self, stop: Stop) -> None:
        if self._options.warns_of_blocks:
            LOG.warning("a map starts no more of some tasks: %s", without_quote(stop))
        self._policy.note_block(stop)
        for child, needs in list(self._live.items()):
            if self._blocks.reason_to_block(needs) is stop:
                child.cancel_unless_at_work(stop.reason)

    def _record_streak(self, identities: dict[str, Identity]) -> None:
        self._policy.note_work_left()
        if self._run is not None:
            self._nursery.start_soon(self._run.record_streak, identities)
