"""Restoring a child's conversation before its agent starts, and saving it as it grows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from ..._secrets.masker import masker_for
from ..._util.threads import in_thread
from ..._values import events
from ..._values.context import Forked, Persistent
from ..._values.identity import digest
from ..._values.lifecycle import StopReason
from ..._values.model import Model
from ..._values.refusals import is_reply
from ..._values.reports import Paused, Remembered, Report, Settled, Unsaved
from ..._values.sizes import short_diagnostic
from ..._values.start_errors import CannotStartError
from ..._values.task import secret_sources
from ...acp.opening import Opened, whole_instructions
from ...acp.profile import Profile
from ...acp.saved_session import Header, read_entries, read_header, refusal
from ...process.locks import WriterLock
from .._contract import Launch
from .agents_file import AgentsFile, UnsavedLines
from .persistent_file import PersistentFile

# An agent writes its file a moment after its update. The wait also gathers a burst of updates.
_GATHERING_SECONDS: Final = 0.25
_ANSWERED: Final = (StopReason.FINISHED, StopReason.EMPTY_ANSWER)


class Conversation:
    """The conversation of one run of an agent.

    A persistent session is saved in its own file, and any other conversation is reported as
    `Remembered`. Call `claim` and `restore` before the agent starts, and `finish` once the agent
    has had its time to exit.

    Args:
        opened: Gives the agent's session, once that is open.

    Attributes:
        earlier: The header of the conversation that the agent goes on with.
    """

    def __init__(
        self, launch: Launch, profile: Profile, opened: Callable[[], Opened | None]
    ) -> None:
        self.earlier: Header | None = None
        self._launch = launch
        self._task = launch.task
        self._profile = profile
        self._opened = opened
        self._persistent: PersistentFile | None = None
        self._agents_file: AgentsFile | None = None
        self._saved: Header | None = None  # This is None while all lines are still to be saved.
        self._variables: Sequence[Mapping[str, str | None]] = ()
        self._prompt: str | None = None
        self._has_reply = False
        self._has_saved = False
        self._is_announced = False
        self._verdict: StopReason | None = None
        self._changed = trio.Event()
        self._following = trio.CancelScope()
        self._one_at_a_time = trio.Lock()

    @property
    def lock(self) -> WriterLock | None:
        """A persistent session's lock, which the caller gives up once the processes have ended."""
        return None if self._persistent is None else self._persistent.lock

    def mask(self, variables: Sequence[Mapping[str, str | None]]) -> None:
        """Keep the secrets among these variables out of a persistent session too."""
        self._variables = variables

    def claim(self) -> None:
        """Lock and check the task's session. This blocks, and raises `CannotStartError`."""
        task = self._task
        assert task.harness is not None
        assert task.cwd is not None
        if isinstance(task.context, Forked):
            self.earlier = read_header(task.context.session_file, task.harness)
        elif isinstance(task.context, Persistent):
            try:
                self._persistent = PersistentFile(task.context, self._launch.child_id)
                self.earlier = self._saved = self._persistent.make_ready(task.harness, task.cwd)
            except OSError as error:
                raise refusal(f"could not use {task.context.session_file}: {error}") from None
        if self.earlier is not None and self.earlier.had_own_model and task.model is None:
            # The conversation would go to the user's usual provider.
            raise refusal("the session had a Model, which is not kept. Give this task a model")

    def restore(self) -> None:
        """Put the conversation in the agent's home. This blocks, and raises `CannotStartError`."""
        context = self._task.context
        files = self._profile.session_files()
        if files is None:
            if self._task.sandbox and isinstance(context, Forked | Persistent):
                raise refusal("it keeps its sessions in its own folder, which a sandbox hides")
            self._profile.go_on_from_cost(self.earlier.cost if self.earlier else 0.0)
            return
        self._agents_file = AgentsFile(files)
        if self.earlier is not None and isinstance(context, Forked | Persistent):
            text = whole_instructions(self._task)
            changed = None if digest(text) == self.earlier.instructions else text
            try:
                entries = read_entries(context.session_file)
                self._agents_file.restore(self.earlier.id, entries, changed)
            except OSError as error:
                raise refusal(f"could not restore the conversation: {error}") from None

    def observe(self, report: Report) -> None:
        """See a report of the agent's, before the supervisor does."""
        if isinstance(report, events.MessageEnded):
            if report.role == "user":
                self._prompt = report.text
            self._has_reply |= is_reply(report)
            self._changed.set()
            if not self._launch.saves_before_tools:  # A header alone must not outlast a kill.
                self._announce()
        elif isinstance(report, Paused):  # Another turn is about to begin.
            self._verdict = None
        elif isinstance(report, Settled):
            self._verdict = report.stop_reason
            if report.stop_reason is StopReason.MODEL_ERROR:
                self._announce()

    @enable_ki_protection
    async def follow(self) -> None:
        """Save after each message until `finish`, if the conversation must outlast a kill."""
        if self._persistent is None and not self._launch.saves_before_tools:
            return
        with self._following:
            while True:
                await self._changed.wait()
                await trio.sleep(_GATHERING_SECONDS)
                self._changed = trio.Event()
                if await self._save() is None and self._persistent is None and self._saved:
                    self._launch.report(Paused(None, lambda: None))  # The supervisor then writes.

    async def is_turn_unwritten(self) -> bool:
        """Save a persistent session, and return whether its agent has yet to write its turn."""
        if self._persistent is None:
            return False
        await self._save()
        return self._verdict is not None and self._lacks_turn

    async def finish(self) -> None:
        """Save the rest, and say so if the conversation is not whole. This is shielded."""
        self._following.cancel()
        problem = await self._save()
        if problem is None and self._is_worth_saving and self._lacks_turn:
            problem = "the agent has not written its last turn"
        if problem is None:
            return
        text = f"the conversation could not be saved: {problem}"
        # An agent that goes on from an interrupted turn is told that the turn's end may be missing.
        if self._persistent is None and not (self._verdict is None and self._has_saved):
            self._launch.report(Remembered("", is_whole=True))
        if self._persistent is None and self._verdict in _ANSWERED:  # The answer stands.
            self._launch.report(short_diagnostic(self._launch.child_id, text))
        else:
            self._launch.report(Unsaved(StopReason.SESSION_ERROR, text))

    @property
    def _is_worth_saving(self) -> bool:
        opened = self._opened()
        if opened is None or self._prompt is None:
            return False
        if self._persistent is not None:
            return True
        # Only a fork keeps the children that go on from an agent's own session apart.
        can_go_on = self._agents_file is not None or (opened.can_fork and not self._task.sandbox)
        return self._has_reply and can_go_on

    @property
    def _lacks_turn(self) -> bool:
        file = self._agents_file
        is_command = self._task.allow_commands and (self._prompt or "").startswith("/")
        if file is None or is_command:  # A command may leave no message.
            return False
        return not (file.is_turn_over if self._verdict is StopReason.FINISHED else file.has_grown)

    def _announce(self) -> None:
        """Show that the conversation is kept, since a wait is decided on before `finish`."""
        if self._persistent or self._has_saved or self._is_announced:
            return
        if self._is_worth_saving:
            self._is_announced = True
            self._launch.report(Remembered(self._header().as_line().decode(), is_whole=True))

    async def _save(self) -> str | None:
        """Save what is new, or say why that has failed. This is shielded."""
        with trio.CancelScope(shield=True):
            async with self._one_at_a_time:
                if not self._is_worth_saving:
                    return None
                header = self._header()
                try:
                    unsaved = await in_thread(partial(self._collect, header))
                except (CannotStartError, OSError) as error:
                    self._saved = None
                    return str(error)
                self._saved = header
                self._has_saved = True
                if self._persistent is None and unsaved.lines:
                    lines = unsaved.lines.decode(errors="replace")
                    self._launch.report(Remembered(lines, is_whole=unsaved.is_whole))
        return None

    def _collect(self, header: Header) -> UnsavedLines:
        """Return what is new, and write that if the session is persistent. This blocks."""
        unsaved = UnsavedLines(b"", is_whole=self._saved is None)
        if self._agents_file is not None:
            unsaved = self._agents_file.read(header.id, is_whole=unsaved.is_whole)
        if unsaved.is_whole or header != self._saved:
            unsaved = unsaved._replace(lines=header.as_line() + unsaved.lines)
        if self._persistent is not None and unsaved.lines:
            masker = masker_for(*self._variables, *secret_sources(self._task, None))
            masked = masker.json_lines(unsaved.lines.decode(errors="replace"))
            self._persistent.save(unsaved._replace(lines=masked.encode()))
        return unsaved

    def _header(self) -> Header:
        task = self._task
        opened = self._opened()
        assert opened is not None
        assert task.harness is not None
        return Header(
            harness=task.harness,
            id=opened.session_id,
            cwd=str(task.cwd),
            model=task.model if isinstance(task.model, str) else None,
            thinking=task.thinking,
            had_own_model=isinstance(task.model, Model),
            instructions=digest(whole_instructions(task)),
            cost=self._profile.session_cost if self._agents_file is None else 0.0,
        )
