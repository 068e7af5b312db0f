"""The flags that `run` and `batch` share: what a task is, and which runner runs it."""

import os
import re
from functools import cached_property
from typing import Annotated, Any, Final, Literal, Self

import attrs
from cyclopts import Parameter

from .. import Model, Task, Timeouts, runners
from .._secrets.masker import Masker, masker_for
from .._values.mcp_servers import McpServers
from .._values.mcp_values import possible_secrets
from .._values.sandbox import SandboxChoice
from .exits import UsageError
from .mcp_file import read_mcp_file
from .sandbox_flags import SandboxFlags

Runtime = Literal["subprocess", "sdk", "auto", "ray"]
Repeated = Annotated[list[str] | None, Parameter(json_list=False)]
_MODEL_FLAGS: Final = (
    "base_url",
    "api_key_env",
    "api",
    "context_window",
    "temperature",
    "max_output_tokens",
)
_SIZE: Final = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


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
        start_timeout: Seconds until the prompt is accepted (120). "inf" is no limit.
        idle_timeout: Seconds without progress (600).
        run_timeout: Seconds in all (7200).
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
    start_timeout: float | None = None
    idle_timeout: float | None = None
    run_timeout: float | None = None
    tool_timeout: float | None = None
    sandbox: SandboxFlags = attrs.field(factory=SandboxFlags)

    @property
    def overlay(self) -> dict[str, str | None]:
        """The changes to the agent's environment. Raises `UsageError`."""
        unset = split_names(",".join(self.unset_env or ()))
        return {**dict(map(_parse_assignment, self.env or ())), **dict.fromkeys(unset)}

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
            raise UsageError(_with_flags(str(error))) from None

    def _tool_names(self) -> list[str] | None:
        if self.tools is None:
            return [] if self.no_tools else None
        if self.no_tools:
            raise UsageError("give --tools or --no-tools, not both")
        return split_names(self.tools)


@Parameter(name="*", group="Ray (with --runtime ray)")
@attrs.frozen(kw_only=True)
class RayFlags:
    """The flags that say where on a Ray cluster the agents run.

    Args:
        address: The cluster's HOST:PORT, or "auto". Default: a private Ray on this machine.
        cpus: The cores to reserve for each agent (1).
        memory: The memory to reserve for each agent, such as 2GB.
        node_timeout: Seconds of silence after which a node counts as lost (30).
    """

    address: str | None = None
    cpus: float | None = None
    memory: str | None = None
    forward_env: Annotated[list[str] | None, Parameter(parse=False)] = None  # See `forwarding`.
    node_timeout: float | None = None

    def given(self) -> dict[str, Any]:
        """Return the flags that the user gave."""
        return attrs.asdict(self, filter=lambda _, value: value is not None)

    def forwarding(self, flags: SandboxFlags, sandbox: SandboxChoice) -> Self:
        """Return these flags with `--forward-env`, or else with a kept sandbox's variables."""
        kept = [name for name in sandbox.forward_env if name in os.environ] if sandbox else []
        return attrs.evolve(self, forward_env=flags.forward_env or self.forward_env or kept or None)

    def runner(self, on_each_node: runners.ChildRunner) -> runners.ChildRunner:
        """Return the runner for Ray. Raises `UsageError` or `ValueError`."""
        options = self.given()
        if self.memory is not None:
            options["memory"] = _parse_size(self.memory)
        try:
            return runners.RayRunner(runner=on_each_node, **options)
        except ModuleNotFoundError as error:
            raise UsageError(str(error)) from None


@Parameter(name="*", group="Pi")
@attrs.frozen(kw_only=True)
class PiFlags:
    """The flags that say how Pi is run.

    Args:
        approve: Trust the project's .pi folder, with its agents, for this run.
        no_extensions: Turn your Pi extensions off.
        share_extensions: Let your Pi extensions load into a host.
        allow_stray_lines: Tolerate other output on the agent's stdout, as from an extension.
    """

    approve: bool = False
    no_extensions: bool = False
    share_extensions: bool = False
    allow_stray_lines: bool = False

    @property
    def args(self) -> list[str]:
        """The arguments for Pi itself."""
        args = []
        if self.approve:
            args.append("--approve")
        if self.no_extensions:
            args.append("--no-extensions")
        return args

    @property
    def only_for_pi(self) -> list[str]:
        """The given flags that mean nothing to any other harness."""
        return [*self.args, *(["--share-extensions"] if self.share_extensions else [])]

    def runner(self, runtime: Runtime, ray: RayFlags) -> runners.ChildRunner:
        """Import and return the runner for `runtime`. Raises `UsageError` or `ValueError`."""
        if runtime == "ray":
            return ray.runner(self.runner("auto", RayFlags()))
        given = [name for name in ray.given() if name != "forward_env"]
        if given:
            raise UsageError(f"{flag_for(given[0])} goes with --runtime ray")
        if runtime == "auto":
            return runners.AutoRunner(
                args=self.args,
                share_extensions=self.share_extensions,
                allow_stray_lines=self.allow_stray_lines,
            )
        if runtime == "sdk":
            return runners.SdkRunner(args=self.args, share_extensions=self.share_extensions)
        return runners.SubprocessRunner(args=self.args, allow_stray_lines=self.allow_stray_lines)


def flag_for(field_name: str) -> str:
    """Return a flag as the user types it, such as `--node-timeout` for `node_timeout`."""
    return "--" + field_name.replace("_", "-")


def split_names(text: str) -> list[str]:
    """Return the names in a flag's value, which commas or spaces separate."""
    return text.replace(",", " ").split()


def _parse_size(text: str) -> float:
    """Return the bytes in a size such as 500MB or 2GiB."""
    size = _SIZE.fullmatch(text.strip())
    if size is None:
        raise UsageError(f"--memory takes a size, such as 500MB or 2GiB, not {text!r}")
    number, prefix, binary_mark = size.groups("")
    unit: int = (1024 if binary_mark else 1000) ** " kmgt".index(prefix.lower())
    return float(number) * unit


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "")
    if not key.strip():
        # The user may have pasted a key here, so the text is shown only if it looks like a name.
        shown = variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else "that variable"
        raise UsageError(f"--api-key-env takes the name of a variable, and {shown} is not set")
    return key


def _with_flags(error: str) -> str:
    """Put the flags in place of the names of `Model`'s fields, in one of its errors."""
    error = error.replace("as api_key", "with api_key_env")
    return re.sub(rf"\b({'|'.join(_MODEL_FLAGS)})\b", lambda name: flag_for(name[0]), error)


def _parse_assignment(text: str) -> tuple[str, str]:
    """Return the name and value of one `--env`."""
    name, equals, value = text.partition("=")
    if equals:
        return name, value
    if name not in os.environ:
        # The user may have pasted a key here, so the text is shown only if it looks like a name.
        shown = f" {name}" if name.isidentifier() and name.isupper() else ""
        raise UsageError(f"--env{shown} has no =VALUE, and no such variable is set")
    return name, os.environ[name]
