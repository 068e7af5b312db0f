"""The `status` command, which shows the children in the store."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from .. import Usage
from .._util.text import one_line
from .._values.sandbox import describe_sandbox
from ..store import ChildStatus, Store, StoreError
from .exits import OK, UsageError, checking_arguments
from .terminal import Terminal
from .text import (
    columns,
    describe_age,
    describe_cost,
    describe_usage,
    json_line,
    without_harness_if_pi,
)
from .tree import as_tree

_RECENT: Final = 20
_TASK_CHARS: Final = 30


def status(
    child: str | None = None,
    /,
    *,
    batch: str | None = None,
    failed: bool = False,
    all: bool = False,
    json: bool = False,
    watch: bool = False,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Show the children in the store: those that are live, and the last 20 that are not.

    Args:
        child: Show all about this one: its id or the start of that, its key, or its session's id.
        batch: Show the rows of this batch, or look for the child only there.
        failed: Show only the batch's rows that ended without completing, with branch and folder.
        all: Show every child, as --json does anyway. For a batch, also the rows that its input no
            longer has.
        json: Print a JSON array or, for one child, an object that has its result.
        watch: Keep showing each change, until Ctrl-C.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    if child is not None and watch:
        raise UsageError("--watch shows all children; to follow one, use `logs --follow`")
    if failed and (batch is None or child is not None):
        raise UsageError("--failed chooses among the rows of --batch NAME, and takes no child")
    if batch is not None and watch:
        raise UsageError("--watch shows all children, and does not go with --batch")
    with checking_arguments():
        if child is not None:
            trio.run(_show_one, terminal, Store(store), child, batch, json)
        elif batch is not None:
            from .status_of_batch import status_of_batch  # Only this view needs git.

            return status_of_batch(
                terminal, Store(store), batch, all=all, failed=failed, as_json=json
            )
        elif watch:
            trio.run(_watch, terminal, Store(store), None if all else _RECENT, json)
        else:
            trio.run(_show, terminal, Store(store), None if all or json else _RECENT, json)
    return OK


async def _show(terminal: Terminal, store: Store, recent: int | None, as_json: bool) -> None:
    children = await store.children(recent=recent)
    if as_json:
        terminal.emit(json_line(children))
    elif not children:
        terminal.say(f"no children in {store.path}")
    else:
        terminal.emit(_table(children, terminal.width))
        ended = [child for child in children if child.state.is_terminal]
        if len(ended) == recent:
            terminal.say("--all shows any earlier ones")


async def _show_one(
    terminal: Terminal, store: Store, name: str, batch: str | None, as_json: bool
) -> None:
    import cattrs  # The table of all children does without it, and starts sooner.

    child = (await store._find(name, batch)).status
    fields = cattrs.unstructure(child)
    if as_json:
        result = await store.result(child.id) if child.state.is_terminal else None
        terminal.emit(json_line({**fields, "result": result}))
        return
    began = child.transitions[0].at
    fields["transitions"] = ", ".join(f"{t.state} {t.at - began:.1f} s" for t in child.transitions)
    fields["last_event_at"] = time.ctime(child.last_event_at)
    fields["usage"] = describe_usage(child.usage)
    has_delegated = child.subagent_usage != Usage()
    fields["subagent_usage"] = describe_usage(child.subagent_usage) if has_delegated else None
    fields["depth"] = child.depth or None
    with suppress(StoreError):  # A status is of use even if its task cannot be read.
        task = await store._read(lambda reader: reader.task(child.id))
        fields["sandbox"] = None if task is None else describe_sandbox(task.sandbox)
    rows = [(field, str(value)) for field, value in fields.items() if value is not None]
    terminal.emit(columns(rows))


async def _watch(terminal: Terminal, store: Store, recent: int | None, as_json: bool) -> None:
    """Keep one table up to date on a terminal, or else print the children after each change."""
    from rich.text import Text

    children: list[ChildStatus] = []
    async with store.watch(recent=recent) as changes:
        if as_json or not terminal.stdout_is_tty:
            async for children in changes:
                text = json_line(children) if as_json else _table(children, None) + "\n"
                await trio.to_thread.run_sync(terminal.emit, text, abandon_on_cancel=True)
            return
        console = terminal.stdout_console()

        def draw() -> Text:
            return Text(_table(_most_active(children, console.height - 2), terminal.width), end="")

        with terminal.live_view(console, draw):
            async for children in changes:  # noqa: B007  # The display's thread draws them.
                pass


def _most_active(children: list[ChildStatus], count: int) -> list[ChildStatus]:
    """Choose `count` children: first the children at work, then the last to have changed."""

    def activity(child: ChildStatus) -> tuple[bool, float]:
        is_at_work = child.pid is not None and not child.state.is_terminal
        return is_at_work, child.last_event_at

    chosen = {child.id for child in sorted(children, key=activity, reverse=True)[:count]}
    return [child for child in children if child.id in chosen]


def _table(children: list[ChildStatus], width: int | None) -> str:
    # On a terminal, the task gets a fifth of the width, which leaves room for the summary.
    task_chars = _TASK_CHARS if width is None else max(width // 5, len("TASK"))
    rows = [_row(child, indent, task_chars) for indent, child in as_tree(children)]
    header = ("ID", "STATE", "HARNESS", "AGO", "COST", "TASK", "SUMMARY")
    return columns(without_harness_if_pi([header, *rows]), width)


def _row(child: ChildStatus, indent: str, task_chars: int) -> tuple[str, ...]:
    task = ": ".join(filter(None, [child.agent, child.key or child.row_name or child.prompt]))
    return (
        child.id,
        child.state,
        child.harness,
        describe_age(child.last_event_at),
        describe_cost(child.usage),
        one_line(indent + task, task_chars),
        child.summary,
    )
