"""`nursery-agents status`"""

import shutil
import sys
import time
from functools import partial
from pathlib import Path
from typing import Final

import cattrs
import trio
from rich.console import Console
from rich.text import Text

from .. import Usage
from .._util.text import one_line
from ..store import ChildStatus, Store
from .terminal import (
    OK,
    SECONDS_IN,
    UsageError,
    describe_usage,
    emit,
    is_terminal,
    json_line,
    live_view,
    run_command,
    say,
    table,
)
from .tree import as_tree

_RECENT: Final = 20
_TASK_CHARS: Final = 30


def status(
    child: str | None = None,
    /,
    *,
    all: bool = False,
    json: bool = False,
    watch: bool = False,
    store: Path | None = None,
) -> int:
    """Show the children in the store: those that are live, and the last 20 that are not.

    Args:
        child: Show all about this one: its id or the start of that, or its session's id.
        all: Show every child, as --json does anyway.
        json: Print a JSON array or, for one child, an object that has its result.
        watch: Keep showing each change, until Ctrl-C.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    if child is not None:
        if watch:
            raise UsageError("--watch shows all children; to follow one, use `logs --follow`")
        run_command(partial(_show_one, Store(store), child, json))
    elif watch:
        run_command(partial(_watch, Store(store), None if all else _RECENT, json))
    else:
        run_command(partial(_show, Store(store), None if all or json else _RECENT, json))
    return OK


async def _show(store: Store, recent: int | None, as_json: bool) -> None:
    children = await store.children(recent=recent)
    if as_json:
        emit(json_line(children))
    elif not children:
        say(f"no children in {store.path}")
    else:
        emit(_table(children))
        if sum(child.state.is_terminal for child in children) == recent:
            say("--all shows any earlier ones")


async def _show_one(store: Store, name: str, as_json: bool) -> None:
    child = await store.status(name)
    fields = cattrs.unstructure(child)
    if as_json:
        result = await store.result(child.id) if child.state.is_terminal else None
        emit(json_line({**fields, "result": result}))
        return
    began = child.transitions[0].at
    fields["transitions"] = ", ".join(f"{t.state} {t.at - began:.1f} s" for t in child.transitions)
    fields["last_event_at"] = time.ctime(child.last_event_at)
    fields["usage"] = describe_usage(child.usage)
    has_delegated = child.subagent_usage != Usage()
    fields["subagent_usage"] = describe_usage(child.subagent_usage) if has_delegated else None
    fields["depth"] = child.depth or None
    emit(
        table(
            [(name, str(value)) for name, value in fields.items() if value is not None], cut=False
        )
    )


async def _watch(store: Store, recent: int | None, as_json: bool) -> None:
    children: list[ChildStatus] = []
    async with store.watch(recent=recent) as changes:
        if as_json or not is_terminal(sys.stdout):
            async for children in changes:
                text = json_line(children) if as_json else _table(children) + "\n"
                await trio.to_thread.run_sync(emit, text, abandon_on_cancel=True)
            return
        console = Console()
        with live_view(console, lambda: Text(_table(_fit(children, console.height - 2)), end="")):
            async for children in changes:  # noqa: B007  # The display's thread draws them.
                pass


def _fit(children: list[ChildStatus], lines: int) -> list[ChildStatus]:
    """Those at work come first, and then those that changed last."""

    def interest(child: ChildStatus) -> tuple[bool, float]:
        return child.pid is not None and not child.state.is_terminal, child.last_event_at

    shown = {child.id for child in sorted(children, key=interest, reverse=True)[:lines]}
    return [child for child in children if child.id in shown]


def _table(children: list[ChildStatus]) -> str:
    task_chars = _TASK_CHARS
    if is_terminal(sys.stdout):  # Leave room for the summary.
        task_chars = max(shutil.get_terminal_size().columns // 5, len("TASK"))
    rows = [_row(child, branch, task_chars) for branch, child in as_tree(children)]
    return table([("ID", "STATE", "AGO", "COST", "TASK", "SUMMARY"), *rows])


def _row(child: ChildStatus, branch: str, task_chars: int) -> tuple[str, ...]:
    task = ": ".join(filter(None, [child.agent, child.key or child.prompt]))
    seconds = max(time.time() - child.last_event_at, 0)
    unit, size = next((each for each in SECONDS_IN.items() if seconds >= each[1]), ("s", 1))
    return (
        child.id,
        child.state,
        f"{seconds // size:.0f}{unit}",
        f"${child.usage.cost:.4f}",
        one_line(branch + task, task_chars),
        child.summary,
    )
