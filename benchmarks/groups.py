"""What a step of a resuming group costs, and what opening a group with many records costs.

python -m benchmarks.groups [STEPS]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trio

from nursery_agents import Budget, open_supervisor
from nursery_agents.testing import ScriptedRunner

BUDGET = Budget(cost=1000)
OPENINGS = 5


@contextmanager
def measuring(what: str, count: int) -> Iterator[None]:
    began = time.process_time()
    yield
    print(f"{what}: {(time.process_time() - began) / count * 1000:.1f} ms of CPU", flush=True)


async def main(store: Path, steps: int) -> None:
    async with open_supervisor(runner=ScriptedRunner(lambda _: "ok"), store=store) as supervisor:
        for what in ("a step that runs", "a step from the store"):
            with measuring(what, steps):
                async with supervisor.group("full", budget=BUDGET, resume=True) as group:
                    for number in range(steps):
                        group.spawn(f"step {number}")
        assert group.usage.turns == steps
        for name, resume in [("empty", True), ("full", False), ("full", True)]:
            with measuring(f"opening the {name} group with resume={resume}", OPENINGS):
                for _ in range(OPENINGS):
                    async with supervisor.group(name, budget=BUDGET, resume=resume):
                        pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, Path(folder, "store.db"), int(sys.argv[1]) if sys.argv[1:] else 5000)
