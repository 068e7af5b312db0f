"""`nursery-agents demo`"""

import tempfile
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import psutil
import trio
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .. import Child, State, StopReason, Task, Timeouts, open_supervisor
from .._values import events
from ..pi.locate import CannotStartError, find_pi
from ..testing import Call, Reply, Request, open_scripted_model
from .interrupts import Interrupts
from .terminal import CANCELLED, FAILED, OK, complain, live_view, printable

_FILES: Final = {
    "README.md": "# Orchard\n\nTeh tools that count trees.\n",
    "trees.csv": "apple,12\npear,7\nplum,4\n",
    "plant.py": "# TODO: water\n# TODO: prune\n",
}
_COLOURS: Final = {
    State.RUNNING: "cyan",
    State.COMPLETED: "green",
    State.FAILED: "red",
    State.CANCELLED: "magenta",
    State.TIMED_OUT: "yellow",
}


class _Scene(NamedTuple):
    calls: Sequence[Call]
    answer: str | None  # "{}" is the last tool's real output. With None, the model hangs.
    ending: StopReason = StopReason.FINISHED


def _bash(command: str) -> Call:
    return Call("bash", {"command": command})


_TYPO: Final = {"path": "README.md", "edits": [{"oldText": "Teh", "newText": "The"}]}
_SCENES: Final = {
    "Count the trees": _Scene(
        [Call("read", {"path": "trees.csv"}), _bash("awk -F, '{n+=$2} END {print n}' trees.csv")],
        "There are {} trees.",
    ),
    "Fix the typo": _Scene([Call("edit", _TYPO), _bash("tail -n 1 README.md")], "It now reads: {}"),
    "Ask a silent model": _Scene([], None, StopReason.IDLE_TIMEOUT),
    "Run a long build": _Scene(
        [_bash("sleep 2; echo building in pid $$; sleep 600")], "Built.", StopReason.CANCELLED
    ),
    "Count the TODOs": _Scene([_bash("grep -c TODO plant.py")], "plant.py has {} TODOs."),
    "Write a note": _Scene(
        [Call("write", {"path": "NOTE", "content": "Plums ripen last.\n"}), _bash("cat NOTE")],
        "NOTE says: {}",
    ),
}


def _script(request: Request) -> Reply:
    calls, answer, _ = _SCENES[request.prompt]
    if request.turn < len(calls):
        return Reply(calls=[calls[request.turn]], delay=0.4)
    if answer is None:
        return Reply("Let me think...", end="hang")
    words = answer.format(request.tool_results[-1].strip()).split()
    return Reply([f"{word} " for word in words], delay=0.15)


class _Board:
    """The children, as a table."""

    def __init__(self) -> None:
        self.children: list[Child] = []
        self.pids: list[int] = []
        self.table = Table()

    def redraw(self) -> None:
        table = Table("Task", "State", "Status", "Tools", "Output", box=None, pad_edge=False)
        for column in table.columns:
            column.no_wrap = True
        for child in self.children:
            calls = list(child.tool_calls.values())
            output = child.preview or (calls[-1].preview if calls else "")
            table.add_row(
                child.task.prompt,
                Text(child.state, _COLOURS.get(child.state, "")),
                Text(printable(child.status).partition(":")[0]),
                str(len(calls)),
                Text(textwrap.shorten(printable(output), 26, placeholder="...")),
            )
        self.table = table


def demo() -> int:
    """Watch six real Pi agents work in a temporary folder. The model is scripted: no key."""
    try:
        find_pi()
    except CannotStartError as error:
        complain(str(error))
        return FAILED
    console = Console(highlight=False, markup=False)
    console.print(
        "Six real Pi agents, four at a time, with real tools in a temporary folder.\n"
        "Their model is scripted, so this needs no key and costs nothing.\n"
    )
    board, interrupts = _Board(), Interrupts()
    with live_view(console, lambda: board.table):
        interrupts.run(partial(_fan_out, board, interrupts))
    console.print(board.table)

    results = [child.result for child in board.children if child.result]
    pids = [*board.pids, *(child.pid for child in board.children if child.pid)]
    alive = sum(map(_is_alive, pids))
    console.print(f"\n{len(results)} results. Of {len(pids)} processes seen, {alive} alive.")
    if interrupts.received:
        return CANCELLED
    surprises = [r for r in results if r.stop_reason is not _SCENES[r.task.prompt].ending]
    for result in surprises:
        complain(f"{result.task.prompt!r} ended with {result.stop_reason}: {result.error}")
    if surprises or alive:
        complain("the demo did not go as scripted; try `nursery-agents doctor`")
        return FAILED
    console.print("One idle timeout and one cancellation were part of the script.")
    return OK


async def _fan_out(board: _Board, interrupts: Interrupts) -> None:
    async with open_scripted_model(_script) as model:
        folder = await trio.to_thread.run_sync(_plant_files, model.env["TMPDIR"])
        async with open_supervisor(max_concurrency=4, runner=model.runner()) as supervisor:
            for prompt, scene in _SCENES.items():
                timeouts = Timeouts(idle=3 if scene.answer is None else 60)
                board.children.append(supervisor.spawn(Task(prompt, cwd=folder, timeouts=timeouts)))
            interrupts.guard(supervisor)
            by_id = {child.id: child for child in board.children}
            async with supervisor.events() as stream:
                async for event in stream:
                    if isinstance(event, events.ToolUpdated) and "building" in event.preview:
                        board.pids.append(int(event.preview.split()[-1]))
                        by_id[event.child_id].cancel("demo")
                    board.redraw()
                    if not supervisor.children:
                        break


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _plant_files(parent: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="orchard-", dir=parent))
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    return folder
