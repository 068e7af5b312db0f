"""Taking up what an earlier merge has paid for, when a resumed workflow merges again."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .._persistence.batch_run import as_resumed
from .._supervisor.core import SupervisorCore
from .._supervisor.tasks_of_results import TasksOfResults
from .._values.result import Result
from ..store._membership import read_resolutions


async def with_earlier_resolutions(
    core: SupervisorCore, results: Sequence[Result[Any]]
) -> list[Result[Any]]:
    """Replace each resumed result that a merge has sent back with the result that came of that.

    A resumed step has its own first result, because later steps may have depended on that result.
    """
    resumed = [result.id for result in results if result.resumed and result.changes is not None]
    if core.journal is None or not resumed:
        return list(results)
    resolutions = await core.journal.store._read(partial(read_resolutions, child_ids=resumed))
    tasks = core.services.get(TasksOfResults)
    latest = []
    for result in results:
        resolution = resolutions.get(result.id)
        task = tasks.recall(result)
        if resolution is not None and task is not None:
            resolution = await as_resumed(resolution, task)
            if resolution is not None:
                tasks.remember(resolution, task)
        latest.append(resolution or result)
    return latest
