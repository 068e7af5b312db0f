"""`merge`, for blocking code."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from .._fronts.views import front_of
from .._merge.merge import merge as original
from .._merge.outcome import Merged
from .._values.result import Result
from ._supervisor import Supervisor
from ._waiting import call


@front_of(original, "nursery_agents.sync")
def merge(
    supervisor: Supervisor,
    results: Iterable[Result[Any]],
    *,
    into: str,
    verify: str | Sequence[str | os.PathLike[str]],
    resolve: bool = False,
    env: Mapping[str, str | None] | None = None,
) -> Merged:
    if not isinstance(supervisor, Supervisor):
        raise TypeError(f"merge takes the Supervisor of sync.open_supervisor, not {supervisor!r}")
    merging = partial(original, into=into, verify=verify, resolve=resolve, env=env)
    return call(partial(merging, supervisor._supervisor, list(results)))
