"""Where a thread waits for the engine, and meanwhile serves what the engine asks of that thread."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol
from weakref import WeakValueDictionary

import trio

from .._fronts.calls import Block, Flag, let_engine_go_on


class BlockFailed(BaseException):
    """Unwinds the body of a block in which the library has failed. The exit raises the error."""


class NewChild(Protocol):
    def _drop_early_events(self) -> None: ...


class Inbox:
    """One thread's queue of jobs. An empty job only wakes the thread."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._open_blocks: set[Block[Any]] = set()
        self._new_children = WeakValueDictionary[int, NewChild]()
        self._waits = 0
        self._wake_trio: Callable[[], None] | None = None

    def post(self, job: Callable[[], None] | None = None) -> None:
        """Give the thread a job. Any thread may call this method."""
        self._jobs.put(job)
        wake_trio = self._wake_trio
        if wake_trio is not None:
            with suppress(trio.RunFinishedError):
                wake_trio()

    def note_entry(self, block: Block[Any]) -> None:
        self._open_blocks.add(block)

    def note_exit(self, block: Block[Any]) -> None:
        self._open_blocks.discard(block)

    def note_spawn(self, child: NewChild) -> None:
        self._new_children[id(child)] = child

    def raise_if_interrupted(self) -> None:
        """Raise if an open block has failed, or if the child of this thread's tool is cancelled."""
        if any(block.has_failed for block in self._open_blocks.copy()):
            raise BlockFailed("the library has failed; leave the block to see the error")
        with suppress(RuntimeError):  # trio does not run this thread.
            trio.from_thread.check_cancelled()

    def wait_for(self, flag: Flag, *, shielded: bool = False) -> None:
        """Serve jobs until the flag is set or, unless shielded, the thread is interrupted."""
        if sys.is_finalizing():
            # Python has stopped the engine's thread, and is closing a generator with an open block.
            flag.set()  # The keepers end the children with this process.
            return
        let_engine_go_on()
        while self._new_children:
            self._new_children.popitem()[1]._drop_early_events()
        flag.wake_with(self.post)
        is_cancellable = not shielded and _is_thread_of_trio()
        self._waits += 1
        try:
            while True:
                is_set = flag.is_set  # A failure may be the reason, so the check comes afterwards.
                if not shielded:
                    self.raise_if_interrupted()
                if is_set:
                    return
                if is_cancellable and self._jobs.empty():
                    trio.from_thread.run(self._wait_for_job)
                job = self._jobs.get()
                if job is not None:
                    job()
        finally:
            self._waits -= 1
            if self._waits:  # A signal handler's wait may have taken the wake-up of the outer wait.
                self.post()

    async def _wait_for_job(self) -> None:
        """Wait in the trio task that has started this thread, where a cancellation arrives."""
        posted = trio.Event()
        token = trio.lowlevel.current_trio_token()
        self._wake_trio = lambda: token.run_sync_soon(posted.set)
        try:
            if self._jobs.empty():
                await posted.wait()
        finally:
            self._wake_trio = None


def _is_thread_of_trio() -> bool:
    """Return whether trio runs this thread. Raises `trio.Cancelled` if its task is cancelled."""
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:
        return False
    return True


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.inbox = Inbox()


_this_thread = _ThisThread()


def current_inbox() -> Inbox:
    return _this_thread.inbox
