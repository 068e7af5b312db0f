"""Starting no more of the tasks that share a broken account, model, repository or check."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeAlias

from .._child.record import ChildRecord
from .._util.text import one_line
from .._values.identity import Identity
from .._values.lifecycle import FAILED_STATES, StopReason
from .._values.outside_faults import find_outside_fault
from .._values.provider_errors import LASTING
from .._values.refusals import provider_error_in
from .._values.result import Attempt, Result
from .map_needs import Key, Needs, NeedsFinder
from .map_results import Stop
from .map_streaks import STREAK, Streaks, Turn

# These are a task's numbers among the tasks that share each of its keys, in the keys' order.
Turns: TypeAlias = tuple[int, ...]

_QUOTED_CHARS: Final = 400
_BEFORE_QUOTE: Final = ". The error was: "
_WHAT_TO_DO: Final = {
    "no_credit": "{provider} has no credit left. Add credit, or name another model",
    "auth": "{provider} has no key that works. Give a key, or log in again",
    "no_such_model": "{provider} has no such model. Name another model",
}


class _Failure(NamedTuple):
    """What is needed to have a resume run a child's task again."""

    child_id: str
    identity: Identity | None


class Blocks:
    """The things that have failed a map's tasks, and would fail each further task that needs them.

    Args:
        keep_going: A streak of like failures blocks nothing.
        needs_prices: A missing price blocks all tasks of its harness.
        on_block: Is called with each new reason for which some tasks no longer start.
        on_streak: Is called with the identities, by id, of children that belong to a streak.
    """

    def __init__(
        self,
        finder: NeedsFinder,
        on_block: Callable[[Stop], None],
        on_streak: Callable[[dict[str, Identity]], None],
        *,
        keep_going: bool,
        needs_prices: bool,
    ) -> None:
        self._finder = finder
        self._on_block = on_block
        self._on_streak = on_streak
        self._keeps_going = keep_going
        self._needs_prices = needs_prices
        self._blocked: dict[Key, Stop] = {}
        self._streaks = Streaks[_Failure]()

    def reason_to_block(self, needs: Needs) -> Stop | None:
        if not self._blocked:
            return None
        keys = [needs.harness_key, self._finder.account_key(needs)]
        keys += [key for of_one_kind in needs.keys.values() for key in of_one_kind]
        return next((self._blocked[key] for key in keys if key in self._blocked), None)

    def take_turns(self, needs: Needs) -> Turns:
        """Note that a task begins, whose failure may count towards a streak."""
        return tuple(self._streaks.take_turn(key) for keys in needs.keys.values() for key in keys)

    def note_result(self, child: ChildRecord, needs: Needs, turns: Turns) -> None:
        result = child.result
        assert result is not None
        if result.stop_reason is StopReason.NO_PRICE and self._needs_prices:
            self._block(Stop("setup_error", result.error or ""), needs.harness_key)
        elif result.state in FAILED_STATES:
            self._note_refusal(child, result, needs)
            self._note_fault(child, result, needs, turns)

    def _note_refusal(self, child: ChildRecord, result: Result[Any], needs: Needs) -> None:
        error = result.provider_error
        provider = child.calls.provider
        name = "the provider" if provider is None else provider.name
        if error is None:
            return
        if child.calls.has_outwaited:
            trouble = child.calls.trouble
            is_timed = trouble is not None and trouble.error.retry_at is not None
            what = trouble.description if trouble and is_timed else error.kind.replace("_", " ")
            stop = Stop("provider_wait", f"{name} is out for longer than the allowed wait: {what}")
        elif error.kind in LASTING:
            if needs.fallbacks and not all(map(_would_recur, result.attempts)):
                return  # The task's first model may serve the next task.
            advice = _WHAT_TO_DO[error.kind].format(provider=name)
            stop = Stop("provider_error", advice + _quote(result))
        else:
            return
        if error.kind == "no_such_model":
            self._block(stop, *needs.keys["model"])
        else:
            self._block(stop, needs.account_key(provider), needs.account_key(None))

    def _note_fault(
        self, child: ChildRecord, result: Result[Any], needs: Needs, turns: Turns
    ) -> None:
        fault = find_outside_fault(result)
        if fault is None:
            return
        failure = _Failure(child.id, child.origin.membership.identity)
        all_keys = [(kind, key) for kind, keys in needs.keys.items() for key in keys]
        for (kind, key), number in zip(all_keys, turns, strict=False):
            if kind != fault.culprit:
                continue
            turn = Turn(key, number)
            streak = self._streaks.note_failure(turn, fault.way, failure)
            if not streak:
                continue
            self._on_streak({each.child_id: each.identity for each in streak if each.identity})
            if not self._keeps_going and self.reason_to_block(needs) is None:
                shared = "settings" if fault.culprit == "start" else fault.culprit
                message = (
                    f"{STREAK} tasks in a row with the same {shared} have failed in the same way, "
                    f"with {result.stop_reason}{_quote(result)}"
                )
                self._block(Stop("failure_streak", message), turn.key)
            return

    def _block(self, stop: Stop, narrowest: Key, *others: Key) -> None:
        is_new = narrowest not in self._blocked
        stop = self._blocked.get(narrowest, stop)
        for key in (narrowest, *others):
            self._blocked.setdefault(key, stop)
        if is_new:
            self._on_block(stop)


def _would_recur(attempt: Attempt) -> bool:
    error = provider_error_in(attempt.stop_reason, attempt.error, attempt.ended_at)
    return error is not None and error.kind in (*LASTING, "usage_limit")


def _quote(result: Result[Any]) -> str:
    return _BEFORE_QUOTE + one_line(result.error or "", _QUOTED_CHARS)


def without_quote(stop: Stop) -> str:
    """Return a block's message without the child's error, which may quote a private prompt."""
    return stop.message.partition(_BEFORE_QUOTE)[0]
