"""The trouble of one harness leaves the tasks of another alone, even on one provider's model."""

import json

import pytest

from nursery_agents import Task, open_supervisor
from nursery_agents.testing import HttpError, Reply, ScriptedRunner, override
from tests.command_line import cli, results

HARNESSES = ["claude", None] * 20


def tasks():
    return [Task(name or "pi", harness=name, model="anthropic/m") for name in HARNESSES]


@pytest.mark.parametrize(
    ("error", "reason", "words"),
    [
        (HttpError(401, "invalid x-api-key"), "provider_error", "anthropic (claude) has no key"),
        (HttpError(429, headers={"Retry-After": "9000"}), "provider_wait", "anthropic (claude) is"),
        (HttpError(400, "Something odd"), "failure_streak", "10 tasks in a row"),
    ],
)
async def test_a_map_goes_on_with_the_other_harness(error, reason, words, autojump_clock):
    runner = ScriptedRunner(lambda request: error if request.prompt == "claude" else "done")
    async with open_supervisor(runner=runner, max_concurrency=2, provider_wait=60) as supervisor:
        async with supervisor.map(tasks()) as mapped:
            ended = [result async for result in mapped]
    assert [each.state for each in ended if each.task.harness is None] == ["completed"] * 20
    assert 0 < sum(each.state == "failed" for each in ended) < 20
    assert (mapped.stopped.reason, words in mapped.stopped.message) == (reason, True)


async def test_a_missing_price_stops_only_its_harness_in_a_batch():
    def script(request):
        return Reply("done", input_tokens=0, output_tokens=0) if request.prompt == "pi" else "done"

    rows = "\n".join(json.dumps({"prompt": name or "pi"}) for name in HARNESSES)
    with override(script):
        flags = ["--harness", "{prompt}", "--max-cost", "5", "-j", "1"]
        code, out, err = await cli("batch", *flags, stdin=rows.encode())
    ended = [(line["task"]["harness"], line["stop_reason"]) for line in results(out)]
    assert (ended.count(("claude", "finished")), ended.count(("pi", "no_price"))) == (20, 1)
    assert (code, "stopped: the model scripted/scripted-1 has no price" in err) == (1, True)
