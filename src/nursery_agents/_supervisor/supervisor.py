"""The supervisor: one nursery, one limit, and the children in them."""

import json
import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Final, Literal, TypeVarTuple, Unpack

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.handle import Child, carry_out
from .._child.record import ChildRecord, Origin
from .._child.streams import DEFAULT_BUFFER_BYTES, Broadcast, EventStream
from .._delegation.callbacks import Calling
from .._delegation.subagent_group import CallOrigin
from .._limits.admission import Admission
from .._limits.ledger import Ledger
from .._limits.throttle import Throttle
from .._persistence.batch_run import BatchRun, ResumeOptions
from .._persistence.detach import (
    ALLOW_COMMAND,
    Handover,
    Order,
    runner_to_hand_over,
    supervise_attached,
    supervise_detached,
)
from .._persistence.journal import Journal, open_journal
from .._util.errors import SupervisorClosedError, require_count, require_optional, require_text
from .._util.public import public_in
from .._util.scopes import open_transparent_nursery, protected_context, require_trio
from .._util.services import Services, open_services
from .._util.slots import Slots
from .._values.allowance import Allowance
from .._values.descent import Caller, Descent
from .._values.identity import Membership
from .._values.policies import Budget, Retries
from .._values.result import Result
from .._values.task import AnswerT, Task, absolute_cwd, as_task, session_file
from .._values.task_record import revive_task
from .._values.timeouts import Limits, Timeouts
from .._values.usage import Usage
from ..runners import ChildRunner, SubprocessRunner
from ..store import Store
from .conversation import Conversation, TaskFields, open_conversation
from .map import MapOptions, Results, Stop, open_map
from .scope_tree import supervise
from .shared import Shared

_Ts = TypeVarTuple("_Ts")
_ORDERED_WINDOW: Final = 4  # Times the concurrency, so that one slow task does not idle the rest.


@public_in("nursery_agents")
class Supervisor:
    """Starts children and owns them. Get one from `open_supervisor`."""

    def __init__(
        self,
        nursery: trio.Nursery,
        runner: ChildRunner,
        services: Services,
        journal: Journal | None,
        max_concurrency: int,
        limits: Limits,
        budget: Budget | None,
        retries: Retries | None,
    ) -> None:
        self._nursery = nursery
        calling: Calling = ContextVar("calling", default=None)
        self._shared = Shared(runner, services, journal, Throttle(), calling, self._spawn)
        self._journal = journal
        self._retries = retries
        self._ledger = Ledger(budget, self._forbid_spending)
        self._max_concurrency = max_concurrency
        self._limits = limits
        self._admission = Admission(max_concurrency)
        self._live: dict[str, Child[Any]] = {}
        self._running_here: set[ChildRecord] = set()
        self._to_let_go: set[ChildRecord] = set()
        self._owed_a_share: set[ChildRecord] = set()  # The detached children that it has started.
        self._maps: set[Results[Any]] = set()
        self._events = Broadcast()
        self._finished_usage = Usage()
        self._shut_down_by: str | None = None
        self._body_done = False

    @property
    def children(self) -> tuple[Child[Any], ...]:
        """Those that have no result yet, subagents too, oldest first."""
        return tuple(self._live.values())

    @property
    def usage(self) -> Usage:
        """The total so far, of live and finished children."""
        roots = (child for child in self._live.values() if child.parent is None)
        return sum((child.usage for child in roots), self._finished_usage)

    @enable_ki_protection
    def spawn(self, task: Task[AnswerT] | str) -> Child[AnswerT]:
        """Queue a child and return its handle at once.

        From a child's Python tool, callback or `verify` function, this and all that uses it start
        a subagent of that child, which lives in its nursery and inherits its restrictions.

        Raises:
            SupervisorClosedError: After `shutdown()`, or once the block has ended.
            ValueError: The task is to be detached, and this supervisor cannot do that.
        """
        self._require_open()
        return self._live[self._spawn(as_task(task)).id]

    @enable_ki_protection
    async def run(self, task: Task[AnswerT] | str) -> Result[AnswerT]:
        """Run one child to its result, which may be a failure.

        Cancelling this cancels the child, and waits for its teardown.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        async with self.spawn(task) as child:
            return await child.wait()

    @enable_ki_protection
    async def attach(self, child: str) -> Child:
        """A handle on a child in the store, by its id or the start of that, or by its session.

        Its events come from its log, from the start. `cancel`, `steer` and `follow_up` go to its
        own supervisor. Leaving lets go of it, and the handle's result then says `detached`.

        Raises:
            StoreError: That name fits no child, or several.
        """
        self._require_open()
        store = self._require_journal("attach()").store
        status, stored_task = await store._find_with_task(child)
        self._require_open()
        if status.id not in self._live:
            task = revive_task(stored_task, status.session)
            origin = Origin(Path(status.cwd), status.id, status.transitions[0].at)
            record = ChildRecord(task, origin, self._limits, status.runtime, self._events, {})
            record.detaches = record.is_remote = True
            record.spending.leave_task_budget()
            self._start(self._nursery, record, supervise_attached, store)
            self._on_remote(record)
        return self._live[status.id]

    def map(
        self,
        tasks: Iterable[Task[AnswerT] | str] | AsyncIterable[Task[AnswerT] | str],
        *,
        limit: int | None = None,
        ordered: bool = False,
        max_failures: int | None = None,
        stop_on_setup_error: bool = False,
        batch: str = "default",
        resume: bool = False,
        retry_failed: bool = False,
        changed: Literal["rerun", "keep"] = "rerun",
    ) -> AbstractAsyncContextManager[Results[AnswerT]]:
        """Run a child per task. The block gets their results, in the order of completion.

        `tasks` is read lazily: at most `limit` (default: `max_concurrency`) are queued, running
        or waiting to be taken. If reading it raises, the children under way finish and their
        results come first. `shutdown()` and the budget end the reading, and `stopped` says so.

        Leaving the block cancels the remaining children, waits for their teardown, and closes
        `tasks` if it is an async generator.

        Args:
            ordered: Give the results in the order of `tasks`. `limit` is then four times as much.
            max_failures: After this many, cancel the queued children and let the others finish.
            stop_on_setup_error: Cancel all once a key is rejected, or a model has no price.
            batch: The name under which the store keeps these children.
            resume: For a task that this batch has finished, give the stored result. All that this
                program has spent before counts against the supervisor's budget.
            retry_failed: Resume, and run the tasks that failed or timed out too.
            changed: What a resume does with a task that now asks something else. With "keep", a
                task gets the stored result that has its key.

        Raises:
            StoreError: A task to resume is still running, or another program has taken it.
        """
        self._require_open()
        if isinstance(tasks, str | Mapping) or not isinstance(tasks, Iterable | AsyncIterable):
            raise TypeError(f"map takes an iterable of tasks, not a {type(tasks).__name__}")
        window = self._max_concurrency * (_ORDERED_WINDOW if ordered else 1)
        options = MapOptions(
            limit=window if limit is None else require_count("limit", limit),
            ordered=ordered,
            max_failures=(
                None if max_failures is None else require_count("max_failures", max_failures)
            ),
            stop_on_setup_error=stop_on_setup_error,
        )
        require_text("batch", batch)
        if changed not in ("rerun", "keep"):
            raise ValueError(f"changed must be 'rerun' or 'keep', not {changed!r}")
        journal, resuming, run = self._journal, None, None
        if resume or retry_failed:
            journal = self._require_journal("resume")
            count = self._ledger.add_earlier
            resuming = ResumeOptions(
                retry_failed=retry_failed, changed=changed, count_earlier=count
            )
        if journal is not None:
            run = BatchRun(journal, self._shared.services, self._shared.runner, batch, resuming)
        results: Results[AnswerT] = Results(self._spawn, self._restricted, tasks, options, run)
        return open_map(results, self._enlist, self._maps.remove)

    def conversation(
        self, **fields: Unpack[TaskFields]
    ) -> AbstractAsyncContextManager[Conversation]:
        """Open a temporary session, on which each `send` is a child with these fields of `Task`.

        Between turns it has no process, slot or timeout. Leaving the block cancels the turns
        that have not ended, waits for their teardown, and removes the session.
        """
        self._require_open()
        if unknown := sorted(fields.keys() - TaskFields.__annotations__.keys()):
            raise TypeError(f"a conversation takes no {unknown[0]!r}")
        template = self._restricted(Task("a turn", **fields))
        template = attrs.evolve(template, cwd=absolute_cwd(template))
        return open_conversation(self.spawn, self._shared.services, template)

    @enable_ki_protection
    def events(self, *, buffer_bytes: int = DEFAULT_BUFFER_BYTES) -> EventStream:
        """Subscribe to all children, after a replay of the live ones' state changes.

        The stream ends when the supervisor's block does.
        """
        history = chain.from_iterable(child._record.history() for child in self._live.values())
        return self._events.subscribe(buffer_bytes, history)

    @enable_ki_protection
    def shutdown(self, initiator: str = "shutdown") -> None:
        """Cancel every child, or let go of it, and take no more. The block's body goes on."""
        require_text("initiator", initiator)
        if self._live or self._maps:
            require_trio("shutdown()")
        self._shut_down_by = self._shut_down_by or initiator
        for results in self._maps:
            self._enlist(results)
        # Subagents first, or their parents would be the cause.
        for child in sorted(self._live.values(), key=lambda child: -child._record.descent.depth):
            child._record.leave(initiator)

    @enable_ki_protection
    def kill(self, initiator: str = "shutdown") -> None:
        """`shutdown`, with SIGKILL at once. Results are still stored, and worktrees committed."""
        self.shutdown(initiator)
        self._shared.services.kill()

    def _enlist(self, results: Results[Any]) -> None:
        """Note an open map, and stop it if no more may start."""
        self._maps.add(results)
        if self._shut_down_by is not None:
            results._stop(Stop("shutdown", f"shut down by {self._shut_down_by}"))
        elif self._ledger.refusal is not None:
            results._stop(Stop("budget_exceeded", self._ledger.refusal))

    def _forbid_spending(self, why: str) -> None:
        for results in self._maps:
            self._enlist(results)
        for child in self._live.values():
            if child._record.spending.on_spend is not None:  # Not one that is only attached.
                child._record.spending.forbid(why)

    def _require_nursery(self) -> None:
        if self._body_done and not self._live:  # Only a live child holds the nursery open.
            raise SupervisorClosedError("this supervisor's block has ended")

    def _require_open(self) -> None:
        self._require_nursery()
        if self._shut_down_by is not None:
            raise SupervisorClosedError("this supervisor has been shut down")

    def _require_journal(self, needed_by: str) -> Journal:
        if self._journal is None:
            raise ValueError(f"{needed_by} needs a store: open_supervisor(store=path)")
        return self._journal

    def _spawn(
        self,
        task: Task[Any],
        membership: Membership | None = None,
        origin: Origin | None = None,
        *,
        caller: Caller | None = None,
        gate: Slots | None = None,
    ) -> ChildRecord:
        """`origin` is given where a detached child's own supervisor takes it over."""
        self._require_nursery()
        require_trio("spawn()")
        detaches = task.on_shutdown == "detach" and origin is None
        if caller is None:  # The `subagent` tool has restricted its tasks already.
            task = self._restricted(task)
        call = self._call_under_way()
        family = call.family if call and not detaches else None
        if family is not None:
            family.require_free_session(task)
        parent = family.parent if family else None
        # A check may have its work reviewed by the same named agent, which is no cycle.
        name = None if parent is None or (call and call.is_check) else parent.task.agent
        above = (*parent.descent.agents, name) if parent else ()
        origin = origin or Origin(
            absolute_cwd(task),
            membership=membership or Membership(),
            retries=self._retries,
            descent=Descent(agents=above, parent=parent.id if parent else None, caller=caller),
        )
        handover = self._handover(task, origin, call) if detaches else None
        limits = parent.limits if parent and caller else self._limits
        runner = self._shared.runner
        record = ChildRecord(task, origin, limits, runner.name, self._events, runner._environment)
        record.detaches, record.on_reply = detaches, self._shared.throttle.observe
        if detaches:
            record.spending.leave_task_budget()
        record.spending.needs_price |= self._ledger.needs_price
        record.spending.on_spend = self._ledger.add
        if parent is not None:
            record.descend_from(parent)
        place = self._admission.join(session_file(task), family.place if family else None, gate)
        if self._journal is not None:
            self._journal.track(record)
        nursery = family.nursery if family else self._nursery
        if handover is None:
            self._start(nursery, record, supervise, place, self._shared)
        else:
            self._owed_a_share.add(record)
            self._start(nursery, record, supervise_detached, place, handover)
        if family is not None:
            family.adopt(record)
        if self._shut_down_by is not None:  # A map had already taken the task from its input.
            record.cancel(self._shut_down_by)
        elif self._ledger.refusal is not None:
            record.spending.forbid(self._ledger.refusal)
        return record

    def _call_under_way(self) -> CallOrigin | None:
        """Set if the caller is a function that a live child has called."""
        call = self._shared.calling.get()
        return call if call is not None and call.family.is_open else None

    def _restricted(self, task: Task[Any] | str) -> Task[Any]:
        call = self._call_under_way()
        return as_task(task) if call is None else call.permissions.restrict(as_task(task))

    def _handover(self, task: Task[Any], origin: Origin, call: CallOrigin | None) -> Handover:
        journal = self._require_journal("a detached child")
        runner = runner_to_hand_over(task, self._shared.runner)
        order = Order(task, origin, self._limits, runner, journal.store.path, self._max_concurrency)
        from_starter = call.family.parent.halve_budget() if call else Allowance()
        left = partial(self._budget_left, from_starter)
        return Handover(order, journal, self._on_remote, left, self._take_share)

    def _budget_left(self, most: Allowance) -> Allowance:
        return self._ledger.left.within(most)

    def _take_share(self, record: ChildRecord) -> Allowance:
        """Children that are let go share what is left, with this supervisor too if it goes on."""
        has_ended = self._body_done or self._shut_down_by is not None
        share = self._ledger.set_aside(len(self._owed_a_share) + (0 if has_ended else 1))
        self._owed_a_share.discard(record)
        return share

    def _start(
        self,
        nursery: trio.Nursery,
        record: ChildRecord,
        life: Callable[[ChildRecord, *_Ts], Awaitable[None]],
        *args: *_Ts,
    ) -> None:
        nursery.start_soon(life, record, *args, name=f"child {record.id}")
        self._live[record.id] = Child(record)
        self._running_here.add(record)
        record.on_finish.append(self._forget)

    def _on_remote(self, record: ChildRecord) -> None:
        self._running_here.remove(record)
        self._to_let_go.add(record)
        self._let_go_at_last()

    def _forget(self, record: ChildRecord) -> None:
        if (child := self._live.pop(record.id)).parent is None:
            self._finished_usage += child.usage
        self._running_here.discard(record)
        self._to_let_go.discard(record)
        self._owed_a_share.discard(record)
        self._let_go_at_last()

    def _let_go_at_last(self) -> None:
        """No sooner: their slots and sessions hold back the children that are still queued."""
        if self._body_done and not self._running_here:
            while self._to_let_go:
                self._to_let_go.pop().leave("parent")


@protected_context
async def open_supervisor(
    *,
    max_concurrency: int = 8,
    runner: ChildRunner | None = None,
    timeouts: Timeouts | None = None,
    store: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    retries: Retries | None = None,
) -> AsyncIterator[Supervisor]:
    """Open a block that every child spawned in it ends before.

    Leaving it normally waits for the children, as a nursery does. An exception, Ctrl-C or an
    outer cancellation cancels them and waits for their teardown; then the exception comes out
    as itself, in no group. A child's failure is a value, and raises nothing here.

    Args:
        max_concurrency: How many children may be past the queue at once.
        runner: What runs them. Default: `SubprocessRunner()`.
        timeouts: For tasks that do not set their own.
        store: Where to record the children: an SQLite file, which is made if need be and which
            other processes may share. Default: nowhere.
        budget: For all children together. Once it is used up, they end with `budget_exceeded`.
        retries: For tasks that do not set their own. Default: none.

    Raises:
        StoreError: The store cannot be opened.
    """
    require_trio("open_supervisor()")
    require_count("max_concurrency", max_concurrency)
    require_optional("budget", budget, Budget)
    require_optional("retries", retries, Retries)
    limits = Limits().overridden_by(timeouts)
    if runner is None:
        runner = SubprocessRunner()
    elif not isinstance(runner, ChildRunner):
        raise TypeError(f"runner must be a ChildRunner instance, not {runner!r}")
    supervisor: Supervisor | None = None

    async def obey(command: str, child_id: str, text: str) -> None:
        if command == ALLOW_COMMAND and supervisor is not None:
            supervisor._ledger.restrict(Allowance(*json.loads(text)))
        else:
            await carry_out(supervisor._live.get(child_id) if supervisor else None, command, text)

    try:
        async with (
            nullcontext() if store is None else open_journal(Store(store), obey) as journal,
            open_services() as services,
            open_transparent_nursery() as children,
        ):
            supervisor = Supervisor(
                children, runner, services, journal, max_concurrency, limits, budget, retries
            )
            try:
                yield supervisor
            finally:
                supervisor._body_done = True
                supervisor._let_go_at_last()
    finally:
        if supervisor is not None:
            supervisor._events.end()
