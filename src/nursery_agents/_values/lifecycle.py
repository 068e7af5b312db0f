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

    Attributes:
        QUEUED: The child waits for its session, a slot, file descriptors, its worktree, room on
            a cluster, its turn to boot, or its provider. A retry returns here, and so does a
            child that waits long for its provider.
        STARTING: The child is being set up and spawned, and its prompt is not yet accepted.
        RUNNING: The agent is at work, or its work is being checked.
        SETTLING: The agent is done, and its last output is being read.
        COMPLETED: The agent finished, and its work passed every check.
        FAILED: The child ended with an error, which `stop_reason` and `error` explain.
        CANCELLED: The child was cancelled, and `cancelled_by` says by whom.
        TIMED_OUT: The child passed its start, idle or run timeout.
        DETACHED: Another supervisor runs the child, and this supervisor has let go of it.
        ORPHANED: The child's supervisor is gone, and recorded no result.
        UNKNOWN: A later version stored a state that this version does not know.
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


FAILED_STATES: Final = (State.FAILED, State.TIMED_OUT)
# These endings are only for a child that another supervisor runs. This supervisor has stopped
# following the child, or the other supervisor has died or is of a later version.
_REMOTE_ENDINGS: Final = frozenset({State.DETACHED, State.ORPHANED, State.UNKNOWN})
_STOPPED: Final = _REMOTE_ENDINGS | {State.FAILED, State.CANCELLED}

MOVES: Final[Mapping[State, frozenset[State]]] = {
    State.QUEUED: _STOPPED | {State.STARTING},
    # A move back to the queue is a retry, or a wait for the provider.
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
    """Why a child ended. Each reason belongs to one terminal state. Later releases may add members.

    The exception is `UNKNOWN`, which is only ever read from a store. It stands for a reason that a
    later version has added, and the child keeps the state that was stored.

    Attributes:
        FINISHED: The agent answered, or a tool ended the run. Earlier tool errors do not matter.
        HANDLED: An extension took the prompt and started no run.
        CANCELLED: The child was cancelled, and `Result.cancelled_by` says by whom.
        START_TIMEOUT: The agent did not start and accept its prompt within `Timeouts.start`.
        IDLE_TIMEOUT: The agent made no progress for `Timeouts.idle`, or for `Timeouts.tool`
            while a tool ran.
        RUN_TIMEOUT: The attempt was not done within `Timeouts.run`.
        SPAWN_ERROR: The agent could not be started as asked. Pi, the folder, a tool or the named
            agent is missing or broken, or the runner cannot honour the task.
        SESSION_ERROR: The session is missing or damaged, or belongs to another folder.
        SESSION_LOCKED: A child of another supervisor is using the session.
        DELEGATION_REFUSED: The child would be too deep, or would repeat a named agent above it.
        PROMPT_REJECTED: The prompt was refused, usually for want of a key. It may also be too
            long, or have an image that the model cannot take.
        PROTOCOL_ERROR: The agent wrote a line that is no event, or that is too long.
        MODEL_ERROR: The provider failed, after the agent's own retries. `error` has its message.
        EMPTY_ANSWER: The last answer has no text.
        TOKEN_LIMIT: The answer was cut off. `output` has its start.
        INVALID_ANSWER: The agent used up its tries at a typed answer. `output` has the last JSON
            that was rejected.
        VERIFY_FAILED: The agent used up its tries at passing the checks.
        REPEATED_FAILURE: The same tool call failed 50 times in a row, though the agent was warned
            after 10.
        BUDGET_EXCEEDED: The task's budget or the supervisor's budget is used up.
        NO_PRICE: The child has a budget of cost, and its model has no price. Or it has a budget of
            tokens, and its agent reports none.
        WORKTREE_ERROR: The worktree could not be made, set up or committed.
        ABORTED: Something inside the agent, such as an extension of Pi's, cut the run short.
        EXTENSION_ERROR: The Pi command in the prompt threw, or a shared extension crashed.
        NONZERO_EXIT: The agent exited with a code other than 0 before it settled.
        EARLY_EXIT: The agent exited with 0 before it settled.
        KEEPER_LOST: The child's keeper was killed.
        HOST_LOST: The child's shared host crashed or stopped answering.
        NODE_LOST: The child's Ray node failed, or was out of touch.
        RUNNER_ERROR: The runner raised an exception. The exception also leaves the supervisor's
            block, unless it was raised on a Ray node.
        DETACHED: You let go of the child, which runs on. Its real result goes to the store.
        ORPHANED: The child's supervisor is gone, and recorded no result.
        UNKNOWN: A later version stored a reason that this version does not know.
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
    REPEATED_FAILURE = "repeated_failure"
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
