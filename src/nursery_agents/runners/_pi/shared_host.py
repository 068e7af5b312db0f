"""A shared host: one contained Node process, in which many children have their sessions."""

import itertools
import signal
from collections.abc import Mapping
from functools import partial
from typing import Final, Protocol

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._util.deadline import Deadline, give_time_back
from ..._util.scopes import open_transparent_nursery
from ..._util.stop_meter import stop_meter
from ..._util.threads import in_thread
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed, Spawned
from ..._values.start_errors import CannotStartError
from ...pi import explain
from ...pi.host import frames
from ...pi.host.invocation import Installation, find_installation, heartbeat_seconds, prepare_host
from ...pi.invocation import PiOptions
from ...process.duplex import Duplex
from ...process.keeper_client import KeeperClient
from ...process.keeper_servers import PATIENCE, KeeperServers
from ...process.limits import descriptors, name_limit
from .._contained_process import ContainedProcess, TempFolders
from .._failures import failed_start
from .._graces import Graces

_DESCRIPTORS: Final = 3
_IDLE_SECONDS: Final = 60.0  # After this long, an empty host exits and gives its memory back.


@attrs.frozen(kw_only=True)
class HostOptions:
    """What an `SdkRunner` sets for all of its hosts.

    Attributes:
        has_fallback: A child that has lost its host gets a process for its next attempt.
    """

    pi: PiOptions
    graces: Graces
    shares_extensions: bool
    max_children: int
    hang_timeout: float
    has_fallback: bool = False


@attrs.frozen
class Started:
    """What a child needs to know of a host whose process has been started."""

    pi: Installation
    keeper: KeeperClient
    spawned: Spawned
    folders: TempFolders


class HostedChild(Protocol):
    """A child, as its host sees it."""

    def receive(self, data: bytes) -> None:
        """Take a piece of the session's RPC output."""

    def receive_control(self, message: frames.Control) -> None:
        """Take a message that is about the session, and is no part of Pi's protocol."""

    def lose_host(self, failure: Failed, printed: str) -> None:
        """Learn that the host has failed. `printed` is the end of the host's stdout and stderr."""


class SharedHost:
    """One Node process, and the routing of its messages to the children in it.

    Run `run` in a task. That task ends when the host has failed, or when the host has no children
    and has been retired or idle for long.

    Attributes:
        env: The environment of the host's process.
        takes_children: False once the host has been retired or has failed.
        up: Set once the process has been started, or could not be.
        started: If this is still None once `up` is set, every child has been told why.
        boot_ended: Set once the host has loaded Pi, or never will.
        boot_error: Why a host cannot come up with this Pi. None if the host came up, or was kept
            from that by the system or by the supervisor.
        failure: How the host has failed, or None.
        gone: Set once all of the host's processes have ended.
    """

    def __init__(
        self, options: HostOptions, env: Mapping[str, str], keeper_servers: KeeperServers
    ) -> None:
        self.env = env
        self.takes_children = True
        self.up = trio.Event()
        self.started: Started | None = None
        self.boot_ended = trio.Event()
        self.boot_error: str | None = None
        self.failure: Failed | None = None
        self.gone = trio.Event()
        self.exit_code: int | None = None
        self._options = options
        self._keeper_servers = keeper_servers
        self._children: dict[int, HostedChild] = {}
        self._numbers = itertools.count(1)  # Frames with the number 0 are about the host itself.
        self._closing_children: set[int] = set()
        self._process: ContainedProcess[Duplex] | None = None
        self._frames = frames.FrameReader()
        self._stops = stop_meter()
        # These two times are on the clock of `_running_time`.
        self._heard_at: float | None = None  # None until the host has booted.
        self._spawned_at = 0.0
        self._deadline = Deadline()
        self._should_end = trio.Event()

    @property
    def child_count(self) -> int:
        return len(self._children)

    def add_child(self, child: HostedChild) -> int:
        """Add a child, and return the number that the child's frames carry."""
        number = next(self._numbers)
        self._children[number] = child
        if len(self._children) == 1 and self._heard_at is not None:
            self._heard_at = self._running_time()  # Silence counts only while there are children.
        self._move_deadline()
        return number

    def note_closing(self, number: int) -> None:
        """Note that a child is being torn down. A hung host with only such children ends sooner."""
        self._closing_children.add(number)
        self._move_deadline()

    def remove_child(self, number: int) -> None:
        del self._children[number]
        self._closing_children.discard(number)
        if not self._children and not self.takes_children:
            self._should_end.set()
        self._move_deadline()

    def retire(self) -> None:
        """Take no more children, and end once the present children have been removed."""
        self.takes_children = False
        if not self._children:
            self._should_end.set()

    def send(self, frame: bytes) -> None:
        assert self._process is not None
        self._process.streams.send(frame)

    async def wait_for_room(self) -> None:
        """Wait until few bytes are still on their way to the host."""
        assert self._process is not None
        await self._process.streams.wait_for_room()

    @enable_ki_protection
    async def run(self) -> None:
        """Start the host's process, watch it, and end it. This is shielded from cancellation."""
        try:
            with trio.CancelScope(shield=True), descriptors().overdraw(_DESCRIPTORS):
                async with open_transparent_nursery() as nursery:
                    await self._run_process(nursery)
        finally:
            self.boot_ended.set()
            self.gone.set()

    async def _run_process(self, nursery: trio.Nursery) -> None:
        try:
            process = await self._start(nursery)
            if process is not None:
                nursery.start_soon(self._serve, process)
                await self._watch()
                # A host that has not booted, or has failed, gets the signals at once.
                if self._heard_at is not None and self.failure is None:
                    await process.let_exit(self._options.graces.exit)
        finally:
            if self._process is not None:
                await self._process.end()

    async def _start(self, nursery: trio.Nursery) -> ContainedProcess[Duplex] | None:
        """Start the process and return it, or tell the children why that failed."""
        options = self._options
        find = partial(find_installation, shares_extensions=options.shares_extensions)
        try:
            pi = await in_thread(partial(find, options.pi.command, self.env))
            process = self._process = ContainedProcess(
                Duplex(),
                self._keeper_servers,
                nursery,
                options.graces,
                on_keeper_lost=lambda how: self._lose(f"lost its keeper, which {how}"),
            )
            folders = await process.open(options.pi.env.get("TMPDIR"))
            call = await in_thread(
                partial(prepare_host, pi, self.env, options.hang_timeout, folders.own, folders.root)
            )
            spawned = await process.spawn(call.argv, call.cwd, call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._fail(failed_start("could not start a shared host", error))
            return None
        finally:
            self.up.set()
        if "PATH" in call.env:  # The folder of the search tools may have been added.
            self.env = {**self.env, "PATH": call.env["PATH"]}
        self.started = Started(pi, process.keeper, spawned, folders)
        self._spawned_at = self._running_time()
        self._move_deadline()
        return process

    async def _watch(self) -> None:
        """Wait until the host should end. Fail a silent host, and retire an idle host."""
        while await self._deadline.passes_before(self._should_end, give_time_back):
            if self._heard_at is not None and not self._children:
                self.retire()
                continue
            silence = self._running_time() - (self._heard_at or self._spawned_at)
            how = f"did not answer for {silence:.0f} s, and was ended"
            if self._heard_at is None and silence >= PATIENCE:
                self._note_boot_error(how)
            self._lose(how)

    @enable_ki_protection
    async def _serve(self, process: ContainedProcess[Duplex]) -> None:
        await process.serve(self._receive)
        self.exit_code = process.keeper.exit_code
        printed = process.streams.printed
        is_booting = self._heard_at is None
        how = explain.describe_exit(self.exit_code, printed, " as it started" if is_booting else "")
        # SIGKILL comes from outside, as when memory runs out, and so says nothing about Pi.
        if is_booting and self.exit_code not in (None, -signal.SIGKILL):
            self._note_boot_error(how)
            if self.boot_error is not None and not self._options.has_fallback:
                error = f"{self.boot_error}\nUse AutoRunner (--runtime auto) or SubprocessRunner"
                self._fail(Failed(StopReason.SPAWN_ERROR, error), printed)
        self._lose(how)

    def _receive(self, data: bytes) -> None:
        if self.failure is not None:
            return
        try:
            pieces = list(self._frames.feed(data))
        except ValueError as error:
            how = f"sent what is no message ({error}). An extension may write to its stdin"
            if self._heard_at is None:
                self._note_boot_error(how)
            self._lose(how)
            return
        has_just_booted = self._heard_at is None
        if has_just_booted and not pieces:  # Only a whole message ends the boot.
            return
        self._heard_at = self._running_time()
        if has_just_booted:
            self.boot_ended.set()
        for number, piece in pieces:
            if number == 0 and piece == {"type": "blocked"}:
                self._lose("had all its threads blocked, as by reads of a pipe or a dead mount")
                return
            child = self._children.get(number)
            if child is None:
                continue
            if isinstance(piece, bytes):
                child.receive(piece)
            else:
                child.receive_control(piece)
        if self._children or has_just_booted:
            self._move_deadline()

    def _move_deadline(self) -> None:
        """Set the time at which the host counts as idle or, if the host has children, as hung."""
        limit = self._options.hang_timeout
        graces = self._options.graces
        # If all children are closing, ending the host early harms none of them.
        all_are_closing = len(self._closing_children) == len(self._children)
        if not self._children:
            deadline = self._running_time() + _IDLE_SECONDS
        elif self.started is None:
            return
        elif self._heard_at is None and all_are_closing:
            deadline = self._running_time()
        elif self._heard_at is None:
            deadline = self._spawned_at + max(limit, PATIENCE)
        elif all_are_closing:
            deadline = self._heard_at + min(
                limit, heartbeat_seconds(limit) + graces.abort + graces.exit
            )
        else:
            deadline = self._heard_at + limit
        self._deadline.move_to(deadline + self._stops.seconds_stopped())

    def _running_time(self) -> float:
        """Return trio's time, less the time for which the supervisor's process was stopped."""
        return trio.current_time() - self._stops.seconds_stopped()

    def _note_boot_error(self, how: str) -> None:
        """Note that the host cannot come up. `how` completes a sentence about the host."""
        assert self._process is not None
        if not self._should_end.is_set():  # Otherwise the supervisor has ended the boot.
            error = f"a shared host does not come up with this Pi. The host {how}"
            self.boot_error = name_limit(error, self._process.streams.printed)

    def _lose(self, how: str) -> None:
        """Fail every child with `host_lost`. `how` completes a sentence about the host."""
        printed = "" if self._process is None else self._process.streams.printed
        error = name_limit(f"the host that this child shared {how}", printed)
        self._fail(Failed(StopReason.HOST_LOST, error), printed)

    def _fail(self, failure: Failed, printed: str = "") -> None:
        if self.failure is None:
            self.failure = failure
            self.takes_children = False
            self._should_end.set()
            self.boot_ended.set()
            for child in self._children.values():
                child.lose_host(failure, printed)
