"""Several agents try one change, each in a worktree. The smallest change that passes wins.

python examples/best_of_n.py "Fix the failing test" "pytest -q" 3
"""

import sys

import trio

from nursery_agents import Budget, Task, Worktree, open_supervisor


async def main(prompt: str, check: str, count: int) -> None:
    task = Task(prompt, worktree=Worktree(), verify=check, budget=Budget(turns=50))
    async with open_supervisor() as supervisor, supervisor.map([task] * count) as results:
        passed = []
        async for result in results:
            if result.error is None and result.changes and result.changes.branch:
                passed.append(result.changes)
            else:
                print(result.error or "one agent changed nothing", file=sys.stderr)
    if not passed:
        sys.exit("no change passed")
    best = min(passed, key=lambda changes: changes.insertions + changes.deletions)
    print(f"git merge {best.branch}  # {best.summary}, the smallest of {len(passed)}")


if __name__ == "__main__":
    trio.run(main, sys.argv[1], sys.argv[2], int(sys.argv[3]))
