"""A harness on a node of Ray's, and in a detached child's process."""

import os
from pathlib import Path

from nursery_agents import Budget, Persistent, Task, open_supervisor
from nursery_agents.runners import AutoRunner
from nursery_agents.store import Store
from nursery_agents.testing import Call, open_scripted_model
from tests.harnesses.support import STAND_IN_COMMAND, variables_for
from tests.ray_cluster import ON_RAY, ONLY_THE_WORKER_HAS
from tests.support import Review, alive, bash, submit


def runner_for(model, **env):
    """No variable names this harness, so only the runner can bring its command along."""
    harnesses = {"mine": STAND_IN_COMMAND, "absent": ["/no/such/agent"]}
    return AutoRunner(harnesses=harnesses, env={**variables_for(model), **env})


@ON_RAY
async def test_a_node_gets_the_harness_with_its_tools_and_refusals(cluster):
    def where() -> int:
        """Say in which process this runs."""
        return os.getpid()

    steps = [bash('echo "$NODE_NAME"'), Call("where", {}), submit(score=8), "Done."]
    fields = {"tools": ["*", where], "output_type": Review, "memory": ONLY_THE_WORKER_HAS}
    async with open_scripted_model({"task": steps}) as model:
        async with open_supervisor(runner=cluster.runner(runner_for(model))) as supervisor:
            child = supervisor.spawn(Task("task", harness="mine", **fields))
            refused = [
                await supervisor.run(Task("task", **asked))
                for asked in (
                    {"harness": "mine", "tools": ["read"]},
                    {"harness": "nobody"},
                    {"harness": "absent"},
                    {"harness": "mine", "budget": Budget(cost=1)},
                )
            ]
    result = child.result
    assert (result.value, result.task.harness, alive(child.pid)) == (Review(8), "mine", False)
    assert result.runtime_reason == "on worker, subprocess-rpc: only Pi can share a host"
    assert model.requests[-1].tool_results[:2] == ("worker\n", f"Result: {os.getpid()}")
    assert len(model.requests) == len(steps)
    assert [each.stop_reason for each in refused] == ["spawn_error"] * 3 + ["no_price"]
    words = ["a list of `tools`", "no harness 'nobody'", "on the node", "reports no cost"]
    assert all(word in each.error for word, each in zip(words, refused, strict=True))


async def test_a_detached_child_gets_the_harness_and_its_refusals(tmp_path):
    def detached(name, **fields):
        context = Persistent(name)
        return Task("task", harness="mine", context=context, on_shutdown="detach", **fields)

    async with open_scripted_model({"task": [bash("touch made"), "done"]}) as model:
        runner = runner_for(model, STAND_IN_HOME=str(tmp_path))
        async with open_supervisor(runner=runner, store="store.db") as supervisor:
            result = await supervisor.run(detached("job"))
            refused = await supervisor.run(detached("other", tools=["read"]))
    assert (result.value, Path("made").exists()) == ("done", True)
    status = await Store("store.db").status(result.id)
    assert (status.harness, status.detached) == ("mine", True)
    assert (refused.stop_reason, "a list of `tools`" in refused.error) == ("spawn_error", True)
