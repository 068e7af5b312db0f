"""One block's use of the store: recording its run of a batch, and reusing the batch's results."""

import json
import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import attrs
import trio

from .._tools.answers import InvalidAnswerError, answer_format
from .._util.logging import LOG
from .._util.services import Services
from .._util.threads import in_thread
from .._values.identity import Identity, Membership, digest
from .._values.lifecycle import FAILED_STATES, State, StopReason
from .._values.policies import Budget
from .._values.result import Result
from .._values.task import Task
from .._values.usage import Usage
from .._workspace.branches.deleted_work import DeletedWorkFinder
from .._workspace.commands import Commands
from .._workspace.git import WorktreeError
from ..runners import ChildRunner
from ..store import StoreError, _batches
from ..store._database import UnwritableError
from ..store._group_budgets import read_group_budget, read_group_usage, write_group_budget
from ..store._reader import Reader
from .fingerprints import Question, Questions
from .journal import Journal
from .resume import Changed, History, Match
from .stored_results import StoredResults


class Preview(NamedTuple):
    """What a caller has worked out to foresee a resume. The run uses what is still true of that."""

    snapshot: _batches.BatchSnapshot
    questions: Questions


@attrs.frozen(kw_only=True)
class ResumeOptions:
    """How a batch is resumed.

    Attributes:
        retry_failed, changed, is_workflow: As in `History`.
        count_earlier: Is called with what each earlier supervisor of this program has spent. None
            if the supervisor has no budget.
    """

    retry_failed: bool
    changed: Changed
    is_workflow: bool
    count_earlier: Callable[[Mapping[str, Usage]], None] | None
    preview: Preview | None


class Planned(NamedTuple):
    """A task's question, and the stored child that matches the question."""

    question: Question
    found: Match | None


class BatchRun:
    """One run of a batch by one block, which finds the stored result of each task that has one.

    Call `begin`, and then `look_up` for each task. Call `end` last, even after an error.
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
        preview = None if resume is None else resume.preview
        is_for_runner = preview is not None and preview.questions.runner is runner
        self._questions = preview.questions if preview and is_for_runner else Questions(runner)
        self._round = time.time()
        self._history: History | None = None
        self._results = StoredResults(journal.store)
        self._overlap: _batches.RunOverlap | None = None
        self._asking = trio.Lock()  # Threads use the questions' caches and the history.
        self._commands = Commands(services)
        self._deleted_work = DeletedWorkFinder(self._commands)
        self._is_open = False
        self._has_put_off_work = False
        self._reported: set[tuple[str, ...]] = set()

    @property
    def resumes(self) -> bool:
        return self._resume is not None

    async def begin(self, *, is_group: bool, budget: Budget | None) -> None:
        """Record the run with its group's budget and, for a resume, read the batch.

        Raises:
            StoreError: Only one supervisor may run the batch, and another does.
        """
        resume = self._resume
        run = self._run
        if resume is None and not is_group:
            self._is_open = True
            self._journal.record_run(run)
            return

        def begin_run(reader: Reader) -> _batches.RunOverlap:
            if is_group:
                if resume or budget or read_group_budget(reader, run.batch):
                    _batches.require_sole_supervisor(reader, run.batch, run.owner)
                write_group_budget(reader, run.batch, budget)
            return _batches.begin_run(reader, run)

        with trio.CancelScope(shield=True):
            self._overlap = await self._store._write(begin_run)
            self._is_open = True
        if resume is not None:
            await self._read_history(resume)

    async def read_usage(self) -> Usage:
        """Return what all runs of the batch have used so far."""
        return await self._store._read(partial(read_group_usage, name=self._run.batch))

    async def plan(self, tasks: Sequence[Task[Any]]) -> deque[Planned]:
        """Match all tasks of a list at once, and claim the tasks that are to run.

        Raises:
            StoreError: A task is still running, or another program has claimed it.
        """

        def match() -> deque[Planned]:
            assert self._history is not None
            questions = self._questions.of_list(tasks)
            return deque(map(Planned, questions, self._history.claim(questions)))

        async with self._asking:
            planned = await in_thread(match)
        self._results.expect(each.child.status.id for _, each in planned if each and each.is_reused)
        await self._claim(
            [
                question
                for question, found in planned
                if not (question.is_put_off or (found and found.is_reused))
            ]
        )
        return planned

    async def look_up(
        self,
        task: Task[Any],
        planned: Planned | None = None,
        *,
        may_reuse: bool,
        is_step: bool = False,
        may_run: bool = True,
    ) -> Result[Any] | Membership:
        """Return a task's stored result, or else what its child is to be stored under.

        Args:
            planned: What `plan` gave for the task, if the task was in a list.
            may_reuse: With False, the task gets no stored result, and no resume reuses its child.
            is_step: As in `History.claim`.
            may_run: False for a step that has been stopped already, and so needs no claim.
        """
        if not may_reuse:
            return await self._file_as_unreusable(task)
        is_claimed = planned is not None
        question, found = planned or await self._match(task, is_step=is_step)
        if found is not None and found.is_reused:
            result = await self._restore(found, task)
            if result is not None:
                self._has_put_off_work |= question.is_put_off and not found.child.is_verdict
                await self._go_back_to(found)
                return result
            is_claimed = False
        elif found and found.child.status.state is State.COMPLETED and not question.is_put_off:
            self._warn_once_of(found.changes)
        if self._resume is not None and may_run and not is_claimed:
            # An unwritable store is no reason to stop, as no other program can claim the task then.
            with trio.CancelScope(shield=True), suppress(UnwritableError):
                await self._claim([question])
        membership = Membership(
            self._run.batch,
            question.fingerprint,
            identity=attrs.evolve(question.identity, round=self._round),
            keeps_conversation=self._resume is not None and self._resume.is_workflow,
        )
        return membership if found is None else _after(found, membership)

    async def _file_as_unreusable(self, task: Task[Any]) -> Membership:
        question = await self._ask(task)
        identity = attrs.evolve(question.identity, round=self._round, is_reusable=False)
        return Membership(self._run.batch, question.fingerprint, identity=identity)

    @trio.lowlevel.enable_ki_protection
    async def record_streak(self, identities: Mapping[str, Identity]) -> None:
        """Have a resume run the children with these ids again. The wait is shielded."""
        marked = {id_: attrs.evolve(each, is_in_streak=True) for id_, each in identities.items()}
        try:
            with trio.CancelScope(shield=True):
                await self._store._write(partial(_batches.write_identities, identities=marked))
        except StoreError as error:
            LOG.warning("%d failed task(s) will need retry_failed: %s", len(marked), error)

    def record_stop(self) -> None:
        """Record that the run starts nothing more, although its block is still open."""
        if self._is_open:
            self._journal.record_run(attrs.evolve(self._run, state="stopped"))

    async def end(self, *, is_finished: bool) -> None:
        """Record the run's end. `is_finished` says that a resume would have nothing to do."""
        if self._is_open:
            is_finished = is_finished and not self._has_put_off_work
            state: _batches.RunState = "finished" if is_finished else "stopped"
            self._journal.record_run(attrs.evolve(self._run, state=state))
            self._is_open = False
        await self._commands.aclose()

    async def _read_history(self, resume: ResumeOptions) -> None:
        run = self._run

        def read(reader: Reader) -> tuple[History, dict[str, Usage]]:
            earlier = None if resume.preview is None else resume.preview.snapshot
            children = _batches.read_batch_to_resume(reader, run.batch, earlier)
            spent = {}
            if resume.count_earlier is not None:
                spent = _batches.read_program_spend(reader, run.batch, children, but_for=run.owner)
            history = History(
                children,
                retry_failed=resume.retry_failed,
                changed=resume.changed,
                is_workflow=resume.is_workflow,
            )
            return history, spent

        self._history, spent = await self._store._read(read)
        self._round = self._history.round
        self._results.expect(self._history.child_ids)
        if resume.count_earlier is not None:
            resume.count_earlier(spent)

    async def _ask(self, task: Task[Any]) -> Question:
        ask = partial(self._questions.of, task)
        with trio.CancelScope(shield=True):  # The task has left its input, and is owed a result.
            async with self._asking:
                question = await in_thread(ask) if self._questions.reads_files(task) else ask()
        return question

    async def _match(self, task: Task[Any], *, is_step: bool) -> Planned:
        if self._history is not None and not self._history.has_all_labels:
            with trio.CancelScope(shield=True):  # The task is owed a result.
                async with self._asking:
                    await in_thread(self._history.add_other_labels)
        question = await self._ask(task)
        # The lock has just been freed with no checkpoint since, so no thread has the history.
        found = self._history.claim([question], is_step=is_step)[0] if self._history else None
        return Planned(question, found)

    async def _go_back_to(self, found: Match) -> None:
        """Have a reused child stand for its row again, for `merge`, `clean` and the report."""
        assert self._history is not None
        changed = self._history.go_back_to(found.child)
        if changed:
            with trio.CancelScope(shield=True):
                await self._store._write(partial(_batches.write_identities, identities=changed))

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
        result = await self._results.take(child_id)
        result = None if result is None else await as_resumed(result, task)
        if result is None:
            return None
        try:
            return await self._deleted_work.update(result)
        except WorktreeError as error:
            raise StoreError(
                f"cannot tell whether the work of {child_id} exists: {error}"
            ) from None


async def as_resumed(result: Result[Any], task: Task[Any]) -> Result[Any] | None:
    """Return a stored result as the result of `task`, or None if it lacks the type now wanted."""
    answer = result.answer
    has_completed = result.state is State.COMPLETED
    if has_completed and (task.output_type is None) != (result.task.output_schema is None):
        return None
    if task.output_type is not None and (has_completed or answer is not None):
        try:
            # The stored answer has been through the type's validators, and the output has not.
            answer = await answer_format(task.output_type).structure(json.loads(result.output))
        except InvalidAnswerError:
            return None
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
