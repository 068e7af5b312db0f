"""What the text, the status and the headers of a provider's error are taken to mean."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nursery_agents._values.provider_errors import PASSING
from nursery_agents._values.provider_wording import read_provider_error
from nursery_agents.pi.explain import rejected_prompt

NOW = datetime(2026, 12, 31, 22, tzinfo=UTC).timestamp()
QUOTA = "You exceeded your current quota, please check your plan and billing details."
NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
REGAIN = "You have reached your specified API usage limits. You will regain access on {} UTC."
CHATGPT = "You have hit your ChatGPT usage limit"


def anthropic(status, name, message):
    return f"{status} " + json.dumps({"type": "error", "error": {"type": name, "message": message}})


def openai(status, message, **more):
    return f"OpenAI API error ({status}): " + json.dumps({"message": message, **more})


def gemini(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": details}
    body = json.dumps({"error": error}, indent=2)
    return json.dumps({"error": {"message": body, "code": status, "status": "Status Text"}})


def google_quota(period, delay="23s"):
    violations = [{"quotaId": f"GenerateRequests{period}PerProjectPerModel"}]
    details = [{"violations": violations}, {"retryDelay": delay}]
    return gemini(429, "RESOURCE_EXHAUSTED", QUOTA, *details)


TEXTS = {
    "no_credit": [
        anthropic(400, "invalid_request_error", NO_CREDIT),
        openai(429, QUOTA, type="insufficient_quota"),
        f"429 {QUOTA}",
        f"insufficient_quota: {QUOTA}",
        '402: {"message":"Insufficient credits. Add more","code":402}',
        "402 status code (no body)",
        gemini(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
        '403 "Your team 12ab has either used all available credits or reached its limit."',
        openai(400, "litellm.BadRequestError: AnthropicException - " + NO_CREDIT),
        "Auto-compaction failed: " + anthropic(400, "invalid_request_error", NO_CREDIT),
    ],
    "usage_limit": [
        anthropic(400, "invalid_request_error", REGAIN.format("2027-01-01 at 00:00")),
        f"{CHATGPT} (plus plan). Try again in ~120 min.",
        f"{CHATGPT} (free plan).",
        "Codex error: The usage limit has been reached",
        google_quota("PerDay"),
        openai(429, "Rate limit exceeded: free-models-per-day"),
        openai(429, "Rate limit reached for model `a-1` on tokens per day (TPD): Limit 100"),
        anthropic(429, "GoUsageLimitError", "Subscription quota exceeded."),
        '429: {"code":"1308","message":"已达到 5 小时的使用上限"}',
        "429 You've reached your monthly Google AI Ultra allowance in third-party apps.",
    ],
    "rate_limit": [
        f"{CHATGPT}.",
        google_quota("PerMinute"),
        f"429 {QUOTA} See https://ai.google.dev/gemini-api/docs/rate-limits.",
        openai(429, f"{QUOTA} See https://help.aliyun.com/", code="insufficient_quota"),
        openai(429, "Rate limit reached. Add a payment method at https://example.com/billing."),
        anthropic(429, "rate_limit_error", "Please reduce the prompt length, or try later."),
        "429 status code (no body)",
        "Throttling error: Too many tokens, please wait before trying again.",
        "Error Code rate_limit_exceeded: Slow down",
        openai(402, "This would exceed your credits given your current in-flight requests."),
        "429 Rate limit reached. Monthly plans have higher limits.",
    ],
    "outage": [
        gemini(503, "UNAVAILABLE", "This model is currently experiencing high demand."),
        anthropic(529, "overloaded_error", "Overloaded"),
        anthropic("", "overloaded_error", "Overloaded"),
        anthropic("", "api_error", "Unable to complete this request right now."),
        'got status: UNAVAILABLE. {"error":{"code":503,"message":"Try later."}}',
        "502 <html><title>Bad Gateway</title></html>",
        "408 status code (no body)",
        '503: {"code":503,"message":"Loading model","type":"unavailable_error"}',
        openai(500, "unexpected server status: llm server loading model"),
        openai(503, "No channel is available", code="model_not_found"),
        "Connection error.",
        "Connection error.: connect ECONNREFUSED 127.0.0.1:8080",
        "fetch failed",
        "terminated",
        "terminated: other side closed (UND_ERR_SOCKET)",
        "Request timed out.",
        "read ECONNRESET",
        "WebSocket closed 1006",
        "Stream ended without finish_reason",
        "Anthropic stream ended before message_stop",
        "Service unavailable: Bedrock is unable to process your request.",
        "server_error: An error occurred while processing your request.",
        "Provider returned error",
        "OAuth refresh failed for anthropic: fetch failed",
    ],
    "auth": [
        "Provided authentication token is expired. Please try signing in again.",
        "ExpiredTokenException: The security token included in the request is expired",
        "UnrecognizedClientException: The security token included in the request is invalid.",
        "OAuth refresh failed for anthropic",
        'OAuth refresh failed for openai-codex: 400 {"error": "invalid_grant"}',
        "401: bad key",
        "Mistral API error (401): Unauthorized",
        "Unauthorized (401)",
        anthropic("", "authentication_error", "Who are you?"),
        "403 invalid x-api-key",
        openai(400, "Incorrect API key provided: ab***cd."),
        openai(400, "No.", code="invalid_api_key"),
        gemini(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        gemini(400, "INVALID_ARGUMENT", "API key expired. Please renew the API key."),
        gemini(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"}),
        "No API key found for anthropic.\n\nUse /login to log into a provider",
        "No API key for provider: openai",
        'Authentication failed for "anthropic". Credentials may have expired',
        rejected_prompt("No API key found for openai."),
        "Cannot use openai: no API key is set",
        "403 Forbidden: invalid API key",
    ],
    "no_such_model": [
        anthropic(404, "not_found_error", "model: claude-nine"),
        openai(404, "The model `gpt-9` does not exist or you do not have access to it."),
        openai(403, "Project `p` does not have access to model `m`", code="model_not_found"),
        openai(404, 'model "llama9:8b" not found, try pulling it first'),
        openai(400, "acme/nine is not a valid model ID"),
        openai(404, "No endpoints found for acme/nine."),
        gemini(404, "NOT_FOUND", "models/gemini-9 is not found for API version v1beta"),
        "Validation error: The provided model identifier is invalid.",
        '{"detail":"The \'gpt-9\' model is not supported when using Codex."}',
    ],
    "context_overflow": [
        anthropic(400, "invalid_request_error", "prompt is too long: 213462 tokens > 200000"),
        anthropic(413, "request_too_large", "Request exceeds the maximum size"),
        openai(400, "Your input exceeds the context window of this model."),
        openai(400, "No.", code="context_length_exceeded"),
        gemini(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum number"),
        "Validation error: Input is too long for requested model.",
        openai(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 3, Requested 5"),
        openai(400, "request (5000 tokens) exceeds the available context size (4096 tokens)"),
        openai(500, "Context size has been exceeded.", type="server_error"),
        openai(500, "prompt too long; exceeded max context length by 12 tokens"),
        openai(500, "the input length exceeds the context length"),
        openai(400, "'max_tokens' is too large: 9. This model's maximum context length is 8"),
        openai(400, "The prompt (length 9) is longer than the maximum model length of 8."),
        "Input length (512) exceeds model's maximum context length (500).",
        openai(400, "Provider returned error", metadata={"raw": '{"message":"Prompt too long"}'}),
    ],
    "other": [
        "",
        "403 status code (no body)",
        "403 <html>Forbidden</html>",
        anthropic(403, "permission_error", "Request not allowed"),
        "404 page not found",
        anthropic(404, "not_found_error", "Not found"),
        openai(404, "No endpoints found that support image input"),
        openai(400, "Provider returned error"),
        openai(400, "Invalid 'timeout': expected a number"),
        openai(500, "Failed to parse tool call arguments as JSON", type="server_error"),
        "Provider finish_reason: content_filter",
        "Request was aborted",
        rejected_prompt("Agent is already processing."),
        "4012 tokens were sent",
    ],
}
KINDS = [(text, kind) for kind, texts in TEXTS.items() for text in texts]


def kind_of(text, **response):
    return read_provider_error(text, at=NOW, **response).kind


def wait_of(text, headers=None):
    retry_at = read_provider_error(text, at=NOW, headers=headers).retry_at
    return None if retry_at is None else round(retry_at - NOW, 3)


def test_each_text_has_its_kind():
    assert [(text, kind, kind_of(text)) for text, kind in KINDS if kind_of(text) != kind] == []


def test_a_text_that_is_cut_short_never_gets_another_kind_that_stops_a_batch():
    for text, kind in KINDS:
        assert kind_of(text[:200]) in (kind, "rate_limit", "other"), text


@pytest.mark.parametrize(
    "quoting",
    [
        lambda text: anthropic(400, "invalid_request_error", f"Invalid prompt: {text}"),
        lambda text: openai(400, f"We cannot serve '{text}'"),
        lambda text: openai(403, f'Flagged "{text}"'),
        lambda text: openai(400, "Flagged", metadata={"flagged_input": text}),
        lambda text: f"400 Your prompt was refused:\n{text}",
        lambda text: f"Invalid prompt: {text}",
        lambda text: "422: " + json.dumps({"detail": [{"input": {"code": text, "message": text}}]}),
    ],
)
def test_a_quoted_prompt_is_not_the_providers_word(quoting):
    prompts = [text for text, _ in KINDS] + ["rate limit", "credit", "invalid_api_key"]
    assert [text for text in prompts if kind_of(quoting(text)) != "other"] == []


@pytest.mark.parametrize(
    ("text", "given_status", "status"),
    [
        ("429: slow", None, 429),
        (openai(503, "saw (401) and 429"), None, 503),
        (google_quota("PerMinute"), None, 429),
        ("connect ECONNREFUSED 127.0.0.1:443", None, None),
        ("Who are you?", 401, 401),
        ("terminated", 200, None),
    ],
)
def test_the_status_is_the_responses_or_else_the_texts(text, given_status, status):
    assert read_provider_error(text, at=NOW, status=given_status).status == status


def test_a_status_decides_where_the_text_says_nothing():
    kinds = [kind_of("Sorry.", status=status) for status in (400, 401, 402, 403, 404, 429, 500)]
    assert kinds == ["other", "auth", "no_credit", "other", "other", "rate_limit", "outage"]


@pytest.mark.parametrize(
    ("text", "wait"),
    [
        (openai(429, "Limit 3. Please try again in 1m30s. Visit us."), 90),
        (openai(429, "Limit on input tokens per min: 3. Try again in 250ms."), 0.25),
        (openai(429, "Please retry after 6 seconds."), 6),
        ("429 Resets in 5h 18m. Learn more", 19_080),
        ("503 Retry in 1 hour and 2 minutes", 3720),
        (f"{CHATGPT} (plus plan). Try again in ~120 min.", 7200),
        (f"{CHATGPT} (plus plan). Try again in ~0 min.", None),
        (google_quota("PerMinute", "23.5s"), 23.5),
        (google_quota("PerMinute", "soon"), None),
        (google_quota("PerDay", "23s"), None),
        (google_quota("PerDay", "7200s"), 7200),
        (openai(429, "Rate limit reached on tokens per day. Please try again in 23s."), 23),
        ("400 " + REGAIN.format("2027-01-01 at 00:00"), 7200),
        ("400 " + REGAIN.format("2026-01-01 at 00:00"), None),
        ("400 " + REGAIN.format("2027-13-41 at 25:00"), None),
        ("400 " + REGAIN.format("9999-01-01 at 00:00"), None),
        ("429 Try again in -5s", None),
        ("429 Try again in 2 months", None),
        ("429 Refused 'try again in 5 days'", None),
        ("400 Try again in 5s", None),
    ],
)
def test_a_time_in_the_text(text, wait):
    assert wait_of(text) == wait


OPENAI_LIMITS = {
    "x-ratelimit-remaining-requests": "12",
    "x-ratelimit-reset-requests": "1h",
    "x-ratelimit-remaining-tokens": "0",
    "x-ratelimit-reset-tokens": "6m0s",
}


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "20"}, 20),
        ({"retry-after": "20", "retry-after-ms": "19500"}, 19.5),
        ({"retry-after": "20", "retry-after-ms": "NaN"}, 20),
        ({"retry-after": "Thu, 31 Dec 2026 22:01:00 GMT"}, 60),
        ({"retry-after": "Thu Dec 31 22:01:00 2026"}, 60),
        ({"retry-after": "31 Dec 2026 09:01:00 GMT", "date": "31 Dec 2026 09:00:00 GMT"}, 60),
        (OPENAI_LIMITS, 360),
        ({**OPENAI_LIMITS, "x-ratelimit-remaining-requests": "0"}, 3600),
        ({**OPENAI_LIMITS, "x-ratelimit-remaining-tokens": "1"}, None),
        ({**OPENAI_LIMITS, "retry-after": "2"}, 2),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{(NOW + 9) * 1000:.0f}"}, 9),
        (
            {
                "anthropic-ratelimit-requests-remaining": "49",
                "anthropic-ratelimit-requests-reset": "2026-12-31T22:00:55Z",
                "anthropic-ratelimit-input-tokens-remaining": "0",
                "anthropic-ratelimit-input-tokens-reset": "2026-12-31T22:00:30Z",
            },
            30,
        ),
    ],
)
def test_a_time_in_the_headers(headers, wait):
    assert wait_of("429 Slow down", headers) == wait


def test_a_time_that_cannot_be_believed_is_no_time():
    values = ["", "soon", "NaN", "inf", "-5", "0", "1e9", "²", "9" * 5000, "99999999", "400d"]
    values += ["Wed, 30 Dec 2026 22:00:00 GMT", "1 Jan 99999999999 0:0", "0001-01-01T00:00+23:00"]
    for value in values:
        headers = {"retry-after": value, "ratelimit-remaining": "0", "ratelimit-reset": value}
        assert wait_of("429", headers) is None, value


@pytest.mark.parametrize(
    ("primary", "secondary", "kind", "wait"),
    [
        ("40", "70", "rate_limit", None),
        ("100", "70", "usage_limit", 600),
        ("100.0", "100", "usage_limit", 90_000),
    ],
)
def test_chatgpts_headers_tell_its_limits_apart(primary, secondary, kind, wait):
    headers = {
        "x-codex-primary-used-percent": primary,
        "x-codex-primary-reset-after-seconds": "600",
        "x-codex-secondary-used-percent": secondary,
        "x-codex-secondary-reset-at": f"{NOW + 90_000:.0f}",
    }
    text = f"{CHATGPT}."
    assert (kind_of(text, status=429, headers=headers), wait_of(text, headers)) == (kind, wait)


@pytest.mark.parametrize(
    ("verdict", "kind", "wait"), [("allowed", "rate_limit", 5), ("rejected", "usage_limit", 9000)]
)
def test_a_claude_plans_headers_tell_its_limits_apart(verdict, kind, wait):
    headers = {
        "retry-after": "5",
        "anthropic-ratelimit-unified-status": verdict,
        "anthropic-ratelimit-unified-reset": f"{NOW + 9000:.0f}",
    }
    text = anthropic(429, "rate_limit_error", "This request would exceed your account's limit.")
    assert (kind_of(text, headers=headers), wait_of(text, headers)) == (kind, wait)


PIECES = ['{"', '"', "\\", "\\u", ":", " ", "message", "429", "error: ", "try again in ", "1", "s"]
SOUP = st.lists(st.sampled_from([*PIECES, *dict(KINDS)]) | st.text(max_size=3)).map("".join)
NAMES = st.sampled_from(["retry-after", "retry-after-ms", "date", *OPENAI_LIMITS])


@given(SOUP, st.dictionaries(NAMES, SOUP | st.floats().map(str) | st.datetimes().map(str)))
def test_any_text_and_headers_give_a_kind_and_a_believable_time(text, headers):
    error = read_provider_error(text, at=NOW, headers=headers)
    assert error.kind in TEXTS
    if error.retry_at is not None:
        assert error.kind in PASSING
        assert NOW <= error.retry_at < NOW + 40 * 86_400


def test_a_huge_text_is_read():
    for piece in PIECES:
        assert kind_of('503 {"message":"' + piece * 1_000_000) == "outage"
