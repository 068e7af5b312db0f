"""The flags with which `run` and `batch` describe a task."""

import os
import re
from functools import cached_property
from typing import Annotated, Any, Final

import attrs
from cyclopts import Parameter

from .. import Model, Task, Timeouts
from .._secrets.detection import looks_like_variable_name
from .._secrets.masker import Masker, masker_for
from .._values.mcp_servers import McpServers
from .._values.mcp_values import possible_secrets
from .exits import UsageError
from .flag_values import DURATION, Repeated, flag_for, parse_overlay, split_names
from .mcp_file import read_mcp_file
from .sandbox_flags import SandboxFlags

_MODEL_FLAGS: Final = (
    "base_url",
    "api_key_env",
    "api",
    "context_window",
    "temperature",
    "max_output_tokens",
)


@Parameter(name="*", group="Task")
@attrs.frozen(kw_only=True)
class TaskFlags:
    """The flags that set the fields of a `Task`, in both `run` and `batch`.

    To add a flag, add a field here and its help below. A flag that has the name of a field of
    `Task` sets that field with no more code. Any other flag needs a line in `task_fields`.

    Args:
        key: Your name for the task, in its result. In a batch, --resume knows the row by it, and
            the default is the row's field "key".
        cwd: The agent's working folder.
        harness: The agent program: pi (the default), claude, codex, or a NAME whose command is in
            NURSERY_AGENTS_HARNESS_NAME.
        agent: One of Pi's named agents, as `nursery-agents agents` lists them.
        model: The harness's name for a model, for Pi best as provider/id. With --base-url, the
            server's name.
        base_url: The address of the model's server, such as http://localhost:11434/v1.
        api_key_env: The variable that has the model's key, which comes before any login.
        api: What the server speaks: openai-completions (the default), openai-responses,
            anthropic-messages, google-generative-ai or mistral-conversations.
        context_window: The tokens that the server takes in one call (128000).
        temperature: The temperature of each model call.
        max_output_tokens: The limit on each reply.
        thinking: off, minimal, low, medium, high, xhigh or max.
        tools: The only tools allowed, separated by commas. '*' stands for the usual ones.
        no_tools: Allow no tools.
        mcp: A JSON file with MCP servers for the agent, like Pi's or Claude's mcp.json.
        skill: A skill's folder or file, from the working folder. May be repeated.
        system_prompt: Text to append to the agent's system prompt.
        base_prompt: Text to replace the agent's system prompt.
        no_instruction_files: Leave out AGENTS.md, CLAUDE.md, Pi's prompt files and other skills.
        image: A file to show with the prompt, from the working folder. May be repeated.
        delegate: Let the agent hand work to subagents.
        isolated: Insist on a process of the agent's own.
        allow_commands: Let a leading "/" run one of the agent's commands, skills or templates.
        env: NAME=VALUE to set for the agent, or NAME to pass on your own value. May be repeated.
        unset_env: Variables to hide from the agent, separated by commas. May be repeated.
        start_timeout: The time until the prompt is accepted (2m). A bare number is seconds, and
            "inf" is no limit.
        idle_timeout: The time without progress (10m).
        run_timeout: The time in all (2h).
        tool_timeout: Takes the place of the idle timeout while a tool runs.
    """

    key: str | None = None
    cwd: str | None = None
    harness: str | None = None
    agent: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api: str | None = None
    context_window: int | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    thinking: str | None = None
    tools: str | None = None
    no_tools: bool = False
    mcp: str | None = None
    skill: Repeated = None
    system_prompt: str | None = None
    base_prompt: str | None = None
    no_instruction_files: bool = False
    image: Repeated = None
    delegate: bool = False
    isolated: bool = False
    allow_commands: bool = False
    env: Repeated = None
    unset_env: Repeated = None
    start_timeout: Annotated[float | None, DURATION] = None
    idle_timeout: Annotated[float | None, DURATION] = None
    run_timeout: Annotated[float | None, DURATION] = None
    tool_timeout: Annotated[float | None, DURATION] = None
    sandbox: SandboxFlags = attrs.field(factory=SandboxFlags)

    @property
    def overlay(self) -> dict[str, str | None]:
        """The changes to the agent's environment. Raises `UsageError`."""
        return parse_overlay(self.env, self.unset_env)

    @cached_property
    def servers(self) -> McpServers:
        """The MCP servers. The file is read once, since it may be a pipe. Raises `UsageError`."""
        return {} if self.mcp is None else read_mcp_file(self.mcp)

    @property
    def masker(self) -> Masker:
        """The masker of the secrets in this process's environment and in the flags."""
        key = {"api_key": os.environ.get(self.api_key_env or "")}
        return masker_for(self.overlay, key, *possible_secrets(self.servers))

    def task_fields(self) -> dict[str, Any]:
        """Return the flags as keyword arguments of `Task`. Raises `UsageError` or `ValueError`."""
        flags = attrs.asdict(self, recurse=False)
        same_names = flags.keys() & attrs.fields_dict(Task).keys()
        return {
            **{name: flags[name] for name in same_names},
            "model": self._model(),
            "tools": self._tool_names(),
            "mcp": self.servers,
            "skills": self.skill or (),
            "instruction_files": not self.no_instruction_files,
            "images": self.image or (),
            "env": self.overlay,
            "sandbox": self.sandbox.laid_over(None),
            "timeouts": Timeouts(
                start=self.start_timeout,
                idle=self.idle_timeout,
                run=self.run_timeout,
                tool=self.tool_timeout,
            ),
        }

    def _model(self) -> str | Model | None:
        given = [name for name in _MODEL_FLAGS if getattr(self, name) is not None]
        if not given:
            return self.model
        if self.model is None:
            raise UsageError(f"{flag_for(given[0])} goes with --model")
        options = {name: getattr(self, name) for name in given}
        if self.api_key_env is not None:
            options["api_key"] = _read_key(options.pop("api_key_env"))
        try:
            return Model(self.model, **options)
        except ValueError as error:
            raise UsageError(_in_terms_of_flags(str(error))) from None

    def _tool_names(self) -> list[str] | None:
        if self.tools is None:
            return [] if self.no_tools else None
        if self.no_tools:
            raise UsageError("give --tools or --no-tools, not both")
        return split_names(self.tools)


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "")
    if not key.strip():
        shown = variable if looks_like_variable_name(variable) else "that variable"
        raise UsageError(f"--api-key-env takes the name of a variable, and {shown} is not set")
    return key


def _in_terms_of_flags(error: str) -> str:
    """Put the flags in place of the names of `Model`'s fields, in one of its errors."""
    error = error.replace("as api_key", "with api_key_env")
    return re.sub(rf"\b({'|'.join(_MODEL_FLAGS)})\b", lambda name: flag_for(name[0]), error)
