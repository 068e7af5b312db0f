"""Choosing a command from the arguments, running it, and turning its errors into an exit code."""

from collections.abc import Sequence
from typing import Final

from cyclopts import App, CycloptsError, CycloptsPanel, Parameter, UnusedCliTokensError

from .. import store
from .._util.errors import ChildFinishedError, SupervisorClosedError
from ..process.support import require_posix
from .exits import CANCELLED, FAILED, OK, USAGE, OutputError, UsageError
from .terminal import Terminal

# Each of these is a module in this folder, with a function of the same name.
COMMANDS: Final = (
    "run",
    "batch",
    "batches",
    "status",
    "logs",
    "attach",
    "steer",
    "cancel",
    "diff",
    "clean",
    "report",
    "revise",
    "merge",
    "prune",
    "agents",
    "demo",
    "doctor",
    "install_pi",
    "install_harness",
    "install_extension",
    "completion",
    "pi",
)
# What to advise when one of these commands gets more words than it takes.
_QUOTING_HINTS: Final = {
    "run": "put a prompt of several words in quotes",
    "revise": "put feedback of several words in quotes",
    "merge": "put the command of --verify in quotes",
    "steer": "put a prompt of several words in quotes",
    "batch": "put a template, and each pattern of --glob and --exclude, in quotes",
}


def dispatch(arguments: Sequence[str], terminal: Terminal) -> int:
    """Run the command that `arguments` name, and return its exit code."""
    try:
        require_posix()
    except RuntimeError as error:
        terminal.complain(str(error))
        return FAILED
    try:
        return _parse_and_run(list(arguments), terminal)
    except CycloptsError as error:
        terminal.show_error(CycloptsPanel(error))
        if isinstance(error, UnusedCliTokensError) and arguments[0] in _QUOTING_HINTS:
            terminal.complain(_QUOTING_HINTS[arguments[0]])
        return USAGE
    except UsageError as error:
        terminal.complain(str(error))
        return USAGE
    except OutputError as error:
        if not error.reader_has_left:
            terminal.complain(str(error))
        return FAILED
    except (store.StoreError, ChildFinishedError, SupervisorClosedError) as error:
        terminal.complain(str(error))
        return FAILED
    except KeyboardInterrupt:
        return CANCELLED


def _parse_and_run(arguments: list[str], terminal: Terminal) -> int:
    app = make_app()
    if arguments[:1] == ["pi"]:
        # The rest of the arguments are Pi's, even `--help` and `--`, so they are never parsed.
        from .pi import pi

        return pi(*arguments[1:], terminal=terminal)
    command, bound, unparsed = app.parse_args(arguments)
    if "terminal" in unparsed:
        code: int = command(*bound.args, **bound.kwargs, terminal=terminal)
        return code
    # This is cyclopts's own command for the help or the version.
    if command == app.help_print and not app.parse_commands(bound.args[0])[0]:
        app.resolved_commands()  # The list of commands shows a line of each one's docstring.
    with terminal.printing() as console:
        if "console" in bound.arguments:
            bound.arguments["console"] = console
        command(*bound.args, **bound.kwargs)
    return OK


def make_app() -> App:
    """Return the parser of all commands. A command's module is imported only on first use."""
    app = App(
        name="nursery-agents",
        help="Run coding agents as supervised children.",
        version=_version,
        version_format="plaintext",  # The default format would load a Markdown parser.
        default_parameter=Parameter(negative=()),
        print_error=False,
        exit_on_error=False,
    )
    for name in COMMANDS:
        app.command(f"{__package__}.{name}:{name}")
    return app


def _version() -> str:
    from importlib.metadata import version  # It is slow to import.

    return version("nursery-agents")
