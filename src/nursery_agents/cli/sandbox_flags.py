"""The flags of a sandbox, and the check that the sandbox can be had before anything is spent."""

import os
from functools import partial
from pathlib import Path

import attrs
import trio
from cyclopts import Parameter

from .._secrets.detection import looks_like_variable_name
from .._supervisor.runner_choice import OVERRIDE_VARIABLE
from .._util.threads import in_thread
from .._values.sandbox import Sandbox, SandboxChoice, anchored_at, describe_sandbox
from ..process.sandbox import Bubblewrap
from ..process.sandbox.trial import require_sandbox
from .exits import UsageError
from .flag_values import Repeated


@Parameter(name="*", group="Sandbox")
@attrs.frozen(kw_only=True)
class SandboxFlags:
    """The flags that choose a task's `sandbox`.

    Args:
        sandbox: Confine each agent and its commands with bubblewrap, on Linux. Work that had a
            sandbox keeps it without this flag.
        no_sandbox: Confine nothing, so that even an agent in a worktree can write to your checkout.
        allow_write: A file or folder that a sandboxed agent may change too. May be repeated.
        hide: A file or folder that a sandboxed agent cannot see. May be repeated.
        forward_env: A variable, such as a key, that a sandbox and Ray's nodes get. May be repeated.
    """

    sandbox: bool = False
    no_sandbox: bool = False
    allow_write: Repeated = None
    hide: Repeated = None
    forward_env: Repeated = None

    def check(self, *, is_on_ray: bool) -> None:
        """Raise `UsageError` for flags that do not go together, or that name no path or value."""
        if self.sandbox and self.no_sandbox:
            raise UsageError("give --sandbox or --no-sandbox, not both")
        for flag, paths in (("--allow-write", self.allow_write), ("--hide", self.hide)):
            if paths and not self.sandbox:
                raise UsageError(f"{flag} goes with --sandbox")
            if not all(path.strip() for path in paths or ()):
                raise UsageError(f"{flag} is empty")
        if self.forward_env and not (self.sandbox or is_on_ray):
            raise UsageError("--forward-env goes with --sandbox or --runtime ray")
        if not is_on_ray:  # A node may have a path that this machine lacks.
            for path in self.hide or ():
                if not _exists(path):
                    raise UsageError(f"--hide names {path}, which does not exist")
        for name in self.forward_env or ():
            if "=" in name or "," in name:
                raise UsageError(
                    "--forward-env takes one name, and may be repeated. --env sets a value"
                )
            if name not in os.environ:
                shown = name if looks_like_variable_name(name) else "that variable"
                raise UsageError(f"--forward-env takes a variable's name, and {shown} is not set")

    def laid_over(self, earlier: SandboxChoice) -> SandboxChoice:
        """Return the sandbox for work that had the sandbox `earlier`. Raises `ValueError`.

        A new sandbox still hides all that the earlier one did.
        """
        if self.no_sandbox:
            return False
        if not self.sandbox:
            return earlier
        asked = Sandbox(
            write=self.allow_write or (),
            hide=[*(earlier.hide if earlier else ()), *(self.hide or ())],
            forward_env=self.forward_env or (),
        )
        try:
            return anchored_at(asked, Path.cwd())
        except FileNotFoundError:
            raise ValueError("the current folder no longer exists") from None

    async def require_possible(
        self, sandbox: SandboxChoice, runtime: str, address: str | None, folder: Path | None
    ) -> None:
        """Raise `UsageError` if an agent could not have the sandbox.

        Args:
            address: The address of the Ray cluster on which the agent runs, if it does.
            folder: The agent's folder, or None for a worktree.
        """
        if not sandbox:
            return
        kept = "" if self.sandbox else ". The earlier sandbox is kept unless you add --no-sandbox"
        if runtime == "sdk":
            raise UsageError(
                f"a sandbox needs a process for each agent, which --runtime sdk lacks{kept}"
            )
        for name in sandbox.forward_env:
            if name not in os.environ:  # `check` has seen the names of the flags.
                raise UsageError(
                    f"the earlier sandbox got {name}, which is not set. Export it, or give "
                    "--sandbox for a new sandbox"
                )
        if address is not None or OVERRIDE_VARIABLE in os.environ:  # A script needs no bubblewrap.
            return
        for path in sandbox.write:
            if not await in_thread(partial(_exists, path)):
                raise UsageError(f"--allow-write names {path}, which does not exist")
        try:
            await require_sandbox(Bubblewrap(), sandbox, folder)
        except OSError as error:
            raise UsageError(f"{error}{kept}") from None


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def describe_guard(sandbox: SandboxChoice, *, has_worktrees: bool, is_here: bool) -> str | None:
    """Return words on what confines the agents, if there is anything to say. This may block."""
    if sandbox:
        on_nodes = "" if is_here else ". A node that cannot give this refuses its rows"
        return f"{describe_sandbox(sandbox)}{on_nodes}"
    if not has_worktrees:
        return None
    if sandbox is False:
        return "off, so agents can write to your checkout"
    if not is_here:
        return "your checkout is read-only to commands on each node where bubblewrap works"
    problem = trio.run(partial(Bubblewrap().problem, is_whole=False))
    if problem is None:
        return "your checkout is read-only to the agents' commands"
    return (
        f"none, so agents can write to your checkout: {problem}. `nursery-agents doctor` says more"
    )
