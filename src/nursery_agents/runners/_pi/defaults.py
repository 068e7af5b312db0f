"""What Pi's set-up adds to a task, so that a resume can tell when that has changed."""

from itertools import pairwise
from typing import Any

from ..._secrets.detection import without_secret
from ..._values.task import Task, absolute_cwd
from ...pi.agents import Catalogue
from ...pi.invocation import PiOptions
from ...pi.locate import CannotStartError
from ...pi.settings import Settings, environment


def describe_agent(task: Task[object], settings: Settings) -> tuple[Task[object], object]:
    """The task as its named agent fills it in, and that agent as JSON data. This may block."""
    if task.agent is None:
        return task, None
    try:
        agent = Catalogue(settings).find(task.agent)
    except (CannotStartError, OSError, RuntimeError):  # The child will say what is wrong.
        return task, task.agent
    restrictions = [agent.tools, agent.excluded_tools]
    return agent.fill(task), [agent.name, agent.body, agent.replaces_prompt, *restrictions]


def describe_pi(task: Task[object], options: PiOptions) -> dict[str, Any]:
    """This may block."""
    settings = Settings(options.words, environment(options.env, task.env), absolute_cwd(task))
    filled, agent = describe_agent(task, settings)
    chosen = {**settings.read(settings.agent_folder), **settings.read(settings.cwd / ".pi")}
    model = "/".join(
        str(chosen[key]) for key in ("defaultProvider", "defaultModel") if key in chosen
    )
    enabled = chosen.get("enabledModels")
    arguments = [
        without_secret(word.partition("=")[0] if word[:1] == "-" and "=" in word else before, word)
        for before, word in pairwise(["", *options.args])
    ]
    return {
        "runner": "pi",  # A process, a shared host and a node give the same answers.
        "arguments": arguments or None,
        "env": dict(options.env),
        "agent": agent,
        "model": filled.model or ([model, enabled] if enabled else model or None),
        "thinking": filled.thinking or chosen.get("defaultThinkingLevel"),
    }
