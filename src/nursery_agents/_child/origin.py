"""What a child is given as it is spawned."""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import attrs

from .._limits.ledger import Ledger
from .._limits.providers import Providers
from .._values.ancestry import Ancestry
from .._values.identity import Membership
from .._values.policies import Retries
from .._values.timeouts import Limits


@attrs.frozen
class Origin:
    """What a child keeps under any supervisor, also once it has been detached.

    Attributes:
        retries: The policy of the supervisor that spawned the child.
        group: The name of the group or batch that the child is in, itself or through an ancestor.
    """

    cwd: Path
    id: str = attrs.field(factory=lambda: secrets.token_hex(6))
    queued_at: float = attrs.field(factory=time.time)
    membership: Membership = attrs.field(default=Membership(), kw_only=True)
    retries: Retries | None = attrs.field(default=None, kw_only=True)
    ancestry: Ancestry = attrs.field(default=Ancestry(), kw_only=True)
    group: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(kw_only=True)
class Supervision:
    """What a child has from the supervisor that holds its record.

    Attributes:
        limits: The timeouts for a task that sets none.
        runtime: The name of the runner.
        runner_env: The runner's overlay, whose secrets are masked.
        ledgers: The budgets of the supervisor and of the child's groups. A child that is only
            attached has none, since another program pays for that child.
        providers: Is told how each model call goes.
        choose_session_file: Gives the file for the conversation of the child with some id.
    """

    limits: Limits
    runtime: str
    runner_env: Mapping[str, str | None] = attrs.field(factory=dict, repr=False)
    ledgers: tuple[Ledger, ...] = ()
    providers: Providers
    choose_session_file: Callable[[str], Awaitable[Path]]
