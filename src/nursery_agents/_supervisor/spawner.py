"""Putting a child into the scope tree: a top-level child, a subagent, or a remote child."""

from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from .._child.block_events import BlockEvents
from .._child.cause import Cause
from .._child.observers import announce_spawn
from .._child.origin import Origin, Supervision
from .._child.record import ChildRecord
from .._delegation.subagent_group import CallOrigin, CurrentCall
from .._delegation.user_code import AsyncCaller
from .._limits.admission import Admission
from .._limits.ledger import Ledger
from .._limits.providers import Providers
from .._persistence.detach import DetachOrder, Handover, runner_to_hand_over, supervise_detached
from .._persistence.journal import Journal, require_journal
from .._persistence.mirror import RemoteRecord, supervise_attached
from .._persistence.sessions import KeptSessions
from .._util.alarms import alarms_of
from .._util.services import Services
from .._util.slots import Slots
from .._util.trio_run import require_trio
from .._values.allowance import Allowance
from .._values.ancestry import Ancestry, Caller
from .._values.identity import Membership
from .._values.lifecycle import StopReason
from .._values.policies import Retries
from .._values.sandbox import SandboxChoice
from .._values.task import Task, absolute_cwd, as_task, session_file
from .._values.task_record import revive_task
from .._values.timeouts import Limits
from ..runners import ChildRunner
from .group_accounts import GroupAccounts
from .grouping import NO_GROUP, Grouping
from .live_children import LiveChildren
from .scope_tree import supervise
from .shared import Shared
from .steps import StepLookUp, supervise_step
from .stopping import Stopping

_TOP_LEVEL: Final = Ancestry()


@attrs.frozen(kw_only=True)
class Options:
    """The arguments of `open_supervisor` that apply to each child, once they have been checked."""

    runner: ChildRunner
    max_concurrency: int
    limits: Limits
    retries: Retries | None
    provider_wait: float
    sandbox: SandboxChoice
    call_async: AsyncCaller


class Spawner:
    """Makes each child's record, puts the child in line, and starts the task that supervises it."""

    def __init__(
        self,
        options: Options,
        nursery: trio.Nursery,
        services: Services,
        journal: Journal | None,
        children: LiveChildren,
        stopping: Stopping,
        ledger: Ledger,
        accounts: GroupAccounts,
        admission: Admission,
    ) -> None:
        self._options = options
        self._nursery = nursery
        self._children = children
        self._stopping = stopping
        self._ledger = ledger
        self._admission = admission
        self._accounts = accounts
        self._owed_a_share: set[ChildRecord] = set()  # These detached children were started here.
        current_call: CurrentCall = ContextVar("current_call", default=None)
        self.providers = Providers(options.provider_wait)
        sessions = KeptSessions(None if journal is None else journal.store, services)
        self._shared = Shared(
            options.runner,
            services,
            alarms_of(services),
            journal,
            sessions,
            current_call,
            self.spawn,
            options.call_async,
        )

    def restricted(self, task: Task[Any] | str) -> Task[Any]:
        """Return a task as it will run. In a user's function, that is with all that it inherits."""
        call = self._call_under_way()
        task = as_task(task)
        if call is not None:
            return call.permissions.restrict(task)
        if task.sandbox is None and self._options.sandbox is not None:
            return attrs.evolve(task, sandbox=self._options.sandbox)
        return task

    def current_parent(self) -> ChildRecord | None:
        """Return the child for which a user's function runs, and whose subagents it would start."""
        call = self._call_under_way()
        return None if call is None else call.group.parent

    def spawn(
        self,
        task: Task[Any],
        membership: Membership | None = None,
        *,
        caller: Caller | None = None,
        extra_limit: Slots | None = None,
        block: BlockEvents | None = None,
        look_up: StepLookUp | None = None,
    ) -> ChildRecord:
        """Queue a child.

        Args:
            membership: What a child of a batch is stored under.
            caller: The agent that asks for the child with the `subagent` tool.
            extra_limit: One more limit, which the child passes before the supervisor's own.
            block: The events of the group or map that starts the child.
            look_up: Where a group's step finds its stored result, or the rest of its membership.
        """
        self._stopping.require_nursery()
        require_trio("spawn()")
        if caller is None:  # The `subagent` tool has restricted its tasks already.
            task = self.restricted(task)
        refusal = self._options.runner.explain_refusal(task)
        call = self._call_under_way()
        is_detached = task.on_shutdown == "detach"
        membership = membership or Membership()
        inherited = NO_GROUP if call is None else self._children.grouping_of(call.group.parent)
        grouping = inherited.within(membership.batch, self._accounts.find(membership.batch), block)
        origin = Origin(
            absolute_cwd(task),
            membership=membership,
            retries=self._options.retries,
            ancestry=_ancestry_below(None if is_detached else call, caller),
            group=grouping.name,
        )
        if is_detached:
            child = self._start_detached(task, origin, grouping, call, extra_limit)
        else:
            child = self._start_here(task, origin, grouping, call, extra_limit, look_up)
        self._stop_if_refused(child, grouping, refusal)
        return child

    def take_over(self, order: DetachOrder, extra_limit: Slots) -> ChildRecord:
        """Queue a detached child here, in the process that has been started for it."""
        refusal = self._options.runner.explain_refusal(order.task)
        grouping = Grouping(batch=order.origin.group)
        child = self._start_here(order.task, order.origin, grouping, None, extra_limit, None)
        self._stop_if_refused(child, grouping, refusal)
        return child

    async def attach(self, name: str) -> ChildRecord:
        """Return the record of a child in the store. Raises `StoreError`."""
        self._stopping.require_open()
        store = require_journal(self._shared.journal, "attach()").store
        status, stored_task = await store._find_with_task(name)
        self._stopping.require_open()
        known = self._children.find(status.id)
        if known is not None:
            return known
        origin = Origin(Path(status.cwd), status.id, status.transitions[0].at, group=status.batch)
        supervision = Supervision(
            limits=self._options.limits,
            runtime=status.runtime,
            providers=self.providers,
            choose_session_file=self._shared.sessions.choose_file,
        )
        child = RemoteRecord(revive_task(stored_task, status.session), origin, supervision, store)
        self._nursery.start_soon(supervise_attached, child, child.start_mirror(), name=_name(child))
        self._children.add(child, NO_GROUP)
        self._children.announce(child)
        self._children.note_remote(child)
        return child

    def _start_here(
        self,
        task: Task[Any],
        origin: Origin,
        grouping: Grouping,
        call: CallOrigin | None,
        extra_limit: Slots | None,
        look_up: StepLookUp | None,
    ) -> ChildRecord:
        """Start a top-level child or, for a `call`, a subagent in its parent's nursery."""
        above = None if call is None else call.group
        limits = self._options.limits
        if above is not None:
            above.require_free_session(task)
            if origin.ancestry.caller is not None:
                limits = above.parent.attempt.deadlines.limits
        supervision = self._supervision(limits, grouping)
        child = ChildRecord(task, origin, supervision, None if above is None else above.parent)
        ticket = self._admission.join(
            session_file(task),
            None if above is None else above.ticket,
            grouping.lane,
            extra_limit,
            is_ready=look_up is None,
        )
        announce = partial(self._announce, child)
        nursery = self._nursery if above is None else above.nursery
        if look_up is None:
            nursery.start_soon(supervise, child, ticket, self._shared, name=_name(child))
        else:
            step = (look_up, look_up.turns.join(), announce)
            nursery.start_soon(
                supervise_step, child, ticket, self._shared, *step, name=_name(child)
            )
        self._children.add(child, grouping)
        if look_up is None or not look_up.run.resumes:
            announce()
        if above is not None:
            above.add(child)
        return child

    def _start_detached(
        self,
        task: Task[Any],
        origin: Origin,
        grouping: Grouping,
        call: CallOrigin | None,
        extra_limit: Slots | None,
    ) -> ChildRecord:
        if any(ledger.has_budget for ledger in grouping.ledgers):
            raise ValueError("a group's budget cannot follow a detached child, which outlives it")
        options = self._options
        journal = require_journal(self._shared.journal, "a detached child")
        runner = runner_to_hand_over(task, options.runner)
        store = journal.store
        order = DetachOrder(
            task,
            origin,
            options.limits,
            runner,
            store.path,
            options.max_concurrency,
            options.provider_wait,
        )
        most = Allowance() if call is None else call.group.parent.spending.give_away_half()
        budget_left = partial(self._budget_left, most)
        session = session_file(task)
        has_room = self._admission.has_room(session, grouping.lane, extra_limit)
        handover = Handover(
            order, journal, has_room, self._children.note_remote, budget_left, self._take_share
        )
        supervision = self._supervision(options.limits, grouping)
        child = RemoteRecord(task, origin, supervision, store)
        ticket = self._admission.join(session, None, grouping.lane, extra_limit)
        self._nursery.start_soon(supervise_detached, child, ticket, handover, name=_name(child))
        self._children.add(child, grouping)
        self._announce(child)
        self._owed_a_share.add(child)
        child.on_finish(self._owed_a_share.discard)
        return child

    def _supervision(self, limits: Limits, grouping: Grouping) -> Supervision:
        runner = self._options.runner
        return Supervision(
            limits=limits,
            runtime=runner.name,
            runner_env=runner.base_environment(),
            ledgers=(self._ledger, *grouping.ledgers),
            providers=self.providers,
            choose_session_file=self._shared.sessions.choose_file,
        )

    def _announce(self, child: ChildRecord) -> None:
        """Show a new child to the subscribers, the store and the program's tracing."""
        self._children.announce(child)
        if self._shared.journal is not None:
            self._shared.journal.track(child)
        announce_spawn(child)

    def _stop_if_refused(
        self, child: ChildRecord, grouping: Grouping, runners_refusal: str | None
    ) -> None:
        """End a child that may not start, before it waits in any queue."""
        refusals = [each.refusal for each in (self._ledger, *grouping.ledgers) if each.refusal]
        if self._stopping.shut_down_by is not None:  # A map had already read the task.
            child.cancel(self._stopping.shut_down_by)
        elif refusals:
            child.spending.forbid(refusals[0])
        elif runners_refusal is not None:
            child.stop(Cause(StopReason.SPAWN_ERROR, runners_refusal))

    def _call_under_way(self) -> CallOrigin | None:
        """Return the call for which a user's function runs, if a live child has made that call."""
        call = self._shared.current_call.get()
        return call if call is not None and call.group.is_open else None

    def _budget_left(self, most: Allowance) -> Allowance:
        return self._ledger.left.within(most)

    def _take_share(self, child: ChildRecord) -> Allowance:
        """Share what is left among the children that are let go and a supervisor that goes on."""
        sharers = len(self._owed_a_share)
        if not self._children.has_body_ended and self._stopping.shut_down_by is None:
            sharers += 1
        self._owed_a_share.discard(child)
        return self._ledger.set_aside(sharers)


def _ancestry_below(call: CallOrigin | None, caller: Caller | None) -> Ancestry:
    if call is None:
        return _TOP_LEVEL if caller is None else Ancestry(caller=caller)
    parent = call.group.parent
    # A check may have its work reviewed by the same named agent, which is no cycle.
    name = None if call.is_check else parent.task.agent
    return Ancestry(agents=(*parent.origin.ancestry.agents, name), parent=parent.id, caller=caller)


def _name(child: ChildRecord) -> str:
    return f"child {child.id}"
