"""What stands between an agent that has settled and its result: subagents, answer and `verify`."""

from functools import partial
from pathlib import Path
from typing import Final

import attrs
import trio

from .._child.cause import Answer, Cause
from .._child.record import ChildRecord
from .._delegation.callbacks import Callbacks
from .._tools.answers import ANSWER_TOOL, InvalidAnswerError
from .._util.threads import in_thread
from .._values import events
from .._values.lifecycle import StopReason
from .._values.permissions import Permissions
from .._values.policies import Command, argv_of
from .._values.reports import guarded_files_of
from .._values.sizes import PREVIEW_CHARS
from .._values.task import CHILD_VARIABLE, Work, is_verified, resolution_of
from .._values.worktree_env import Location
from .._workspace.commands import AttemptCommands, Commands, Outcome
from .._workspace.git import WorktreeError
from .._workspace.worktrees import Folder, note_secrets

_FAILURE_CHARS: Final = 20_000
_IN_SANDBOX: Final = (
    "\nThe command ran in a sandbox, which has its own /tmp, no credentials and few variables. "
    "`write` and `forward_env` (--allow-write, --forward-env) give it more."
)


class Checks:
    """The set-up and the checks of one attempt, which works in `folder`."""

    def __init__(
        self,
        child: ChildRecord,
        folder: Folder,
        commands: AttemptCommands | None,
        callbacks: Callbacks | None,
    ) -> None:
        self._child = child
        self._attempt = child.attempt
        self.task = folder.task
        self._worktree = folder.worktree
        self._commands = commands
        self._callbacks = callbacks
        self._failures = 0
        self._is_set_up = False
        self._has_command_failed = False
        self._put_off_set_up: Command | None = None  # This runs before each check.

    @property
    def _permissions(self) -> Permissions:
        assert self._attempt.permissions is not None
        return self._attempt.permissions

    @property
    def _git(self) -> Commands:
        assert self._commands is not None
        return self._commands.for_git

    @property
    def _note_on_sandbox(self) -> str:
        """What the user is told of a failed command, which may work outside the sandbox."""
        return _IN_SANDBOX if self.task.sandbox else ""

    async def set_up(self) -> None:
        """Make the attempt's worktree ready, or decide that the attempt has failed."""
        if self._is_set_up:  # The agent goes on after a wait.
            return
        self._is_set_up = True
        if self._commands is not None and self._attempt.resolved is not None:
            self._commands.for_task.guard(guarded_files_of(self._attempt.resolved))
        error = await self._note_secrets()
        if error is None and self._child.cause is None:
            error = await self._set_up_worktree()
        if error is not None:
            self._attempt.decide(Cause(StopReason.WORKTREE_ERROR, error))

    async def _note_secrets(self) -> str | None:
        masker = self._attempt.masker
        location = Location.of(self.task.env) if masker.secrets else None
        if location is not None:
            try:
                await in_thread(partial(note_secrets, location.worktree, self._child.id, masker))
            except OSError as error:
                return f"cannot use the worktree: {error}"
        return None

    async def _set_up_worktree(self) -> str | None:
        options = self.task.worktree
        if options is None or self._worktree is None:
            return None
        if options.setup is not None:
            self._child.observe(events.Activity(child_id=self._child.id, name="setting_up"))
            try:
                failure = await self._run(options.setup, None)
            except OSError as error:
                failure = str(error)
            resolution = resolution_of(self.task)
            if failure is not None and resolution is not None:
                # The set-up may read a file in conflict, or fail as the merge's check did.
                self._put_off_set_up = options.setup
            elif failure is not None:
                return f"the set-up failed: {failure}{self._note_on_sandbox}"
        try:
            await self._worktree.end_set_up(self._git)
        except WorktreeError as error:
            return str(error)
        return None

    async def judge(self) -> str | None:
        """Decide how the attempt of a settled agent ends, or return what the agent is told next."""
        child = self._child
        submissions = self._attempt.submissions
        news = await self._callbacks.wait_for_subagents() if self._callbacks else None
        if child.cause is not None:
            return None
        if news is not None:
            if submissions is not None:
                submissions.discard()
            how = f"call {ANSWER_TOOL} again" if submissions else "give your final answer"
            return f"{news}\n\nWith these in mind, {how}."
        answer = Answer(child.output.transcript.answer)
        if self._attempt.verdict.stop_reason is StopReason.EMPTY_ANSWER:
            answer = Answer(child.output.transcript.partial_output)
            child.settle(attrs.evolve(self._attempt.verdict, answer=answer))
            return None
        if submissions is not None:
            try:
                with self._attempt.until_decided():
                    answer = Answer(*await submissions.take())
            except InvalidAnswerError as problem:
                if submissions.exhausted is None:
                    return (
                        f"Your answer was not accepted:\n{problem}\n\n"
                        f"Call {ANSWER_TOOL} with your answer. Nothing else is read."
                    )
                child.settle(submissions.exhausted)
        if child.cause is not None:
            return None
        return await self._judge_work(answer)

    async def _judge_work(self, answer: Answer) -> str | None:
        child = self._child
        verdict = self._attempt.verdict
        failure = None
        with self._attempt.until_decided():
            try:
                failure = await self._check(answer)
            except OSError as error:  # The agent is not at fault, so it gets no further try.
                child.settle(Cause(StopReason.VERIFY_FAILED, str(error), answer=answer))
            except WorktreeError as error:
                child.settle(Cause(StopReason.WORKTREE_ERROR, str(error), answer=answer))
        if failure is None:
            child.settle(attrs.evolve(verdict, answer=answer))
            return None
        self._failures += 1
        if self._failures < self.task.verify_tries:
            again = f", and call {ANSWER_TOOL} again" if self._attempt.submissions else ""
            return f"Your work failed its check:\n\n{failure}\n\nFix the cause{again}."
        error_text = f"check {self._failures} of {self._failures} failed: {failure}"
        if self._has_command_failed:
            error_text += self._note_on_sandbox
        child.settle(Cause(StopReason.VERIFY_FAILED, error_text, answer=answer))
        return None

    async def _check(self, answer: Answer) -> str | None:
        """Run the checks, and return their failure, if any."""
        child = self._child
        began = trio.current_time()
        if is_verified(self.task):
            child.observe(events.Activity(child_id=child.id, name="verifying"))
            failure = await self._run_checks(answer)
        elif self._worktree is not None and self._attempt.masker.secrets:
            failure = await self._worktree.check_for_secrets(self._git, self._attempt.masker)
            if failure is None:
                return None  # The user has asked for no check, and is told of none.
        else:
            return None
        child.observe(
            events.Checked(
                child_id=child.id,
                passed=failure is None,
                seconds=trio.current_time() - began,
                preview=(failure or "")[-PREVIEW_CHARS:],
            )
        )
        return None if failure is None else failure[-_FAILURE_CHARS:]

    async def _run_checks(self, answer: Answer) -> str | None:
        verify = partial(self._verify, answer)
        if self._worktree is None:
            return await verify()
        return await self._worktree.check(self._git, lambda: self._attempt.masker, verify)

    async def _verify(self, answer: Answer) -> str | None:
        if self._put_off_set_up is not None:
            failure = await self._run(self._put_off_set_up, None)
            if failure is not None:
                return f"the set-up failed: {failure}"
        failure = await self._run_own_check(answer)
        resolution = resolution_of(self.task)
        location = Location.of(self.task.env)
        if failure is not None or resolution is None or location is None:
            return failure
        return await self._run(
            resolution.verify, None, Path(location.worktree, resolution.subfolder)
        )

    async def _run_own_check(self, answer: Answer) -> str | None:
        verify = self.task.verify
        if verify is None:
            return None
        if not callable(verify):
            return await self._run(verify, answer.text)
        value = answer.text if self.task.output_type is None else answer.value
        work = Work(child_id=self._child.id, cwd=self._permissions.cwd, value=value)
        assert self._callbacks is not None
        return await self._callbacks.run_check(partial(verify, work))

    async def _run(
        self, command: Command, answer: str | None, cwd: Path | None = None
    ) -> str | None:
        env = self._permissions.command_env
        env[CHILD_VARIABLE] = self._child.id
        assert self._commands is not None
        run = self._attempt.run_command or self._commands.for_task.run
        outcome = await run(argv_of(command), cwd or self._permissions.cwd, env, answer)
        failure = Outcome(*outcome).failure
        self._has_command_failed = failure is not None
        return failure
