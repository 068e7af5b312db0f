"""Carrying out the cleaning of a batch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from ..._util.scopes import open_transparent_nursery
from ..._util.threads import in_thread
from ..._workspace.branches.our_refs import delete_refs
from ..._workspace.commands import Commands, open_git_commands
from ..._workspace.git import Repository, WorktreeError
from ...store import Store
from ...store._batch_rows import find_batch_name
from ...store._files import delete_sessions, locate, session_files
from ._facts import gather_facts, read_batch
from ._names import resolve_names
from ._rules import Item, RowRules

_NOT_DELETED: Final = "git could not delete it"


class Cleaner:
    """Cleans one batch. The attributes tell what has been done, even after an interruption.

    Attributes:
        removed, kept: The refs that were deleted, and the refs and folders that were not.
        conversations: How many conversations were deleted.
        errors: Why git has deleted nothing in some repositories.
    """

    def __init__(self, store: Store, *, dry_run: bool) -> None:
        self.removed: list[Item] = []
        self.kept: list[Item] = []
        self.conversations = 0
        self.errors: list[str] = []
        self._store = store
        self._is_dry_run = dry_run

    async def clean(self, batch: str, names: Sequence[str]) -> None:
        """Delete what is merged, superseded or named. Raises `StoreError` or `WorktreeError`."""
        stored = await self._store._read(
            lambda reader: read_batch(reader, find_batch_name(reader, batch))
        )
        async with open_git_commands() as commands:
            facts = await gather_facts(commands, stored.works)

            def decide() -> tuple[list[Item], set[str]]:
                named = resolve_names(names, stored, facts)
                rules = [RowRules(row, stored, facts, named) for row in stored.rows]
                spent = {child_id for each in rules for child_id in each.spent_conversations()}
                return [item for each in rules for item in each.items], spent

            items, spent = await in_thread(decide)
            self.kept = [item for item in items if not item.goes]
            doomed = defaultdict(list)
            for item in items:
                if item.goes and item.repository is not None:
                    doomed[item.repository].append(item)
            for repository, group in doomed.items():
                # Ctrl-C goes through the main task's shields, and a killed git leaves its locks.
                async with open_transparent_nursery() as nursery:
                    nursery.start_soon(self._delete, commands, repository, group)
        spent -= {item.child_id for item in self.kept if item.reason == _NOT_DELETED}
        await in_thread(partial(self._delete_conversations, spent))

    @enable_ki_protection
    async def _delete(self, commands: Commands, repository: Repository, items: list[Item]) -> None:
        """Delete all these refs or, if any has moved since it was judged, none."""
        try:
            if not self._is_dry_run:
                with trio.CancelScope(shield=True):
                    tips = {item.name: item.tip for item in items if item.tip is not None}
                    await delete_refs(commands, repository, tips)
        except WorktreeError as error:
            self.errors.append(str(error))
            self.kept += [item._replace(goes=False, reason=_NOT_DELETED) for item in items]
        else:
            self.removed += items

    def _delete_conversations(self, child_ids: set[str]) -> None:
        files = [file for file in session_files(locate(self._store.path)) if file.stem in child_ids]
        if not self._is_dry_run:
            delete_sessions(files, ())
        self.conversations = len({file.stem for file in files})
