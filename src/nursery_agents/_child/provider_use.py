"""One child's calls to its provider, and how long the child may still wait for the provider."""

import math
from collections.abc import Callable
from typing import Final

import trio

from .._limits.provider import SHORT_PAUSE, Provider, Step, Trouble
from .._limits.providers import Providers, Route
from .._values import events
from .._values.provider_errors import PASSING, ProviderError
from .._values.provider_wording import read_provider_error
from .._values.refusals import is_reply

# If a model refuses a child this often in a row while it serves others, the fault is the child's.
_MOST_LONE_REFUSALS: Final = 20
_LONGEST_LONE_PAUSE: Final = 60.0


class ProviderUse:
    """Tells a child's provider how each call went, and waits for the child's turn.

    Attributes:
        provider: None until the child, or another child on its route, has made a call.
        last_error: Why the latest call failed, or None if it did not.
        awaited: The trouble that the child is waiting out at present.
        unserved_for: The passing trouble that the child has met since its last reply, if any.
        has_outwaited: The provider's trouble lasts longer than the child may wait, so no other
            child on that provider should start.
        is_probing: The call under way is the first after a pause.
    """

    def __init__(self, providers: Providers, route: Route) -> None:
        self.route = route
        self.provider = providers.find(route)
        self.last_error: ProviderError | None = None
        self.awaited: Trouble | None = None
        self.unserved_for: ProviderError | None = None
        self.has_outwaited = False
        self.is_probing = False
        self._providers = providers
        self._model: str | None = None
        self._call_began = -math.inf
        self._is_calling = False  # A call has been admitted, and no message has ended it yet.
        self._waiting_since: float | None = None
        self._lone_refusals = 0
        self._last_reply_at_refusal: float | None = None  # The model's reply to any child.

    @property
    def trouble(self) -> Trouble | None:
        self.provider = self.provider or self._providers.find(self.route)
        return None if self.provider is None else self.provider.trouble

    @property
    def status(self) -> str | None:
        if self.awaited is None or self.provider is None:
            return None
        return f"waiting for {self.provider.name}: {self.awaited.description}"

    @property
    def may_call_now(self) -> bool:
        assert self.provider is not None
        return self.provider.trouble is None and self.provider.throttle.has_room

    @property
    def may_wait(self) -> bool:
        """Whether the provider may serve the child again within the allowed wait."""
        if self._lone_refusals >= _MOST_LONE_REFUSALS:
            return False
        trouble = self.trouble
        return max(trio.current_time(), trouble.until if trouble else 0) < self.deadline

    @property
    def deadline(self) -> float:
        """The time on trio's clock at which the allowed wait ends.

        A reply to another child begins the wait anew. The model is then not out but busy, and the
        child only waits for its turn.
        """
        since = trio.current_time() if self._waiting_since is None else self._waiting_since
        if self.provider is not None:
            since = max(since, self.provider.last_reply_at(self._model))
        return since + self._providers.allowed_wait

    @property
    def _end_of_short_pause(self) -> float:
        """The time until which the agent may be held with its process."""
        end = trio.current_time() + SHORT_PAUSE
        if self._waiting_since is None or not self._providers.allowed_wait:
            return end
        return min(end, max(self.deadline, self._waiting_since + SHORT_PAUSE))

    @property
    def own_pause(self) -> float:
        """The seconds for which to stay away, so that the child's refusals hold nobody else up."""
        return min(2.0**self._lone_refusals - 1, _LONGEST_LONE_PAUSE)

    def choose(self, model: str) -> Provider:
        """Note which `provider/id` the agent calls."""
        if model != self._model or self.provider is None:
            self.end_call()
            self._model = model
            self.provider = self._providers.learn(self.route, model)
        return self.provider

    async def wait_for_turn(
        self, step: Step, by: float, on_change: Callable[[], None]
    ) -> Trouble | None:
        """Wait as `Provider.wait_for_turn` does. `on_change` is called when `status` changes."""
        if self.trouble is None:
            return None
        assert self.provider is not None

        def show(trouble: Trouble) -> None:
            if trouble != self.awaited:
                self.note_awaited(trouble)
                on_change()

        self._begin_waiting()
        lasting = await self.provider.wait_for_turn(self, step, by, show)
        self.note_awaited(lasting)
        return lasting

    async def wait_to_call(self, on_change: Callable[[], None]) -> Trouble | None:
        """Wait until the agent's call may be made. Return the trouble if that would take long."""
        provider = self.provider
        assert provider is not None
        provider.throttle.end_call(self)  # A call for a summary may end with no message.
        while True:
            trouble = await self.wait_for_turn("call", self._end_of_short_pause, on_change)
            if provider.trouble is not None:  # Either the wait is long, or this call is the probe.
                return trouble
            await provider.throttle.wait_for_room()
            if provider.trouble is None:
                return None

    def explain_wait(self) -> str | None:
        """Say what the provider has said. Only the first child to wait for it gets the text."""
        if self.provider is None or not self._providers.allowed_wait:
            return None
        message = self.provider.take_unreported_message()
        if message is None:
            return None
        allowed = _describe_seconds(self._providers.allowed_wait)
        return f"waiting up to {allowed} for {self.provider.name}, after this error: {message}"

    def note_awaited(self, trouble: Trouble | None) -> None:
        """Note what the child waits for from now on, or with None that the wait is over."""
        self.awaited = trouble
        if trouble is not None:
            self.unserved_for = trouble.error

    def give_up(self) -> None:
        """Note that the child ends because of its provider's trouble."""
        trouble = self.trouble
        if trouble is not None and self._lone_refusals < _MOST_LONE_REFUSALS:
            is_long = trouble.until > trio.current_time() + SHORT_PAUSE
            self.has_outwaited = is_long or self._providers.allowed_wait > 0
        self.awaited = None

    def begin_run(self) -> None:
        """Note that an agent starts, whose runner may report no call beforehand."""
        self.last_error = None
        self.is_probing = self.trouble is not None
        self._call_began = trio.current_time()

    def begin_call(self) -> None:
        assert self.provider is not None
        self.begin_run()
        self._is_calling = True
        self.provider.throttle.begin_call(self)

    def end_call(self) -> None:
        self._is_calling = False
        self.is_probing = False
        if self.provider is not None:
            self.provider.let_go(self)

    def observe(self, event: events.Event) -> None:
        """Take a masked event. Only a probe needs more than the ends of messages."""
        if isinstance(event, events.MessageEnded) and event.role == "assistant":
            self._take_message(event)
        elif isinstance(event, events.Compacted):
            self._note_answer()
            self.end_call()
        elif isinstance(event, events.Retrying) and self._is_calling:  # A summary has no message.
            self.note_error(read_provider_error(event.error, at=event.at), event.error, event.at)
            self.end_call()
        elif self.is_probing and isinstance(event, events.TextDelta | events.ThinkingDelta):
            self.is_probing = False
            self._note_answer()

    def note_error(self, error: ProviderError, message: str, at: float) -> None:
        """Take the error with which a call failed, at `at` seconds since the epoch."""
        self.last_error = error
        provider = self.choose(self._model or "")
        if error.kind not in PASSING:
            self._note_answer()
            return
        self._begin_waiting()
        self.unserved_for = error
        last_reply = provider.last_reply_at(self._model)
        if self._last_reply_at_refusal not in (None, last_reply):
            self._lone_refusals += 1
        self._last_reply_at_refusal = last_reply
        seconds = None if error.retry_at is None else error.retry_at - at
        # With no wait allowed, an outage of unknown length is left to each agent's own retries.
        if error.kind != "outage" or seconds is not None or self._providers.allowed_wait:
            provider.note_refusal(error, message, seconds, self._call_began)

    def _take_message(self, event: events.MessageEnded) -> None:
        provider = self.choose(self._model or event.model or "")
        if is_reply(event):
            self.last_error = None
            self.unserved_for = None
            self._waiting_since = None
            self._lone_refusals = 0
            self._last_reply_at_refusal = None
            provider.note_reply(self._model or "")
            self._note_answer()
        elif event.outcome == "error":
            message = event.error or "the provider gave no reason"
            error = event.provider_error or read_provider_error(message, at=event.at)
            self.note_error(error, message, event.at)
        self.end_call()
        self._call_began = trio.current_time()

    def _note_answer(self) -> None:
        if self.provider is not None:
            self.provider.note_answer(self._call_began)

    def _begin_waiting(self) -> None:
        if self._waiting_since is None:
            self._waiting_since = trio.current_time()


def _describe_seconds(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.3g} h"
    return f"{seconds / 60:.3g} min" if seconds >= 2 * 60 else f"{seconds:g} s"
