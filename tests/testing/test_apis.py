"""Real Pi holds the same conversations with the scripted model in each of its APIs."""

from contextlib import asynccontextmanager

import pytest

from nursery_agents import Model, Task, open_supervisor
from nursery_agents.runners import SdkRunner
from nursery_agents.testing import HttpError, Reply, open_scripted_model
from tests.support import HANG, NEWEST, OLDEST, PIXEL, bash, hanging, real_pi

APIS = ["openai-completions", "openai-responses", "anthropic-messages"]
ERRORS = {
    "openai-completions": '400: {"message":"no"}',
    "openai-responses": 'API error (400): {"message":"no","type":"invalid_request_error",',
    "anthropic-messages": '400 {"type":"error","error":{"type":"invalid_request_error","message"',
}
SCRIPT = {
    "work": [
        Reply("First these.", calls=[bash("printf a"), bash("printf b")]),
        bash("printf c"),
        Reply(["Do", "ne ✓"], input_tokens=7, output_tokens=3),
    ],
    "long": Reply("unfinish", end="length"),
    "cut": [Reply("half", end="cut"), HttpError(503), "whole"],
    "hang": HANG,
    "refused": HttpError(400, "no"),
    "mapping": HttpError(400, body={"error": {"message": "of my own", "code": "mine"}}),
    "text": HttpError(400, body="<h1>Bad Request</h1>"),
}


@asynccontextmanager
async def open_api(pi, api):
    settings = {"retry": {"baseDelayMs": 1}}
    async with open_scripted_model(SCRIPT, api=api, settings=settings) as model:
        async with open_supervisor(runner=SdkRunner(pi.command, env=model.env)) as supervisor:
            yield supervisor, model


async def check_a_conversation(supervisor, model):
    result = await supervisor.run(Task("work", tools=["bash"], images=[PIXEL]))
    assert result.value == "Done ✓"
    assert (result.usage.input_tokens, result.usage.output_tokens) == (207, 43)
    assert [(request.turn, request.tool_results) for request in model.requests] == [
        (0, ()),
        (1, ("a", "b")),
        (2, ("a", "b", "c")),
    ]
    last = model.requests[-1]
    assert (last.user_messages, last.tools, last.images) == (("work",), ("bash",), ("image/png",))
    assert (last.model, last.temperature, last.max_output_tokens) == ("scripted-1", None, 16_384)
    assert "bash" in last.system_prompt


@pytest.mark.parametrize("api", APIS)
async def test_an_api_plays_every_kind_of_step(pi, api):
    async with open_api(pi, api) as (supervisor, model):
        await check_a_conversation(supervisor, model)

        long = await supervisor.run("long")
        assert (long.stop_reason, long.output) == ("token_limit", "unfinish")
        assert (await supervisor.run("cut")).value == "whole"
        assert [request.attempt for request in model.requests[-3:]] == [0, 1, 2]
        child = await hanging(supervisor)
        child.cancel()
        assert (await child.wait()).state == "cancelled"

        asked = len(model.requests)
        stranger = Model("m", base_url=model.base_url, api=api, api_key="not-the-key")
        refusal = (await supervisor.run(Task("work", model=stranger))).provider_error
        assert (refusal.kind, refusal.status, len(model.requests)) == ("auth", 401, asked)

        assert ERRORS[api] in (await supervisor.run("refused")).error
        assert '"message":"of my own","code":"mine"' in (await supervisor.run("mapping")).error
        assert "<h1>Bad Request</h1>" in (await supervisor.run("text")).error


@pytest.mark.extended
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("api", APIS)
async def test_other_versions_of_pi_speak_each_api(version, api):
    async with open_scripted_model(SCRIPT, api=api) as model:
        async with open_supervisor(runner=model.runner(real_pi(version).command)) as supervisor:
            await check_a_conversation(supervisor, model)


async def test_an_unknown_api_is_refused():
    with pytest.raises(ValueError, match=r"anthropic-messages, not 'gemini'"):
        async with open_scripted_model({}, api="gemini"):
            pass
