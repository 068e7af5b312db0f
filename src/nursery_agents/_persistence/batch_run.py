"""One map's use of the store: recording its run of a batch, and reusing the batch's results."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from .._tools.answers import InvalidAnswerError, answer_format
from .._util.logging import LOG
from .._util.services import Services
from .._util.threads import in_thread
from .._values.identity import Identity, Membership, digest
from .._values.lifecycle import FAILED_STATES, State, StopReason
from .._values.result import Result
from .._values.task import Task
from .._values.usage import Usage
from .._workspace.commands import Commands
from .._workspace.worktrees import DeletedWorkFinder, WorktreeError
from ..runners import ChildRunner
from ..store import StoreError, _batches
from ..store._database import UnwritableError
from ..store._reader import Reader
from .fingerprints import Question, Questions
from .journal import Journal
from .resume import Changed, History, Match


@attrs.frozen(kw_only=True)
class ResumeOptions:
    """How a map resumes its batch.

    Attributes:
        retry_failed, changed: The arguments of `Supervisor.map` with these names.
        count_earlier: Is called with what each earlier supervisor of this program has spent.
    """

    retry_failed: bool
    changed: Changed
    count_earlier: Callable[[Mapping[str, Usage]], None]


class BatchRun:
    """One run of a batch by one map, which finds the stored result of each task that has one.

    Call `begin`, and then `look_up` for each task in turn. Call `end` last, even after an error.
    """

    def __init__(
        self,
        journal: Journal,
        services: Services,
        runner: ChildRunner,
        batch: str,
        resume: ResumeOptions | None,
    ) -> None:
        self._journal = journal
        self._store = journal.store
        self._resume = resume
        self._run = _batches.Run(secrets.token_hex(8), journal.owner, batch, resume is not None)
        self._questions = Questions(runner)
        self._round = time.time()
        self._history: History | None = None
        self._overlap: _batches.RunOverlap | None = None
        self._planned: deque[tuple[Question, Match | None]] = deque()
        self._commands = Commands(services)
        self._deleted_work = DeletedWorkFinder(self._commands)
        self._has_begun = False
        self._has_put_off_work = False
        self._reported: set[tuple[str, ...]] = set()

    @property
    def resumes(self) -> bool:
        return self._resume is not None

    async def begin(self, tasks: Sequence[Task[Any]] | None) -> None:
        """Record the run. For a resume, also read the batch and claim the tasks that are to run.

        Args:
            tasks: All tasks that will come, or None if they are read lazily.

        Raises:
            StoreError: A task is still running, or another program has claimed it.
        """
        resume = self._resume
        if resume is None:
            self._has_begun = True
            self._journal.record_run(self._run)
            return
        run = self._run
        with trio.CancelScope(shield=True):
            self._overlap = await self._store._write(partial(_batches.begin_run, run=run))
            self._has_begun = True
        children, spent = await self._store._read(
            partial(_batches.read_batch_to_resume, name=run.batch)
        )
        resume.count_earlier({owner: each for owner, each in spent.items() if owner != run.owner})

        def match() -> list[Question]:
            self._history = History(
                children, retry_failed=resume.retry_failed, changed=resume.changed
            )
            questions = [*map(self._questions.of, tasks or ())]
            self._planned += zip(questions, self._history.claim(questions), strict=True)
            self._round = self._history.round
            return [
                question
                for question, found in self._planned
                if not (question.is_put_off or (found and found.is_reused))
            ]

        await self._claim(await in_thread(match))

    async def look_up(self, task: Task[Any]) -> Result[Any] | Membership:
        """Return the next task's stored result, or else what its child is to be stored under."""
        is_claimed = bool(self._planned)
        question, found = self._planned.popleft() if self._planned else await self._match(task)
        if found is not None and found.is_reused:
            result = await self._restore(found, task)
            if result is not None:
                if not found.child.is_verdict:  # Only a task that is put off keeps such a result.
                    self._has_put_off_work = True
                return result
            is_claimed = False
        elif found and found.child.status.state is State.COMPLETED and not question.is_put_off:
            self._warn_once_of(found.changes)
        if self._resume is not None and not is_claimed:
            # An unwritable store is no reason to stop, as no other program can claim the task then.
            with trio.CancelScope(shield=True), suppress(UnwritableError):
                await self._claim([question])
        identity = attrs.evolve(question.identity, round=self._round)
        membership = Membership(self._run.batch, question.fingerprint, identity=identity)
        return membership if found is None else _after(found, membership)

    @trio.lowlevel.enable_ki_protection
    async def record_streak(self, identities: Mapping[str, Identity]) -> None:
        """Have a resume run the children with these ids again. The wait is shielded."""
        marked = {id_: attrs.evolve(each, is_in_streak=True) for id_, each in identities.items()}
        try:
            with trio.CancelScope(shield=True):
                await self._store._write(partial(_batches.write_identities, identities=marked))
        except StoreError as error:
            LOG.warning("%d failed task(s) will need retry_failed: %s", len(marked), error)

    async def end(self, *, is_finished: bool) -> None:
        """Record the run's end. `is_finished` says that a resume would have nothing to do."""
        if self._has_begun:
            is_finished = is_finished and not self._has_put_off_work
            state: _batches.RunState = "finished" if is_finished else "stopped"
            self._journal.record_run(attrs.evolve(self._run, state=state))
        await self._commands.aclose()

    async def _match(self, task: Task[Any]) -> tuple[Question, Match | None]:
        ask = partial(self._questions.of, task)
        with trio.CancelScope(shield=True):  # The task has left its input, and is owed a result.
            question = await in_thread(ask) if self._questions.reads_files(task) else ask()
        return question, self._history.claim([question])[0] if self._history else None

    async def _claim(self, questions: Sequence[Question]) -> None:
        """Claim tasks in the store, so that no other program which resumes now runs them too."""

        def claim(reader: Reader) -> None:
            assert self._overlap is not None
            tasks = {digest([self._run.batch, each.key, each.identity.parts]) for each in questions}
            _batches.claim_tasks(reader, self._run, self._overlap, tasks)

        if questions:
            await self._store._write(claim)

    def _warn_once_of(self, changes: tuple[str, ...]) -> None:
        if changes and changes not in self._reported:
            self._reported.add(changes)
            LOG.warning("a completed task runs again, as this has changed: %s", ", ".join(changes))

    async def _restore(self, found: Match, task: Task[Any]) -> Result[Any] | None:
        """Return the stored result, or None if it is missing or lacks the type now wanted."""
        child_id = found.child.status.id
        result: Result[Any] | None = await self._store._read(lambda reader: reader.result(child_id))
        if result is None:
            return None
        answer = result.answer
        has_completed = result.state is State.COMPLETED
        if has_completed and (task.output_type is None) != (result.task.output_schema is None):
            return None
        if task.output_type is not None and (has_completed or answer is not None):
            try:
                answer = await answer_format(task.output_type).structure(answer)
            except InvalidAnswerError:
                return None
        try:
            result = await self._deleted_work.update(result)
        except WorktreeError as error:
            raise StoreError(
                f"cannot tell whether the work of {child_id} exists: {error}"
            ) from None
        record = attrs.evolve(result.task, metadata=dict(task.metadata))
        return attrs.evolve(result, task=record, answer=answer, resumed=True)


def _after(found: Match, new: Membership) -> Membership:
    """Add what a new child needs to know of the earlier child whose task it runs again."""
    new = attrs.evolve(new, replaces=found.latest, unfinished=found.unfinished)
    earlier = found.child
    if earlier.is_verdict or found.changes:
        return new
    if earlier.identity is not None and earlier.identity.is_in_streak:
        assert new.identity is not None
        new = attrs.evolve(new, identity=attrs.evolve(new.identity, is_in_streak=True))
    elif earlier.status.stop_reason not in (StopReason.MODEL_ERROR, StopReason.PROMPT_REJECTED):
        return new
    has_failed = earlier.status.state in FAILED_STATES
    return attrs.evolve(new, blocked_at=earlier.status.transitions[0].at if has_failed else None)
