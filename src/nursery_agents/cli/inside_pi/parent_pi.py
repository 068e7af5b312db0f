"""The Pi that started this process, and which of its settings its subagents inherit."""

import os
from pathlib import Path
from typing import Any, Final, Self

import attrs

from ... import Sandbox
from ...pi.agents import Catalogue
from ...pi.locate import COMMAND_VARIABLE, pi_package_folder
from ...pi.settings import Settings
from ...process.environment import environment
from ...runners import SubprocessRunner
from ...store import Store

# These fields of Pi's first message need no conversion.
_AS_GIVEN: Final = ("max_concurrency", "session", "has_ui", "is_busy", "records")
# Subagents inherit the arguments that say which of the user's files load, and no others. So an API
# key that was given as an argument is not passed on.
_SWITCHES: Final = frozenset(
    {"--approve", "-a", "--no-extensions", "-ne", "--no-mcp", "--no-skills", "-ns"}
    | {"--no-prompt-templates", "-np", "--no-context-files", "-nc"}
)
_PATH_OPTIONS: Final = frozenset({"--extension", "-e", "--skill", "--agent-dir"})


@attrs.frozen(kw_only=True)
class ParentPi:
    """What Pi says of itself in its first message.

    Attributes:
        records: The latest entry in Pi's session for each earlier subagent.
        sandbox: The sandbox of each subagent.
        command: The command for a subagent's Pi, or None to find Pi in the usual way.
        args: The arguments for a subagent's Pi.
    """

    max_concurrency: int
    store: Store
    session: str
    has_ui: bool
    is_busy: bool
    records: list[dict[str, Any]]
    sandbox: Sandbox | None
    command: list[str] | None
    args: list[str]

    @classmethod
    def from_hello(cls, hello: dict[str, Any]) -> Self:
        """Read Pi's first message. This may block."""
        node, script, *words = hello["argv"]
        # A program that embeds Pi must not be started as a subagent.
        is_same_pi = not os.environ.get(COMMAND_VARIABLE) and pi_package_folder(script) is not None
        # Subagents get the extensions' flags too, since a flag may turn a restriction on.
        flags = [f"--{n}" if v is True else f"--{n}={v}" for n, v in hello["extension_flags"]]
        if not hello["is_trusted"]:
            flags.append("--no-approve")
        return cls(
            **{name: hello[name] for name in _AS_GIVEN},
            store=Store(hello["store"]),
            sandbox=Sandbox() if hello.get("has_sandbox") else None,
            command=[node, script] if is_same_pi else None,
            args=[*_inherited_arguments(words), *flags],
        )

    @property
    def runner(self) -> SubprocessRunner:
        return SubprocessRunner(self.command, args=self.args)

    def named_agents(self) -> dict[str, str]:
        """Return the description of each named agent. This may block."""
        return Catalogue(Settings(self.args, environment(), Path.cwd())).descriptions


def _inherited_arguments(arguments: list[str]) -> list[str]:
    kept = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            break
        if word in _SWITCHES:
            kept.append(word)
        elif word in _PATH_OPTIONS:
            kept += [word, next(words, "")]
    return kept
