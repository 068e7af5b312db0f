"""The thread that runs trio for as long as a front has a call or a block under way.

The whole process shares one engine, so that all supervisors share out the same descriptors.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from typing import Final, NamedTuple, Protocol

import trio

from .._util.idle_threads import end_idle_threads
from .._util.threads import threads_as_resource

# A thread that has made no call for this long has turned to something else.
LONGEST_GAP: Final = 0.001


class Work(Protocol):
    """Something that keeps the engine running."""

    def finish(self, engine_error: BaseException | None, ending: threading.Thread | None) -> None:
        """Tell the caller of the end. `ending` is the engine's thread, if that thread ends too."""


class _Pause(NamedTuple):
    until: float
    longest_gap: float


class Engine:
    """One `trio.run`, which ends with its last work."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._pauses: dict[int, _Pause] = {}  # Each comes with the id of its thread.
        self._is_serving = False
        self._has_pause_ended = False
        self._work: set[Work] = set()
        self._last_work: Work | None = None
        self._token: trio.lowlevel.TrioToken | None = None
        self._is_done = trio.Event()
        # The thread is a daemon, so that a block that is never left cannot keep the program alive.
        self.thread = threading.Thread(
            target=Context().run, args=(self._run,), name="nursery-agents engine", daemon=True
        )

    def submit(self, job: Callable[[], object], work: Work | None) -> None:
        """Queue a job, which must not raise. The caller holds `_lock`."""
        if work is not None:
            self._work.add(work)
        self._jobs.put(job)
        if not self._is_serving:
            self._wake()

    def pause_for(self, thread: int, seconds: float, longest_gap: float) -> None:
        """Take no further step, and only serve jobs, until `go_on` or the end of either time."""
        if self._work:
            pause = _Pause(time.monotonic() + seconds, longest_gap)
            if thread not in self._pauses or self._pauses[thread].longest_gap < longest_gap:
                self._pauses[thread] = pause

    def give_turn_to(self, thread: int) -> None:
        """Pause for a moment, so that a thread that has been woken can run.

        Python would otherwise wake that thread at each step, only to find the interpreter taken.
        """
        self.pause_for(thread, LONGEST_GAP, LONGEST_GAP)
        self._wake()

    def go_on(self, thread: int) -> None:
        if self._pauses.pop(thread, None) is not None:
            self._has_pause_ended = True

    def end_work(self, work: Work) -> None:
        """Finish `work`. The last work finishes only once the run is over."""
        was_under_way = work in self._work
        self._work.discard(work)
        self._end_if_idle()
        if self._is_done.is_set():
            self._pauses.clear()
        if was_under_way and self._is_done.is_set():
            self._last_work = work
        else:
            work.finish(None, None)

    def _end_if_idle(self) -> None:
        if not self._work:
            with _lock:
                if not self._work:
                    _forget(self)
                    self._is_done.set()

    def _run_jobs(self) -> None:
        """Serve the jobs, and wait for more during a pause. A step comes between two pauses."""
        self._has_pause_ended = False
        self._is_serving = True
        with suppress(Empty):
            while self._pauses or not self._has_pause_ended:
                self._jobs.get(timeout=self._seconds_to_wait())()
                if self._pauses and not self._seconds_to_wait():
                    break
        self._is_serving = False
        self._pauses.clear()
        if not self._jobs.empty():
            self._wake()

    def _seconds_to_wait(self) -> float:
        now = time.monotonic()
        waits = [min(pause.until - now, pause.longest_gap) for pause in self._pauses.values()]
        return max([0, *waits])

    def _wake(self) -> None:
        if self._token is not None:
            with suppress(trio.RunFinishedError):  # After a crash, `_run` takes the jobs.
                self._token.run_sync_soon(self._run_jobs, idempotent=True)

    async def _main(self) -> None:
        with _lock:
            self._token = trio.lowlevel.current_trio_token()
        self._wake()
        self._end_if_idle()  # Ctrl-C may have withdrawn the first work.
        await self._is_done.wait()

    def _run(self) -> None:
        engine_error = None
        _this_thread.engine = self
        try:
            trio.run(self._main)
        except BaseException as error:  # The run may have had no descriptor to start with.
            engine_error = error
        with _lock:
            _forget(self)
        end_idle_threads()
        while self._work:
            self._work.pop().finish(engine_error, self.thread)
        if self._last_work is not None:
            self._last_work.finish(None, self.thread)
        self._run_jobs()  # The jobs of finished work do nothing, and other jobs have a caller.

    def withdraw_all(self) -> None:
        self._jobs = SimpleQueue()
        self._work.clear()


class _ThisThread(threading.local):
    engine: Engine | None = None


_this_thread = _ThisThread()
_lock = threading.RLock()  # A signal handler may call a front while its thread holds this lock.
_running: Engine | None = None


def current_engine() -> Engine | None:
    """Return the engine whose thread this is, if any."""
    return _this_thread.engine


def submit(job: Callable[[], object]) -> bool:
    """Have the engine call `job`, after all earlier jobs. Return False if no engine runs."""
    with _lock:
        if _running is None:
            return False
        _running.submit(job, None)
        return True


def submit_work(work: Work, begin: Callable[[], object]) -> None:
    """Have the engine call `begin`, and keep the engine running until `end_work`."""
    global _running
    with _lock:
        if _running is not None:
            _running.submit(begin, work)
            return
        engine = Engine()
        engine.submit(begin, work)
        try:
            _running = engine
            with threads_as_resource():
                engine.thread.start()
        except BaseException:
            _running = None
            engine.withdraw_all()
            raise


def _forget(engine: Engine) -> None:
    global _running
    if _running is engine:
        _running = None


def _forget_after_fork() -> None:
    """A forked process has none of its parent's threads."""
    global _lock, _running
    _lock = threading.RLock()
    _running = None
    _this_thread.engine = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
