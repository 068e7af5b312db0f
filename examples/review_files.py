"""A typed review of many files. Stop it at any time: the next run goes on from there.

python examples/review_files.py src/*.py
"""

import sys
from typing import Annotated, Literal

import attrs
import trio

from nursery_agents import Budget, Retries, Task, open_supervisor
from nursery_agents.runners import AutoRunner


@attrs.frozen
class Review:
    """A code review of one file."""

    risk: Literal["low", "medium", "high"]
    findings: Annotated[list[str], "One sentence for each bug"]


async def main(paths: list[str]) -> None:
    tasks = [Task(f"Review {path}", tools=["read"], output_type=Review, key=path) for path in paths]
    async with (
        open_supervisor(
            runner=AutoRunner(), store="reviews.db", budget=Budget(cost=5), retries=Retries(2)
        ) as supervisor,
        supervisor.map(tasks, ordered=True, resume=True, stop_on_setup_error=True) as results,
    ):
        async for result in results:
            if result.error is None:
                print(result.task.key, result.value.risk, *result.value.findings, sep="\n  ")
            else:
                print(result.task.key, result.error, sep="\n  ")
    if results.stopped:
        sys.exit(results.stopped.message)


if __name__ == "__main__":
    trio.run(main, sys.argv[1:])
