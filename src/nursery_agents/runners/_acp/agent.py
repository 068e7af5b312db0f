"""The agent of a child whose program speaks the Agent Client Protocol."""

from functools import partial
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from ..._tools.tools import SUBAGENT_TOOL, USUAL_TOOLS
from ..._util.json_fields import Record
from ..._util.threads import in_thread
from ..._values import images
from ..._values.ancestry import Caller
from ..._values.context import Independent
from ..._values.lifecycle import StopReason
from ..._values.reports import (
    Accepted,
    Exited,
    Failed,
    Report,
    Resolved,
    Settled,
    variables_to_mask,
)
from ..._values.start_errors import CannotStartError
from ..._values.task import Task
from ...acp.client import AcpClient
from ...acp.invocation import Invocation, prepare
from ...acp.opening import open_session
from ...acp.options import AcpOptions
from ...acp.profiles import profile_for
from ...acp.questions import Questions
from ...acp.tool_server import ToolServer
from ...process.keeper_servers import KeeperServers
from ...process.limits import name_limit
from ...process.pipes import Pipes
from ...process.sandbox import Bubblewrap
from .._capacity import Boot
from .._contained_process import ContainedProcess, TempFolders
from .._contract import Agent, Launch
from .._failures import failed_start, lost_keeper, report_end_of_keeper
from .._graces import Graces
from .._session_lock import unlock_session
from .conversation import Conversation
from .resolve import resolve
from .tool_socket import ToolSocket

_STDERR_CHARS: Final = 1000


class AcpAgent(Agent):
    """An agent that runs as a contained process, with one session.

    A runner calls `resolve` on entry, `flush` after a block that raised nothing, and `tear_down`
    in every case.

    Attributes:
        boot: Ends once the agent has its prompt, or never will.
    """

    def __init__(
        self, launch: Launch, options: AcpOptions, graces: Graces, nursery: trio.Nursery
    ) -> None:
        self.boot = Boot()
        self._launch = launch
        self._options = options
        self._graces = graces
        self._nursery = nursery
        self._profile = profile_for(launch.task)
        self._questions = Questions(self._report)
        self._client = AcpClient(
            launch.child_id,
            self._profile,
            self._questions,
            self._send,
            self._report,
            max_line_bytes=options.max_line_bytes,
            allow_stray_lines=options.allow_stray_lines,
        )
        self._conversation = Conversation(launch, self._profile, lambda: self._client.opened)
        self._process: ContainedProcess[Pipes] | None = None
        self._tools: ToolSocket | None = None
        self._servers: list[Record] = []
        self._unsent_images: list[tuple[str, str]] = []
        self._changes = trio.lowlevel.ParkingLot()
        self._is_gone = False

    async def resolve(self) -> None:
        """Report `Resolved`, or `Failed` if the agent cannot keep what the task asks."""
        resolved = await resolve(self._launch, self._profile, self._options)
        if isinstance(resolved, Resolved):
            self._conversation.mask(variables_to_mask(resolved))
        self._report(resolved)

    async def start(self) -> None:
        launch = self._launch
        task = launch.task
        assert task.cwd is not None
        try:
            if task.images:
                load = partial(images.load, task.images, task.cwd, self._options.max_line_bytes)
                self._unsent_images = await in_thread(load)
            if not isinstance(task.context, Independent):
                await in_thread(self._conversation.claim)
            process = self._process = ContainedProcess(
                Pipes(are_private=True),
                launch.services.get(KeeperServers),
                self._nursery,
                self._graces,
                on_keeper_lost=lambda how: self._report(lost_keeper(how)),
            )
            # One lock is enough, because a persistent child has no worktree.
            session_lock = self._conversation.lock
            lock = launch.folder_lock if session_lock is None else session_lock.fd
            folders = await process.open(self._options.env.get("TMPDIR"), lock)
            call = await in_thread(partial(self._prepare, folders))
            await self._offer_tools(folders.own)
            if call.layout is not None:
                await launch.services.get(Bubblewrap).confine(process.keeper, call.layout)
            spawned = await process.spawn(call.argv, str(task.cwd), call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._report(failed_start(f"could not start {task.harness}", error))
            return
        self._nursery.start_soon(self._serve, process)
        self._nursery.start_soon(self._conversation.follow)
        self._report(spawned)

    def prompt(self, text: str) -> None:
        if self._client.opened is None:
            earlier = self._conversation.earlier
            opening = open_session(self._profile, self._servers, earlier.id if earlier else None)
            self._client.begin(opening, text, self._unsent_images)
            self._unsent_images = []
        else:
            self._client.prompt(text)

    async def steer(self, text: str) -> bool:
        """Version 1 of the protocol takes no message during a turn, so this waits for its end."""
        await trio.lowlevel.checkpoint()
        return not self._is_gone and self._client.queue(text, is_follow_up=False)

    async def follow_up(self, text: str) -> bool:
        await trio.lowlevel.checkpoint()
        return not self._is_gone and self._client.queue(text, is_follow_up=True)

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        self._questions.reply(question, value, error)

    async def abort(self) -> None:
        await trio.lowlevel.checkpoint()
        self._client.abort()
        while self._client.busy and not self._is_gone:
            await self._changes.park()

    async def flush(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._process is not None and await self._conversation.is_turn_unwritten():
            await self._process.let_exit(self._graces.flush)

    async def tear_down(self) -> None:
        """End all that the child has running. This is shielded and bounded."""
        process = self._process
        try:
            if process is not None and self._client.opened is not None:
                await process.ask_to_exit(self.abort)
            await self._conversation.finish()  # The keeper removes the agent's home after this.
        finally:
            if process is not None:
                await process.end()
            if self._conversation.lock is not None:
                unlock_session(self._conversation.lock, None if process is None else process.keeper)
            if self._tools is not None:
                self._tools.close()
        self.boot.end()
        if process is not None:
            report_end_of_keeper(process.keeper, self._launch.child_id, self._report)

    def _prepare(self, folders: TempFolders) -> Invocation:
        launch = self._launch
        call = prepare(launch.child_id, self._profile, launch.ancestry, self._options, *folders)
        self._conversation.restore()
        return call

    async def _offer_tools(self, scratch: str) -> None:
        launch = self._launch
        tools = [*launch.offered_tools, *filter(None, [launch.answer_tool])]
        if not tools:
            return
        server = ToolServer(
            [{**tool, "_meta": {**self._profile.tool_meta}} for tool in tools],
            self._questions,
            current_turn=lambda: self._client.turn,
            caller=_caller_of(launch.task),
            needs_approval=launch.task.approve is not None,
            word_result=self._profile.word_tool_result,
            on_fault=partial(self._client.take_bad_line, is_stray=False),
        )
        self._tools = ToolSocket(server, self._options.max_line_bytes)
        self._servers = [await self._tools.open(scratch, self._nursery)]

    @enable_ki_protection
    async def _serve(self, process: ContainedProcess[Pipes]) -> None:
        """Carry the agent's lines until its process has exited, and then report the exit."""
        try:
            await process.serve(self._receive)
        finally:
            self._is_gone = True
            self._changes.unpark_all()
        code = process.keeper.exit_code
        stderr = process.streams.stderr
        when = "before it had opened a session" if self._client.opened is None else "in a turn"
        text = f"{self._launch.task.harness} exited with code {code} {when}"
        last_words = stderr.strip()[-_STDERR_CHARS:]
        explanation = f"{text}: {last_words}" if last_words else text
        self._report(Exited(code, stderr, name_limit(explanation, stderr)))

    def _receive(self, data: bytes) -> None:
        self._client.receive(data)
        if self._changes:
            self._changes.unpark_all()

    def _send(self, line: bytes) -> None:
        if self._process is None:  # The start has failed, and has reported why.
            return
        try:
            self._process.streams.send(line)
        except trio.WouldBlock:
            self._report(
                Failed(StopReason.PROTOCOL_ERROR, "the agent has stopped reading its stdin")
            )

    def _report(self, report: Report) -> None:
        if isinstance(report, Accepted | Settled | Failed | Exited):
            self.boot.end()
        self._conversation.observe(report)
        self._launch.report(report)


def _caller_of(task: Task[object]) -> Caller:
    """Describe a task's agent for its subagents."""
    usual = [USUAL_TOOLS] if task.tools is None else []
    return Caller(
        tools=[*usual, *map(str, task.tools or ()), SUBAGENT_TOOL],
        model=task.model if isinstance(task.model, str) else None,  # A session may have chosen it.
        thinking=task.thinking,
    )
