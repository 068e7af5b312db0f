"""Measure for how long this process has been stopped, as by Ctrl-Z or SIGSTOP.

A library may not install a handler for SIGCONT. So a thread wakes at short intervals, and a long
gap in which the process used no processor time counts as a stop. The thread goes on waking while
the application blocks the event loop, so a blocked loop is no stop.
"""

import math
import threading
import time
from typing import Final

import trio
from trio.lowlevel import RunVar, enable_ki_protection

_INTERVAL: Final = 0.2
_SHORTEST_STOP: Final = 0.6  # A shorter gap is put down to a busy machine.


class StopMeter:
    """Adds up the stops that happen while at least one `with` block of the meter is open.

    One interval of each gap counts as running time, so that timeouts still pass on a machine that
    is always late.
    """

    def __init__(self) -> None:
        self._blocks = 0
        self._thread: threading.Thread | None = None
        self._should_end = threading.Event()
        self._lock = threading.Lock()
        self._total = 0.0
        self._seen_at = math.inf  # Infinite while no thread measures.
        self._processor_seconds = 0.0
        self._clock_rate = 1.0

    def seconds_stopped(self) -> float:
        """Return the length of all stops so far, in seconds of trio's clock."""
        # Just after a stop, the event loop may run before the thread does.
        if time.perf_counter() - self._seen_at > _SHORTEST_STOP:
            self._note_running()
        return self._total

    @enable_ki_protection
    def __enter__(self) -> None:
        self._blocks += 1
        if self._blocks > 1:
            return
        # A mock clock runs at a rate of its own, and by default stands still during a stop.
        self._clock_rate = getattr(trio.lowlevel.current_clock(), "rate", 1.0)
        self._should_end.clear()
        self._seen_at, self._processor_seconds = time.perf_counter(), time.process_time()
        thread = threading.Thread(target=self._measure, name="nursery-agents stops", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The system has no thread to spare, so stops count as running time.
            self._seen_at = math.inf
        else:
            self._thread = thread

    @enable_ki_protection
    def __exit__(self, *exception: object) -> None:
        self._blocks -= 1
        if self._blocks == 0 and self._thread is not None:
            self._should_end.set()
            self._thread.join()  # The thread waits for nothing but this event.
            self._thread = None
            self._seen_at = math.inf

    def _measure(self) -> None:
        while not self._should_end.wait(_INTERVAL):
            self._note_running()

    @enable_ki_protection
    def _note_running(self) -> None:
        with self._lock:
            now, processor_seconds = time.perf_counter(), time.process_time()
            # A call that keeps the interpreter's lock also holds up the thread, but is no stop.
            gap = (now - self._seen_at) - (processor_seconds - self._processor_seconds)
            if gap > _SHORTEST_STOP:
                self._total += (gap - _INTERVAL) * self._clock_rate
            self._seen_at, self._processor_seconds = now, processor_seconds


_meter: Final = RunVar[StopMeter]("stop_meter")


def stop_meter() -> StopMeter:
    """Return the meter of the current trio run."""
    try:
        return _meter.get()
    except LookupError:
        meter = StopMeter()
        _meter.set(meter)
        return meter
