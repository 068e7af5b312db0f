"""Checking the arguments that all of our runners take."""

import os
from collections.abc import Mapping, Sequence

from .._util.errors import require_count, require_switch
from .._values.harness import checked_harness, is_pi
from .._values.task_checks import environment_overlay
from ..acp.options import AcpOptions
from ..pi.invocation import PiOptions
from ..process.support import require_posix
from ._graces import Graces

Words = Sequence[str | os.PathLike[str]]


def pi_options(
    command: Words | None,
    args: Words,
    env: Mapping[str, str | None] | None,
    max_line_bytes: int,
    allow_stray_lines: bool,
) -> PiOptions:
    """Check a runner's arguments and bundle them. Raises `TypeError` or `ValueError`."""
    require_posix()
    options = PiOptions(
        command=None if command is None else _words("command", command),
        args=_words("args", args),
        env=environment_overlay(env),
        max_line_bytes=require_count("max_line_bytes", max_line_bytes, minimum=1024),
        allow_stray_lines=require_switch("allow_stray_lines", allow_stray_lines),
    )
    if options.command == ():
        raise ValueError("command is empty")
    return options


def acp_options(harnesses: Mapping[str, Words] | None, pi: PiOptions) -> AcpOptions:
    """Check a runner's `harnesses`, and add the arguments that hold for every agent program."""
    if not isinstance(harnesses, Mapping | None):
        raise TypeError("harnesses must be a mapping such as {'gemini': ['gemini', '--acp']}")
    commands = {}
    for name, words in (harnesses or {}).items():
        harness = checked_harness(name)
        if harness is None or is_pi(harness):
            raise ValueError("Pi's command goes in `command`, and not in `harnesses`")
        commands[harness] = _words(f"harnesses[{name!r}]", words)
        if not commands[harness]:
            raise ValueError(f"harnesses[{name!r}] is empty")
    return AcpOptions(
        commands=commands,
        env=pi.env,
        max_line_bytes=pi.max_line_bytes,
        allow_stray_lines=pi.allow_stray_lines,
    )


def graces_or_default(graces: Graces | None) -> Graces:
    """Check a runner's `graces`, and put the defaults in place of None."""
    if not isinstance(graces, Graces | None):
        raise TypeError(f"graces must be like Graces(abort=2), not {graces!r}")
    return graces or Graces()


def _words(name: str, words: Words) -> tuple[str, ...]:
    if isinstance(words, str | os.PathLike):
        raise TypeError(f"{name} must be a list, such as {[os.fspath(words)]!r}")
    return tuple(os.fspath(word) for word in words)
