"""One shared host: a Node process under a keeper, and the children that are seated in it."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Final, Protocol

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._util.deadline import Deadline, give_time_back
from ..._util.scopes import in_thread, open_transparent_nursery
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed
from ...pi import explain
from ...pi.host import frames
from ...pi.host.invocation import Installation, beat_seconds, find_installation, prepare_host
from ...pi.invocation import PiOptions
from ...pi.locate import CannotStartError
from ...process.duplex import Duplex
from ...process.keeper_client import KeeperClient
from ...process.keeper_servers import PATIENCE, KeeperServers
from ...process.limits import descriptors, name_limit
from .._ladder import Graces
from .failures import failed_start

_DESCRIPTORS: Final = 3
_IDLE_SECONDS: Final = 60.0  # Then an empty host gives its memory back.


@attrs.frozen(kw_only=True)
class HostOptions:
    pi: PiOptions
    graces: Graces
    shares_extensions: bool
    max_children: int
    hang_timeout: float


@attrs.frozen
class Started:
    pi: Installation
    keeper: KeeperClient
    leader: tuple[int, int]
    scratch: str
    temp_root: str


class Guest(Protocol):
    def receive(self, data: bytes) -> None: ...
    def receive_control(self, message: frames.Control) -> None: ...
    def lose_host(self, failure: Failed, printed: str) -> None: ...


class Host:
    """Run `live` in a task. It ends when the host has failed, or is retired or idle with no guest.

    Attributes:
        started: Once `up` is set, this is None only if every guest has been told why.
        gone: All of its processes have ended.
    """

    def __init__(
        self, options: HostOptions, env: Mapping[str, str], wardens: KeeperServers
    ) -> None:
        self.env = env
        self.guests: dict[int, Guest] = {}
        self.takes_guests = True
        self.started: Started | None = None
        self.up, self.gone = trio.Event(), trio.Event()
        self.exit_code: int | None = None
        self._options = options
        self._wardens = wardens
        self._numbers = itertools.count(1)
        self._leaving: set[int] = set()
        self._link: Duplex | None = None
        self._frames = frames.FrameReader()
        self._heard_at: float | None = None
        self._spawned_at = 0.0
        self._deadline = Deadline()
        self._ending = trio.Event()
        self._failed = False

    def seat(self, guest: Guest) -> int:
        self.guests[number := next(self._numbers)] = guest
        if len(self.guests) == 1 and self._heard_at is not None:
            self._heard_at = trio.current_time()
        self._move_deadline()
        return number

    def expect_to_leave(self, number: int) -> None:
        self._leaving.add(number)
        self._move_deadline()

    def unseat(self, number: int) -> None:
        del self.guests[number]
        self._leaving.discard(number)
        if not self.guests and not self.takes_guests:
            self._ending.set()
        self._move_deadline()

    def retire(self) -> None:
        self.takes_guests = False
        if not self.guests:
            self._ending.set()

    def send(self, frame: bytes) -> None:
        assert self._link is not None
        self._link.send(frame)

    async def wait_for_room(self) -> None:
        assert self._link is not None
        await self._link.wait_for_room()

    @enable_ki_protection
    async def live(self) -> None:
        graces = self._options.graces
        with trio.CancelScope(shield=True), ExitStack() as at_last:
            at_last.callback(self.gone.set)
            at_last.enter_context(descriptors().overdraw(_DESCRIPTORS))
            async with open_transparent_nursery() as nursery:
                keeper = KeeperClient(
                    self._wardens,
                    nursery,
                    terminate_grace=graces.terminate,
                    kill_grace=graces.kill,
                    on_lost=lambda how: self._lose(f"lost its keeper, which {how}"),
                )
                try:
                    if (link := await self._start(keeper, at_last)) is not None:
                        nursery.start_soon(self._serve, link, keeper)
                        await self._watch()
                        await self._let_exit(link, keeper)
                    with trio.move_on_after(graces.terminate):
                        await keeper.terminate()
                finally:
                    await keeper.close()

    async def _start(self, keeper: KeeperClient, at_last: ExitStack) -> Duplex | None:
        options, env = self._options, self.env
        find = partial(find_installation, shares_extensions=options.shares_extensions)
        try:
            pi = await in_thread(partial(find, options.pi.command, env))
            link = self._link = Duplex()
            at_last.callback(link.close)
            root = await self._wardens.swept_root(options.pi.env.get("TMPDIR"))
            tmp = await keeper.open(root, link.far_ends)
            link.close_far_ends()
            call = await in_thread(partial(prepare_host, pi, env, options.hang_timeout, tmp, root))
            leader = await keeper.spawn(call.argv, call.cwd, call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._fail(failed_start("could not start a shared host", error))
            return None
        finally:
            self.up.set()
        if "PATH" in call.env:  # The search tools may have been added.
            self.env = {**env, "PATH": call.env["PATH"]}
        self.started = Started(pi, keeper, leader, tmp, root)
        self._spawned_at = trio.current_time()
        self._move_deadline()
        return link

    async def _watch(self) -> None:
        while await self._deadline.passes_before(self._ending, give_time_back):
            if self.guests:
                silence = trio.current_time() - (self._heard_at or self._spawned_at)
                self._lose(f"did not answer for {silence:.0f} s, and was ended")
            else:
                self.retire()

    async def _let_exit(self, link: Duplex, keeper: KeeperClient) -> None:
        """One that has not booted, or has failed, gets the signals at once."""
        if self._heard_at is not None and not self._failed:
            with trio.move_on_after(self._options.graces.exit):
                await keeper.survey()
                link.hang_up()
                await keeper.wait_for_exit()

    @enable_ki_protection
    async def _serve(self, link: Duplex, keeper: KeeperClient) -> None:
        await link.serve(self._receive, keeper.wait_for_exit)
        self.exit_code = keeper.exit_code
        when = "" if self._heard_at else " as it started (see `nursery-agents doctor`)"
        self._lose(explain.exit_and_last_words(keeper.exit_code, link.printed, when))

    def _receive(self, data: bytes) -> None:
        if self._failed:
            return
        pieces: list[tuple[int, bytes | frames.Control]] = []
        try:
            pieces += self._frames.feed(data)
        except ValueError as error:
            self._lose(f"sent what is no message ({error}). An extension may write to its stdin")
            return
        is_first, self._heard_at = self._heard_at is None, trio.current_time()
        for number, piece in pieces:
            if number == 0 and piece == {"type": "blocked"}:
                self._lose("had all its threads blocked, as by reads of a pipe or a dead mount")
                return
            if (guest := self.guests.get(number)) is None:
                continue
            if isinstance(piece, bytes):
                guest.receive(piece)
            else:
                guest.receive_control(piece)
        if self.guests or is_first:
            self._move_deadline()

    def _move_deadline(self) -> None:
        limit, graces = self._options.hang_timeout, self._options.graces
        all_leave = len(self._leaving) == len(self.guests)  # Ending it early would harm nobody.
        if not self.guests:
            deadline = trio.current_time() + _IDLE_SECONDS
        elif self.started is None:
            return
        elif self._heard_at is None:
            deadline = self._spawned_at + max(limit, PATIENCE)
            deadline = trio.current_time() if all_leave else deadline
        elif all_leave:
            deadline = self._heard_at + min(limit, beat_seconds(limit) + graces.abort + graces.exit)
        else:
            deadline = self._heard_at + limit
        self._deadline.move_to(deadline)

    def _lose(self, how: str) -> None:
        printed = self._link.printed if self._link else ""
        error = name_limit(f"the host that this child shared {how}", printed)
        self._fail(Failed(StopReason.HOST_LOST, error), printed)

    def _fail(self, failure: Failed, printed: str = "") -> None:
        if not self._failed:
            self._failed, self.takes_guests = True, False
            self._ending.set()
            for guest in self.guests.values():
                guest.lose_host(failure, printed)
