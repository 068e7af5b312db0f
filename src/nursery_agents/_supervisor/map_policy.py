"""The options of a `map`, and the rules by which it stops early."""

from collections.abc import Callable, Collection
from typing import Any

import attrs

from .._child.record import ChildRecord
from .._util.errors import require_count, require_switch
from .._values.lifecycle import FAILED_STATES, StopReason
from .._values.refusals import is_bad_key, is_setup_error
from .._values.result import Result
from .map_results import Stop


@attrs.frozen(kw_only=True)
class MapOptions:
    """The arguments of `Group.map`, which are checked as this value is built.

    Attributes:
        stop_on_bad_key: A key that is missing or rejected cancels the children on all providers.
        stop_on_setup_error: Any other error of the set-up cancels all children.
        spares_other_harnesses: With `stop_on_setup_error`, a missing price stops only the tasks of
            its own harness.
        warns_of_blocks: Log a warning when some tasks no longer start.
        stop_on_store_error: Start no more once a result could not be stored, because a resume
            would pay for that result again.
    """

    limit: int
    ordered: bool = False
    max_failures: int | None = None
    keep_going: bool = False
    warns_of_blocks: bool = True
    stop_on_bad_key: bool = False
    stop_on_setup_error: bool = False
    spares_other_harnesses: bool = False
    stop_on_store_error: bool = False

    def __attrs_post_init__(self) -> None:
        require_count("limit", self.limit)
        if self.max_failures is not None:
            require_count("max_failures", self.max_failures)
        require_switch("keep_going", self.keep_going)


class StopPolicy:
    """Follows a map's results, and decides when the map starts no more children.

    Attributes:
        reason: Why the map starts no more, once it has been stopped.
        has_cut_some: The stop has skipped a task, or ended a child early.
        leaves_work: A resume would have something to do, whatever the children's results are.
    """

    def __init__(self, options: MapOptions, on_stop: Callable[[], None]) -> None:
        self.reason: Stop | None = None
        self.has_cut_some = False
        self.leaves_work = False
        self._options = options
        self._on_stop = on_stop
        self._failures = 0
        self._blocks: list[Stop] = []

    def explain(self) -> Stop | None:
        """Return why the map has stopped, or else why some of its tasks no longer start."""
        if self.reason is not None or not self._blocks:
            return self.reason
        messages = dict.fromkeys(each.message for each in self._blocks)
        return Stop(self._blocks[0].reason, "\n".join(messages))

    def stop(self, reason: Stop) -> None:
        """Start no more children. Only the first reason counts."""
        self.reason = self.reason or reason
        self._on_stop()

    def note_skipped(self) -> None:
        self.has_cut_some = True
        self.leaves_work = True

    def note_block(self, stop: Stop) -> None:
        """Note that some tasks no longer start, while the others go on."""
        self._blocks.append(stop)
        self.note_skipped()

    def note_work_left(self) -> None:
        self.leaves_work = True

    def note_result(self, result: Result[Any], others: Collection[ChildRecord]) -> None:
        """Take a child's result, and stop the map's `others` if that result calls for it."""
        options = self._options
        if options.stop_on_store_error and result.store_error is not None:
            self.stop(Stop("setup_error", f"a result could not be stored: {result.store_error}"))
            for other in others:
                other.cancel_unless_at_work("setup_error")
        was_cut = result.stop_reason in (StopReason.CANCELLED, StopReason.BUDGET_EXCEEDED)
        if self.reason is not None and was_cut:
            self.has_cut_some = True
        if self._stops_all(result):
            self.has_cut_some = True
            self.stop(Stop("setup_error", result.error or ""))
            for other in others:
                other.cancel("setup_error")
        elif result.state in FAILED_STATES and not self._stops_harness(result):
            self._failures += 1
            if self._failures == options.max_failures and self.reason is None:
                self.stop(Stop("max_failures", f"{self._failures} task(s) failed"))
                for other in others:
                    other.cancel_when_queued("max_failures")

    def _stops_harness(self, result: Result[Any]) -> bool:
        return self._options.spares_other_harnesses and result.stop_reason is StopReason.NO_PRICE

    def _stops_all(self, result: Result[Any]) -> bool:
        is_rejected = result.provider_error is not None and result.provider_error.kind == "auth"
        if is_rejected or is_bad_key(result.stop_reason, result.error):
            return self._options.stop_on_bad_key
        if self._stops_harness(result):
            return False
        return self._options.stop_on_setup_error and is_setup_error(
            result.stop_reason, result.error
        )
