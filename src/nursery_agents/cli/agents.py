"""The `agents` command, which lists the named agents."""

from pathlib import Path

import attrs

from ..pi.agent_file import NamedAgent
from ..pi.agents import Catalogue, explain_untrusted
from ..pi.settings import Settings
from ..process.environment import environment
from .exits import OK, UsageError
from .terminal import Terminal
from .text import columns, json_line


def agents(
    *, cwd: Path = Path(), approve: bool = False, json: bool = False, terminal: Terminal
) -> int:
    """List the named agents that `run --agent` can use, and the files that are broken.

    Args:
        cwd: The folder in which they would run.
        approve: Trust the project's .pi/agents.
        json: Print them as a JSON array.
    """
    pi_args = ["--approve"] if approve else []
    try:
        catalogue = Catalogue(Settings(pi_args, environment(), cwd.resolve(strict=True)))
    except OSError as error:
        raise UsageError(f"the working folder {cwd}: {error.strerror}") from None
    found = catalogue.agents
    if json:
        records = [{**attrs.asdict(agent), "file": str(agent.file)} for agent in found]
        terminal.emit(json_line(records))
    elif found:
        rows = [("NAME", "MODEL", "TOOLS", "DESCRIPTION"), *map(_row, found)]
        terminal.emit(columns(rows, terminal.width))
    else:
        terminal.say(f"no agents in {' or '.join(map(str, catalogue.folders))}")
    for problem in catalogue.problems:
        terminal.complain(problem)
    if catalogue.untrusted is not None:
        terminal.complain(explain_untrusted(catalogue.untrusted))
    return OK


def _row(agent: NamedAgent) -> tuple[str, ...]:
    if agent.tools is None:
        tools = " -".join(["default", *agent.excluded_tools])
    else:
        tools = ",".join(agent.tools) or "none"
    return agent.name, agent.model or "default", tools, agent.description
