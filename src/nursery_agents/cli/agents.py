"""The `agents` command, which lists the named agents."""

from collections.abc import Iterator
from pathlib import Path

import attrs

from .._tools.tools import SUBAGENT_TOOL
from ..pi.agent_file import NamedAgent
from ..pi.agent_tools import describe_foreign_tools
from ..pi.agents import Catalogue, explain_untrusted
from ..pi.search_programs import missing_programs
from ..pi.settings import Settings
from ..process.environment import environment
from .exits import OK, UsageError
from .terminal import Terminal
from .text import columns, json_line


def agents(
    *, cwd: Path = Path(), approve: bool = False, json: bool = False, terminal: Terminal
) -> int:
    """List the named agents that `run --agent` can use, and name those that cannot run.

    Args:
        cwd: The folder in which they would run.
        approve: Trust the project's .pi/agents.
        json: Print them as a JSON array.
    """
    pi_args = ["--approve"] if approve else []
    try:
        settings = Settings(pi_args, environment(), cwd.resolve(strict=True))
        catalogue = Catalogue(settings)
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
    for agent in found:
        for need in _needs(agent, settings):
            terminal.complain(f"agent {agent.name!r} cannot run unless {need}")
    for problem in catalogue.problems:
        terminal.complain(problem)
    if catalogue.untrusted is not None:
        terminal.complain(explain_untrusted(catalogue.untrusted))
    return OK


def _needs(agent: NamedAgent, settings: Settings) -> Iterator[str]:
    """Yield what must be so for the agent to have its tools, and is not known to be so."""
    tools = agent.tools or ()
    foreign = describe_foreign_tools(name for name in tools if name != SUBAGENT_TOOL)
    if foreign:
        yield f"an extension or an MCP server gives Pi these tools: {', '.join(foreign)}"
    if SUBAGENT_TOOL in tools:
        yield f"--delegate or an extension gives it the tool {SUBAGENT_TOOL}"
    programs = missing_programs(settings, set(tools))
    if programs:
        yield f"you install {' and '.join(programs.values())}, as `install-pi` does"


def _row(agent: NamedAgent) -> tuple[str, ...]:
    if agent.tools is None:
        tools = " -".join(["default", *agent.excluded_tools])
    else:
        tools = ",".join(agent.tools) or "none"
    return agent.name, agent.model or "default", tools, agent.description
