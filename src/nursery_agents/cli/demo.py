"""The `demo` command, which shows real Pi agents at work with a scripted model."""

import tempfile
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import psutil
import trio
from rich.table import Column, Table
from rich.text import Text

from .. import Child, State, StopReason, Task, Timeouts, open_supervisor
from .._values import events
from .._values.start_errors import CannotStartError
from ..pi.locate import find_pi
from ..testing import Call, Reply, Request, open_scripted_model
from .exits import CANCELLED, FAILED, OK
from .interrupts import Interrupts
from .terminal import Terminal
from .text import printable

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


class _Plan(NamedTuple):
    """What the scripted model does for one prompt, and how the child is expected to end.

    Attributes:
        answer: "{}" stands for the last tool's real output. With None, the model hangs.
    """

    calls: Sequence[Call]
    answer: str | None
    ending: StopReason = StopReason.FINISHED


def _bash(command: str) -> Call:
    return Call("bash", {"command": command})


_TYPO: Final = {"path": "README.md", "edits": [{"oldText": "Teh", "newText": "The"}]}
_PLANS: Final = {
    "Count the trees": _Plan(
        [Call("read", {"path": "trees.csv"}), _bash("awk -F, '{n+=$2} END {print n}' trees.csv")],
        "There are {} trees.",
    ),
    "Fix the typo": _Plan([Call("edit", _TYPO), _bash("tail -n 1 README.md")], "It now reads: {}"),
    "Ask a silent model": _Plan([], None, StopReason.IDLE_TIMEOUT),
    "Run a long build": _Plan(
        [_bash("sleep 2; echo building in pid $$; sleep 600")], "Built.", StopReason.CANCELLED
    ),
    "Count the TODOs": _Plan([_bash("grep -c TODO plant.py")], "plant.py has {} TODOs."),
    "Write a note": _Plan(
        [Call("write", {"path": "NOTE", "content": "Plums ripen last.\n"}), _bash("cat NOTE")],
        "NOTE says: {}",
    ),
}


def _script(request: Request) -> Reply:
    calls, answer, _ = _PLANS[request.prompt]
    if request.turn < len(calls):
        return Reply(calls=[calls[request.turn]], delay=0.4)
    if answer is None:
        return Reply("Let me think...", end="hang")
    words = answer.format(request.tool_results[-1].strip()).split()
    return Reply([f"{word} " for word in words], delay=0.15)


class _Board:
    """The demo's children, and the table that shows them.

    Attributes:
        table: The latest table, which the display reads from its own thread.
    """

    def __init__(self) -> None:
        self.children: list[Child] = []
        self.table = Table()
        self._command_pids: list[int] = []

    @property
    def pids(self) -> list[int]:
        """The processes that were seen: each Pi, and each command that printed its pid."""
        return [*self._command_pids, *(child.pid for child in self.children if child.pid)]

    def add_child(self, child: Child) -> None:
        self.children.append(child)

    def add_pid(self, pid: int) -> None:
        self._command_pids.append(pid)

    def redraw(self) -> None:
        headers = ("Task", "State", "Status", "Tools", "Output")
        table = Table(*(Column(each, no_wrap=True) for each in headers), box=None, pad_edge=False)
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


def demo(*, terminal: Terminal) -> int:
    """Watch six real Pi agents work in a temporary folder. The model is scripted: no key."""
    try:
        find_pi()
    except CannotStartError as error:
        terminal.complain(str(error))
        return FAILED
    terminal.emit(
        "Six real Pi agents, four at a time, with real tools in a temporary folder.\n"
        "Their model is scripted, so this needs no key and costs nothing.\n\n"
    )
    board = _Board()
    interrupts = Interrupts()
    with terminal.live_view(terminal.stdout_console(), lambda: board.table):
        interrupts.run(partial(_run_children, board, interrupts))
    with terminal.printing() as console:
        console.print(board.table)

    results = [child.result for child in board.children if child.result]
    alive = [pid for pid in board.pids if _is_alive(pid)]
    terminal.emit(
        f"\n{len(results)} results. Of {len(board.pids)} processes seen, {len(alive)} alive.\n"
    )
    if interrupts.received:
        return CANCELLED
    surprises = [r for r in results if r.stop_reason is not _PLANS[r.task.prompt].ending]
    for result in surprises:
        terminal.complain(f"{result.task.prompt!r} ended with {result.stop_reason}: {result.error}")
    if surprises or alive:
        terminal.complain("the demo did not go as scripted; try `nursery-agents doctor`")
        return FAILED
    terminal.emit("One idle timeout and one cancellation were part of the script.\n")
    return OK


async def _run_children(board: _Board, interrupts: Interrupts) -> None:
    async with open_scripted_model(_script) as model:
        folder = await trio.to_thread.run_sync(_write_files, model.env["TMPDIR"])
        async with open_supervisor(max_concurrency=4, runner=model.runner()) as supervisor:
            for prompt, plan in _PLANS.items():
                timeouts = Timeouts(idle=3 if plan.answer is None else 60)
                board.add_child(supervisor.spawn(Task(prompt, cwd=folder, timeouts=timeouts)))
            interrupts.forward_to(supervisor)
            by_id = {child.id: child for child in board.children}
            async with supervisor.events() as stream:
                async for event in stream:
                    if isinstance(event, events.ToolUpdated) and "building" in event.preview:
                        board.add_pid(int(event.preview.split()[-1]))
                        by_id[event.child_id].cancel("demo")
                    board.redraw()
                    if not supervisor.children:
                        break


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _write_files(parent: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="orchard-", dir=parent))
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    return folder
