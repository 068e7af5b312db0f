"""The result of a child, with its attempts and its changes to a worktree."""

import math
from typing import TYPE_CHECKING, Any, Generic, Self, cast

import attrs
from typing_extensions import TypeVar

from .._tools.json_forms import answer_as_data
from .._util.public import public_in
from .._util.text import escape_surrogates
from .harness import PI
from .lifecycle import State, StopReason, Transition
from .provider_errors import ProviderError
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
        base: The commit that the child started from.
        branch, commit: Where the child's changes are. None if it changed nothing.
        files, insertions, deletions: The counts of files and lines from `base` to `commit`.
        refs: The other refs that came back with the work, such as the child's own branches and
            tags. A ref in a submodule is written `path:ref`.
        folder: The folder with the work that is in no ref. The folder is yours to remove.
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
        """A short line such as "2 files, +10 -3"."""
        noun = "file" if self.files == 1 else "files"
        return f"{self.files} {noun}, +{self.insertions} -{self.deletions}"


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Attempt:
    """One try at a child's task, and how that try ended. A wait for a provider ends no attempt.

    Attributes:
        model: The `provider/id` of the model that answered last, or None if no model did.
        usage: What this attempt and its subagents used.
        started_at, ended_at: Times in seconds since the epoch.
        changes: What this attempt did in its worktree, if it had a worktree.
    """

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
        id: The child's id.
        task: The task as it ran, as plain data.
        state, stop_reason: How and why the child ended.
        error: What went wrong, for a person to read. None if the child completed.
        provider_error: Why the provider did not serve the child, if the child failed for that
            reason or was stopped while it waited for the provider.
        output: The text of the last answer or, if the child was stopped, the latest text. For a
            typed answer, it is the answer's JSON. A failure may leave it empty.
        answer: The typed answer, if there is one. Where the type is not known, as in a `Store`, it
            is JSON data.
        usage: What all attempts and subagents used.
        subagent_usage: The part of `usage` that the child's subagents used, at any depth.
        attempts: One `Attempt` for each try. `usage`, `leftovers` and `survivors` cover all
            attempts, and the other fields tell of the last attempt.
        transitions: Each state that the child entered, with its time.
        parent: The id of the child from whose tool or callback this child was started.
        changes: The changes of the last attempt that had a worktree.
        resumed: A `map` took this result from the store, and ran nothing.
        messages: The conversation in Pi's message format, without system messages. Past 64 MiB,
            the oldest messages are dropped.
        messages_dropped: How many of the oldest messages were dropped.
        model: The `provider/id` of the model that answered last.
        context: The context mode: "independent", "forked", "persistent" or "continued".
        session: The path of a persistent child's session, for `Persistent`, `Forked` or Pi.
        runtime: The name of the runner that ran the child.
        runtime_reason: Why an `AutoRunner` chose that runner. On Ray, the node and its runner.
        exit_code: 130 if the child was cancelled, and 124 if it timed out. Otherwise it is the
            process's own code, which is negative for a signal and may come from the ladder's
            signals. None if no process ran or its keeper was lost.
        stderr: The last 64 KiB of the process's stderr.
        cancelled_by: The first initiator, if the state is `cancelled`. "user", or your own word, is
            `Child.cancel` or a command through the store. "shutdown", or your own word, is
            `shutdown` or `kill`. "caller" means that `run` was cancelled, or that the block of a
            `map`, a `conversation` or `async with child` was left. A `Stop.reason`, such
            as "max_failures", means that the child's `map` stopped. "parent" means that an
            exception, Ctrl-C or a cancellation reached the supervisor's block, or that the agent
            above the child ended or cancelled the child.
        leftovers: How many processes, besides the agent's own, teardown had to signal.
        survivors: The pids of the processes that outlasted SIGKILL, at most 256 for a teardown.
        stored: The result was committed to the supervisor's store before anybody saw it.
        store_error: Why the result was not stored, although there is a store.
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
    # `output` has the same answer as JSON, so this field need not be compared or shown.
    answer: AnswerT | None = attrs.field(default=None, eq=False, repr=False)
    attempts: tuple[Attempt, ...] = attrs.field(default=(), repr=False)
    changes: Changes | None = None
    resumed: bool = False
    parent: str | None = None
    provider_error: ProviderError | None = None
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

    @property
    def seconds(self) -> float:
        """How long the child's attempts took, without the time in the queue or between attempts."""
        if self.attempts:
            return sum(attempt.ended_at - attempt.started_at for attempt in self.attempts)
        # The attempts of an orphan, or of a child that goes on elsewhere, are not known.
        times = [each.at for each in self.transitions if each.state is not State.QUEUED]
        return times[-1] - times[0] if times else 0.0

    def to_dict(self) -> dict[str, Any]:
        """Return a summary as plain JSON data, for a row of a table or the body of a response.

        The keys are the same for every result. They are the task's `key`, `prompt` and `metadata`,
        `answer`, `seconds`, and the result's columns in the CSV of the `batch` command. `answer` is
        the typed value as JSON data, with its defaults, or None. A number that JSON lacks becomes
        None, and a lone surrogate is spelt out as an escape. There is no transcript.
        """
        changes = self.changes or Changes(base="")
        fields = {
            "id": self.id,
            "key": self.task.key,
            "prompt": self.task.prompt,
            "metadata": self.task.metadata,
            "state": self.state.value,
            "stop_reason": self.stop_reason.value,
            "output": self.output,
            "answer": None if self.answer is None else answer_as_data(self.answer, self.output),
            "error": self.error,
            "provider_error": None if self.provider_error is None else self.provider_error.kind,
            "cost": self.usage.cost,
            "tokens": self.usage.total_tokens,
            "seconds": self.seconds,
            "harness": self.task.harness or PI,
            "model": self.model,
            "attempts": len(self.attempts),
            "branch": changes.branch,
            "changes": changes.summary if self.changes else None,
            "changes.commit": changes.commit,
            "changes.refs": " ".join(changes.refs) or None,
            "changes.folder": changes.folder,
            "changes.note": changes.error,
        }
        return {name: _as_strict_json(value) for name, value in fields.items()}


def _as_strict_json(data: Any) -> Any:
    """Return a copy of JSON data that any encoder takes, and that can be written as UTF-8."""
    if isinstance(data, str):
        return escape_surrogates(data)
    if isinstance(data, dict):
        return {_as_strict_json(key): _as_strict_json(value) for key, value in data.items()}
    if isinstance(data, list):
        return [*map(_as_strict_json, data)]
    return None if isinstance(data, float) and not math.isfinite(data) else data


@public_in("nursery_agents")
class ChildError(Exception):
    """The error that `Result.check()` raises for a child that did not complete.

    Attributes:
        result: That child's result.
    """

    def __init__(self, result: Result[object]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"child {result.id} {result.state} ({result.stop_reason}): {result.error}"
