from nursery_agents import Task
from nursery_agents.testing import Call, Reply
from tests.harnesses.support import ON_EACH, run_agent
from tests.support import Review, bash, submit


@ON_EACH
async def test_a_command_a_python_tool_and_a_typed_answer(harness):
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    script = {
        "task": [
            Reply("Looking.", calls=[bash("echo found")]),
            Call("double", {"number": 4}),
            submit(score=8),
            "Done.",
        ]
    }
    task = Task("task", harness=harness, tools=["*", double], output_type=Review)
    result, requests = await run_agent(script, task)
    assert (result.state, result.error, result.value) == ("completed", None, Review(8))
    found, doubled, _ = requests[-1].tool_results
    assert "found" in found
    assert "8" in doubled
    assert (result.usage.input_tokens, result.usage.output_tokens) == (400, 80)
