"""The Pi that started this process, and how its subagents take after it."""

import os
from pathlib import Path
from typing import Any, Final, Self

import attrs

from ...pi.agents import Catalogue
from ...pi.host.invocation import package_of
from ...pi.locate import COMMAND_VARIABLE
from ...pi.settings import Settings, environment
from ...runners import SubprocessRunner
from ...store import Store

_AS_GIVEN: Final = ("max_concurrency", "session", "has_ui", "is_busy", "records")
# What says which of the user's files load. A key given as an argument is not passed on.
_SWITCHES: Final = frozenset(
    {"--approve", "-a", "--no-extensions", "-ne", "--no-mcp", "--no-skills", "-ns"}
    | {"--no-prompt-templates", "-np", "--no-context-files", "-nc"}
)
_PATH_OPTIONS: Final = frozenset({"--extension", "-e", "--skill", "--agent-dir"})


@attrs.frozen(kw_only=True)
class Parent:
    """Making one may block.

    Attributes:
        records: The latest entry in its session on each earlier subagent.
    """

    max_concurrency: int
    store: Store
    session: str
    has_ui: bool
    is_busy: bool
    records: list[dict[str, Any]]
    command: list[str] | None
    args: list[str]

    @classmethod
    def of(cls, hello: dict[str, Any]) -> Self:
        node, script, *words = hello["argv"]
        # A program that embeds Pi must not be started in its place.
        is_same_pi = not os.environ.get(COMMAND_VARIABLE) and package_of(script) is not None
        # One of these may turn an extension's guard on.
        flags = [f"--{n}" if v is True else f"--{n}={v}" for n, v in hello["extension_flags"]]
        return cls(
            **{name: hello[name] for name in _AS_GIVEN},
            store=Store(hello["store"]),
            command=[node, script] if is_same_pi else None,
            args=[*_passed_on(words), *flags, *["--no-approve"] * (not hello["is_trusted"])],
        )

    @property
    def runner(self) -> SubprocessRunner:
        return SubprocessRunner(self.command, args=self.args)

    def named_agents(self) -> dict[str, str]:
        """This may block."""
        return Catalogue(Settings(self.args, environment(), Path.cwd())).descriptions


def _passed_on(arguments: list[str]) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if word == "--":
            break
        if word in _SWITCHES:
            kept.append(word)
        elif word in _PATH_OPTIONS:
            kept += [word, next(words, "")]
    return kept
