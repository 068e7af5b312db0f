"""The probe of a program whose tasks run on Claude Code or Codex. `harness_model.py` runs it."""

import tempfile

import trio

from nursery_agents import State, Task, open_supervisor
from nursery_agents.process import keeper_servers
from nursery_agents.process.keepers.system import become_subreaper
from nursery_agents.runners import SubprocessRunner

from ..meters import stopwatch

# A keeper reaps all that its agent has started, and leaves through `os._exit`.
_NOTE_CPU_AT_EXIT = """
import os, resource
def note_and_exit(status, leave=os._exit):
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    os.write(os.open({file!r}, os.O_WRONLY | os.O_APPEND), b"%f " % sum(usage[:2]))
    leave(status)
os._exit = note_and_exit
"""


def double(number: int) -> str:
    """Double a number."""
    return f"twice is {2 * number}."


async def _run(harness, command, count, has_tool):
    """Return what was wrong with each task that went wrong."""
    errors = []
    fields = {"tools": ["*", double]} if has_tool else {}
    async with open_supervisor(runner=SubprocessRunner(harnesses={harness: command})) as supervisor:
        for number in range(count):
            result = await supervisor.run(Task(f"echo {number}", harness=harness, **fields))
            wanted = [f"task {number} got 42", *([double(number)] if has_tool else [])]
            if result.state is not State.COMPLETED:
                errors.append(f"{result.stop_reason}: {result.error}"[:120])
            elif not all(words in result.output for words in wanted):
                errors.append("wrong answer")
    return errors


def tasks(harness, command, count, has_tool):
    """Run tasks in turn. Of the tree's `cpu`, tell the part that is `below_keepers`."""
    become_subreaper()
    with tempfile.NamedTemporaryFile("r") as notes:
        prelude = _NOTE_CPU_AT_EXIT.format(file=notes.name)
        keeper_servers._BOOTSTRAP = f"{prelude}\n{keeper_servers._BOOTSTRAP}"
        with stopwatch() as figures:
            errors = trio.run(_run, harness, command, count, has_tool)
        figures["below_keepers"] = sum(map(float, notes.read().split()))
    return figures | {"failed": len(errors), "error": errors[0] if errors else None}
