"""A description of what Pi's set-up adds to a task, by which a resume notices a change."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..._secrets.detection import without_secret
from ..._values.model import full_name
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, absolute_cwd
from ...pi.agents import Catalogue
from ...pi.invocation import PiOptions
from ...pi.settings import Settings
from ...process.environment import environment


def describe_agent(task: Task[object], settings: Settings) -> tuple[Task[object], object]:
    """Return the task as its named agent fills it in, and the agent as JSON data. May block."""
    if task.agent is None:
        return task, None
    try:
        agent = Catalogue(settings).find(task.agent)
    except (CannotStartError, OSError, RuntimeError):  # The child will say what is wrong.
        return task, task.agent
    restrictions = [agent.tools, agent.excluded_tools]
    return agent.fill(task), [agent.name, agent.body, agent.replaces_prompt, *restrictions]


def describe_pi(task: Task[object], options: PiOptions) -> dict[str, Any]:
    """Describe the defaults that Pi and a runner's options give a task. This may block."""
    settings = Settings(options.words, environment(options.env, task.env), absolute_cwd(task))
    filled, agent = describe_agent(task, settings)
    merged = {**settings.read(settings.agent_folder), **settings.read(settings.cwd / ".pi")}
    return {
        "runner": "pi",  # A process, a shared host and a node give the same answers.
        "arguments": _without_secrets(options.args) or None,
        "env": dict(options.env),
        "agent": agent,
        "model": full_name(filled.model) or _describe_default_model(merged),
        "thinking": filled.thinking or merged.get("defaultThinkingLevel"),
    }


def _describe_default_model(settings: Mapping[str, Any]) -> object:
    keys = [key for key in ("defaultProvider", "defaultModel") if key in settings]
    model = "/".join(str(settings[key]) for key in keys)
    enabled = settings.get("enabledModels")
    if enabled:
        return [model, enabled]
    return model or None


def _without_secrets(args: Sequence[str]) -> list[str]:
    """Blank the secrets in a command line. A value is judged by the name of its option."""
    described = []
    for previous, word in pairwise(["", *args]):
        has_its_option = word.startswith("-") and "=" in word
        option = word.partition("=")[0] if has_its_option else previous
        described.append(without_secret(option, word))
    return described
