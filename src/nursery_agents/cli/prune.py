"""`nursery-agents prune`"""

import re
from functools import partial
from pathlib import Path
from typing import Final

from ..store import Store
from .terminal import OK, SECONDS_IN, UsageError, emit, run_command

_AGE: Final = re.compile(r"(\d+(?:\.\d+)?) ?([dhms])")


def prune(*, older_than: str = "0s", store: Path | None = None) -> int:
    """Delete the records of ended and orphaned children. Their sessions stay.

    Args:
        older_than: Only those whose last event is older than this, such as 7d, 12h or 30m.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    if (age := _AGE.fullmatch(older_than.strip().lower())) is None:
        raise UsageError("--older-than takes a number and a unit, such as 7d, 12h, 30m or 90s")
    count = run_command(partial(Store(store).prune, older_than=float(age[1]) * SECONDS_IN[age[2]]))
    emit(f"removed {count} record(s)\n")
    return OK
