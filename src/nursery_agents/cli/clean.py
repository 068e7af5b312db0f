"""The `clean` command, which deletes the branches that a batch no longer needs."""

from pathlib import Path

import trio

from .._workspace.branches.our_refs import short_name
from .._workspace.git import WorktreeError
from ..batch._cleaning import Cleaner, Item
from ..store import Store
from .exits import FAILED, OK, checking_arguments
from .terminal import Terminal
from .text import columns


def clean(
    *keys: str, batch: str, dry_run: bool = False, store: Path | None = None, terminal: Terminal
) -> int:
    """Delete a batch's branches that are merged or superseded, and list the rest.

    The conversations of those branches go too. Exits with 1 if something that was to go has stayed.

    Args:
        keys: Unmerged work to delete as well: a row's key, a child's whole id, or a branch.
        batch: Its name or the start of that.
        dry_run: Say what would be deleted, and delete nothing.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        cleaner = Cleaner(Store(store), dry_run=dry_run)
    try:
        with checking_arguments():
            trio.run(cleaner.clean, batch, keys)
    except WorktreeError as error:
        terminal.complain(str(error))
        return FAILED
    finally:  # Even after Ctrl-C, the user must learn the commits of the deleted branches.
        _print_items(terminal, cleaner, dry_run=dry_run)
    terminal.say(
        f"{'would delete' if dry_run else 'deleted'} {len(cleaner.removed):,} branch(es) and "
        f"{cleaner.conversations:,} conversation(s); {len(cleaner.kept):,} kept"
    )
    if any(item.is_named for item in cleaner.removed) and not dry_run:
        terminal.say("Until git collects its garbage, `git branch NAME COMMIT` brings one back.")
    elif cleaner.kept and not keys:
        terminal.say("To delete unmerged work too, add its key, id or branch to this command.")
    for failure in cleaner.errors:
        terminal.complain(f"{failure}\nNothing was deleted there. Run the command again.")
    refused = [item for item in cleaner.kept if item.is_named]
    for item in refused:
        terminal.complain(f"{short_name(item.name)} stays: {item.reason}")
    return FAILED if cleaner.errors or refused else OK


def _print_items(terminal: Terminal, cleaner: Cleaner, *, dry_run: bool) -> None:
    items = [*cleaner.removed, *cleaner.kept]
    has_several = len({item.repository for item in items}) > 1

    def describe(item: Item) -> list[str]:
        gone = "would delete" if dry_run else "deleted"
        cells = [item.label, short_name(item.name), (item.tip or "")[:12], item.reason]
        where = [item.repository.top if item.repository else ""] if has_several else []
        return [gone if item.goes else "kept", *cells, *where]

    if items:
        terminal.emit(columns([describe(item) for item in items]))
