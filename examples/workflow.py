"""Plan a change, do its parts in parallel, review each part, and merge those that pass.

python examples/workflow.py NAME "Add type hints" "pytest -q"

After a crash or Ctrl-C, the same command goes on, and pays for no finished step again. NAME is
the group in `nursery-agents batches` and `report`, and the branch that gets the work.
"""

import sys
from typing import Any

import attrs
import trio

from nursery_agents import Budget, Group, Result, Task, Worktree, merge, open_supervisor
from nursery_agents.store import Store


@attrs.frozen
class Plan:
    """Parts of the change that different people can do at the same time."""

    parts: list[str]


@attrs.frozen
class Review:
    """Whether the work does what was asked, and why."""

    is_good: bool
    reason: str


def show(result: Result[Any]) -> None:
    print(result.task.key, result.id, result.error or result.output, flush=True)


async def work_and_review(group: Group, number: int, part: str, check: str) -> Result | None:
    """Return the work on one part, if that work has passed its check and its review."""
    work = await group.run(Task(part, key=f"work-{number}", worktree=Worktree(), verify=check))
    show(work)
    if work.error is not None or work.changes is None or work.changes.commit is None:
        return None
    # The prompt names the commit, so a review is reused only for the work that it saw.
    prompt = f"Review `git diff {work.changes.base} {work.changes.commit}`. The job was: {part}"
    review = await group.run(
        Task(prompt, key=f"review-{number}", tools=["read", "bash"], output_type=Review)
    )
    show(review)
    return work if review.error is None and review.value.is_good else None


async def main(name: str, goal: str, check: str) -> None:
    async with (
        open_supervisor(store=Store()) as supervisor,
        supervisor.group(name, limit=4, budget=Budget(cost=10), resume=True) as group,
    ):
        plan = await group.run(Task(f"Plan: {goal}", key="plan", tools=["read"], output_type=Plan))
        show(plan)
        outcomes: dict[int, Result | None] = {}

        async def do_part(number: int, part: str) -> None:
            outcomes[number] = await work_and_review(group, number, part, check)

        async with trio.open_nursery() as nursery:
            for number, part in enumerate(plan.value.parts):
                nursery.start_soon(do_part, number, part)
        good = filter(None, [outcomes[number] for number in sorted(outcomes)])
        merged = await merge(supervisor, good, into=name, verify=check, resolve=True)
    print(f"merged {len(merged.included)} of {len(outcomes)} parts for ${group.usage.cost:.4f}")


if __name__ == "__main__":
    trio.run(main, sys.argv[1], sys.argv[2], sys.argv[3])
