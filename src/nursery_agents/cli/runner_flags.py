"""The flags that choose the runner of `run` and `batch`."""

import os
from typing import Annotated, Any, Literal, Self

import attrs
from cyclopts import Parameter

from .. import runners
from .._values.sandbox import SandboxChoice
from .exits import UsageError
from .flag_values import DURATION, flag_for, parse_memory
from .sandbox_flags import SandboxFlags

Runtime = Literal["subprocess", "sdk", "auto", "ray"]


@Parameter(name="*", group="Ray (with --runtime ray)")
@attrs.frozen(kw_only=True)
class RayFlags:
    """The flags that say where on a Ray cluster the agents run.

    Args:
        address: The cluster's HOST:PORT, or "auto". Default: a private Ray on this machine.
        cpus: The cores to reserve for each agent (1).
        memory: The memory to reserve for each agent, such as 2GB.
        node_timeout: The silence after which a node counts as lost (30s).
    """

    address: str | None = None
    cpus: float | None = None
    memory: str | None = None
    forward_env: Annotated[list[str] | None, Parameter(parse=False)] = None  # See `forwarding`.
    node_timeout: Annotated[float | None, DURATION] = None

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
            options["memory"] = parse_memory(self.memory)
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
        share_extensions: Let your Pi extensions load into a host. --runtime subprocess has no host.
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
