"""A sandbox in words, for a batch's plan, a child's status and a report."""

from .sandbox import SandboxChoice


def describe_sandbox(sandbox: SandboxChoice) -> str | None:
    """Return a line on a task's sandbox, or None for the default."""
    if sandbox is None:
        return None
    if sandbox is False:
        return "off"
    parts = [f"writes only to {', '.join(['its folder', *sandbox.write])}"]
    if sandbox.hide:
        parts.append(f"cannot see {', '.join(sandbox.hide)}")
    if sandbox.forward_env:
        parts.append(f"gets {', '.join(sandbox.forward_env)}")
    return f"the agent {'; '.join(parts)}"
