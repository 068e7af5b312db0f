"""One account with one provider: whether it serves calls, and who may ask next if it does not."""

import math
import time
from collections.abc import Callable
from typing import Final, Literal, NamedTuple

import trio

from .._util.logging import LOG
from .._values.policies import JITTER
from .._values.provider_errors import ProviderError
from .throttle import Throttle

# A child holds its process and its slot for a pause of at most this many seconds. Such a pause
# only spaces out the agent's own retries, so it needs no `provider_wait`.
SHORT_PAUSE: Final = 30.0
# If the provider names no time, the pause after a refusal doubles from the first of these numbers
# of seconds to the second.
_PAUSES: Final = {"rate_limit": (1.0, 30.0), "outage": (1.0, 60.0), "usage_limit": (60.0, 300.0)}
_SHORTEST_PAUSE: Final = 1.0
# A probe that has had no answer for this many seconds no longer keeps the next probe back.
_PROBE_PATIENCE: Final = 30.0
_JITTER_PER_WAITER: Final = 0.1
_LONGEST_JITTER: Final = 5.0
# A limit may be lifted early, as by a larger plan. So a refusal that nobody waits out is forgotten
# after this many seconds, or a service would refuse its tasks for days without asking.
_MEMORY: Final = 600.0
_SHORTEST_PAUSE_TO_WARN_OF: Final = 8.0

# A child waits to "start" its agent, or with a live agent to "call" the model.
Step = Literal["start", "call"]


class Trouble(NamedTuple):
    """The refusal because of which a provider is not asked. Times are on trio's clock.

    Attributes:
        message: What the provider said.
        until: No call is made before this time.
        failed_probes: How many calls have been refused since the first pause.
    """

    error: ProviderError
    message: str
    noted_at: float
    until: float
    failed_probes: int

    @property
    def is_worth_telling(self) -> bool:
        """Whether the pause is long enough for the user to be told of it."""
        return self.until - self.noted_at >= _SHORTEST_PAUSE_TO_WARN_OF

    @property
    def description(self) -> str:
        """A few words such as "usage limit until 03:00:00", in local time."""
        seconds = max(self.until - trio.current_time(), 0)
        layout = "%H:%M:%S" if seconds < 20 * 3600 else "%Y-%m-%d %H:%M"
        when = time.strftime(layout, time.localtime(time.time() + seconds))
        until = "next try at" if self.error.retry_at is None else "until"
        return f"{self.error.kind.replace('_', ' ')}, {until} {when}"


class _Line:
    """The children that wait to take one kind of step, of which one at a time may probe."""

    def __init__(self) -> None:
        self.waiters: dict[object, None] = {}
        self._prober: object = None
        self._probe_lapses_at = -math.inf

    def turn_of(self, waiter: object) -> float:
        """Return the time from which the line lets `waiter` probe, as things stand."""
        return self._probe_lapses_at if next(iter(self.waiters)) is waiter else math.inf

    def begin_probe(self, waiter: object) -> None:
        self._prober = waiter
        self._probe_lapses_at = trio.current_time() + _PROBE_PATIENCE

    def end_probe(self, waiter: object) -> bool:
        """Return whether `waiter` was probing."""
        if self._prober is not waiter:
            return False
        self._prober = None
        self._probe_lapses_at = -math.inf
        return True


class Provider:
    """What a supervisor knows of one account with one provider.

    After a refusal that passes by itself, nobody calls until the pause is over. Then one call
    probes for all. If that call is served, the others follow with jitter.

    Attributes:
        name: The provider's name, as in `provider/id`.
    """

    def __init__(self, name: str) -> None:
        self.name = name or "the provider"
        self.trouble: Trouble | None = None
        self.throttle = Throttle()
        self._lines: dict[Step, _Line] = {"start": _Line(), "call": _Line()}
        self._changes = trio.lowlevel.ParkingLot()
        self._reported_kinds: set[str] = set()
        self._replied_at: dict[str, float] = {}

    def last_reply_at(self, model: str | None) -> float:
        """Return the time on trio's clock of the latest reply from `model`, or from any model."""
        if model is None:
            return max(self._replied_at.values(), default=-math.inf)
        return self._replied_at.get(model, -math.inf)

    def note_reply(self, model: str) -> None:
        self._replied_at[model] = trio.current_time()
        self.throttle.raise_limit()

    def note_answer(self, began: float) -> None:
        """Note that a call met no passing trouble. A call from before the pause proves nothing."""
        if self.trouble is not None and began >= self.trouble.until:
            LOG.info("%s answers again", self.name)
            self._set(None)

    def note_refusal(
        self, error: ProviderError, message: str, seconds: float | None, began: float
    ) -> None:
        """Pause all calls. `seconds` is the wait that the provider has asked for, if it has."""
        now = trio.current_time()
        old = self.trouble
        if old is not None and began < old.until:  # The call was under way when the pause began.
            if seconds is not None and now + seconds > old.until:
                self._set(Trouble(error, message, now, now + seconds, old.failed_probes))
            return
        failed_probes = 0 if old is None else old.failed_probes + 1
        if seconds is None:
            first, longest = _PAUSES[error.kind]
            seconds = min(first * 2.0 ** min(failed_probes, 16), longest)
        if error.kind == "rate_limit":
            self.throttle.halve()
        self._set(Trouble(error, message, now, now + max(seconds, _SHORTEST_PAUSE), failed_probes))

    async def wait_for_turn(
        self, waiter: object, step: Step, by: float, on_trouble: Callable[[Trouble], None]
    ) -> Trouble | None:
        """Wait until the trouble is over, or until `waiter` is to probe. Then call `let_go`.

        Returns:
            The trouble, as soon as it is known to last past the time `by`. Otherwise None.
        """
        self._forget_old_trouble()
        line = self._lines[step]
        line.waiters[waiter] = None
        try:
            while self.trouble is not None:
                trouble = self.trouble
                if trouble.until > by:
                    return trouble
                turn = max(trouble.until, line.turn_of(waiter))
                if trio.current_time() >= turn:
                    line.begin_probe(waiter)
                    return None
                on_trouble(trouble)
                with trio.move_on_at(turn):
                    await self._changes.park()
                if self.trouble is None:
                    by = max(by, trio.current_time() + SHORT_PAUSE)  # The provider serves others.
                    longest = min(_JITTER_PER_WAITER * len(line.waiters), _LONGEST_JITTER)
                    await trio.sleep(JITTER.uniform(0, longest))
            return None
        finally:
            was_first = next(iter(line.waiters)) is waiter
            del line.waiters[waiter]
            if was_first:
                self._changes.unpark_all()

    def take_unreported_message(self) -> str | None:
        """Return the provider's words, once for each kind of trouble that has a long pause."""
        trouble = self.trouble
        if (
            trouble is None
            or not trouble.is_worth_telling
            or trouble.error.kind in self._reported_kinds
        ):
            return None
        self._reported_kinds.add(trouble.error.kind)
        return trouble.message

    def let_go(self, waiter: object) -> None:
        """Note that the waiter's call is over, or will not be made."""
        self.throttle.end_call(waiter)
        for line in self._lines.values():
            if line.end_probe(waiter):
                self._changes.unpark_all()

    def _forget_old_trouble(self) -> None:
        is_awaited = any(line.waiters for line in self._lines.values())
        if (
            self.trouble
            and not is_awaited
            and trio.current_time() > self.trouble.noted_at + _MEMORY
        ):
            self._set(None)

    def _set(self, trouble: Trouble | None) -> None:
        old = self.trouble
        self.trouble = trouble
        self._changes.unpark_all()
        if trouble is None:
            self._reported_kinds.clear()
        else:
            (LOG.warning if _is_news(trouble, old) else LOG.info)(
                "%s is not called for now: %s", self.name, trouble.description
            )


def _is_news(trouble: Trouble, old: Trouble | None) -> bool:
    """Return whether a pause is long, and is not merely more of the pause before it."""
    if not trouble.is_worth_telling:
        return False
    if old is None or not old.is_worth_telling:
        return True
    is_new_time = trouble.until > old.until + _SHORTEST_PAUSE_TO_WARN_OF
    has_stated_time = trouble.error.retry_at is not None
    return trouble.error.kind != old.error.kind or (has_stated_time and is_new_time)
