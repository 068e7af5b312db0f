"""How much a task may spend, how often it is tried, and where it works."""

import math
import os
import random
import sys
from collections.abc import Iterable, Sequence
from typing import Final, TypeAlias

import attrs

from .._util.errors import (
    require_count,
    require_number,
    require_seconds,
    require_switch,
    require_text,
)
from .._util.public import public_in
from .lifecycle import FAILED_STATES, StopReason
from .model import Model
from .usage import Usage

# A command is a line for `sh`, or a program and its arguments.
Command: TypeAlias = str | tuple[str, ...]

# A command's arguments share the system's limit with its environment, which gets this many bytes.
_ROOM_FOR_ENVIRONMENT: Final = 32 * 1024
_RETRIED_BY_DEFAULT: Final = frozenset(
    {
        StopReason.MODEL_ERROR,
        StopReason.EMPTY_ANSWER,
        StopReason.START_TIMEOUT,
        StopReason.IDLE_TIMEOUT,
        StopReason.NONZERO_EXIT,
        StopReason.EARLY_EXIT,
        StopReason.KEEPER_LOST,
        StopReason.HOST_LOST,
        StopReason.NODE_LOST,
    }
)
_NEVER_RETRIED: Final = (StopReason.BUDGET_EXCEEDED, StopReason.RUNNER_ERROR)
JITTER: Final = random.SystemRandom()  # This leaves the application's seeded generator alone.


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Budget:
    """A limit on what may be spent, over all attempts. A part that is None has no limit.

    Attributes:
        cost: US dollars. A model with no price fails with `no_price`.
        tokens: Tokens, as `Usage.total_tokens` counts them.
        turns: Model calls, apart from those that the provider refused.
    """

    cost: float | None = None
    tokens: int | None = None
    turns: int | None = None

    def __attrs_post_init__(self) -> None:
        name = "a budget's cost"
        cost = self.cost
        if cost is not None and not 0 < require_number(name, cost, "dollars") < math.inf:
            raise ValueError(f"{name} must be above 0 and finite, not {cost}")
        for name in ("tokens", "turns"):
            count = getattr(self, name)
            if count is not None:
                require_count(f"a budget's {name}", count)


def limits_tokens(budget: Budget | None) -> bool:
    return budget is not None and budget.tokens is not None


def limits_cost(budget: Budget | None) -> bool:
    return budget is not None and budget.cost is not None


def used_up(budget: Budget | None, spent: Usage) -> str | None:
    """Say which part of `budget` is used up, in words that follow "budget of", or return None."""
    if budget is None:
        return None
    # The cost is a sum of floats, so it may fall short of the limit by a rounding error.
    if budget.cost is not None and spent.cost >= budget.cost * (1 - 1e-9):
        return f"${budget.cost:g} is used up (${spent.cost:.4f} spent)"
    if budget.tokens is not None and spent.total_tokens >= budget.tokens:
        return f"{budget.tokens:,} tokens is used up ({spent.total_tokens:,} spent)"
    if budget.turns is not None and spent.turns >= budget.turns:
        return f"{budget.turns:,} turns is used up ({spent.turns:,} taken)"
    return None


def _reasons(on: Iterable[str]) -> frozenset[StopReason]:
    if isinstance(on, str):
        raise TypeError(f"on must be a list of stop reasons, such as {[str(on)]!r}")
    known = [
        reason
        for reason in StopReason
        if reason.state in FAILED_STATES and reason not in _NEVER_RETRIED
    ]
    names = tuple(on)
    for name in names:
        if name not in known:
            raise ValueError(f"{str(name)!r} cannot be retried; these can: {', '.join(known)}")
    return frozenset(map(StopReason, names))


def _models(models: Iterable[str | Model]) -> tuple[str | Model, ...]:
    if isinstance(models, str | Model):
        raise TypeError(f"fallback_models must be a list, such as {[models]!r}")
    return tuple(
        each if isinstance(each, Model) else require_text("a fallback model", each)
        for each in models
    )


@public_in("nursery_agents")
@attrs.frozen
class Retries:
    """A policy for trying a failed child again.

    A retry starts afresh, unless a tool has run in a folder that stays, or the provider has failed
    a child in a worktree. The retry then goes on in the same conversation, with the same files.

    Attributes:
        times: The number of attempts after the first.
        on: The stop reasons to retry. Any failure or timeout may be named, except
            `budget_exceeded` and `runner_error`. Default: `model_error`, `empty_answer`,
            `start_timeout`, `idle_timeout`, `nonzero_exit`, `early_exit`, `keeper_lost`,
            `host_lost` and `node_lost`.
        delay: The seconds before the first retry. The delay doubles with each retry, and the
            real wait is drawn at random from between half of the delay and all of it.
        max_delay: The seconds at which the delay stops growing.
        fallback_models: The model of each retry in turn. Any further retries use the last model.
            A child that has a fallback model left does not wait for its provider. Trouble with the
            account, an unknown model and a context overflow are retried only on a fallback model.
    """

    times: int = 2
    on: frozenset[StopReason] = attrs.field(
        default=_RETRIED_BY_DEFAULT, converter=_reasons, kw_only=True
    )
    delay: float = attrs.field(default=2.0, kw_only=True)
    max_delay: float = attrs.field(default=60.0, kw_only=True)
    fallback_models: tuple[str | Model, ...] = attrs.field(
        default=(), converter=_models, kw_only=True
    )

    def __attrs_post_init__(self) -> None:
        require_count("the number of retries", self.times, minimum=0)
        require_seconds("max_delay", self.max_delay)
        if math.isinf(require_seconds("delay", self.delay)):
            raise ValueError("delay must be finite")
        if len(self.fallback_models) > self.times:
            raise ValueError(
                f"{len(self.fallback_models)} fallback model(s) need as many retries, "
                f"not {self.times}"
            )


def backoff(retries: Retries, failures: int) -> float:
    """Draw the seconds to wait after this many failed attempts."""
    longest = min(retries.delay * 2.0 ** min(failures - 1, 64), retries.max_delay)
    return JITTER.uniform(longest / 2, longest)


def model_after(retries: Retries, failures: int) -> str | Model | None:
    """Return the model to use after this many failed attempts, or None for the task's model."""
    return next(reversed(retries.fallback_models[:failures]), None)


def checked_command(command: str | Sequence[str | os.PathLike[str]] | None) -> Command | None:
    """Convert a user's command to a `Command`. Raises `TypeError` or `ValueError`."""
    if command is None:
        return None
    if not isinstance(command, str | list | tuple):
        raise TypeError(f"a command must be a str or a list, not {type(command).__name__}")
    words = (command,) if isinstance(command, str) else tuple(map(os.fspath, command))
    require_text("the command", words[0] if words else "")
    if any("\0" in word for word in words):
        raise ValueError("the command contains NUL")
    _require_room([len(os.fsencode(word)) for word in words])
    return command if isinstance(command, str) else words


def _require_room(lengths: Sequence[int]) -> None:
    """Refuse arguments of these lengths in bytes, if the system could not start the command."""
    if sys.platform == "win32":
        return
    in_all = os.sysconf("SC_ARG_MAX") - _ROOM_FOR_ENVIRONMENT
    each = 32 * os.sysconf("SC_PAGE_SIZE") - 1 if sys.platform == "linux" else in_all
    sizes = (("an argument", max(lengths), each), ("a length", sum(lengths), in_all))
    for what, size, limit in sizes:
        if size > limit:
            raise ValueError(
                f"the command has {what} of {size:,} bytes, and this system allows {limit:,}. "
                "Put the text in a file, and give the command that file's name"
            )


def argv_of(command: Command) -> tuple[str, ...]:
    """Return the program and the arguments that run a command."""
    return ("/bin/sh", "-c", command) if isinstance(command, str) else command


def _patterns(name: str, patterns: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(patterns, str | os.PathLike):
        raise TypeError(f"{name} must be a list, such as {[os.fspath(patterns)]!r}")
    texts = tuple(require_text(f"a pattern in {name}", os.fspath(each)) for each in patterns)
    for text in texts:
        if "\0" in text or text.startswith(("/", "~/")):
            raise ValueError(f"{text!r} in {name} must be a path from the task's folder")
    return texts


def _files_to_copy(patterns: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    return _patterns("copy", patterns)


def _allowed_paths(patterns: Iterable[str | os.PathLike[str]] | None) -> tuple[str, ...] | None:
    return None if patterns is None else _patterns("allow_paths", patterns)


@public_in("nursery_agents")
@attrs.frozen
class Worktree:
    """A git worktree for each attempt, in the repository that has the task's `cwd`.

    A pattern is a path from the task's `cwd`, with `*`, `?`, `[...]` and `**`. A pattern that
    matches a folder covers all that is in the folder.

    Attributes:
        base: The commit to start from. Your checkout's uncommitted changes are left out.
        setup: A line for `sh`, or a program and its arguments. It runs in the worktree after the
            copy and before the agent, under the run timeout.
        copy: Patterns of files that git does not track, such as `.env`. The files are copied from
            your checkout, as clones where the file system can do that, and are never committed. A
            pattern that matches nothing is an error.
        require_changes: A check that fails if the agent has changed nothing.
        allow_paths: A check that fails if a file outside these patterns has changed, even a copy.
    """

    base: str = "HEAD"
    setup: Command | None = attrs.field(default=None, converter=checked_command, kw_only=True)
    copy: tuple[str, ...] = attrs.field(default=(), converter=_files_to_copy, kw_only=True)
    require_changes: bool = attrs.field(default=False, kw_only=True)
    allow_paths: tuple[str, ...] | None = attrs.field(
        default=None, converter=_allowed_paths, kw_only=True
    )

    def __attrs_post_init__(self) -> None:
        if "\0" in require_text("base", self.base):
            raise ValueError("base contains NUL")
        require_switch("require_changes", self.require_changes)
