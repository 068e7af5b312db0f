"""What real Pi makes of each provider's refusals, and which kind of error the result has."""

import base64
import json
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import attrs
import h11
import pytest
import trio

from nursery_agents import ProviderError, Task, open_supervisor
from nursery_agents._values.provider_wording import read_provider_error
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import HttpError, Reply, ScriptedRunner, open_scripted_model
from tests.support import run_one

SETTINGS = {"retry": {"enabled": False}, "compaction": {"enabled": False}, "transport": "sse"}
QUOTA = "You exceeded your current quota, please check your plan and billing details."
TOMORROW = time.time() // 60 * 60 + 86_400
REGAIN = (
    "You have reached your specified API usage limits. You will regain access on "
    f"{datetime.fromtimestamp(TOMORROW, UTC):%Y-%m-%d at %H:%M} UTC."
)


@attrs.frozen
class Case:
    """A response, its kind, and either the seconds to wait or the time to wait for."""

    step: HttpError | Reply
    kind: str
    wait: float | None = None
    until: float | None = None


def refusal(status, headers=None, **error):
    return HttpError(status, headers=headers or {}, body={"error": error})


def gemini(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": details}
    return HttpError(status, body=json.dumps({"error": error}, indent=2))


def google_quota(period):
    violations = [{"quotaId": f"GenerateRequests{period}PerProjectPerModel-FreeTier"}]
    return gemini(
        429, "RESOURCE_EXHAUSTED", QUOTA, {"violations": violations}, {"retryDelay": "23s"}
    )


def chatgpt_limit(percent):
    headers = {
        "x-codex-primary-used-percent": str(percent),
        "x-codex-primary-reset-after-seconds": "3600",
    }
    return refusal(429, headers, message="Too many requests")


IN_EVERY_API = [
    Case(HttpError(429, headers={"Retry-After": "20"}), "rate_limit", wait=20),
    Case(HttpError(401), "auth"),
    Case(HttpError(503), "outage"),
    Case(Reply("half", end="cut"), "outage"),
    Case(HttpError(502, body="<html>Bad Gateway</html>"), "outage"),
    Case(HttpError(403, body=""), "other"),
    Case(HttpError(400, 'Invalid prompt: "rate limit. Your credit balance is too low"'), "other"),
]
SCRIPTED = {
    "anthropic-messages": [
        Case(HttpError(400, "Your credit balance is too low to access the API."), "no_credit"),
        Case(HttpError(400, REGAIN), "usage_limit", until=TOMORROW),
        Case(HttpError(404, "model: claude-nine"), "no_such_model"),
        Case(HttpError(400, "prompt is too long: 213462 tokens > 200000"), "context_overflow"),
        Case(HttpError(529, "Overloaded"), "outage"),
        Case(
            HttpError(
                429,
                headers={
                    "anthropic-ratelimit-tokens-remaining": "0",
                    "anthropic-ratelimit-tokens-reset": f"{datetime.fromtimestamp(TOMORROW, UTC)}",
                },
            ),
            "rate_limit",
            until=TOMORROW,
        ),
    ],
    "openai-responses": [
        Case(refusal(429, message=QUOTA, type="insufficient_quota"), "no_credit"),
        Case(HttpError(429, "Rate limit reached. Please try again in 1m30s."), "rate_limit", 90),
        Case(HttpError(404, "The model `gpt-9` does not exist."), "no_such_model"),
        Case(HttpError(400, "Your input exceeds the context window."), "context_overflow"),
    ],
    "openai-completions": [
        Case(refusal(402, message="Insufficient credits. Add more.", code=402), "no_credit"),
        Case(refusal(503, code=503, message="Loading model", type="unavailable_error"), "outage"),
        Case(refusal(500, code=500, message="Context size has been exceeded."), "context_overflow"),
        Case(HttpError(404, 'model "llama9" not found, try pulling it first'), "no_such_model"),
        Case(HttpError(404, body={"error": "model 'llama9' not found"}), "no_such_model"),
        Case(HttpError(400, "This model's maximum context length is 8 tokens"), "context_overflow"),
    ],
}
UNSCRIPTED = {
    "google-generative-ai": [
        Case(google_quota("PerMinute"), "rate_limit", wait=23),
        Case(google_quota("PerDay"), "usage_limit"),
        Case(gemini(503, "UNAVAILABLE", "This model is experiencing high demand."), "outage"),
        Case(gemini(400, "INVALID_ARGUMENT", "API key not valid."), "auth"),
        Case(gemini(404, "NOT_FOUND", "models/nine is not found for v1beta"), "no_such_model"),
    ],
    "openai-codex-responses": [
        Case(
            refusal(429, type="usage_limit_reached", plan_type="plus", resets_at=TOMORROW),
            "usage_limit",
            until=TOMORROW,
        ),
        Case(chatgpt_limit(100), "usage_limit", wait=3600),
        Case(chatgpt_limit(40), "rate_limit"),
        Case(refusal(401, message="Provided authentication token is expired."), "auth"),
    ],
}


async def check(supervisor, task, case):
    before = time.time()
    result = await supervisor.run(task)
    error = result.provider_error
    assert result.stop_reason == "model_error"
    assert (error.kind, error.status) == (case.kind, getattr(case.step, "status", None)), (
        result.error
    )
    if case.wait is not None:
        assert before <= error.retry_at - case.wait <= time.time()
    elif case.until is not None:
        # Pi rounds the time of a ChatGPT limit to the minute.
        assert error.retry_at == pytest.approx(case.until, abs=60, rel=0)
    else:
        assert error.retry_at is None
    if not getattr(case.step, "headers", None):
        # An older store has only the text.
        assert read_provider_error(result.error, at=before).kind == case.kind


@asynccontextmanager
async def open_pi(pi, script, api="openai-completions", runner=SdkRunner):
    async with open_scripted_model(script, api=api, settings=SETTINGS) as model:
        async with open_supervisor(runner=runner(pi.command, env=model.env)) as supervisor:
            yield supervisor, model


def use_providers(model, api, urls, key):
    """Configure a provider with the model "m" for each URL, named "p0", "p1" and so on.

    Each case needs its own provider, because a stated wait holds for all of a provider's children.
    """
    providers = {
        f"p{number}": {"baseUrl": url, "api": api, "apiKey": key, "models": [{"id": "m"}]}
        for number, url in enumerate(urls)
    }
    (model.agent_dir / "models.json").write_text(json.dumps({"providers": providers}))


@pytest.mark.parametrize("api", SCRIPTED)
async def test_the_refusals_of_a_scripted_api(pi, api):
    cases = [*SCRIPTED[api], *IN_EVERY_API]
    script = {str(number): case.step for number, case in enumerate(cases)}
    async with open_pi(pi, script, api) as (supervisor, model):
        use_providers(model, api, [model.base_url] * len(cases), model.api_key)
        async with trio.open_nursery() as nursery:
            for number, case in enumerate(cases):
                nursery.start_soon(check, supervisor, Task(str(number), model=f"p{number}/m"), case)


@pytest.mark.parametrize("case", [SCRIPTED["anthropic-messages"][0], IN_EVERY_API[0]])
async def test_a_refusal_to_a_process_of_its_own(pi, case):
    script = {"task": case.step}
    async with open_pi(pi, script, "anthropic-messages", SubprocessRunner) as (supervisor, _):
        await check(supervisor, "task", case)


async def refuse(cases, stream):
    """Answer with the case whose number starts the request's path."""
    http = h11.Connection(h11.SERVER)
    with suppress(trio.BrokenResourceError):
        while http.their_state is not h11.DONE:
            event = http.next_event()
            if event is h11.NEED_DATA:
                http.receive_data(await stream.receive_some())
            elif isinstance(event, h11.Request):
                step = cases[int(event.target.split(b"/")[1])].step
            elif isinstance(event, h11.ConnectionClosed):
                return
        # Google's client nests a body in another body unless the content type is JSON.
        headers = [("content-type", "text/event-stream"), ("connection", "close")]
        response = h11.Response(status_code=step.status, headers=[*headers, *step.headers.items()])
        for part in (response, h11.Data(step.text.encode()), h11.EndOfMessage()):
            await stream.send_all(http.send(part))


@pytest.mark.parametrize("api", UNSCRIPTED)
async def test_the_refusals_of_another_api(pi, api, nursery):
    cases = UNSCRIPTED[api]
    # Pi reads a ChatGPT account's id from the key.
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}})
    key = f"a.{base64.b64encode(claims.encode()).decode()}.c"
    serve = partial(trio.serve_tcp, partial(refuse, cases), 0, host="127.0.0.1")
    [listener] = await nursery.start(serve)
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with open_pi(pi, {}) as (supervisor, model):
        use_providers(model, api, [f"{url}/{number}" for number in range(len(cases))], key)
        for number, case in enumerate(cases):
            await check(supervisor, Task("task", model=f"p{number}/m"), case)


async def test_a_server_that_is_not_listening_is_an_outage(pi):
    with trio.socket.socket() as closed_port:
        await closed_port.bind(("127.0.0.1", 0))
        async with open_pi(pi, {}) as (supervisor, model):
            url = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
            use_providers(model, "openai-completions", [url], "made-up")
            await check(supervisor, Task("task", model="p0/m"), Case(Reply(), "outage"))


async def test_the_scripted_runner_makes_the_same_of_a_body_as_pi_does(pi, clock):
    steps = [
        *(case.step for case in SCRIPTED["openai-completions"]),
        *(case.step for case in IN_EVERY_API),
        *(case.step for case in UNSCRIPTED["google-generative-ai"]),
        refusal(429, message=QUOTA, type="insufficient_quota"),
        refusal(400, code="no_message"),
        refusal(400, message="Provider returned error", metadata={"raw": '{"a": "é"}'}),
        refusal(400, message="long " * 1000),
        HttpError(400, body={"detail": "Unknown model"}),
        HttpError(400, body={"message": "Prompt is too long"}),
        HttpError(400, body=json.dumps([{"error": {"message": "API key not valid."}}])),
        HttpError(400, body='"quoted"'),
        HttpError(400, body={}),
    ]
    script = {
        str(n): step for n, step in enumerate(steps) if getattr(step, "body", None) is not None
    }

    def summary(result):
        error = result.provider_error
        return result.error, error.kind, error.status, error.retry_at is None

    async with open_pi(pi, script) as (supervisor, model):
        use_providers(model, "openai-completions", [model.base_url] * len(steps), model.api_key)
        on_pi = [supervisor.spawn(Task(each, model=f"p{each}/m")) for each in script]
    clock.autojump_threshold = 0
    for child in on_pi:
        scripted = await run_one(ScriptedRunner(script), child.task.prompt)
        assert summary(scripted) == summary(child.result)


async def test_neither_runner_retries_a_body_that_says_that_credit_is_gone(pi):
    script = {"task": [refusal(429, message=QUOTA, type="insufficient_quota"), "retried"]}
    on_pi, _ = await pi.run(script)
    scripted = await run_one(ScriptedRunner(script))
    assert on_pi.provider_error == scripted.provider_error == ProviderError("no_credit", 429)
