"""Reading the results that a resume reuses, many at a time."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, Final

from .._values.result import Result
from ..store import Store, StoreError
from ..store._decoding import decode_result
from ..store._reader import Reader

_MOST_RESULTS: Final = 256
_MOST_CHARS: Final = 4 * 1024 * 1024


class StoredResults:
    """Gives stored results one by one, and reads ahead those that are likely to be wanted next.

    Each read takes a thread and a connection, which cost far more than a result does. A read gets
    twice as many results as were taken since the read before, so a wrong guess wastes little.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._next: dict[str, str] = {}
        self._ready: dict[str, Result[Any]] = {}
        self._taken = 0

    def expect(self, child_ids: Iterable[str]) -> None:
        """Note the order in which the results of these children are likely to be taken."""
        self._next.update(pairwise(child_ids))

    async def take(self, child_id: str) -> Result[Any] | None:
        """Return a child's result, or None if the store has no such result."""
        if child_id not in self._ready:
            child_ids = [child_id]
            while len(child_ids) < min(2 * self._taken, _MOST_RESULTS):
                if child_ids[-1] not in self._next:
                    break
                child_ids.append(self._next[child_ids[-1]])
            self._taken = 0
            self._ready = await self._store._read(partial(_read_results, child_ids))
        self._taken += 1
        return self._ready.pop(child_id, None)


def _read_results(child_ids: list[str], reader: Reader) -> dict[str, Result[Any]]:
    """Return the first child's result, and as many of the others' as fit the limit on size."""
    results = {}
    chars = 0
    for child_id in child_ids:
        text = reader.result_text(child_id)
        if text is None:
            continue
        chars += len(text)
        if child_id == child_ids[0]:
            results[child_id] = reader.decode(text, decode_result)
        elif chars > _MOST_CHARS:
            break
        else:
            with suppress(StoreError):  # A damaged result is an error only once it is wanted.
                results[child_id] = reader.decode(text, decode_result)
    return results
