"""The flags that `run` and `batch` share."""

import os
import re
from typing import Annotated, Any, Final, Literal

import attrs
from cyclopts import Parameter

from .. import Timeouts
from .._secrets.masker import Masker, masker_for
from ..runners import AutoRunner, ChildRunner, RayRunner, SdkRunner, SubprocessRunner
from .terminal import UsageError

Runtime = Literal["subprocess", "sdk", "auto", "ray"]
Repeated = Annotated[list[str] | None, Parameter(json_list=False)]
_SIZE: Final = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


@Parameter(name="*", group="Ray (with --runtime ray)")
@attrs.frozen(kw_only=True)
class RayFlags:
    """Where agents run.

    Args:
        address: The cluster's HOST:PORT, or "auto". Default: a private Ray on this machine.
        cpus: The cores to reserve for each agent (1).
        memory: The memory to reserve for each agent, such as 2GB.
        forward_env: A variable, such as a key, whose value the nodes get. May be repeated.
        node_timeout: Seconds of silence after which a node counts as lost (30).
    """

    address: str | None = None
    cpus: float | None = None
    memory: str | None = None
    forward_env: Repeated = None
    node_timeout: float | None = None

    def given(self) -> dict[str, Any]:
        return attrs.asdict(self, filter=lambda _, value: value is not None)

    def runner(self, local: ChildRunner) -> ChildRunner:
        given = self.given()
        if self.memory is not None:
            given["memory"] = _bytes(self.memory)
        try:
            return RayRunner(runner=local, **given)
        except ModuleNotFoundError as error:
            raise UsageError(str(error)) from None


@Parameter(name="*", group="Pi")
@attrs.frozen(kw_only=True)
class PiFlags:
    """How Pi is run.

    Args:
        approve: Trust the project's .pi folder, with its agents, for this run.
        isolated: Insist on a Pi process.
        no_extensions: Turn your Pi extensions off.
        share_extensions: Let your Pi extensions load into a host.
        no_tools: Allow no tools.
        delegate: Let the agent hand work to subagents.
        env: NAME=VALUE to set for the agent, or NAME to pass on your own value. May be repeated.
        unset_env: Variables to hide from the agent, separated by commas. May be repeated.
        start_timeout: Seconds until the prompt is accepted (120). "inf" is no limit.
        idle_timeout: Seconds without progress (600).
        run_timeout: Seconds in all (7200).
        tool_timeout: Takes the place of the idle timeout while a tool runs.
        allow_commands: Let a leading "/" run a Pi command, skill or template.
        allow_stray_lines: Tolerate an extension that writes to Pi's stdout.
    """

    approve: bool = False
    isolated: bool = False
    no_extensions: bool = False
    share_extensions: bool = False
    no_tools: bool = False
    delegate: bool = False
    env: Repeated = None
    unset_env: Repeated = None
    start_timeout: float | None = None
    idle_timeout: float | None = None
    run_timeout: float | None = None
    tool_timeout: float | None = None
    allow_commands: bool = False
    allow_stray_lines: bool = False

    @property
    def args(self) -> list[str]:
        return ["--approve"] * self.approve + ["--no-extensions"] * self.no_extensions

    @property
    def overlay(self) -> dict[str, str | None]:
        unset = ",".join(self.unset_env or ()).replace(",", " ").split()
        return {**dict(map(_assignment, self.env or ())), **dict.fromkeys(unset)}

    @property
    def masker(self) -> Masker:
        return masker_for(self.overlay)

    def task_fields(self, tools: str | None) -> dict[str, Any]:
        """Raises `UsageError` or `ValueError`."""
        if self.no_tools and tools is not None:
            raise UsageError("give --tools or --no-tools, not both")
        names = None if tools is None else tools.replace(",", " ").split()
        return {
            "tools": [] if self.no_tools else names,
            "env": self.overlay,
            "timeouts": Timeouts(
                start=self.start_timeout,
                idle=self.idle_timeout,
                run=self.run_timeout,
                tool=self.tool_timeout,
            ),
            "allow_commands": self.allow_commands,
            "isolated": self.isolated,
            "delegate": self.delegate,
        }

    def runner(self, runtime: Runtime, ray: RayFlags) -> ChildRunner:
        """Raises `UsageError` or `ValueError`."""
        if runtime == "ray":
            return ray.runner(self.runner("auto", RayFlags()))
        if name := next(iter(ray.given()), None):
            raise UsageError(f"--{name.replace('_', '-')} goes with --runtime ray")
        args, shares, stray = self.args, self.share_extensions, self.allow_stray_lines
        if runtime == "auto":
            return AutoRunner(args=args, share_extensions=shares, allow_stray_lines=stray)
        if runtime == "sdk":
            return SdkRunner(args=args, share_extensions=shares)
        return SubprocessRunner(args=args, allow_stray_lines=stray)


def _bytes(text: str) -> float:
    if (size := _SIZE.fullmatch(text.strip())) is None:
        raise UsageError(f"--memory takes a size, such as 500MB or 2GiB, not {text!r}")
    number, prefix, is_binary = size.groups("")
    unit: int = (1024 if is_binary else 1000) ** " kmgt".index(prefix.lower())
    return float(number) * unit


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if equals:
        return name, value
    if name not in os.environ:  # It is shown only if it looks like a name, and not like a key.
        shown = f" {name}" if name.isidentifier() and name.isupper() else ""
        raise UsageError(f"--env{shown} has no =VALUE, and no such variable is set")
    return name, os.environ[name]
