"""The `nursery-agents` command, with one file per subcommand. Private."""

import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from ..process.support import require_posix
from . import demo, doctor, install_pi, pi, run
from .terminal import CANCELLED, FAILED, USAGE, UsageError, complain


def main() -> None:
    try:
        require_posix()
    except RuntimeError as error:
        complain(str(error))
        sys.exit(FAILED)
    # What follows `pi` is Pi's, `--help` and `--` included, so it is never parsed.
    if sys.argv[1:2] == ["pi"]:
        sys.exit(pi.pi(*sys.argv[2:]))
    app = App(
        name="nursery-agents",
        help="Run Pi coding agents as supervised children.",
        version=lambda: version("nursery-agents"),
        default_parameter=Parameter(negative=()),
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for command in (run.run, demo.demo, doctor.doctor, install_pi.install_pi, pi.pi):
        app.command(command)
    try:
        sys.exit(app())
    except CycloptsError as error:
        if isinstance(error, UnusedCliTokensError) and sys.argv[1:2] == ["run"]:
            complain("put a prompt of several words in quotes")
        sys.exit(USAGE)
    except UsageError as error:
        complain(str(error))
        sys.exit(USAGE)
    except KeyboardInterrupt:
        sys.exit(CANCELLED)
