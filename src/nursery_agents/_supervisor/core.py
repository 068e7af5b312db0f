"""The parts of a supervisor, and the block in which they are opened.

`Supervisor` is the public face of these parts. The command line and a detached child's process
use the parts directly, for what no user's program needs.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial

import attrs
import trio

from .._child.block_events import BlockEvents
from .._delegation.user_code import AsyncCaller, call_on_trio
from .._limits.admission import Admission
from .._limits.ledger import Ledger
from .._persistence.journal import Journal, open_journal
from .._persistence.mirror import ALLOW_COMMAND
from .._util.errors import ChildFinishedError, require_count, require_optional, require_seconds
from .._util.scopes import open_transparent_nursery, protected_context
from .._util.services import Services, open_services
from .._util.trio_run import require_trio
from .._values.allowance import Allowance
from .._values.policies import Budget, Retries
from .._values.sandbox import SandboxChoice, require_sandbox_choice
from .._values.timeouts import Limits, Timeouts
from ..runners import ChildRunner
from ..store._control import CANCEL_BATCH
from .group_accounts import GroupAccounts
from .live_children import LiveChildren
from .runner_choice import choose_runner
from .spawner import Options, Spawner
from .stopping import Stopping


@attrs.frozen(kw_only=True)
class SupervisorCore:
    """The parts of one open supervisor.

    Attributes:
        nursery: The nursery of the top-level children.
        all_events: Gets the events of every child.
    """

    options: Options
    nursery: trio.Nursery
    services: Services
    journal: Journal | None
    all_events: BlockEvents
    children: LiveChildren
    stopping: Stopping
    ledger: Ledger
    accounts: GroupAccounts
    admission: Admission
    spawner: Spawner


@protected_context
async def open_core(
    *,
    max_concurrency: int,
    runner: ChildRunner | None,
    timeouts: Timeouts | None = None,
    store: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    retries: Retries | None = None,
    provider_wait: float = 0,
    sandbox: SandboxChoice = None,
    call_async: AsyncCaller = call_on_trio,
) -> AsyncIterator[SupervisorCore]:
    """Open the root of the scope tree. The arguments are those of `open_supervisor`.

    Args:
        call_async: Runs the user's async tools and callbacks.
    """
    require_trio("open_supervisor()")
    require_count("max_concurrency", max_concurrency)
    require_optional("budget", budget, Budget)
    require_optional("retries", retries, Retries)
    require_sandbox_choice(sandbox)
    limits = Limits().overridden_by(timeouts)
    choice = await choose_runner(runner)
    options = Options(
        runner=choice.runner,
        max_concurrency=max_concurrency,
        limits=limits,
        retries=retries,
        provider_wait=require_seconds("provider_wait", provider_wait),
        sandbox=sandbox,
        call_async=call_async,
    )
    all_events = BlockEvents()
    children = LiveChildren(all_events)
    stopping = Stopping(children, choice.explain_refusal)
    ledger = Ledger(budget, stopping.forbid_spending)
    accounts = GroupAccounts(stopping.forbid_group, has_store=store is not None)
    admission = Admission(max_concurrency)
    handle_command = partial(_handle_command, children, ledger, stopping)
    try:
        async with (
            choice.use_store(store) as records,
            nullcontext() if records is None else open_journal(records, handle_command) as journal,
            open_services() as services,
            open_transparent_nursery() as nursery,
        ):
            try:
                yield SupervisorCore(
                    options=options,
                    nursery=nursery,
                    services=services,
                    journal=journal,
                    all_events=all_events,
                    children=children,
                    stopping=stopping,
                    ledger=ledger,
                    accounts=accounts,
                    admission=admission,
                    spawner=Spawner(
                        options,
                        nursery,
                        services,
                        journal,
                        children,
                        stopping,
                        ledger,
                        accounts,
                        admission,
                    ),
                )
            finally:
                children.end_body()
    finally:
        all_events.end()


async def _handle_command(
    children: LiveChildren,
    ledger: Ledger,
    stopping: Stopping,
    command: str,
    child_id: str,
    text: str,
) -> None:
    """Carry out a command that another process has sent through the store's socket."""
    if command == ALLOW_COMMAND:
        ledger.restrict(Allowance(*json.loads(text)))
        return
    if command == CANCEL_BATCH:
        stopping.cancel_batch(text)
        return
    record = children.find(child_id)
    if record is None:
        raise ChildFinishedError("the child has ended")
    child = children.handle_of(record)
    if command == "cancel":
        child.cancel(text)
    elif command == "steer":
        await child.steer(text)
    elif command == "follow_up":
        await child.follow_up(text)
    else:
        raise ValueError(f"its supervisor has no command {command!r}")
