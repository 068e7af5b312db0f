"""Measures how far real Pi goes past a budget: `python benchmarks/overshoot.py`.

Each agent calls a quick tool for ever, and the calls are counted where a provider would bill them:
at the scripted model. Each figure is the worst of the rounds.
"""

import random
from collections import Counter

import trio

from nursery_agents import Budget, Task, open_supervisor
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, Reply, open_scripted_model

ROUNDS = 5
TURNS_EACH = 10


async def calls_by_child(kind, count, seconds, *, shared):
    """Return each child's model calls, under one `shared` budget or under a budget for each."""
    calls = Counter()
    dice = random.Random()

    def script(request):
        calls[request.prompt] += 1
        return Reply("Next.", calls=[Call("ls")], delay=seconds * dice.uniform(0.5, 1.5))

    whole = Budget(turns=TURNS_EACH * count)
    each = Budget(turns=TURNS_EACH)
    async with (
        open_scripted_model(script) as model,
        open_supervisor(
            runner=kind(env=model.env), max_concurrency=count, budget=whole if shared else None
        ) as supervisor,
    ):
        children = [
            supervisor.spawn(Task(f"task {n}", tools=["ls"], budget=None if shared else each))
            for n in range(count)
        ]
    assert {child.result.stop_reason for child in children} == {"budget_exceeded"}
    return calls


async def main():
    print("runner            at once  a call takes  past a task's budget  past the supervisor's")
    for kind, count in [(SubprocessRunner, 8), (SdkRunner, 8), (SdkRunner, 100)]:
        for seconds in (1, 0):
            own = shared = 0
            for _ in range(ROUNDS):
                calls = await calls_by_child(kind, count, seconds, shared=False)
                own = max(own, max(calls.values()) - TURNS_EACH)
                calls = await calls_by_child(kind, count, seconds, shared=True)
                shared = max(shared, calls.total() - TURNS_EACH * count)
            print(f"{kind.__name__:17} {count:7} {seconds:11} s {own:21} {shared:22}", flush=True)


if __name__ == "__main__":
    trio.run(main)
