"""Noticing that many of a map's tasks in a row have failed in the same way."""

from collections import OrderedDict
from typing import Final, Generic, NamedTuple, TypeVar

from .map_needs import Key

STREAK: Final = 10
# A map may be endless, so it forgets all but this many of the latest keys and failures.
_MEMORY: Final = 10_000
_T = TypeVar("_T")


class Turn(NamedTuple):
    """A task's position among the tasks that share a key."""

    key: Key
    number: int


class Streaks(Generic[_T]):
    """Finds streaks among the tasks that share a key, in the order in which the tasks began.

    The order of the results would mislead. Failures are quick, so a few bad tasks in every hundred
    would all end before the first good task does.
    """

    def __init__(self) -> None:
        self._latest: OrderedDict[Key, int] = OrderedDict()
        self._failures: OrderedDict[Turn, tuple[str, _T]] = OrderedDict()
        self._found: set[tuple[Key, str]] = set()
        self._turns_taken = 0

    def take_turn(self, key: Key) -> int:
        """Return the number of the next `Turn` for a key."""
        self._turns_taken += 1
        # A key that has been forgotten goes on from a number that is beyond all its old turns.
        number = self._latest.pop(key, self._turns_taken) + 1
        self._latest[key] = number
        if len(self._latest) > _MEMORY:
            self._latest.popitem(last=False)
        return number

    def note_failure(self, turn: Turn, way: str, item: _T) -> list[_T]:
        """Note a failure. If a streak has shown its cause to be shared, return the items at fault.

        The failure that completes a streak returns all items that have failed in that way so far.
        """
        self._failures[turn] = (way, item)
        if len(self._failures) > _MEMORY:
            self._failures.popitem(last=False)
        if (turn.key, way) in self._found:
            return [item]
        if self._count_alike(turn, way, -1) + 1 + self._count_alike(turn, way, 1) < STREAK:
            return []
        self._found.add((turn.key, way))
        failures = self._failures.items()
        return [each for (key, _), (how, each) in failures if (key, how) == (turn.key, way)]

    def _count_alike(self, turn: Turn, way: str, step: int) -> int:
        """Count the like failures that directly precede or follow a turn."""
        for distance in range(1, STREAK):
            failure = self._failures.get(Turn(turn.key, turn.number + distance * step))
            if failure is None or failure[0] != way:
                return distance - 1
        return STREAK - 1
