"""The environment inside a whole sandbox."""

from collections.abc import Collection, Mapping
from typing import Final

from ..._values.sandbox import Sandbox

_HARMLESS: Final = frozenset({"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR"})


def sandbox_environment(
    sandbox: Sandbox, whole: Mapping[str, str], given: Collection[str], scratch: str
) -> dict[str, str]:
    """Return what a process in the sandbox has in place of the environment `whole`.

    Args:
        given: The names that the task, its runner or this library has set for the process.
        scratch: The sandbox's private temporary folder.
    """
    kept = {*_HARMLESS, *given, *sandbox.forward_env}
    return {name: value for name, value in whole.items() if name in kept}
