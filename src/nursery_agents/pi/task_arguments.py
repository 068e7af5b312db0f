"""Translates a task into Pi's flags, and into the configuration of our extension.

A Pi process and a session in a shared host get the same flags and configuration.
"""

from typing import Any

from .._tools.answers import ANSWER_TOOL, HOW_TO_ANSWER, answer_format
from .._tools.subagent_tool import offered_tools
from .._tools.tools import CORE_TOOLS, SUBAGENT_TOOL, USUAL_TOOLS, named_own_tools
from .._values import repeats
from .._values.context import Persistent
from .._values.model import full_name
from .._values.task import Task
from .._values.worktree_env import Location
from .agent_file import NamedAgent
from .delegation import excluded_tools
from .mcp_config import tool_patterns
from .model_config import model_config, required_provider
from .sessions import Session
from .settings import Settings
from .task_skills import skill_flags


def task_flags(
    task: Task[object], agent: NamedAgent | None, settings: Settings, session: Session
) -> list[str]:
    """Return the flags for the model, the tools and the instructions. This may block."""
    flags = [*_instruction_flags(task, settings), *skill_flags(task, settings)]
    excluded = list(excluded_tools(task, agent))
    if task.delegate:
        excluded = [name for name in excluded if name != SUBAGENT_TOOL]
    if excluded and named_own_tools(task.tools) is None:
        # Pi takes only the last use of this flag, so the runner's exclusions are repeated.
        from_runner = settings.options("--exclude-tools", "-xt")[-1:]
        flags += ["--exclude-tools", ",".join([*from_runner, *excluded])]
    if agent is not None:
        task = agent.fill(task)
    provider = required_provider(task)
    if provider:  # Pi would otherwise also search other providers, whose ids have slashes too.
        flags += ["--provider", provider]
    model = full_name(task.model)
    if not model and not session.has_history:  # A session with a history remembers its model.
        model = settings.default_model()
    if model:
        flags += ["--model", model]
    if task.thinking:
        flags += ["--thinking", task.thinking]
    if task.tools is not None and USUAL_TOOLS not in task.tools:
        allowed = [*task.tools, *tool_patterns(task)]
        if not set(task.tools) <= set(CORE_TOOLS):
            # Unless some entry has this prefix, Pi lets other tools call every MCP tool.
            allowed.append("mcp__")
        if task.output_type is not None:
            allowed.append(ANSWER_TOOL)
        if task.delegate:
            allowed.append(SUBAGENT_TOOL)
        flags += ["--tools", ",".join(allowed)] if allowed else ["--no-tools"]
    return flags


def _instruction_flags(task: Task[object], settings: Settings) -> list[str]:
    if task.instruction_files:
        return []
    flags = ["--no-context-files", "--no-skills"]
    # Pi looks for SYSTEM.md or APPEND_SYSTEM.md only without the flag, and ignores an empty text.
    for flag in ("--system-prompt", "--append-system-prompt"):
        if settings.option(flag) is None:
            flags += [flag, ""]
    return flags


def extension_config(
    task: Task[object], max_line_bytes: int, *, saves_before_tools: bool
) -> dict[str, Any]:
    """Return the parts of a task that no flag of Pi's can express, for `extension/main.mjs`.

    The task's named agent must have filled the task in already.
    """
    tool = None if task.output_type is None else answer_format(task.output_type).tool
    texts = [task.system_prompt, HOW_TO_ANSWER if tool else None]
    offered = offered_tools(task.tools, delegates=task.delegate)
    channel = {
        "tools": offered,
        "approves": task.approve is not None,
        "unasked": [ANSWER_TOOL] if tool else [],
        "maxBytes": max_line_bytes,
        "sendsEntries": not isinstance(task.context, Persistent),  # Pi saves such a session itself.
        "savesBeforeTools": saves_before_tools,
        "repeats": {"after": repeats.WARN_AFTER, "text": repeats.WARNING},
    }
    location = Location.of(task.env)
    return {
        "channel": channel,
        "systemPrompt": "\n\n".join(filter(None, texts)),
        "answerTool": tool,
        "model": model_config(task),
        "location": location._asdict() if location else None,
    }
