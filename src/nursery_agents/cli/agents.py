"""`nursery-agents agents`"""

from pathlib import Path

import attrs

from ..pi.agent_file import NamedAgent
from ..pi.agents import Catalogue, explain_untrusted
from ..pi.settings import Settings, environment
from .terminal import OK, UsageError, complain, emit, json_line, say, table


def agents(*, cwd: Path = Path(), approve: bool = False, json: bool = False) -> int:
    """List the named agents that `run --agent` can use, and the files that are broken.

    Args:
        cwd: The folder in which they would run.
        approve: Trust the project's .pi/agents.
        json: Print them as a JSON array.
    """
    try:
        catalogue = Catalogue(Settings(["--approve"] * approve, environment(), cwd.resolve(True)))
    except OSError as error:
        raise UsageError(f"the working folder {cwd}: {error.strerror}") from None
    found = catalogue.agents
    if json:
        emit(json_line([{**attrs.asdict(agent), "file": str(agent.file)} for agent in found]))
    elif found:
        emit(table([("NAME", "MODEL", "TOOLS", "DESCRIPTION"), *map(_row, found)]))
    else:
        say(f"no agents in {' or '.join(map(str, catalogue.folders))}")
    for problem in catalogue.problems:
        complain(problem)
    if catalogue.untrusted is not None:
        complain(explain_untrusted(catalogue.untrusted))
    return OK


def _row(agent: NamedAgent) -> tuple[str, ...]:
    if agent.tools is None:
        tools = " -".join(["default", *agent.excluded_tools])
    else:
        tools = ",".join(agent.tools) or "none"
    return agent.name, agent.model or "default", tools, agent.description
