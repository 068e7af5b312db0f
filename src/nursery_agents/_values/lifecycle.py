"""The states of a child, and the one table of moves between them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final

import attrs

from .._util.public import public_in


@public_in("nursery_agents")
class State(StrEnum):
    """Where a child is in its life.

    `UNKNOWN` is only ever read from a store: a later version ended the child in a state that this
    version does not know.
    """

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    SETTLING = "settling"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    DETACHED = "detached"
    ORPHANED = "orphaned"
    UNKNOWN = "unknown"

    @property
    def is_terminal(self) -> bool:
        """Whether the child has its result."""
        return not MOVES[self]


# These endings are only for a child that another supervisor runs. This supervisor has stopped
# following the child, or the other supervisor has died or is of a later version.
_REMOTE_ENDINGS: Final = frozenset({State.DETACHED, State.ORPHANED, State.UNKNOWN})
_STOPPED: Final = _REMOTE_ENDINGS | {State.FAILED, State.CANCELLED}

MOVES: Final[Mapping[State, frozenset[State]]] = {
    State.QUEUED: _STOPPED | {State.STARTING},
    # A move back to the queue is a retry.
    State.STARTING: _STOPPED | {State.RUNNING, State.TIMED_OUT, State.QUEUED},
    State.RUNNING: _STOPPED | {State.SETTLING, State.TIMED_OUT, State.QUEUED},
    # The agent has settled, so neither a cancellation nor a deadline can change the outcome.
    State.SETTLING: _REMOTE_ENDINGS | {State.COMPLETED, State.FAILED, State.QUEUED},
    State.COMPLETED: frozenset(),
    State.FAILED: frozenset(),
    State.CANCELLED: frozenset(),
    State.TIMED_OUT: frozenset(),
    State.DETACHED: frozenset(),
    State.ORPHANED: frozenset(),
    State.UNKNOWN: frozenset(),
}
# A shell gives the first code after Ctrl-C, and the `timeout` command gives the second.
EXIT_CODES: Final = {State.CANCELLED: 130, State.TIMED_OUT: 124}


@public_in("nursery_agents")
class StopReason(StrEnum):
    """Why a child ended. Each reason belongs to one terminal state.

    The exception is `UNKNOWN`, which is only ever read from a store. It stands for a reason that a
    later version has added, and the child keeps the state that was stored.
    """

    FINISHED = "finished"
    HANDLED = "handled"
    CANCELLED = "cancelled"
    START_TIMEOUT = "start_timeout"
    IDLE_TIMEOUT = "idle_timeout"
    RUN_TIMEOUT = "run_timeout"
    SPAWN_ERROR = "spawn_error"
    SESSION_ERROR = "session_error"
    SESSION_LOCKED = "session_locked"
    DELEGATION_REFUSED = "delegation_refused"
    PROMPT_REJECTED = "prompt_rejected"
    PROTOCOL_ERROR = "protocol_error"
    MODEL_ERROR = "model_error"
    EMPTY_ANSWER = "empty_answer"
    TOKEN_LIMIT = "token_limit"
    INVALID_ANSWER = "invalid_answer"
    VERIFY_FAILED = "verify_failed"
    BUDGET_EXCEEDED = "budget_exceeded"
    NO_PRICE = "no_price"
    WORKTREE_ERROR = "worktree_error"
    ABORTED = "aborted"
    EXTENSION_ERROR = "extension_error"
    NONZERO_EXIT = "nonzero_exit"
    EARLY_EXIT = "early_exit"
    KEEPER_LOST = "keeper_lost"
    HOST_LOST = "host_lost"
    NODE_LOST = "node_lost"
    RUNNER_ERROR = "runner_error"
    DETACHED = "detached"
    ORPHANED = "orphaned"
    UNKNOWN = "unknown"

    @property
    def state(self) -> State:
        """The state in which a child ends for this reason."""
        return _ENDINGS.get(self, State.FAILED)


_ENDINGS: Final = {
    StopReason.FINISHED: State.COMPLETED,
    StopReason.HANDLED: State.COMPLETED,
    StopReason.CANCELLED: State.CANCELLED,
    StopReason.START_TIMEOUT: State.TIMED_OUT,
    StopReason.IDLE_TIMEOUT: State.TIMED_OUT,
    StopReason.RUN_TIMEOUT: State.TIMED_OUT,
    StopReason.DETACHED: State.DETACHED,
    StopReason.ORPHANED: State.ORPHANED,
    StopReason.UNKNOWN: State.UNKNOWN,
}


@public_in("nursery_agents")
@attrs.frozen
class Transition:
    """A child entered `state` at `at`, in seconds since the epoch."""

    state: State
    at: float


def advance(history: tuple[Transition, ...], state: State, at: float) -> tuple[Transition, ...]:
    """Return `history` with one more move, which must be in the table."""
    last = history[-1]
    if state not in MOVES[last.state]:
        raise RuntimeError(f"a child cannot go from {last.state} to {state}")
    # The wall clock can be set back, and no duration should come out negative.
    return (*history, Transition(state, max(at, last.at)))
