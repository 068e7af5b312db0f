"""What `merge` and `revise` share: a supervisor like the one under which a batch ran."""

import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, NamedTuple

import attrs
from cyclopts import Parameter

from .. import Result, Timeouts, Usage
from .._merge.sending_back import Sender
from .._secrets.detection import looks_like_variable_name
from .._secrets.masker import Masker, masker_for
from .._supervisor.core import open_core
from .._values.mcp_servers import McpServers
from .._values.mcp_values import possible_secrets
from ..store import Store, StoreError
from ..store._batches import (
    read_batch_to_resume,
    read_program_spend,
    require_sole_supervisor,
)
from ..store._group_budgets import read_group_budget, read_group_usage
from ..store._reader import Reader
from .batch.flags import SupervisorFlags
from .exits import UsageError, checking_arguments
from .flag_values import Repeated, parse_overlay
from .mcp_file import read_mcp_file
from .runner_flags import RayFlags
from .sandbox_flags import SandboxFlags


@Parameter(name="*", group="What the store lacks, and the batch's budget")
@attrs.frozen(kw_only=True)
class SendingFlags:
    """The flags with the values that a batch was given and a store never keeps.

    Args:
        env: NAME=VALUE, or NAME to pass on your own value. May be repeated.
        unset_env: Variables to hide, separated by commas. May be repeated.
        api_key_env: The variable that has the model's key. Default: the same as for the batch.
        mcp: The file with the MCP servers that the batch had.
        max_cost: Dollars for the whole batch, with what it has spent. Default: as for the batch.
        max_tokens: Tokens for the whole batch.
        max_turns: Model calls for the whole batch.
    """

    env: Repeated = None
    unset_env: Repeated = None
    api_key_env: str | None = None
    mcp: str | None = None
    max_cost: Annotated[float | None, Parameter(alias="--budget")] = None
    max_tokens: int | None = None
    max_turns: int | None = None
    sandbox: SandboxFlags = attrs.field(factory=SandboxFlags)

    @property
    def overlay(self) -> dict[str, str | None]:
        """The changes to the environment. Raises `UsageError`."""
        return parse_overlay(self.env, self.unset_env)

    @property
    def given_budget(self) -> dict[str, Any]:
        """The flags of the budget that the user gave, by their fields' names."""
        budget = {name: getattr(self, name) for name in ("max_cost", "max_tokens", "max_turns")}
        return {name: value for name, value in budget.items() if value is not None}

    def laid_over(self, of_batch: SupervisorFlags) -> SupervisorFlags:
        """Return a batch's flags, with the key, the variables and the budget that these give."""
        self.sandbox.check(is_on_ray=of_batch.runtime == "ray")
        return attrs.evolve(
            of_batch,
            limits=attrs.evolve(of_batch.limits, **self.given_budget),
            ray=of_batch.ray.forwarding(self.sandbox, None),
            api_key_env=self.api_key_env or of_batch.api_key_env,
        )


class BatchLaunch(NamedTuple):
    """How a batch is to go on.

    Attributes:
        spent: What counts against the batch's budget, by the name of each earlier supervisor.
        group: The batch's name, if the batch is held to the budget of a program's group.
        sandbox: What the user asks for in place of the sandboxes that the rows had.
    """

    flags: SupervisorFlags
    env: dict[str, str | None]
    spent: dict[str, Usage]
    mcp: McpServers
    group: str | None
    sandbox: SandboxFlags

    @property
    def api_key(self) -> str | None:
        return os.environ.get(self.flags.api_key_env or "", "").strip() or None

    @property
    def masker(self) -> Masker:
        return masker_for(self.env, {"api_key": self.api_key}, *possible_secrets(self.mcp))


def read_launch(reader: Reader, batch: str, given: SendingFlags) -> BatchLaunch:
    """Return the flags of the batch's last launch, or the usual flags if a program ran it."""
    stored = SupervisorFlags.read(reader, batch)
    budget = read_group_budget(reader, batch)
    if budget is None:
        spent = read_program_spend(reader, batch, read_batch_to_resume(reader, batch))
    else:
        spent = {batch: read_group_usage(reader, batch)}
        limits = attrs.evolve(
            stored.limits, max_cost=budget.cost, max_tokens=budget.tokens, max_turns=budget.turns
        )
        stored = attrs.evolve(stored, limits=limits)
    flags = given.laid_over(stored)
    group = batch if budget is not None and flags.limits == stored.limits else None
    servers = {} if given.mcp is None else read_mcp_file(given.mcp)
    return BatchLaunch(flags, given.overlay, spent, servers, group, given.sandbox)


def read_result_without_messages(reader: Reader, child_id: str) -> Result[Any] | None:
    result = reader.result(child_id)
    return None if result is None else attrs.evolve(result, messages=())


@asynccontextmanager
async def open_sender(
    store: Store, launch: BatchLaunch, *, starts_agents: bool, timeouts: Timeouts | None = None
) -> AsyncIterator[Sender]:
    """Open a supervisor with the runner, the limits and the remaining budget of a batch."""
    flags = launch.flags
    limits = flags.limits
    try:
        runtime, ray = (flags.runtime, flags.ray) if starts_agents else ("subprocess", RayFlags())
        runner = flags.pi.runner(runtime, ray)
        budget = limits.budget if starts_agents else None
    except ValueError as error:
        raise UsageError(str(error)) from None
    if starts_agents and launch.group is not None:
        try:
            await store._read(partial(require_sole_supervisor, name=launch.group, owner=""))
        except StoreError as error:
            raise UsageError(f"{error}. To go on anyway, give another --budget") from None
    async with open_core(
        max_concurrency=limits.jobs,
        runner=runner,
        timeouts=timeouts,
        store=store,
        budget=budget,
        retries=limits.retry_policy,
        provider_wait=limits.provider_wait,
        sandbox=flags.sandbox or None,  # This is for the rows that ran before the batch had one.
    ) as core:
        core.ledger.add_earlier(launch.spent)
        yield Sender(core, launch.env, launch.api_key, launch.mcp, launch.sandbox.laid_over)


def require_values(sender: Sender, results: Sequence[Result[Any]]) -> None:
    """Raise `UsageError` if the tasks had variables whose values the user has not given."""
    missing = sender.missing_variables(results)
    if missing:
        flags = " ".join(f"--env {shlex.quote(name)}=VALUE" for name in missing)
        raise UsageError(
            f"the batch had variables, whose values are never stored. Add {flags}. A bare --env "
            "NAME passes on your own value, and --unset-env NAME hides the variable"
        )


async def require_sandbox_for_agents(
    sender: Sender, launch: BatchLaunch, results: Sequence[Result[Any]]
) -> None:
    """Raise `UsageError` if the agents that go on with these results cannot have their sandbox."""
    flags = launch.flags
    with checking_arguments():
        sandbox = sender.sandbox_for(results)
    await launch.sandbox.require_possible(sandbox, flags.runtime, flags.ray.address, None)


def require_key(launch: BatchLaunch, results: Sequence[Result[Any]]) -> None:
    """Raise `UsageError` if a task's model had a key, and no variable has that key now."""
    if launch.api_key is None and any("model" in result.task.omitted for result in results):
        name = launch.flags.api_key_env
        cure = f"Set {name}, or name" if name and looks_like_variable_name(name) else "Name"
        raise UsageError(
            f"the model had a key, which is never stored. {cure} its variable with --api-key-env"
        )
