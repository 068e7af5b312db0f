"""The groups that a child is in, by itself and through its ancestors."""

from typing import Final

import attrs

from .._child.block_events import BlockEvents
from .._limits.lanes import UNGROUPED, Lane
from .._limits.ledger import Ledger
from .group_accounts import GroupAccount


@attrs.frozen
class Grouping:
    """The accounts that pay for a child, and the blocks that see it. The outermost come first.

    Attributes:
        batch: The name of the innermost batch, which may be that of a map with no account.
    """

    accounts: tuple[GroupAccount, ...] = ()
    blocks: tuple[BlockEvents, ...] = ()
    batch: str | None = None

    @property
    def name(self) -> str | None:
        return self.accounts[-1].name if self.accounts else self.batch

    @property
    def lane(self) -> Lane:
        return self.accounts[-1].lane if self.accounts else UNGROUPED

    @property
    def ledgers(self) -> list[Ledger]:
        return [account.ledger for account in self.accounts]

    def within(
        self, batch: str | None, account: GroupAccount | None, block: BlockEvents | None
    ) -> "Grouping":
        """Return the grouping of a child that is also in this batch, account and block."""
        if batch is None:
            return self
        accounts = self.accounts
        if account is not None:
            accounts = (*(each for each in accounts if each is not account), account)
        blocks = self.blocks if block is None or block in self.blocks else (*self.blocks, block)
        return Grouping(accounts, blocks, batch)


NO_GROUP: Final = Grouping()
