"""The `nursery-agents` command, with one file per subcommand. Private."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Final

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from .. import ChildFinishedError
from ..process.support import require_posix
from ..store import StoreError
from . import (
    agents,
    attach,
    batch,
    cancel,
    demo,
    doctor,
    install_extension,
    install_pi,
    logs,
    pi,
    prune,
    report,
    run,
    status,
    steer,
)
from .terminal import CANCELLED, FAILED, USAGE, OutputError, UsageError, complain

_COMMANDS: Final[tuple[Callable[..., int], ...]] = (
    run.run,
    batch.batch,
    status.status,
    logs.logs,
    attach.attach,
    steer.steer,
    cancel.cancel,
    report.report,
    prune.prune,
    agents.agents,
    demo.demo,
    doctor.doctor,
    install_pi.install_pi,
    install_extension.install_extension,
    pi.pi,
)


def main() -> None:
    sys.exit(dispatch(sys.argv[1:]))


def dispatch(arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its exit code."""
    try:
        require_posix()
    except RuntimeError as error:
        complain(str(error))
        return FAILED
    # What follows `pi` is Pi's, `--help` and `--` included, so it is never parsed.
    if arguments[:1] == ["pi"]:
        return pi.pi(*arguments[1:])
    app = App(
        name="nursery-agents",
        help="Run Pi coding agents as supervised children.",
        version=lambda: version("nursery-agents"),
        default_parameter=Parameter(negative=()),
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for command in _COMMANDS:
        app.command(command)
    try:
        return int(app(arguments) or 0)
    except CycloptsError as error:
        if isinstance(error, UnusedCliTokensError) and arguments[0] in ("run", "steer"):
            complain("put a prompt of several words in quotes")
        elif isinstance(error, UnusedCliTokensError) and arguments[0] == "batch":
            complain("put a template, and the pattern of --glob, in quotes")
        return USAGE
    except UsageError as error:
        complain(str(error))
        return USAGE
    except (StoreError, ChildFinishedError, OutputError) as error:
        if not isinstance(error.__cause__, BrokenPipeError):
            complain(str(error))
        return FAILED
    except KeyboardInterrupt:
        return CANCELLED
