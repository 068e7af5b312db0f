"""The options of a `map`, and the rules by which it stops early."""

from collections.abc import Callable, Collection
from typing import Any

import attrs

from .._child.record import ChildRecord
from .._persistence.resume import Changed
from .._util.errors import require_count, require_text
from .._values.lifecycle import State, StopReason
from .._values.refusals import is_setup_error
from .._values.result import Result
from .._values.verdicts import is_verdict
from .map_results import Stop


@attrs.frozen(kw_only=True)
class MapOptions:
    """The arguments of `Supervisor.map`, which are checked as this value is built.

    Attributes:
        stop_on_store_error: Start no more once a result could not be stored, because a resume
            would pay for that result again.
    """

    limit: int
    ordered: bool = False
    max_failures: int | None = None
    stop_on_setup_error: bool = False
    stop_on_store_error: bool = False
    batch: str = "default"
    resume: bool = False
    retry_failed: bool = False
    changed: Changed = "rerun"

    def __attrs_post_init__(self) -> None:
        require_count("limit", self.limit)
        if self.max_failures is not None:
            require_count("max_failures", self.max_failures)
        require_text("batch", self.batch)
        if self.changed not in ("rerun", "keep"):
            raise ValueError(f"changed must be 'rerun' or 'keep', not {self.changed!r}")


class StopPolicy:
    """Follows a map's results, and decides when the map starts no more children.

    Attributes:
        reason: Why the map starts no more, once it has been stopped.
        has_cut_some: The stop has skipped a task, or ended a child early.
        leaves_work: A resume would have something to do.
    """

    def __init__(self, options: MapOptions, on_stop: Callable[[], None]) -> None:
        self.reason: Stop | None = None
        self.has_cut_some = False
        self.leaves_work = False
        self._options = options
        self._on_stop = on_stop
        self._failures = 0

    def stop(self, reason: Stop) -> None:
        """Start no more children. Only the first reason counts."""
        self.reason = self.reason or reason
        self._on_stop()

    def note_skipped(self) -> None:
        self.has_cut_some = True
        self.leaves_work = True

    def note_result(self, result: Result[Any], others: Collection[ChildRecord]) -> None:
        """Take a child's result, and stop the map's `others` if that result calls for it."""
        options = self._options
        if not (result.stored and is_verdict(result.stop_reason, result.error, result)):
            self.leaves_work = True
        if options.stop_on_store_error and result.store_error is not None:
            self.stop(Stop("setup_error", f"a result could not be stored: {result.store_error}"))
            for other in others:
                other.cancel_when_queued("setup_error")
                if other.state is State.STARTING:  # This child has just taken the free slot.
                    other.cancel("setup_error")
        was_cut = result.stop_reason in (StopReason.CANCELLED, StopReason.BUDGET_EXCEEDED)
        if self.reason is not None and was_cut:
            self.has_cut_some = True
        if options.stop_on_setup_error and is_setup_error(result.stop_reason, result.error):
            self.has_cut_some = True
            self.stop(Stop("setup_error", result.error or ""))
            for other in others:
                other.cancel("setup_error")
        elif result.state in (State.FAILED, State.TIMED_OUT):
            self._failures += 1
            if self._failures == options.max_failures and self.reason is None:
                self.stop(Stop("max_failures", f"{self._failures} task(s) failed"))
                for other in others:
                    other.cancel_when_queued("max_failures")
