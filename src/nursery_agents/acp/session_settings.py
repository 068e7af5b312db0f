"""The modes and the options that an agent offers for a session, and the requests that set them."""

from collections.abc import Generator
from typing import Final, NamedTuple

from .._util.json_fields import Record, field, object_at, objects_in
from .._values.start_errors import CannotStartError

_WORDS: Final = {"thought_level": "thinking level"}
_LISTED_VALUES: Final = 30


class Request(NamedTuple):
    method: str
    params: Record


class SessionSettings:
    """The settings of one session, from the reply that has opened the session.

    Attributes:
        modes: The ids of the approval modes on offer.
    """

    def __init__(self, session_id: str, opened: Record) -> None:
        self.session_id = session_id
        offered = objects_in(object_at(opened, "modes"), "availableModes")
        self.modes = [field(mode, "id", "") for mode in offered]
        self._options = objects_in(opened, "configOptions")

    def set_mode(self, mode: str) -> Generator[Request, Record, None]:
        if mode not in self.modes:
            raise CannotStartError(f"it does not offer the approval mode {mode!r}")
        yield Request("session/set_mode", {"sessionId": self.session_id, "modeId": mode})

    def current(self, category: str) -> str | None:
        """Return the value of the option of this category, or None if there is no such option."""
        return field(self._option(category), "currentValue", "") or None

    def values(self, category: str) -> list[str]:
        """Return the values on offer for the option of this category."""
        entries = objects_in(self._option(category), "options")
        choices = (each for entry in entries for each in objects_in(entry, "options") or [entry])
        return [field(choice, "value", "") for choice in choices]

    def choose(self, category: str, value: str) -> Generator[Request, Record, None]:
        """Set the option of this category. Raises `CannotStartError` unless that takes effect."""
        what = _WORDS.get(category, category)
        values = self.values(category)
        if not values:
            raise CannotStartError(f"it offers no choice of {what}. Choose one in its command")
        if value not in values:
            listed = ", ".join(values[:_LISTED_VALUES])
            raise CannotStartError(f"it has no {what} {value!r}, only {listed}")
        option = self._option(category).get("id")
        params = {"sessionId": self.session_id, "configId": option, "value": value}
        reply = yield Request("session/set_config_option", params)
        self._options = objects_in(reply, "configOptions")
        if self.current(category) != value:
            raise CannotStartError(f"it took the {what} {self.current(category)!r} for {value!r}")

    def _option(self, category: str) -> Record:
        return next((each for each in self._options if each.get("category") == category), {})
