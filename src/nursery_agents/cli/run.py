"""`nursery-agents run`"""

import json as json_module
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import cattrs
from cyclopts import Parameter
from rich.console import Console

from .. import Result, State, Task, Timeouts, open_supervisor
from ..pi.framing import DEFAULT_MAX_LINE_BYTES
from ..runners import ChildRunner, SubprocessRunner
from .narrator import Narrator
from .terminal import (
    CANCELLED,
    FAILED,
    OK,
    TIMED_OUT,
    Interrupts,
    UsageError,
    complain,
    describe_usage,
    live_view,
    printable,
    say,
)

_EXIT_CODES: Final = {
    State.COMPLETED: OK,
    State.FAILED: FAILED,
    State.TIMED_OUT: TIMED_OUT,
    State.CANCELLED: CANCELLED,
}


def run(
    prompt: str | None = None,
    /,
    *,
    cwd: Path | None = None,
    model: str | None = None,
    thinking: str | None = None,
    tools: str | None = None,
    no_tools: bool = False,
    system_prompt: str | None = None,
    env: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    unset_env: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    start_timeout: float | None = None,
    idle_timeout: float | None = None,
    run_timeout: float | None = None,
    tool_timeout: float | None = None,
    key: str | None = None,
    metadata: str | None = None,
    allow_commands: bool = False,
    allow_stray_lines: bool = False,
    json: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
) -> int:
    """Run one agent with your own Pi set-up: the answer on stdout, progress on stderr.

    Exits with 0 if it completed, 1 if it failed, 2 on wrong usage, 124 if it timed out and 130
    if it was cancelled.

    Args:
        prompt: What to do. Without it, stdin is read. Put -- before one that starts with "-".
        cwd: The agent's working folder.
        model: Pi's name for a model, best as provider/id.
        thinking: off, minimal, low, medium, high, xhigh or max.
        tools: The only tools allowed, separated by commas.
        no_tools: Allow no tools.
        system_prompt: Text to append to Pi's system prompt.
        env: NAME=VALUE to set for the agent. May be repeated.
        unset_env: A variable to hide from the agent. May be repeated.
        start_timeout: Seconds until the prompt is accepted (120). "inf" is no limit.
        idle_timeout: Seconds without progress (600).
        run_timeout: Seconds in all (7200).
        tool_timeout: Takes the place of the idle timeout while a tool runs.
        key: Your name for the task, for the JSON result.
        metadata: A JSON object, for the JSON result.
        allow_commands: Let a leading "/" run a Pi command, skill or template.
        allow_stray_lines: Tolerate an extension that writes to Pi's stdout.
        json: Print the whole result as one line of JSON.
        quiet: Print no progress.
    """
    if sys.stdout is None:
        raise UsageError("stdout is closed, so the answer would be lost")
    if no_tools and tools is not None:
        raise UsageError("give --tools or --no-tools, not both")
    names = None if tools is None else tools.replace(",", " ").split()
    try:
        task = Task(
            _read_prompt() if prompt is None else prompt,
            cwd=(cwd or Path()).absolute(),
            env={**dict(map(_assignment, env or ())), **dict.fromkeys(unset_env or ())},
            model=model,
            thinking=thinking,
            tools=[] if no_tools else names,
            system_prompt=system_prompt,
            timeouts=Timeouts(
                start=start_timeout, idle=idle_timeout, run=run_timeout, tool=tool_timeout
            ),
            key=key,
            metadata=None if metadata is None else json_module.loads(metadata),
            allow_commands=allow_commands,
        )
    except json_module.JSONDecodeError as error:
        raise UsageError(f"--metadata is not JSON: {error}") from None
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists") from None
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None

    runner = SubprocessRunner(allow_stray_lines=allow_stray_lines)
    narrator, interrupts = Narrator(), Interrupts()
    with live_view(Console(stderr=True, quiet=quiet), narrator.view):
        result = interrupts.run(
            partial(_supervise, task, runner, None if quiet else narrator, interrupts)
        )
    written = _print_answer(result, as_json=json)
    _print_ending(result, quiet=quiet)
    return _EXIT_CODES[result.state] or (OK if written else FAILED)


async def _supervise(
    task: Task, runner: ChildRunner, narrator: Narrator | None, interrupts: Interrupts
) -> Result:
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn(task)
        interrupts.guard(supervisor)
        if narrator is not None:
            await narrator.follow(child)
        return await child.wait()


def _read_prompt() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("give a prompt, as an argument or on stdin")
    data = sys.stdin.buffer.read(DEFAULT_MAX_LINE_BYTES + 1)
    if len(data) > DEFAULT_MAX_LINE_BYTES:
        raise UsageError(f"the prompt on stdin is over {DEFAULT_MAX_LINE_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt on stdin must be UTF-8: {error}") from None


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError("--env takes NAME=VALUE")
    return name, value


def _print_answer(result: Result, *, as_json: bool) -> bool:
    text = json_module.dumps(cattrs.unstructure(result)) if as_json else result.output
    if not text:
        return True
    text = printable(text) if sys.stdout.isatty() else text
    try:
        sys.stdout.buffer.write((text.removesuffix("\n") + "\n").encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        complain(f"could not write the answer: {error}")
        with suppress(OSError):  # Or the interpreter tries again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def _print_ending(result: Result, *, quiet: bool) -> None:
    for line in result.stderr.splitlines():
        if line.startswith("Warning: "):  # Such as a model id that Pi does not know.
            say(f"pi: {line.removesuffix(' See:')}")
    if result.survivors:
        complain(f"these processes outlasted SIGKILL: {' '.join(map(str, result.survivors))}")
    elif result.leftovers and not quiet:
        say(f"ended {result.leftovers} process(es) that the agent left running")
    if result.error is not None:
        complain(f"{result.state} ({result.stop_reason}): {result.error}")
    if not quiet and (result.usage.turns or result.error is None):
        seconds = result.transitions[-1].at - result.transitions[0].at
        model = result.model or "no model call"
        say(f"{result.stop_reason} after {seconds:.1f} s: {model}, {describe_usage(result.usage)}")
