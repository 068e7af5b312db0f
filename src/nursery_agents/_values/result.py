"""How a child ended."""

from typing import TYPE_CHECKING, Any, Generic, Self, cast

import attrs
from typing_extensions import TypeVar

from .._util.public import public_in
from .lifecycle import State, StopReason, Transition
from .task_record import TaskRecord
from .usage import Usage

# cattrs reads the default too, and must not make a str of a typed answer in a plain `Result`.
if TYPE_CHECKING:
    AnswerT = TypeVar("AnswerT", covariant=True, default=str)
else:
    AnswerT = TypeVar("AnswerT", covariant=True, default=Any)


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Changes:
    """What a child did in its worktree.

    Attributes:
        base: The commit that it started from.
        branch, commit: Where its changes are. None if there are none.
        files, insertions, deletions: From `base` to `commit`.
        refs: The other refs that came back with its work, such as its own branches and tags.
            One in a submodule is written `path:ref`.
        folder: Where the work is that no ref has. The folder is yours to remove.
        kept: The first 1,000 files in `folder` that git ignores or cannot store as they are.
        error: Why there is a `folder` or, in a resumed result, what has been deleted since.
    """

    base: str
    branch: str | None = None
    commit: str | None = None
    files: int = 0
    insertions: int = 0
    deletions: int = 0
    folder: str | None = None
    error: str | None = None
    refs: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        """Such as "2 files, +10 -3"."""
        return f"{self.files} file{'s' * (self.files != 1)}, +{self.insertions} -{self.deletions}"


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Attempt:
    """One start of a child. Times are seconds since the epoch."""

    stop_reason: StopReason
    error: str | None
    model: str | None
    usage: Usage
    started_at: float
    ended_at: float
    changes: Changes | None = None


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Result(Generic[AnswerT]):
    """The one result of a child: plain data that round-trips through JSON with cattrs.

    Attributes:
        error: What went wrong, for a person to read. None if the child completed.
        output: The text of the last answer or, if the child was stopped, the latest text. For a
            typed answer, its JSON.
        answer: The typed answer, if there is one. Without its type, as in a `Store`, JSON data.
        usage: The sum over `attempts`, as `leftovers` and `survivors` are. The other fields
            tell of the last one.
        subagent_usage: The part of `usage` that all children below it used.
        parent: The id of the child from whose tool or callback it was started.
        changes: From the last attempt that had a worktree.
        resumed: A `map` took it from the store, and ran nothing.
        messages: The conversation in Pi's message format, without system messages.
        messages_dropped: How many of the oldest messages made room for newer ones.
        model: `provider/id` of the model that answered last.
        context: The context mode: "independent", "forked" or "persistent".
        session: The path of a persistent child's session, for `Persistent`, `Forked` or Pi.
        runtime: The name of the runner that ran it.
        runtime_reason: Why that one, if an `AutoRunner` chose. On Ray, the node and its runner.
        exit_code: 130 if cancelled, 124 if timed out, else the process's own (negative for
            a signal), or None if no process ran or its keeper was lost.
        stderr: The end of the process's stderr.
        cancelled_by: The initiator, if the state is `cancelled`.
        leftovers: How many processes, besides the agent's own, teardown had to signal.
        survivors: The pids of those that outlasted SIGKILL.
        stored: It was committed to the supervisor's store before anybody saw it.
        store_error: Why it was not, although there is a store.
    """

    id: str
    task: TaskRecord
    state: State
    stop_reason: StopReason
    error: str | None
    output: str
    messages: tuple[dict[str, Any], ...] = attrs.field(repr=False)
    messages_dropped: int = attrs.field(repr=False)
    usage: Usage
    model: str | None
    context: str = "independent"
    session: str | None = None
    runtime: str
    runtime_reason: str | None = None
    exit_code: int | None
    stderr: str = attrs.field(repr=False)
    transitions: tuple[Transition, ...] = attrs.field(repr=False)
    cancelled_by: str | None
    leftovers: int = 0
    survivors: tuple[int, ...] = ()
    stored: bool = False
    store_error: str | None = None
    answer: AnswerT | None = attrs.field(default=None, eq=False, repr=False)  # As `output` has it.
    attempts: tuple[Attempt, ...] = attrs.field(default=(), repr=False)
    changes: Changes | None = None
    resumed: bool = False
    parent: str | None = None
    subagent_usage: Usage = attrs.field(factory=Usage, repr=False)

    def check(self) -> Self:
        """Return this result if the child completed, and raise `ChildError` if not."""
        if self.state is not State.COMPLETED:
            raise ChildError(self)
        return self

    @property
    def value(self) -> AnswerT:
        """The answer. Raises `ChildError` unless the child completed."""
        self.check()
        return cast("AnswerT", self.output if self.task.output_schema is None else self.answer)


@public_in("nursery_agents")
class ChildError(Exception):
    """Raised by `Result.check()` for a child that did not complete.

    Attributes:
        result: That child's.
    """

    def __init__(self, result: Result[object]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"child {result.id} {result.state} ({result.stop_reason}): {result.error}"
